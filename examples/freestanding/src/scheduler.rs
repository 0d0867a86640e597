//! Running threads in turn, and the system calls that switch between them.

use alloc::boxed::Box;
use core::future::poll_fn;
use core::pin::Pin;
use core::sync::atomic::Ordering::Relaxed;
use core::task::{self, Poll, Waker};

use throng_kernel::procfs::Ticks;
use throng_kernel::{Error, Exit, Host, Kernel};

use crate::machine::{Machine, Task, Thread};

pub type Context = Pin<Box<dyn Future<Output = Result<u8, Error>>>>;

/// A running thread's way into the kernel.
#[derive(Clone)]
pub struct Me {
    pub kernel: &'static Kernel<Machine>,
    pub task: Task,
}

impl Me {
    /// The child runs `program`, whose result is its exit code.
    pub fn clone_to(
        &self,
        flags: u64,
        name: &'static str,
        program: impl AsyncFnOnce(Me) -> Result<u8, Error> + 'static,
    ) -> Result<Task, Error> {
        let birth = self
            .kernel
            .begin_clone(&self.task, flags, Thread::new(name))?;
        // A real kernel copies page tables here, and aborts if it cannot.
        let task = self.kernel.commit_clone(birth)?;
        Me {
            kernel: self.kernel,
            task: task.clone(),
        }
        .start(program);
        Ok(task)
    }

    /// Makes a call that can wait. While it is pending, the thread stays off the run queue until it is woken.
    pub async fn block<T>(
        &self,
        mut call: impl FnMut(&Kernel<Machine>, &Task) -> Result<Poll<T>, Error>,
    ) -> Result<T, Error> {
        poll_fn(|_| call(self.kernel, &self.task)?.map(Ok)).await
    }

    /// `sched_yield`.
    pub async fn pass(&self) {
        let mut has_passed = false;
        self.kernel.host().wake(&self.task);
        poll_fn(|_| {
            if core::mem::replace(&mut has_passed, true) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }

    fn start(self, program: impl AsyncFnOnce(Me) -> Result<u8, Error> + 'static) {
        self.kernel.host().wake(&self.task);
        *self.task.data().context.lock() = Some(Box::pin(program(self.clone())));
    }
}

pub struct Scheduler;

impl Scheduler {
    /// Until no thread can run. By then there must be none.
    pub fn run(
        kernel: &'static Kernel<Machine>,
        init: impl AsyncFnOnce(Me) -> Result<u8, Error> + 'static,
    ) -> Result<(), Error> {
        Me {
            kernel,
            task: kernel.spawn(Thread::new("init"))?,
        }
        .start(init);
        let next = || kernel.host().run_queue.lock().pop_front();
        while let Some(task) = next() {
            task.data().is_queued.store(false, Relaxed);
            let Some(mut context) = task.data().context.lock().take() else {
                continue;
            };
            kernel.host().switches.fetch_add(1, Relaxed);
            // Each turn counts as a tick.
            task.charge_user(Ticks(1));
            let turn = if task.is_killed() {
                Poll::Ready(Ok(0))
            } else {
                context
                    .as_mut()
                    .poll(&mut task::Context::from_waker(Waker::noop()))
            };
            match turn {
                Poll::Pending => *task.data().context.lock() = Some(context),
                Poll::Ready(code) => kernel.exit(&task, Exit::Code(code?))?,
            }
        }
        let census = kernel.census();
        assert_eq!((census.tasks, census.numbers), (0, 0), "a thread is stuck");
        Ok(())
    }
}

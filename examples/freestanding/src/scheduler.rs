//! A round-robin scheduler, and the system calls that switch between threads.

use alloc::boxed::Box;
use core::future::poll_fn;
use core::pin::Pin;
use core::sync::atomic::Ordering::Relaxed;
use core::task::{self, Poll, Waker};

use throng_kernel::procfs::Ticks;
use throng_kernel::{Error, Exit, Host, Kernel};

use crate::machine::{Machine, Task, Thread};

/// A thread's saved context: the future that runs its program, and returns its exit code.
pub type Context = Pin<Box<dyn Future<Output = Result<u8, Error>>>>;

/// The running thread and its kernel, like Linux's `current`.
#[derive(Clone)]
pub struct Current {
    pub kernel: &'static Kernel<Machine>,
    pub task: Task,
}

impl Current {
    /// `clone`. The child runs `program`, whose result is its exit code.
    pub fn spawn(
        &self,
        flags: u64,
        name: &'static str,
        program: impl AsyncFnOnce(Current) -> Result<u8, Error> + 'static,
    ) -> Result<Task, Error> {
        let pending = self
            .kernel
            .begin_clone(&self.task, flags, Thread::new(name))?;
        // A real kernel copies page tables here, and aborts if it cannot.
        let task = self.kernel.commit_clone(pending)?;
        Current {
            kernel: self.kernel,
            task: task.clone(),
        }
        .start(program);
        Ok(task)
    }

    /// Makes a call that can block. While it is pending, the thread stays off the run queue until
    /// it is woken.
    pub async fn block<T>(
        &self,
        mut call: impl FnMut(&Kernel<Machine>, &Task) -> Result<Poll<T>, Error>,
    ) -> Result<T, Error> {
        poll_fn(|_| call(self.kernel, &self.task)?.map(Ok)).await
    }

    /// `sched_yield`.
    pub async fn yield_now(&self) {
        let mut has_yielded = false;
        self.kernel.host().wake(&self.task);
        poll_fn(|_| {
            if core::mem::replace(&mut has_yielded, true) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }

    /// Gives a new thread its program, and puts the thread on the run queue.
    fn start(self, program: impl AsyncFnOnce(Current) -> Result<u8, Error> + 'static) {
        self.kernel.host().wake(&self.task);
        *self.task.data().context.lock() = Some(Box::pin(program(self.clone())));
    }
}

pub struct Scheduler;

impl Scheduler {
    /// Runs threads until none is runnable, and checks that all have exited.
    pub fn run(
        kernel: &'static Kernel<Machine>,
        init: impl AsyncFnOnce(Current) -> Result<u8, Error> + 'static,
    ) -> Result<(), Error> {
        Current {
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
            // Charge one tick each time a thread is scheduled.
            task.charge_user(Ticks(1));
            // A killed thread exits without running again. The exit code of 0 is ignored.
            let step = if task.is_killed() {
                Poll::Ready(Ok(0))
            } else {
                context
                    .as_mut()
                    .poll(&mut task::Context::from_waker(Waker::noop()))
            };
            match step {
                Poll::Pending => *task.data().context.lock() = Some(context),
                Poll::Ready(code) => kernel.exit(&task, Exit::Code(code?))?,
            }
        }
        let counts = kernel.counts();
        assert_eq!((counts.tasks, counts.numbers), (0, 0), "a thread is stuck");
        Ok(())
    }
}

//! What is timed. Each function sets a parent up, and returns the work that it does over and over.

use std::hint::black_box;
use std::sync::{Arc, LazyLock};
use std::task::Poll;

use anyhow::{Result, bail, ensure};
use starry_process::{Process, ProcessCpuTime};
use throng_kernel::ipc::{Key, SemOp};
use throng_kernel::procfs::Ticks;
use throng_kernel::{Credentials, Exit, Host, Kernel, Signal, Task};
use throng_task::Bounds;

/// Does its operation so many times.
pub type Work = Box<dyn FnMut(u32) -> Result<()> + Send>;

pub fn repeat(mut once: impl FnMut() -> Result<()> + Send + 'static) -> Work {
    Box::new(move |count| (0..count).try_for_each(|_| once()))
}

/// A host that keeps no data, and ignores wake-ups and signals.
pub struct MinimalHost;

impl Host for MinimalHost {
    type Lock = spin::Mutex<()>;
    type Thread = ();

    fn boot_time(&self) -> i64 {
        0
    }

    fn uptime(&self) -> Ticks {
        black_box(Ticks(1))
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }

    fn credentials(&self, _: &Task<Self>) -> Credentials {
        black_box(Credentials::new(0, 0))
    }

    fn wake(&self, task: &Task<Self>) {
        black_box(task);
    }

    fn signal(&self, task: &Task<Self>, signal: Signal) {
        black_box((task, signal));
    }
}

/// A `throng-kernel` and its init.
pub struct Machine {
    kernel: Arc<Kernel<MinimalHost>>,
    init: Task<MinimalHost>,
}

impl Machine {
    /// Its range of PIDs is twice `tasks`, and at least 32,768.
    pub fn boot(tasks: usize) -> Result<Self> {
        let kernel = Arc::new(Kernel::new(MinimalHost)?);
        let limit = (2 * tasks as u32).max(Bounds::PIDS.limit());
        kernel.set_pid_bounds(None, Bounds::new(Bounds::PIDS.floor(), limit)?)?;
        let init = kernel.spawn(())?;
        Ok(Self { kernel, init })
    }

    fn new_child(&self) -> Result<(Arc<Kernel<MinimalHost>>, Task<MinimalHost>)> {
        Ok((self.kernel.clone(), self.kernel.fork(&self.init, ())?))
    }

    pub fn cycle(&self, siblings: usize) -> Result<Work> {
        let (kernel, parent) = self.new_child()?;
        (0..siblings).try_for_each(|_| kernel.fork(&parent, ()).map(drop))?;
        Ok(repeat(move || {
            let child = kernel.fork(&parent, ())?;
            kernel.exit_group(&child, Exit::Code(0))?;
            match kernel.wait4(&parent, -1, 0)? {
                Poll::Ready(Some(report)) if report.pid == child.getpid() => Ok(()),
                other => bail!("waiting for {child:?} gave {other:?}"),
            }
        }))
    }

    pub fn getppid(&self) -> Result<Work> {
        let (kernel, task) = self.new_child()?;
        Ok(repeat(move || {
            ensure!(kernel.getppid(black_box(&task))?.0 == 1, "a wrong parent");
            Ok(())
        }))
    }

    /// Raises a semaphore of a set of its own, and lowers it, in turn.
    pub fn semop(&self) -> Result<Work> {
        let (kernel, task) = self.new_child()?;
        let (set, mut change) = (kernel.semget(&task, Key::PRIVATE, 1, 0o600)?, -1);
        Ok(repeat(move || {
            change = -change;
            let poll = kernel.semop(&task, set, &[SemOp::new(0, change, 0)])?;
            ensure!(poll.is_ready(), "a semop blocked");
            Ok(())
        }))
    }
}

/// `starry-process`, which can have only one init in a program.
pub mod starry {
    use std::sync::atomic::AtomicU32;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    static INIT: LazyLock<Arc<Process>> = LazyLock::new(|| Process::new_init(1));

    /// It has no PID allocator. So each parent is given a range of its own, and pays nothing for PIDs.
    const RANGE: u32 = 1 << 22;

    fn new_child() -> Arc<Process> {
        static NEXT: AtomicU32 = AtomicU32::new(RANGE);
        INIT.fork(NEXT.fetch_add(RANGE, Relaxed))
    }

    /// A child of init that leads a process group of its own, and so shares no lock with the others.
    pub fn cycle(siblings: usize) -> Work {
        let parent = new_child();
        parent.create_group();
        let pid = parent.pid() + siblings as u32 + 1;
        (parent.pid() + 1..pid).for_each(|pid| parent.fork(pid).add_thread(pid));
        repeat(move || {
            let child = parent.fork(pid);
            child.add_thread(pid);
            black_box(child.exit_thread(pid, 0, ProcessCpuTime::default()));
            child.reparent_children_to(&INIT);
            // A wait has to list the children. StarryOS would also ask each whether it has exited.
            let Some(zombie) = parent.children().into_iter().find(|it| it.pid() == pid) else {
                bail!("the child is missing");
            };
            black_box(zombie.exit_code());
            zombie.retire();
            Ok(())
        })
    }

    pub fn getppid() -> Work {
        let process = new_child();
        repeat(move || {
            let parent = black_box(&process).parent();
            ensure!(parent.is_some_and(|it| it.pid() == 1), "a wrong parent");
            Ok(())
        })
    }
}

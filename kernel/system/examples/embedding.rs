//! The kernel that docs/embedding.md builds. It runs each task on a `std` thread.

use std::sync::OnceLock;
use std::task::Poll;
use std::thread;
use std::time::Instant;

use throng_kernel::ipc::flags::SEM_UNDO;
use throng_kernel::ipc::{Key, SemOp};
use throng_kernel::procfs::{Fields, TaskInfo, Ticks};
use throng_kernel::{Credentials, Error, Exit, Host, Kernel, ProcFile, Signal, Task, flags};

struct Machine {
    booted: Instant,
}

struct Thread {
    name: &'static str,
    sleeper: OnceLock<thread::Thread>,
}

impl Host for Machine {
    type Lock = spin::Mutex<()>; // any lock_api 0.4 RawMutex
    type Thread = Thread;

    fn boot_time(&self) -> i64 {
        1_700_000_000
    }
    fn uptime(&self) -> Ticks {
        Ticks(self.booted.elapsed().as_millis() as u64 / 10) // one tick is 10 ms
    }
    fn random(&self) -> u64 {
        fastrand::u64(..)
    }
    fn credentials(&self, _: &Task<Self>) -> Credentials {
        Credentials::new(0, 0)
    }
    fn wake(&self, task: &Task<Self>) {
        task.data()
            .sleeper
            .get()
            .inspect(|sleeper| sleeper.unpark());
    }
    fn signal(&self, task: &Task<Self>, signal: Signal) {
        println!("{} gets signal {}", task.data().name, signal.number);
    }
    fn describe(
        &self,
        task: &Task<Self>,
        _: Fields,
        mut info: TaskInfo<'_>,
        show: &mut dyn FnMut(&TaskInfo<'_>),
    ) {
        info.task.name = task.data().name.as_bytes();
        show(&info);
    }
}

fn named(name: &'static str) -> Thread {
    Thread {
        name,
        sleeper: OnceLock::new(),
    }
}

fn block<T>(
    task: &Task<Machine>,
    mut call: impl FnMut() -> Result<Poll<T>, Error>,
) -> Result<T, Error> {
    task.data().sleeper.get_or_init(thread::current);
    loop {
        match call()? {
            Poll::Ready(result) => return Ok(result),
            Poll::Pending => thread::park(), // after a signal or a timeout: task.interrupt()
        }
    }
}

/// Forks a child that blocks on a semaphore, reads its `stat`, wakes it, and reaps it.
pub fn main() -> Result<(), Error> {
    let kernel = &*Box::leak(Box::new(Kernel::new(Machine {
        booted: Instant::now(),
    })?));
    let init = kernel.spawn(named("init"))?;
    let set = kernel.semget(&init, Key::PRIVATE, 1, 0o600)?;

    let pending = kernel.begin_clone(&init, flags::SIGCHLD, named("child"))?;
    // Copy page tables and files here. If that fails: kernel.abort_clone(pending).
    let child = kernel.commit_clone(pending)?;
    let pid = child.getpid();
    thread::spawn(move || {
        block(&child, || {
            kernel.semop(&child, set, &[SemOp::new(0, -1, SEM_UNDO)])
        })?;
        kernel.exit_group(&child, Exit::Code(3))
    });

    let proc = kernel.procfs(Some(&init));
    let (mut file, mut buffer) = (
        ProcFile::new(proc.resolve(format!("{pid}/stat").as_bytes())?),
        [0; 512],
    );
    let length = file.read_at(&proc, 0, &mut buffer)?;
    print!("{}", String::from_utf8_lossy(&buffer[..length]));

    block(&init, || kernel.semop(&init, set, &[SemOp::new(0, 1, 0)]))?;
    let report = block(&init, || kernel.wait4(&init, -1, 0))?.expect("WNOHANG is not set");
    assert_eq!((report.pid, report.change.wait_status()), (pid, 3 << 8));
    let (value, _last_pid) = kernel.sem_value(&init, set, 0)?; // GETVAL and GETPID
    assert_eq!(value, 1); // SEM_UNDO reversed the child's -1
    Ok(())
}

//! The programs that run on this kernel, starting with [`init`]. Each checks its own results.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use throng_kernel::flags::{SIGCHLD, THREAD};
use throng_kernel::ipc::flags::{IPC_CREAT, SEM_UNDO};
use throng_kernel::ipc::{Id, Key, SemOp};
use throng_kernel::procfs::{self, Cursor, Node};
use throng_kernel::{Change, Error, Exit, Report, Tid};

use crate::machine::Thread;
use crate::println;
use crate::scheduler::Current;

const PARENTS: u32 = 100;
const WORKERS_PER_PARENT: u32 = 999;
const WORKERS: u32 = PARENTS * WORKERS_PER_PARENT;
const SIGTRAP: u16 = 5;

// The indices of the two semaphores. Workers wait on `GATE` until all have started, and then take
// `LOCK` in turn.
const GATE: u16 = 0;
const LOCK: u16 = 1;

/// `semop`: adds `change` to semaphore `number` of `set`, and blocks if the result would be
/// negative.
async fn add(
    current: &Current,
    set: Id,
    number: u16,
    change: i16,
    flags: i32,
) -> Result<(), Error> {
    current
        .block(|kernel, task| kernel.semop(task, set, &[SemOp::new(number, change, flags)]))
        .await
}

/// `wait4` for any child.
async fn wait(current: &Current) -> Result<Report, Error> {
    Ok(current
        .block(|kernel, task| kernel.wait4(task, -1, 0))
        .await?
        .expect("WNOHANG is not set"))
}

/// Reads a file, given its path relative to `/proc`.
fn read(current: &Current, path: &str) -> Result<String, Error> {
    let (proc, mut text) = (current.kernel.procfs(Some(&current.task)), Vec::new());
    proc.read(proc.resolve(path.as_bytes())?, &mut |bytes: &[u8]| {
        text.extend(bytes)
    })?;
    Ok(String::from_utf8_lossy(&text).into())
}

pub async fn init(current: Current) -> Result<u8, Error> {
    let set = current
        .kernel
        .semget(&current.task, Key(1), 2, IPC_CREAT | 0o600)?;
    many_tasks(&current, set).await?;
    aborted_fork(&current)?;
    traced_child(&current).await?;
    let switches = read(&current, "switches")?;
    println!("/proc/switches: {}", switches.trim());
    assert!(
        switches
            .trim()
            .parse::<u32>()
            .is_ok_and(|count| count > 3 * WORKERS)
            && read(&current, "slabinfo")?.contains("\nheap-")
    );
    listing(&current, set).await?;
    Ok(0)
}

/// Exits while holding the `LOCK` semaphore, so the next worker can take it only if `SEM_UNDO` is
/// applied.
async fn worker(current: Current, set: Id, queue: Id) -> Result<u8, Error> {
    add(&current, set, GATE, -1, 0).await?;
    add(&current, set, LOCK, -1, SEM_UNDO).await?;
    current.yield_now().await;
    assert_eq!(
        current.kernel.sem_value(&current.task, set, LOCK.into())?.0,
        0
    );
    current
        .block(|kernel, task| kernel.msgsnd(task, queue, task.getpid().0.into(), &[0; 4_000], 0))
        .await?;
    Ok(1)
}

async fn parent(current: Current, set: Id, queue: Id) -> Result<u8, Error> {
    for _ in 0..WORKERS_PER_PARENT {
        current.spawn(SIGCHLD, "worker", async move |current| {
            worker(current, set, queue).await
        })?;
    }
    for _ in 0..WORKERS_PER_PARENT {
        assert_eq!(wait(&current).await?.change, Change::Exited(Exit::Code(1)));
    }
    Ok(2)
}

/// Runs 100,000 tasks at once: 100 parents, each with 999 workers.
async fn many_tasks(current: &Current, set: Id) -> Result<(), Error> {
    let queue = current.kernel.msgget(&current.task, Key::PRIVATE, 0o600)?;
    for _ in 0..PARENTS {
        current.spawn(SIGCHLD, "parent", async move |current| {
            parent(current, set, queue).await
        })?;
    }
    while current
        .kernel
        .sem_state(&current.task, set, GATE.into())?
        .ncnt
        < WORKERS
    {
        current.yield_now().await;
    }
    println!("{} tasks sleep", current.kernel.counts().tasks - 1);
    assert_eq!(current.kernel.counts().tasks, 100_001);
    add(current, set, LOCK, 1, 0).await?;
    for _ in 0..PARENTS {
        add(current, set, GATE, WORKERS_PER_PARENT as i16, 0).await?;
    }

    // The queue holds four messages. Yielding now and then lets it fill, so that both senders and
    // the receiver block.
    let (mut sum, mut text) = (0, [0; 4_000]);
    for received in 0..WORKERS {
        sum += current
            .block(|kernel, task| kernel.msgrcv(task, queue, 0, &mut text, 0))
            .await?
            .0;
        for _ in 0..if received % 100 == 0 { 20 } else { 0 } {
            current.yield_now().await;
        }
    }
    // Each message's type is its sender's PID, and the workers' PIDs follow those of init and the
    // parents.
    assert_eq!(sum, (2 + i64::from(PARENTS)..=100_001).sum());
    for _ in 0..PARENTS {
        assert_eq!(wait(current).await?.change, Change::Exited(Exit::Code(2)));
    }
    assert_eq!(
        (
            current.kernel.counts().tasks,
            current.kernel.sem_value(&current.task, set, LOCK.into())?.0
        ),
        (1, 1)
    );
    println!(
        "{WORKERS} died holding the lock, and all were reaped after {} turns",
        current.kernel.times(&current.task)?.children.user.0
    );
    Ok(())
}

fn aborted_fork(current: &Current) -> Result<(), Error> {
    let (before, pending) = (
        current.kernel.counts(),
        current
            .kernel
            .begin_clone(&current.task, SIGCHLD, Thread::new("aborted"))?,
    );
    let tid = pending.tid_for_creator();
    assert!(read(current, &format!("{tid}/stat")).is_err());
    current.kernel.abort_clone(pending);
    assert_eq!(current.kernel.counts(), before);
    println!("the fork of {tid} was aborted, and left nothing");
    Ok(())
}

async fn traced_child(current: &Current) -> Result<(), Error> {
    current.spawn(SIGCHLD, "tracee", async |current: Current| {
        current.kernel.trace_me(&current.task)?;
        current
            .block(|kernel, task| kernel.trap(task, SIGTRAP))
            .await
            .map(|()| 3)
    })?;
    let Report { pid, change, .. } = wait(current).await?;
    assert!(
        change == Change::Trapped(SIGTRAP)
            && read(current, &format!("{pid}/status"))?.contains("\nTracerPid:\t1\n")
    );
    current.kernel.continue_tracee(&current.task, Tid(pid.0))?;
    assert_eq!(wait(current).await?.change, Change::Exited(Exit::Code(3)));
    println!("{pid} trapped, was continued, and exited");
    Ok(())
}

/// Starts a few processes, and lists them as `ps -e` would. They are killed when init exits.
async fn listing(current: &Current, set: Id) -> Result<(), Error> {
    let sleep = async move |current: Current| add(&current, set, GATE, -1, 0).await.map(|()| 0);
    current.spawn(SIGCHLD, "zombie", async |_| Ok(0))?;
    current.spawn(SIGCHLD, "server", async move |current: Current| {
        current.spawn(THREAD, "helper", sleep)?;
        sleep(current).await
    })?;
    current.yield_now().await;

    let mut pids = Vec::new();
    current
        .kernel
        .procfs(Some(&current.task))
        .list(Node::ROOT, &mut Cursor(0), |entry| {
            pids.extend(entry.node.task().map(|task| task.pid));
            true
        })?;
    println!("    PID PPID S NLWP WCHAN COMMAND");
    let mut summary = String::new();
    for pid in pids {
        let (stat, mut task) = (
            read(current, &format!("{pid}/stat"))?,
            procfs::Task::default(),
        );
        task.parse_stat(stat.as_bytes())
            .expect("it is in Linux's format");
        let (name, state, wchan) = (
            String::from_utf8_lossy(task.name),
            char::from(task.state.0),
            read(current, &format!("{pid}/wchan"))?,
        );
        println!(
            "{pid:7} {:4} {state} {:4} {wchan:5} {name}",
            task.parent, task.threads
        );
        summary += &format!("{name} {state} {} {wchan}; ", task.threads);
    }
    assert_eq!(summary, "init R 1 0; zombie Z 1 0; server S 2 semop; ");
    Ok(())
}

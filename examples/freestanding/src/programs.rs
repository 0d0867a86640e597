//! The programs.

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
use crate::scheduler::Me;

const FOREMEN: u32 = 100;
const HANDS: u32 = 999;
const WORKERS: u32 = FOREMEN * HANDS;
const SIGTRAP: u16 = 5;

// The semaphores.
const GATE: u16 = 0;
const LOCK: u16 = 1;

async fn add(me: &Me, set: Id, number: u16, change: i16, flags: i32) -> Result<(), Error> {
    me.block(|kernel, task| kernel.semop(task, set, &[SemOp::new(number, change, flags)]))
        .await
}

async fn wait(me: &Me) -> Result<Report, Error> {
    Ok(me
        .block(|kernel, task| kernel.wait4(task, -1, 0))
        .await?
        .expect("it was willing to sleep"))
}

fn read(me: &Me, path: &str) -> Result<String, Error> {
    let (proc, mut text) = (me.kernel.procfs(Some(&me.task)), Vec::new());
    proc.read(proc.resolve(path.as_bytes())?, &mut |bytes: &[u8]| {
        text.extend(bytes)
    })?;
    Ok(String::from_utf8_lossy(&text).into())
}

pub async fn init(me: Me) -> Result<u8, Error> {
    let set = me.kernel.semget(&me.task, Key(1), 2, IPC_CREAT | 0o600)?;
    crowd(&me, set).await?;
    aborted_fork(&me)?;
    traced_child(&me).await?;
    let switches = read(&me, "switches")?;
    println!("/proc/switches: {}", switches.trim());
    assert!(
        switches
            .trim()
            .parse::<u32>()
            .is_ok_and(|count| count > 3 * WORKERS)
            && read(&me, "slabinfo")?.contains("\nheap-")
    );
    listing(&me, set).await?;
    Ok(0)
}

/// It dies holding the lock, so only its undo entry lets the next have it.
async fn worker(me: Me, set: Id, queue: Id) -> Result<u8, Error> {
    add(&me, set, GATE, -1, 0).await?;
    add(&me, set, LOCK, -1, SEM_UNDO).await?;
    me.pass().await;
    assert_eq!(me.kernel.sem_value(&me.task, set, LOCK.into())?.0, 0);
    me.block(|kernel, task| kernel.msgsnd(task, queue, task.getpid().0.into(), &[0; 4_000], 0))
        .await?;
    Ok(1)
}

async fn foreman(me: Me, set: Id, queue: Id) -> Result<u8, Error> {
    for _ in 0..HANDS {
        me.clone_to(SIGCHLD, "worker", async move |me| {
            worker(me, set, queue).await
        })?;
    }
    for _ in 0..HANDS {
        assert_eq!(wait(&me).await?.change, Change::Exited(Exit::Code(1)));
    }
    Ok(2)
}

async fn crowd(me: &Me, set: Id) -> Result<(), Error> {
    let queue = me.kernel.msgget(&me.task, Key::PRIVATE, 0o600)?;
    for _ in 0..FOREMEN {
        me.clone_to(SIGCHLD, "foreman", async move |me| {
            foreman(me, set, queue).await
        })?;
    }
    while me.kernel.sem_state(&me.task, set, GATE.into())?.ncnt < WORKERS {
        me.pass().await;
    }
    println!("{} tasks sleep", me.kernel.census().tasks - 1);
    assert_eq!(me.kernel.census().tasks, 100_001);
    add(me, set, LOCK, 1, 0).await?;
    for _ in 0..FOREMEN {
        add(me, set, GATE, HANDS as i16, 0).await?;
    }

    // The queue holds four messages. Resting lets it fill, and so both sides wait.
    let (mut sum, mut text) = (0, [0; 4_000]);
    for turn in 0..WORKERS {
        sum += me
            .block(|kernel, task| kernel.msgrcv(task, queue, 0, &mut text, 0))
            .await?
            .0;
        for _ in 0..if turn % 100 == 0 { 20 } else { 0 } {
            me.pass().await;
        }
    }
    assert_eq!(sum, (2 + i64::from(FOREMEN)..=100_001).sum());
    for _ in 0..FOREMEN {
        assert_eq!(wait(me).await?.change, Change::Exited(Exit::Code(2)));
    }
    assert_eq!(
        (
            me.kernel.census().tasks,
            me.kernel.sem_value(&me.task, set, LOCK.into())?.0
        ),
        (1, 1)
    );
    println!(
        "{WORKERS} died holding the lock, and all were reaped after {} turns",
        me.kernel.times(&me.task)?.children.user.0
    );
    Ok(())
}

fn aborted_fork(me: &Me) -> Result<(), Error> {
    let (before, birth) = (
        me.kernel.census(),
        me.kernel
            .begin_clone(&me.task, SIGCHLD, Thread::new("unborn"))?,
    );
    let tid = birth.tid_for_creator();
    assert!(read(me, &format!("{tid}/stat")).is_err());
    me.kernel.abort_clone(birth);
    assert_eq!(me.kernel.census(), before);
    println!("the fork of {tid} was aborted, and left nothing");
    Ok(())
}

async fn traced_child(me: &Me) -> Result<(), Error> {
    me.clone_to(SIGCHLD, "tracee", async |me: Me| {
        me.kernel.trace_me(&me.task)?;
        me.block(|kernel, task| kernel.trap(task, SIGTRAP))
            .await
            .map(|()| 3)
    })?;
    let Report { pid, change, .. } = wait(me).await?;
    assert!(
        change == Change::Trapped(SIGTRAP)
            && read(me, &format!("{pid}/status"))?.contains("\nTracerPid:\t1\n")
    );
    me.kernel.continue_tracee(&me.task, Tid(pid.0))?;
    assert_eq!(wait(me).await?.change, Change::Exited(Exit::Code(3)));
    println!("{pid} trapped, was continued, and exited");
    Ok(())
}

/// `ps -e`, of a few who are left behind. Init's exit kills them.
async fn listing(me: &Me, set: Id) -> Result<(), Error> {
    let sleep = async move |me: Me| add(&me, set, GATE, -1, 0).await.map(|()| 0);
    me.clone_to(SIGCHLD, "zombie", async |_| Ok(0))?;
    me.clone_to(SIGCHLD, "server", async move |me: Me| {
        me.clone_to(THREAD, "helper", sleep)?;
        sleep(me).await
    })?;
    me.pass().await;

    let mut pids = Vec::new();
    me.kernel
        .procfs(Some(&me.task))
        .list(Node::ROOT, &mut Cursor(0), |entry| {
            pids.extend(entry.node.task().map(|task| task.pid));
            true
        })?;
    println!("    PID PPID S NLWP WCHAN COMMAND");
    let mut summary = String::new();
    for pid in pids {
        let (stat, mut task) = (read(me, &format!("{pid}/stat"))?, procfs::Task::default());
        task.parse_stat(stat.as_bytes())
            .expect("it is in Linux's format");
        let (name, state, wchan) = (
            String::from_utf8_lossy(task.name),
            char::from(task.state.0),
            read(me, &format!("{pid}/wchan"))?,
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

//! Blocking, waking and cancelling, in a toy kernel whose tasks are threads.

use std::sync::Mutex;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use throng_ipc::flags::SEM_UNDO;
use throng_ipc::{Account, Caller, Error, Id, Key, Kind, Namespace, Outcome, SemOp};

// A real kernel would take the seed from its random source.
static IPC: Namespace<spin::Mutex<()>> = Namespace::new([0x243f_6a88, 0x85a3_08d3]);
/// Each task's thread, indexed by PID.
static THREADS: Mutex<Vec<Thread>> = Mutex::new(Vec::new());

struct Task {
    pid: u32,
    undo: Option<Account>,
}

impl Caller for Task {
    fn pid(&self) -> u32 {
        self.pid
    }

    fn uid(&self) -> u32 {
        1000
    }

    fn gid(&self) -> u32 {
        1000
    }

    fn now(&self) -> i64 {
        1_700_000_000
    }

    /// The token is the PID unless `token` is overridden. A wake-up may come before the sleep.
    fn wake(&self, token: u64) {
        THREADS.lock().unwrap()[token as usize].unpark();
    }

    fn undo_account(&self) -> Option<Account> {
        self.undo
    }
}

impl Task {
    fn start() -> Result<Self, Error> {
        let mut threads = THREADS.lock().unwrap();
        let mut task = Self {
            pid: threads.len() as u32,
            undo: None,
        };
        threads.push(thread::current());
        drop(threads);
        task.undo = Some(IPC.call(&task).open_account(Key::PRIVATE)?);
        Ok(task)
    }

    fn semtimedop(&self, id: Id, ops: &[SemOp], timeout: Duration) -> Result<(), Error> {
        let deadline = Instant::now() + timeout;
        let mut outcome = IPC.call(self).semop(id, ops)?;
        while let Outcome::Blocked(ticket) = outcome {
            thread::park_timeout(deadline.saturating_duration_since(Instant::now()));
            outcome = match Instant::now() < deadline {
                true => IPC.call(self).collect(ticket, &mut [])?,
                // If the operations were applied just now, this says `Done`.
                false => IPC.call(self).cancel(ticket, &mut [])?,
            };
        }
        if outcome == Outcome::Cancelled {
            Err(Error::WouldBlock)
        } else {
            Ok(())
        }
    }

    fn exit(self) -> Result<(), Error> {
        self.undo
            .map_or(Ok(()), |undo| IPC.call(&self).close_account(undo))
    }
}

fn main() -> Result<(), Error> {
    const TAKE: &[SemOp] = &[SemOp::new(0, -1, SEM_UNDO)];
    let holder = Task::start()?;
    let set = IPC.call(&holder).semget(Key::PRIVATE, 1, 0o600)?;
    IPC.call(&holder).sem_set_value(set, 0, 1)?;
    holder.semtimedop(set, TAKE, Duration::ZERO)?;
    println!("the holder has the semaphore");

    let error = holder
        .semtimedop(set, TAKE, Duration::from_millis(10))
        .unwrap_err();
    println!(
        "its second try is cancelled by a timeout: errno {}",
        error.errno()
    );

    let waiter = thread::spawn(move || {
        let waiter = Task::start()?;
        waiter.semtimedop(set, TAKE, Duration::from_secs(60))?;
        println!("the waiter wakes, and has the semaphore");
        IPC.call(&waiter).remove(Kind::Set, set)?;
        waiter.exit()
    });
    while IPC.call(&holder).sem_state(set, 0)?.ncnt == 0 {
        thread::yield_now();
    }
    println!("a waiter is blocked, and the holder exits");
    holder.exit()?;
    waiter.join().expect("it does not panic")
}

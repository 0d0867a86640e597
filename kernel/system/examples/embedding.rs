//! The kernel that docs/embedding.md builds. It runs each task on a `std` thread.

use std::io::{Read, Write};
use std::sync::{LazyLock, OnceLock};
use std::thread;

use throng_kernel::procfs::{self, Ticks};
use throng_kernel::syscall::{CloneArgs, Context, Errno, Outcome, UserMemory};
use throng_kernel::{Credentials, Host, Kernel, Signal, Task};

struct Machine;
static KERNEL: LazyLock<Kernel<Machine>> = LazyLock::new(|| Kernel::new(Machine).unwrap());

impl Host for Machine {
    type Lock = spin::Mutex<()>; // any lock_api 0.4 RawMutex
    type Thread = OnceLock<thread::Thread>; // your own data for a thread

    fn boot_time(&self) -> i64 {
        1_700_000_000
    }
    fn uptime(&self) -> Ticks {
        Ticks(0) // read your clock: one tick is 10 ms
    }
    fn random(&self) -> u64 {
        fastrand::u64(..)
    }
    fn credentials(&self, _: &Task<Self>) -> Credentials {
        Credentials::new(0, 0)
    }
    fn wake(&self, task: &Task<Self>) {
        task.data().get().inspect(|sleeper| sleeper.unpark());
    }
    fn signal(&self, _: &Task<Self>, _: Signal) {} // queue it for the process
}

struct Memory(Vec<u8>);

impl UserMemory for Memory {
    fn read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), Errno> {
        let mut rest = self.0.get(address as usize..).unwrap_or_default();
        rest.read_exact(buffer).map_err(|_| Errno::FAULT)
    }
    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        let mut rest = self.0.get_mut(address as usize..).unwrap_or_default();
        rest.write_all(bytes).map_err(|_| Errno::FAULT)
    }
}

impl Context<Machine> for Memory {
    fn new_thread(&mut self, _: &CloneArgs) -> Result<OnceLock<thread::Thread>, Errno> {
        Ok(OnceLock::new())
    }
    fn start_thread(&mut self, task: Task<Machine>, _: &CloneArgs) {
        let mut copy = Memory(self.0.clone());
        thread::spawn(move || run_child(&task, &mut copy));
    }
}

fn syscall(task: &Task<Machine>, memory: &mut Memory, number: i64, args: [u64; 6]) -> i64 {
    task.data().get_or_init(thread::current);
    loop {
        match KERNEL.syscall(task, number as u64, args, memory) {
            Outcome::Return(value) => return value,
            Outcome::Blocked(_) | Outcome::BlockedKillable => thread::park(), // or until the deadline
            Outcome::Interrupted(_restart) => return -libc::EINTR as i64,
            Outcome::Exited => return 0, // never run the thread again
            Outcome::Unknown => return -libc::ENOSYS as i64, // serve your own calls here
        }
    }
}

fn read_proc(reader: &Task<Machine>, path: &str) -> Result<Vec<u8>, procfs::Error> {
    let (proc, mut text) = (KERNEL.procfs(Some(reader)), Vec::new());
    let node = proc.resolve(path.as_bytes())?;
    (proc.read(node, &mut |part: &[u8]| text.extend(part))).map(|()| text)
}

// The program's memory: a semaphore set's ID, two `struct sembuf`, and a wait status.
const SET: usize = 0;
const DOWN: u64 = 4;
const UP: u64 = 10;
const STATUS: usize = 16;

fn run_child(task: &Task<Machine>, memory: &mut Memory) {
    let set = u32::from_le_bytes(*memory.0[SET..].first_chunk().unwrap()).into();
    syscall(task, memory, libc::SYS_semop, [set, DOWN, 1, 0, 0, 0]);
    syscall(task, memory, libc::SYS_exit_group, [3, 0, 0, 0, 0, 0]);
}

/// Forks a child that blocks on a semaphore, reads its `stat`, wakes it, and reaps it.
pub fn main() -> Result<(), throng_kernel::Error> {
    let init = &KERNEL.spawn(OnceLock::new())?;
    let words: [i16; 10] = [0, 0, 0, -1, 0, 0, 1, 0, 0, 0];
    let memory = &mut Memory(words.iter().flat_map(|it| it.to_le_bytes()).collect());

    let set = syscall(init, memory, libc::SYS_semget, [0, 1, 0o600, 0, 0, 0]) as u64;
    memory.0[SET..][..4].copy_from_slice(&(set as u32).to_le_bytes());
    let pid = syscall(
        init,
        memory,
        libc::SYS_clone,
        [libc::SIGCHLD as u64, 0, 0, 0, 0, 0],
    );
    print!(
        "{}",
        String::from_utf8_lossy(&read_proc(init, &format!("{pid}/stat"))?)
    );

    syscall(init, memory, libc::SYS_semop, [set, UP, 1, 0, 0, 0]);
    let reaped = syscall(
        init,
        memory,
        libc::SYS_wait4,
        [pid as u64, STATUS as u64, 0, 0, 0, 0],
    );
    assert_eq!((reaped, memory.0[STATUS + 1]), (pid, 3));
    println!("{pid} exited with 3");
    Ok(())
}

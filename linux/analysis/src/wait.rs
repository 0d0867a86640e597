//! What a thread waits on.
//!
//! ```
//! use throng_analysis::wait::Wait;
//! use throng_scan::{Scan, Scope};
//!
//! for thread in Scan::new(Wait::FIELDS).scope(Scope::Threads).run()?.iter() {
//!     let wait = Wait::of(&thread, std::env::consts::ARCH);
//!     if let (Some(call), Some(futex)) = (wait.system_call, wait.futex) {
//!         println!("{} is in {call} on {futex}", thread.tid);
//!     }
//! }
//! # Ok::<(), throng_scan::Error>(())
//! ```

use std::fmt;

use throng_scan::{Fields, Pid, State, Task};

/// Where a thread sleeps. Linux shows all but the state only to a caller who may trace the thread.
/// What was not shown is `None`, as is all but the state of a running thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Wait<'a> {
    /// Its state.
    pub state: State,
    /// The system call that it is in. A kernel thread has none, nor has a thread in a page fault.
    pub system_call: Option<SystemCall>,
    /// Its wait channel: the kernel function that it sleeps in.
    pub wchan: Option<&'a [u8]>,
    /// The futex that it waits on. Snapshot files do not hold this.
    pub futex: Option<Futex>,
}

/// A system call. It is displayed as its name, or as its number if the name is not known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct SystemCall {
    /// Its name, such as `epoll_wait`.
    pub name: Option<&'static str>,
    /// Its number on the host's architecture.
    pub number: u32,
}

/// A futex word, as one process sees it. The same address in another process is usually another
/// futex, and a futex in shared memory can have a different address in each process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Futex {
    /// The process.
    pub pid: Pid,
    /// The address in that process.
    pub address: u64,
}

impl<'a> Wait<'a> {
    /// The fields that [`of`](Self::of) uses. Reading them does not take a process's `mmap_lock`.
    pub const FIELDS: Fields = Fields::STATE
        .union(Fields::FLAGS)
        .union(Fields::WCHAN)
        .union(Fields::SYSTEM_CALL)
        .union(Fields::SYSTEM_CALL_ARGUMENT);

    /// What a thread waits on, or for a process, its main thread. `architecture` is the host's, as
    /// [`std::env::consts::ARCH`] names it, and says what system call numbers mean.
    pub fn of(task: &Task<'a>, architecture: &str) -> Self {
        let state = task.state;
        // The values are read one after another, so a thread that was running may have the others.
        if matches!(state, State::RUNNING | State::ZOMBIE) {
            return Self {
                state,
                ..Self::default()
            };
        }
        let system_call = (task.system_call)
            .filter(|_| !crate::is_kernel_thread(task))
            .map(|number| SystemCall::new(number, architecture));
        let is_futex = match system_call.and_then(|call| call.name) {
            Some("futex" | "futex_time64" | "futex_wait") => true,
            // A wait with a timeout resumes in this call after a stop, with its arguments intact.
            Some("restart_syscall") => task.wchan.windows(5).any(|part| part == b"futex"),
            _ => false,
        };
        let has_address = is_futex && task.fields.contains(Fields::SYSTEM_CALL_ARGUMENT);
        Self {
            state,
            system_call,
            wchan: Some(task.wchan).filter(|name| !name.is_empty()),
            futex: has_address.then_some(Futex {
                pid: task.pid,
                address: task.system_call_argument,
            }),
        }
    }
}

/// The functions of a task's kernel stack, innermost first, such as `nfs_wait [nfs]`. It needs
/// [`Fields::KERNEL_STACK`], which only root may read.
pub fn stack(task: &Task<'_>) -> Vec<String> {
    // A line looks like `[<0>] nfs_wait+0x1f/0x90 [nfs]`.
    let name = |line: &str| {
        let mut words = line.split(' ').skip(1);
        let function = words.next()?.split('+').next()?;
        let module = words.next();
        Some(module.map_or(function.into(), |module| format!("{function} {module}")))
    };
    let text = String::from_utf8_lossy(task.kernel_stack);
    text.lines().filter_map(name).collect()
}

impl SystemCall {
    fn new(number: u32, architecture: &str) -> Self {
        let index = number as usize;
        let name = match architecture {
            "x86_64" => syscalls::x86_64::Sysno::new(index).map(|call| call.name()),
            "aarch64" => syscalls::aarch64::Sysno::new(index).map(|call| call.name()),
            _ => syscalls::Sysno::new(index)
                .filter(|_| architecture == std::env::consts::ARCH)
                .map(|call| call.name()),
        };
        Self { name, number }
    }
}

impl fmt::Display for SystemCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name {
            Some(name) => f.pad(name),
            None => self.number.fmt(f),
        }
    }
}

/// Displays the address, as in `0x7f3a5c000b70`.
impl fmt::Display for Futex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.address)
    }
}

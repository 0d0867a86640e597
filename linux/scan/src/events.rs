//! Every fork, exec and exit in the caller's PID namespace, however briefly the task lived.
//!
//! The events come from BPF programs at the scheduler's tracepoints, so they need what the
//! [BPF reader](crate::Reader::Bpf) needs. They wait in a buffer until they are drained. No thread
//! is started.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::Duration;

use throng_procfs::{Device, Pid, Scheduling, Tid};

use crate::bpf::{Tracepoints, Unsupported};
use crate::files::Root;

/// How much of a command line an event holds.
pub const MAX_ARGUMENT_BYTES: usize = 4096;

/// Something that happened to a thread.
#[derive(Clone, Copy, Debug)]
pub struct Event<'a> {
    /// When, counted from boot as [`Host::uptime`](crate::Host::uptime) is.
    pub time: Duration,
    /// The address of the thread's `task_struct`. No other thread has it until [`Change::Free`].
    pub address: u64,
    /// The thread's process.
    pub pid: Pid,
    /// The thread. For a fork, it is the new one.
    pub tid: Tid,
    /// The process's parent, or 0 if that is outside the PID namespace.
    pub parent: Pid,
    /// The thread's `comm`.
    pub name: &'a [u8],
    /// For an exit, its cgroup in the version 2 hierarchy.
    pub cgroup: CgroupNames<'a>,
    /// What happened.
    pub change: Change<'a>,
}

/// What happened to a thread.
#[derive(Clone, Copy, Debug)]
pub enum Change<'a> {
    /// It was created. If its TID is its PID, so was its process.
    Fork,
    /// It started a new program.
    Exec {
        /// The arguments, each ended by a NUL, cut after [`MAX_ARGUMENT_BYTES`].
        cmdline: &'a [u8],
    },
    /// It began to exit.
    Exit(Exit),
    /// It has been reaped, and its `task_struct` is being freed. It no longer has IDs, so only the
    /// event's address is set. This event also comes for tasks outside the PID namespace.
    Free {
        /// All its CPU time.
        cpu: Duration,
    },
}

/// One thread's totals as it begins to exit. They lack the time that exiting takes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exit {
    /// When it started, counted from boot.
    pub started: Duration,
    /// Its CPU time.
    pub cpu: Duration,
    /// The part of that spent in the kernel.
    pub system: Duration,
    /// How long it waited for a CPU.
    pub run_delay: Duration,
    /// Its status, as `wait` encodes it, unless `/proc` would hide that from the caller.
    pub status: Option<i32>,
    /// The bytes that it read from and wrote to storage, on the same condition.
    pub storage_bytes: Option<[u64; 2]>,
    /// The bytes that it passed through read and write calls, on the same condition.
    pub chars: Option<[u64; 2]>,
    /// Its minor and major page faults.
    pub faults: [u64; 2],
    /// Its voluntary and involuntary context switches.
    pub switches: [u64; 2],
    /// Its real and effective user IDs.
    pub users: [u32; 2],
    /// Its real and effective group IDs.
    pub groups: [u32; 2],
    /// Its `PF_*` bits.
    pub flags: u32,
    /// Its policy and priorities.
    pub scheduling: Scheduling,
    /// Its controlling terminal.
    pub terminal: Device,
    /// The IDs of its process group and session.
    pub session: [Pid; 2],
    /// Whether every thread of its process has begun to exit. Several can find that so.
    pub is_last: bool,
    /// The address of its `css_set`, which tasks in the same cgroups share.
    pub css_set: u64,
}

/// The names of a cgroup and its ancestors, as an event holds them.
#[derive(Clone, Copy, Debug, Default)]
pub struct CgroupNames<'a>(pub(crate) Option<&'a [[u8; CGROUP_NAME_BYTES]]>);

/// The room for one name and its NUL.
pub(crate) const CGROUP_NAME_BYTES: usize = 112;

impl CgroupNames<'_> {
    /// The path as `/proc/PID/cgroup` shows it. It is `None` if the event had no room for it, or if the
    /// caller is not in the initial cgroup namespace.
    pub fn path(&self) -> Option<Vec<u8>> {
        let mut path = Vec::new();
        for name in self.0?.iter().rev() {
            let len = memchr::memchr(0, &name[..CGROUP_NAME_BYTES - 1])?;
            path.push(b'/');
            path.extend_from_slice(&name[..len]);
        }
        Some(if path.is_empty() { b"/".into() } else { path })
    }
}

/// A subscription to events. It ends when it is dropped.
pub struct Events(Tracepoints);

impl Events {
    /// Subscribes, with a buffer of at least `buffer_bytes`. A process that forks, execs and exits
    /// takes about 1,800 bytes of it.
    ///
    /// # Errors
    /// Why BPF cannot be used, as a message for a person.
    pub fn open(buffer_bytes: usize) -> Result<Self, String> {
        if std::env::var_os("THRONG_READER").is_some_and(|reader| reader == "proc") {
            return Err("THRONG_READER is proc".into());
        }
        let root = Root::open(Path::new("/proc"), 1).map_err(|error| error.to_string())?;
        let bytes = buffer_bytes.max(rustix::param::page_size());
        let attached = Tracepoints::attach(&root, bytes.next_power_of_two());
        attached.map(Self).map_err(|Unsupported(cause)| cause)
    }

    /// Passes the waiting events to `take`, oldest first. It does not block.
    pub fn drain(&mut self, take: impl FnMut(Event<'_>)) {
        self.0.drain(take);
    }

    /// How many events have been lost so far, because the buffer was full.
    pub fn dropped(&self) -> u64 {
        self.0.dropped()
    }
}

/// `poll` finds it readable if any event waits, but wakes only once a quarter of the buffer is full.
impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

//! What the kernel around this crate supplies.

use lock_api::RawMutex;

use crate::procfs::{self, Cpu, Extra, Fields, Machine, Place, Profile, Sink, Slab, Ticks};
use crate::{Pid, Task, ipc};

/// The embedder. It must supply two types and six methods.
///
/// Unless a method says otherwise, it may be called under this crate's locks. So it must not sleep or call the
/// [`Kernel`](crate::Kernel). The methods of [`Task`] are always safe to call.
#[allow(unused_variables)]
pub trait Host: Sized {
    /// Its lock. No code of the host's that sleeps runs under one, so a spin lock serves.
    type Lock: RawMutex;

    /// Its data on a thread. It is dropped with the last clone of the [`Task`], and never under a lock.
    type Thread;

    /// The size of a page.
    const PAGE_BYTES: usize = 4_096;

    /// When the machine started, in seconds since 1970.
    fn boot_time(&self) -> i64;

    /// How long ago that was.
    fn uptime(&self) -> Ticks;

    /// Bits that guests cannot guess.
    fn random(&self) -> u64;

    /// Whose the thread is.
    fn credentials(&self, task: &Task<Self>) -> Credentials;

    /// The thread is to make its pending call again, or has been [killed](Task::is_killed). This can come
    /// before the thread has gone to sleep, and must then keep it from sleeping. It can be needless.
    fn wake(&self, task: &Task<Self>);

    /// Queue a signal for the thread's process. Dispositions and delivery are the host's. It is never `SIGKILL`.
    fn signal(&self, task: &Task<Self>, signal: Signal);

    /// Whether `gid` is one of the thread's supplementary groups.
    fn in_group(&self, task: &Task<Self>, gid: u32) -> bool {
        false
    }

    /// Whether the thread has a capability. By default root has all.
    fn is_capable(&self, task: &Task<Self>, capability: Capability) -> bool {
        self.credentials(task).effective_uid == 0
    }

    /// The thread's `RLIMIT_NPROC`, unless it has none or is exempt.
    fn task_limit(&self, task: &Task<Self>) -> Option<u64> {
        None
    }

    /// Something has happened to the process whose leader this is.
    fn notice(&self, leader: &Task<Self>, notice: Notice) {}

    /// A segment is destroyed. Free its memory, if it was ever attached.
    fn release_segment(&self, segment: Segment) {}

    /// Shows a task to `/proc`, once, after filling in what only the host knows of `fields`: the name and
    /// arguments, memory, the terminal, signals, and whether it sleeps in a call of the host's. It runs under no lock.
    fn describe(
        &self,
        task: &Task<Self>,
        fields: Fields,
        profile: Profile<'_>,
        show: &mut dyn FnMut(&Profile<'_>),
    ) {
        show(&profile);
    }

    /// Memory, load and names, for `/proc`. Times, counts of tasks and limits are filled in afterwards. This and
    /// the methods below run under no lock, and are as in [`procfs::Facts`].
    fn machine(&self) -> Machine<'_> {
        Machine::default()
    }

    /// Visits each CPU.
    fn cpus(&self, visit: &mut dyn FnMut(&Cpu<'_>)) {
        visit(&Cpu::default());
    }

    /// Visits each cache of objects.
    fn slabs(&self, visit: &mut dyn FnMut(&Slab<'_>)) {}

    /// The host's entry with this name in a directory of `/proc`, which may be within `task`'s.
    fn find_extra(
        &self,
        directory: Place,
        task: Option<&Task<Self>>,
        name: &[u8],
    ) -> Option<Extra> {
        None
    }

    /// Visits the host's entries in a directory.
    fn list_extras(
        &self,
        directory: Place,
        task: Option<&Task<Self>>,
        from: u64,
        visit: &mut dyn FnMut(u64, &[u8], Extra) -> bool,
    ) {
    }

    /// Writes the contents of one.
    ///
    /// # Errors
    /// Whatever the reader is to get.
    fn read_extra(
        &self,
        id: u64,
        task: Option<&Task<Self>>,
        out: &mut dyn Sink,
    ) -> Result<(), procfs::Error> {
        Err(procfs::Error::NotFound)
    }
}

/// A thread's IDs; see `credentials(7)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credentials {
    /// Who started it.
    pub real_uid: u32,
    /// Whose rights it has.
    pub effective_uid: u32,
    /// Whose rights it may take back.
    pub saved_uid: u32,
    /// The same, of groups.
    pub real_gid: u32,
    /// See `effective_uid`.
    pub effective_gid: u32,
    /// See `saved_uid`.
    pub saved_gid: u32,
}

impl Credentials {
    /// With all three of each the same.
    pub const fn new(uid: u32, gid: u32) -> Self {
        Self {
            real_uid: uid,
            effective_uid: uid,
            saved_uid: uid,
            real_gid: gid,
            effective_gid: gid,
            saved_gid: gid,
        }
    }
}

/// Those that this crate asks about, with Linux's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Capability {
    /// Signal another user's process.
    Kill = 5,
    /// Lock another's segment.
    IpcLock = 14,
    /// Ignore an object's mode.
    IpcOwner = 15,
    /// Trace another user's thread.
    SysPtrace = 19,
    /// Make a namespace, and change or remove another's object.
    SysAdmin = 21,
    /// Make a queue larger than the limit.
    SysResource = 24,
}

/// A signal, with what its `siginfo_t` is to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signal {
    /// Which, by the numbers of x86, Arm and RISC-V.
    pub number: u8,
    /// `si_code`.
    pub code: i32,
    /// The sender or the child, as the receiver numbers it, or 0.
    pub pid: Pid,
    /// That one's real user.
    pub uid: u32,
    /// A child's `si_status`.
    pub status: i32,
}

impl Signal {
    /// One from the kernel, with `SI_KERNEL`.
    pub const fn new(number: u8) -> Self {
        Self {
            number,
            code: 0x80,
            pid: Pid(0),
            uid: 0,
            status: 0,
        }
    }
}

/// What [`Host::notice`] tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// Its last thread has exited. Wake the pollers of its pidfds, and hang up its terminal if it leads a session.
    Exited,
    /// The thread that was its parent has exited. Send it any `PR_SET_PDEATHSIG` signal.
    Reparented,
}

/// What the host keeps a segment's memory by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Segment {
    /// Its IPC namespace, by a number that no other ever has.
    pub namespace: u64,
    /// Its id there.
    pub id: ipc::Id,
}

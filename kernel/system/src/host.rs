//! The interface to the host, which is the kernel or sandbox that embeds this crate.

use lock_api::RawMutex;

use crate::procfs::{
    self, Access, Cpu, Directory, Extra, Fields, Link, LinkTarget, Machine, Mapping, Mount,
    Optional, Sink, Slab, TaskInfo, Ticks,
};
use crate::{Exit, Pid, Task, Usage, ipc};

/// The kernel or sandbox that embeds this crate. It must supply two types and six methods.
///
/// The methods for `/proc` (`describe` and those after it) and `usage`
/// are called with no lock held. Any other method may be called with this crate's
/// locks held, so it must not sleep or call the [`Kernel`](crate::Kernel). A method can always call
/// the methods of [`Task`].
#[allow(unused_variables)]
pub trait Host: Sized {
    /// The type of this crate's locks. Nothing sleeps while one is held, so a spin lock will do.
    type Lock: RawMutex;

    /// The host's data for a thread. It is dropped with the last clone of the [`Task`], and never
    /// under a lock.
    type Thread;

    /// The size of a page.
    const PAGE_BYTES: usize = 4_096;

    /// How many locks the processes share, from 1 to 64. Families that have different ones do not contend,
    /// but `setpgid`, job control, tracing and reparenting take them all. About twice the number of CPUs is
    /// right.
    const PROCESS_LOCKS: usize = 16;

    /// Whether the host has user namespaces, and creates one for `CLONE_NEWUSER`. With that flag, `clone` then
    /// needs no capability to create other namespaces. Such a host implements the methods from
    /// [`user_namespace`](Self::user_namespace) to [`kernel_gid`](Self::kernel_gid).
    const HAS_USER_NAMESPACES: bool = false;

    /// Which of its optional entries `/proc` has.
    const PROC_ENTRIES: Optional = Optional::empty();

    /// When the machine started, in seconds since 1970.
    fn boot_time(&self) -> i64;

    /// The time since boot, in ticks of 10 ms.
    fn uptime(&self) -> Ticks;

    /// Returns random bits that user programs cannot guess. They seed the hash tables of IPC keys.
    fn random(&self) -> u64;

    /// The thread's user and group IDs, as the initial user namespace sees them: its *kernel IDs*.
    fn credentials(&self, task: &Task<Self>) -> Credentials;

    /// Wakes a thread, because it should repeat a call that returned `Poll::Pending`, or has been
    /// [killed](Task::is_killed).
    ///
    /// This can be called before the thread has gone to sleep, and must then keep it from sleeping.
    /// Wake-ups can be spurious.
    fn wake(&self, task: &Task<Self>);

    /// Queues a signal for the thread's process. The host applies its disposition and delivers it.
    /// The signal is never `SIGKILL`, which this crate handles itself.
    fn signal(&self, task: &Task<Self>, signal: Signal);

    /// Whether `gid` is one of the thread's supplementary groups.
    fn in_group(&self, task: &Task<Self>, gid: u32) -> bool {
        false
    }

    /// The thread's filesystem group ID, if `setfsgid` can make that differ from its effective one. It decides
    /// whether the thread is in an IPC object's group.
    fn filesystem_gid(&self, task: &Task<Self>) -> u32 {
        self.credentials(task).effective_gid
    }

    /// Whether the thread has a capability in its own user namespace. By default, effective uid 0 has them all.
    fn is_capable(&self, task: &Task<Self>, capability: Capability) -> bool {
        self.credentials(task).effective_uid == 0
    }

    /// Any number that identifies the thread's user namespace, and is 0 for the initial one. A PID or IPC
    /// namespace is owned by the one that its creator was in, and can outlast it, so never reuse a number.
    fn user_namespace(&self, task: &Task<Self>) -> u64 {
        0
    }

    /// Whether the thread has a capability in that user namespace, as Linux's `ns_capable`.
    fn is_capable_in(
        &self,
        task: &Task<Self>,
        user_namespace: u64,
        capability: Capability,
    ) -> bool {
        self.is_capable(task, capability)
    }

    /// What `viewer` is told for a kernel user ID, as Linux's `from_kuid_munged`.
    fn uid_for(&self, viewer: &Task<Self>, uid: u32) -> u32 {
        uid
    }

    /// The same for a group ID.
    fn gid_for(&self, viewer: &Task<Self>, gid: u32) -> u32 {
        gid
    }

    /// The kernel ID for a user ID that the thread passed, if it is mapped, as Linux's `make_kuid`.
    fn kernel_uid(&self, task: &Task<Self>, uid: u32) -> Option<u32> {
        Some(uid)
    }

    /// The same for a group ID.
    fn kernel_gid(&self, task: &Task<Self>, gid: u32) -> Option<u32> {
        Some(gid)
    }

    /// Whether a thread with the same IDs and no `CAP_SYS_PTRACE` may trace `tracee`, and read its links and
    /// mappings in `/proc`. On Linux the tracee must be dumpable, and have no capability that the tracer lacks.
    fn allows_tracing(&self, tracer: &Task<Self>, tracee: &Task<Self>) -> bool {
        true
    }

    /// What the thread has used so far, for `getrusage` and `wait4`. Its CPU times are ignored, since those
    /// are [charged](Task::charge_user). It is last called as the thread begins to exit.
    fn usage(&self, task: &Task<Self>) -> Usage {
        Usage::default()
    }

    /// The thread's `RLIMIT_NPROC`, or `None` if it is unlimited or exempt. (The limit on all
    /// tasks, `threads-max`, is set with
    /// [`Kernel::set_task_limit`](crate::Kernel::set_task_limit).)
    fn task_limit(&self, task: &Task<Self>) -> Option<u64> {
        None
    }

    /// Reports that the process led by `leader` has exited or been reparented.
    fn notice(&self, leader: &Task<Self>, notice: Notice) {}

    /// Reports [`Notice::Exited`] with the process's exit status. By default it passes the notice on without.
    fn exited(&self, leader: &Task<Self>, status: Exit) {
        self.notice(leader, Notice::Exited);
    }

    /// Reports that a shared memory segment has been destroyed. Free its memory, if any was
    /// allocated.
    fn release_segment(&self, segment: Segment) {}

    /// Completes a task's details for a file of `/proc`. Add to `info` what only the host knows:
    /// the name and arguments, memory use, the terminal, signals, and whether the task sleeps in
    /// one of the host's calls. `fields` says which of these the file needs. Then pass `info` to
    /// `show` exactly once, which formats the file. This method is called with no lock held.
    fn describe(
        &self,
        task: &Task<Self>,
        fields: Fields,
        info: TaskInfo<'_>,
        show: &mut dyn FnMut(&TaskInfo<'_>),
    ) {
        show(&info);
    }

    /// The machine's memory, load averages and `uname` strings, for `/proc`. This crate then fills
    /// in the boot time, uptime, task counts and limits.
    ///
    /// This method, `cpus`, `slabs` and the methods for extras are described further in
    /// [`procfs::SystemInfo`].
    fn machine(&self) -> Machine<'_> {
        Machine::default()
    }

    /// Visits each CPU, for `/proc/stat` and `/proc/cpuinfo`.
    fn cpus(&self, visit: &mut dyn FnMut(&Cpu<'_>)) {
        visit(&Cpu::default());
    }

    /// Visits each slab cache, for `/proc/slabinfo`.
    fn slabs(&self, visit: &mut dyn FnMut(&Slab<'_>)) {}

    /// Passes `show` the target of a task's `exe`, `cwd`, `root`, `fd/N` or `ns/NAME`, if
    /// [`PROC_ENTRIES`](Self::PROC_ENTRIES) has those. This crate has checked that the reader may look, and
    /// answers for the PID and IPC namespaces itself.
    ///
    /// # Errors
    /// Any error is returned to the reader, here and in the next four methods.
    fn link(
        &self,
        task: &Task<Self>,
        link: Link,
        show: &mut dyn FnMut(LinkTarget<'_>),
    ) -> Result<(), procfs::Error> {
        Err(procfs::Error::NotFound)
    }

    /// Visits a task's open descriptors in ascending order, starting at `from`, until `visit` returns false.
    fn descriptors(
        &self,
        task: &Task<Self>,
        from: u32,
        visit: &mut dyn FnMut(u32, Access) -> bool,
    ) -> Result<(), procfs::Error> {
        Ok(())
    }

    /// Visits a task's mappings in ascending order, for `maps`.
    fn mappings(
        &self,
        task: &Task<Self>,
        visit: &mut dyn FnMut(&Mapping<'_>),
    ) -> Result<(), procfs::Error> {
        Ok(())
    }

    /// Visits the mounts that a task sees, for `mounts`.
    fn mounts(
        &self,
        task: &Task<Self>,
        visit: &mut dyn FnMut(&Mount<'_>),
    ) -> Result<(), procfs::Error> {
        Ok(())
    }

    /// Takes a write to `sys/kernel/hostname`. The host checks the writer's permission.
    fn set_host_name(&self, writer: Option<&Task<Self>>, name: &[u8]) -> Result<(), procfs::Error> {
        Err(procfs::Error::Denied)
    }

    /// Looks up an *extra*: an entry that the host adds to a directory of `/proc`. `task` is set
    /// for a directory that belongs to a task.
    fn find_extra(
        &self,
        directory: Directory,
        task: Option<&Task<Self>>,
        name: &[u8],
    ) -> Option<Extra> {
        None
    }

    /// Visits the entries that the host adds to a directory, starting at position `from`, until
    /// `visit` returns false. `visit` takes each entry's position, name and description.
    fn list_extras(
        &self,
        directory: Directory,
        task: Option<&Task<Self>>,
        from: u64,
        visit: &mut dyn FnMut(u64, &[u8], Extra) -> bool,
    ) {
    }

    /// Writes the contents of an entry that the host has added. `id` is the ID in the [`Extra`]
    /// that the host returned for this entry.
    ///
    /// # Errors
    /// Any error is returned to the file's reader.
    fn read_extra(
        &self,
        id: u64,
        task: Option<&Task<Self>>,
        out: &mut dyn Sink,
    ) -> Result<(), procfs::Error> {
        Err(procfs::Error::NotFound)
    }

    /// Takes a write to an entry that the host has added.
    ///
    /// # Errors
    /// Any error is returned to the writer.
    fn write_extra(
        &self,
        id: u64,
        task: Option<&Task<Self>>,
        writer: Option<&Task<Self>>,
        text: &[u8],
    ) -> Result<(), procfs::Error> {
        Err(procfs::Error::Denied)
    }
}

/// A thread's user and group IDs; see `credentials(7)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Credentials {
    /// The real user ID.
    pub real_uid: u32,
    /// The effective user ID.
    pub effective_uid: u32,
    /// The saved set-user-ID.
    pub saved_uid: u32,
    /// The real group ID.
    pub real_gid: u32,
    /// The effective group ID.
    pub effective_gid: u32,
    /// The saved set-group-ID.
    pub saved_gid: u32,
}

impl Credentials {
    /// Credentials whose real, effective and saved IDs are equal.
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

/// The capabilities that this crate checks, with Linux's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Capability {
    /// `CAP_KILL`: signal another user's process.
    Kill = 5,
    /// `CAP_IPC_LOCK`: lock another user's shared memory segment.
    IpcLock = 14,
    /// `CAP_IPC_OWNER`: ignore an IPC object's mode.
    IpcOwner = 15,
    /// `CAP_SYS_PTRACE`: trace another user's thread.
    SysPtrace = 19,
    /// `CAP_SYS_ADMIN`: create a namespace, and change or remove another user's IPC object.
    SysAdmin = 21,
    /// `CAP_SYS_RESOURCE`: raise a message queue's size above `msgmnb`.
    SysResource = 24,
    /// `CAP_CHECKPOINT_RESTORE`: choose PIDs.
    CheckpointRestore = 40,
}

/// A signal, with the fields of its `siginfo_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signal {
    /// `si_signo`. Signal numbers are those of x86, Arm and RISC-V.
    pub number: u8,
    /// `si_code`.
    pub code: i32,
    /// `si_pid`: the sender's or the child's PID in the receiver's namespace, or 0.
    pub pid: Pid,
    /// `si_uid`: the sender's or the child's real user ID.
    pub uid: u32,
    /// A child's `si_status`.
    pub status: i32,
    /// `si_value`, if the sender gave a `siginfo_t`. Its low half is then `status` too.
    pub value: u64,
}

impl Signal {
    /// A signal sent by the kernel itself, with the code `SI_KERNEL`.
    pub const fn new(number: u8) -> Self {
        Self {
            number,
            code: 0x80,
            pid: Pid(0),
            uid: 0,
            status: 0,
            value: 0,
        }
    }

    /// Translates its kernel user ID for the thread that gets it.
    #[inline]
    pub(crate) fn seen_by<H: Host>(self, host: &H, receiver: &Task<H>) -> Self {
        Self {
            uid: host.uid_for(receiver, self.uid),
            ..self
        }
    }
}

/// An event in a process's life, which [`Host::notice`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Notice {
    /// The process's last thread has exited. Wake whatever polls its pidfds. If it is a session
    /// leader, hang up its terminal. [`Host::exited`] also gets its exit status.
    Exited,
    /// The process's parent thread has exited. Send the process its `PR_SET_PDEATHSIG` signal, if
    /// it has one.
    Reparented,
}

/// Identifies a shared memory segment across IPC namespaces. The host uses it as the key to the
/// segment's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Segment {
    /// The serial number of its IPC namespace, which is never reused.
    pub namespace: u64,
    /// Its `shmid` in that namespace.
    pub id: ipc::Id,
}

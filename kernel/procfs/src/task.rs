//! The record itself.

use crate::{Device, Fields, Pid, State, Ticks, Tid};

/// What a record describes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Subject {
    /// A whole process, as `/proc/PID` does: times, faults and I/O are totals over its threads,
    /// dead ones too, and the other per-thread members are its leader's.
    #[default]
    Process,
    /// One thread, as `/proc/PID/task/TID` does.
    Thread,
}

/// One process or thread. Members outside [`fields`](Self::fields) are zero or empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Task<'a> {
    /// The groups of members that are known.
    pub fields: Fields,
    /// Whether this is a process or a thread.
    pub subject: Subject,
    /// The process, or the one that the thread belongs to.
    pub pid: Pid,
    /// The thread, or the process's leader.
    pub tid: Tid,
    /// The short name: 15 bytes at most, or 63 for a kernel thread. [`Fields::NAME`]
    pub name: &'a [u8],
    /// [`Fields::STATE`]
    pub state: State,
    /// [`Fields::PARENT`]
    pub parent: Pid,
    /// [`Fields::SESSION`]
    pub process_group: Pid,
    /// [`Fields::SESSION`]
    pub session: Pid,
    /// The controlling terminal. [`Fields::TERMINAL`]
    pub terminal: Device,
    /// That terminal's foreground process group, if there is a terminal. [`Fields::TERMINAL`]
    pub foreground_group: Option<Pid>,
    /// The kernel's `PF_*` bits. [`Fields::FLAGS`]
    pub flags: u32,
    /// [`Fields::FAULTS`]
    pub faults: Faults,
    /// The faults of the children that the process has reaped. [`Fields::FAULTS`]
    pub child_faults: Faults,
    /// [`Fields::CPU_TIME`]
    pub cpu: CpuTime,
    /// The time of the children that the process has reaped. [`Fields::CHILD_CPU_TIME`]
    pub child_cpu: CpuTime,
    /// [`Fields::SCHEDULING`]
    pub scheduling: Scheduling,
    /// The CPU that it last ran on. [`Fields::PROCESSOR`]
    pub processor: u32,
    /// How many threads the process has. [`Fields::THREAD_COUNT`]
    pub threads: u32,
    /// When it started, counted from boot in the reader's time namespace. [`Fields::START_TIME`]
    pub started: Ticks,
    /// Sizes, in several groups.
    pub memory: Memory,
    /// [`Fields::ADDRESSES`]
    pub addresses: Addresses,
    /// User IDs. [`Fields::CREDENTIALS`], or [`Fields::EFFECTIVE_USER`] for the effective one
    pub user: Ids,
    /// Group IDs. [`Fields::CREDENTIALS`]
    pub group: Ids,
    /// Supplementary group IDs, in decimal with a space between them. [`Fields::GROUPS`]
    pub groups: &'a [u8],
    /// [`Fields::SIGNALS`]
    pub signals: Signals,
    /// The PID in the task's own PID namespace. [`Fields::INNER_IDS`]
    pub inner_pid: Pid,
    /// The TID in the task's own PID namespace. [`Fields::INNER_IDS`]
    pub inner_tid: Tid,
    /// The arguments, each ended by a NUL unless the program overwrote them. Empty for kernel
    /// threads and zombies. [`Fields::CMDLINE`]
    pub cmdline: &'a [u8],
    /// The initial environment, each entry ended by a NUL. [`Fields::ENVIRON`]
    pub environ: &'a [u8],
    /// The path of the executable. [`Fields::EXE`]
    pub exe: &'a [u8],
    /// One `ID:CONTROLLERS:PATH` line for each cgroup hierarchy. [`Fields::CGROUP`]
    pub cgroup: &'a [u8],
    /// The kernel function that it sleeps in, or empty. [`Fields::WCHAN`]
    pub wchan: &'a [u8],
    /// Its security label. [`Fields::LABEL`]
    pub label: &'a [u8],
    /// [`Fields::OOM`]
    pub oom_score: i32,
    /// [`Fields::OOM`]
    pub oom_score_adjust: i32,
    /// [`Fields::IO`]
    pub io: Io,
    /// [`Fields::NAMESPACES`]
    pub namespaces: Namespaces,
    /// The user who logged in, if auditing recorded one. [`Fields::LOGIN_USER`]
    pub login_user: Option<u32>,
    /// The scheduler's autogroup, if it is in one. [`Fields::AUTOGROUP`]
    pub autogroup: Option<u64>,
    /// That autogroup's nice value. [`Fields::AUTOGROUP`]
    pub autogroup_nice: i32,
    /// The soft `RLIMIT_NPROC`; `u64::MAX` is no limit. [`Fields::TASK_LIMIT`]
    pub task_limit: u64,
    /// The text of `stack`: a line for each kernel function, innermost first. [`Fields::KERNEL_STACK`]
    pub kernel_stack: &'a [u8],
    /// The number of the system call that it sleeps in, if any. [`Fields::SYSTEM_CALL`]
    pub system_call: Option<u32>,
    /// How often the thread has left a CPU. [`Fields::SWITCHES`]
    pub switches: u64,
}

/// Counts of page faults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Faults {
    /// Served from memory.
    pub minor: u64,
    /// Served from storage.
    pub major: u64,
}

/// Time spent on a CPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CpuTime {
    /// In user mode.
    pub user: Ticks,
    /// In the kernel.
    pub system: Ticks,
}

impl CpuTime {
    /// Both modes together.
    pub const fn total(self) -> Ticks {
        Ticks(self.user.0.saturating_add(self.system.0))
    }
}

/// How the scheduler treats a task; see `sched(7)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scheduling {
    /// One of the `SCHED_*` numbers.
    pub policy: u32,
    /// 20 plus the nice value for an ordinary task, and negative for a real-time one.
    pub priority: i32,
    /// From -20, the most favoured, to 19.
    pub nice: i32,
    /// From 1 to 99 for a real-time task, and otherwise 0.
    pub realtime_priority: u32,
}

/// The sizes of an address space. All are zero for kernel threads and zombies, but the limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// All mappings. [`Fields::VIRTUAL_SIZE`]
    pub virtual_kib: u64,
    /// What is in memory. [`Fields::RESIDENT`]
    pub resident_kib: u64,
    /// The resident part that files or shared memory back. [`Fields::SHARED`]
    pub shared_kib: u64,
    /// What `mlock` holds. [`Fields::LOCKED`]
    pub locked_kib: u64,
    /// Private writable mappings. [`Fields::SEGMENTS`]
    pub data_kib: u64,
    /// The main stack. [`Fields::SEGMENTS`]
    pub stack_kib: u64,
    /// The executable's code. [`Fields::SEGMENTS`]
    pub text_kib: u64,
    /// Other code. [`Fields::SEGMENTS`]
    pub library_kib: u64,
    /// Private pages in swap. [`Fields::SEGMENTS`]
    pub swapped_kib: u64,
    /// Resident pages, each divided among its users. [`Fields::PROPORTIONAL`]
    pub proportional_kib: u64,
    /// Resident pages that have no other user. [`Fields::PROPORTIONAL`]
    pub unique_kib: u64,
    /// The soft `RLIMIT_RSS`; `u64::MAX` is no limit. [`Fields::RESIDENT_LIMIT`]
    pub resident_limit_bytes: u64,
    /// How many mappings there are, as `vm.max_map_count` counts them. [`Fields::MAPPINGS`]
    pub mappings: u32,
}

/// Addresses in the task. A reader who may not trace it is given 0 or 1 for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Addresses {
    /// Where the executable's code starts.
    pub code_start: u64,
    /// Where it ends.
    pub code_end: u64,
    /// The bottom of the main stack.
    pub stack_start: u64,
    /// Zero unless the task is exiting or dumping core.
    pub stack_pointer: u64,
    /// Zero unless the task is exiting or dumping core.
    pub instruction_pointer: u64,
}

/// A task's four user IDs, or its four group IDs; see `credentials(7)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ids {
    /// Who started it.
    pub real: u32,
    /// Whose rights it has.
    pub effective: u32,
    /// Whose rights it may take back.
    pub saved: u32,
    /// Whose rights it has over files.
    pub filesystem: u32,
}

/// Signal sets. Bit 0 is signal 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signals {
    /// Waiting for this thread.
    pub pending: u64,
    /// Waiting for any thread of the process.
    pub shared_pending: u64,
    /// Blocked by this thread.
    pub blocked: u64,
    /// Ignored by the process.
    pub ignored: u64,
    /// Handled by the process.
    pub caught: u64,
}

/// I/O counters; see `proc_pid_io(5)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Io {
    /// Bytes that `read` and its kin returned.
    pub read_chars: u64,
    /// Bytes that `write` and its kin took.
    pub written_chars: u64,
    /// Calls that read.
    pub read_calls: u64,
    /// Calls that wrote.
    pub write_calls: u64,
    /// Bytes fetched from storage.
    pub read_bytes: u64,
    /// Bytes bound for storage.
    pub written_bytes: u64,
    /// Of those, the bytes truncated before they got there.
    pub cancelled_bytes: u64,
}

/// The inode numbers that name a task's namespaces. Zero is one that the reader cannot see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Namespaces {
    /// The cgroup root.
    pub cgroup: u64,
    /// System V IPC and POSIX queues.
    pub ipc: u64,
    /// Mounts.
    pub mount: u64,
    /// The network stack.
    pub network: u64,
    /// Process IDs.
    pub pid: u64,
    /// The boot and monotonic clocks.
    pub time: u64,
    /// User and group IDs.
    pub user: u64,
    /// The host name.
    pub uts: u64,
}

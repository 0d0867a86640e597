//! The task record, declared as one table with a row for each field. A field is a group of [`Task`]
//! members that are read together.
//!
//! Two other crates generate code from the table. `throng-scan` reads a running Linux's tasks into
//! a `Snapshot` in memory, either from `/proc` or with a BPF program. One such reading is a *scan*.
//! `throng-archive` saves a `Snapshot` as a *snapshot file*, in which each value has a JSON key.
//!
//! # How to add a field
//!
//! 1. **Add a row** to the table below, after the last row whose `values` column has keys, so that
//!    the existing keys keep their order. If its member is a struct, define that struct in this
//!    file. The row alone gives the [`Fields`] flag, the [`Task`] member, its storage in a
//!    `Snapshot` and its keys in snapshot files.
//! 2. **Read it from `/proc`.** For `stat`, `statm` or `status`, extend the parser and the
//!    formatter in this crate's module of that name. For another file, add a line to `files!` in
//!    `table.rs`; `throng-scan` then fails to compile until `files/reader.rs` says how to parse it.
//! 3. **Read it through BPF**, if that is possible: add one entry to `bpf/fields.rs` in
//!    `throng-scan`. Without one, even a scan that uses BPF takes the field from `/proc`.
//!
//! A row that lacks a column does not compile. Tests fail if a struct has a member that `values`
//! omits, if a parser or a formatter skips a value, or if BPF and `/proc` give different values.
//!
//! | Column | Meaning |
//! |---|---|
//! | `bit` | The flag's bit, from 0 to 63. It never changes once released |
//! | `files` | The [files](crate::table::File) of `/proc/PID` that each hold the whole field. `OOM` is an exception: it lists only `oom_score`, but is read from `oom_score_adj` as well |
//! | `threads` | [Whether a thread has its own value](crate::table::Threads) or its process's |
//! | `idle` | [Whether a scan may copy it](crate::table::Idle) from the previous scan, if the task's process has not run since |
//! | `saved` | [For which tasks](crate::table::Saved) `throng snapshot` reads it |
//! | `pub ...` | The members that it adds to `Task`, if any. Each starts at its type's default |
//! | `values` | Each number or string of the field: `path => "key" as Codec` |
//!
//! The path leads from a `Task` to the value, as in `cpu.user`. The key names the value in a
//! snapshot file, and the codec, one of those in `members.rs` of `throng-archive`, says how it is
//! written there. A field that is `saved: Never` has only paths. Snapshot files list their keys in
//! the order of this table, and recordings their values, so do not reorder the rows or add a value to
//! an existing one.

use crate::table::field_table;
use crate::{Device, Pid, State, Ticks, Tid};

field_table! {
    // The macro needs a literal `$`, in order to define `for_each_field!`.
    $
    /// One process or thread. The members of a field that is not in [`fields`](Self::fields) are
    /// zero or empty. `subject`, `pid` and `tid` belong to no field.
    pub struct Task<'a> {
        /// The fields that are known.
        pub fields: Fields,
        /// Whether this is a process or a thread.
        pub subject: Subject,
        /// The process's ID. For a thread, the ID of the process that it belongs to.
        pub pid: Pid,
        /// The thread's ID. For a process, the ID of its leader.
        pub tid: Tid,
        /// The sizes of its address space. They belong to several fields: each member of [`Memory`]
        /// names its own.
        pub memory: Memory,
    }

    /// The parent process.
    PARENT {
        bit: 2, files: [Stat, Status], threads: Own, idle: Stable, saved: Always,
        /// The parent's PID.
        pub parent: Pid,
        values: [parent => "ppid" as Number],
    }

    /// The task's short name.
    NAME {
        bit: 0, files: [Stat, Comm], threads: Own, idle: Stable, saved: Always,
        /// Its `comm`: at most 15 bytes, or 63 for a kernel thread.
        pub name: &'a [u8],
        values: [name => "comm" as Name],
    }

    /// The scheduling state.
    STATE {
        // `Stable`, because a scan copies only threads that were in interruptible sleep, and a
        // thread that is woken soon runs. See `idle.rs` in `throng-scan`.
        bit: 1, files: [Stat, Status], threads: Own, idle: Stable, saved: Always,
        /// Whether it is running, sleeping, stopped and so on.
        pub state: State,
        values: [state => "state" as Letter],
    }

    /// The four user IDs and the four group IDs.
    CREDENTIALS {
        bit: 22, files: [Status], threads: Own, idle: Stable, saved: Always,
        /// Its user IDs. [`Fields::EFFECTIVE_USER`] fills only `user.effective`.
        pub user: Ids,
        /// Its group IDs.
        pub group: Ids,
        values: [
            user.real => "ruid" as Number,
            user.effective => "euid" as Number,
            user.saved => "suid" as Number,
            user.filesystem => "fsuid" as Number,
            group.real => "rgid" as Number,
            group.effective => "egid" as Number,
            group.saved => "sgid" as Number,
            group.filesystem => "fsgid" as Number,
        ],
    }

    /// The effective user ID alone. It is cheaper than [`CREDENTIALS`](Self::CREDENTIALS), since
    /// one `stat(2)` of the task's directory gives it.
    EFFECTIVE_USER {
        // `files` lists `status`, which also holds the value, because the directory is not a
        // `File`.
        bit: 21, files: [Status], threads: Own, idle: Stable, saved: Never,
        values: [user.effective],
    }

    /// The kernel's flags for the task.
    FLAGS {
        bit: 5, files: [Stat], threads: Own, idle: Stable, saved: Always,
        /// Its `PF_*` bits.
        pub flags: u32,
        values: [flags => "flags" as Number],
    }

    /// When the task started.
    START_TIME {
        bit: 12, files: [Stat], threads: Own, idle: Stable, saved: Always,
        /// When it started, counted from boot in the reader's time namespace.
        pub started: Ticks,
        values: [started => "starttime" as Number],
    }

    /// CPU time.
    CPU_TIME {
        bit: 7, files: [Stat], threads: Own, idle: Stable, saved: Always,
        /// The CPU time that it has used.
        pub cpu: CpuTime,
        values: [cpu.user => "utime" as Number, cpu.system => "stime" as Number],
    }

    /// Page faults.
    FAULTS {
        bit: 6, files: [Stat], threads: Own, idle: Stable, saved: Always,
        /// Its own page faults.
        pub faults: Faults,
        /// The page faults of the children that the process has reaped.
        pub child_faults: Faults,
        values: [
            faults.minor => "minflt" as Number,
            faults.major => "majflt" as Number,
            child_faults.minor => "cminflt" as Number,
            child_faults.major => "cmajflt" as Number,
        ],
    }

    /// The scheduling policy and priorities.
    SCHEDULING {
        bit: 9, files: [Stat], threads: Own, idle: Stable, saved: Always,
        /// Its policy, priority and nice value.
        pub scheduling: Scheduling,
        values: [
            scheduling.policy => "policy" as Number,
            scheduling.priority => "priority" as Number,
            scheduling.nice => "nice" as Number,
            scheduling.realtime_priority => "rtprio" as Number,
        ],
    }

    /// The CPU that the task last ran on.
    PROCESSOR {
        bit: 10, files: [Stat], threads: Own, idle: Stable, saved: Always,
        /// The number of the CPU that it last ran on.
        pub processor: u32,
        values: [processor => "processor" as Number],
    }

    /// The command line.
    CMDLINE {
        bit: 26, files: [Cmdline], threads: AddressSpace, idle: Volatile, saved: Conditional,
        /// The arguments, each ended by a NUL. A program that overwrites them, as `setproctitle`
        /// does, may leave any text here. Empty for kernel threads and zombies.
        pub cmdline: &'a [u8],
        values: [cmdline => "args" as Strings],
    }

    /// The number of threads.
    THREAD_COUNT {
        bit: 11, files: [Stat, Status], threads: Inherit, idle: Stable, saved: Always,
        /// How many threads the process has.
        pub threads: u32,
        values: [threads => "threads" as Number],
    }

    /// The process group and the session.
    SESSION {
        bit: 3, files: [Stat], threads: Inherit, idle: Stable, saved: Always,
        /// The ID of its process group.
        pub process_group: Pid,
        /// The ID of its session.
        pub session: Pid,
        values: [process_group => "pgid" as Number, session => "sid" as Number],
    }

    /// The controlling terminal.
    TERMINAL {
        bit: 4, files: [Stat], threads: Inherit, idle: Stable, saved: Always,
        /// The device number of its controlling terminal.
        pub terminal: Device,
        /// That terminal's foreground process group, if there is a terminal.
        pub foreground_group: Option<Pid>,
        values: [terminal => "tty_nr" as Number, foreground_group => "tpgid" as Number],
    }

    /// The CPU time of reaped children.
    CHILD_CPU_TIME {
        bit: 8, files: [Stat], threads: Inherit, idle: Stable, saved: Always,
        /// The CPU time of the children that the process has reaped.
        pub child_cpu: CpuTime,
        values: [child_cpu.user => "cutime" as Number, child_cpu.system => "cstime" as Number],
    }

    /// The size of the address space. `throng-scan` reads the other sizes once for each process,
    /// but this one for each thread, because a size of zero is how it recognises a task without an
    /// address space.
    VIRTUAL_SIZE {
        bit: 13, files: [Stat, Statm, Status], threads: Inherit, idle: Stable, saved: Always,
        values: [memory.virtual_kib => "vsz" as Number],
    }

    /// The resident set size.
    RESIDENT {
        bit: 14, files: [Statm, Status], threads: AddressSpace, idle: Volatile, saved: Always,
        values: [memory.resident_kib => "rss" as Number],
    }

    /// The resident memory that is backed by files or shared memory.
    SHARED {
        bit: 15, files: [Statm, Status], threads: AddressSpace, idle: Volatile, saved: Always,
        values: [memory.shared_kib => "shared" as Number],
    }

    /// Locked memory.
    LOCKED {
        bit: 16, files: [Status], threads: AddressSpace, idle: Stable, saved: Always,
        values: [memory.locked_kib => "locked" as Number],
    }

    /// The sizes of the data, stack and code segments, and the amount in swap: `VmData`, `VmStk`,
    /// `VmExe`, `VmLib` and `VmSwap` in `status`.
    SEGMENTS {
        bit: 17, files: [Status], threads: AddressSpace, idle: Volatile, saved: Detail,
        values: [
            memory.data_kib => "data" as Number,
            memory.stack_kib => "stack" as Number,
            memory.text_kib => "text" as Number,
            memory.library_kib => "lib" as Number,
            memory.swapped_kib => "swap" as Number,
        ],
    }

    /// The proportional and unique set sizes, PSS and USS.
    PROPORTIONAL {
        bit: 18, files: [SmapsRollup], threads: AddressSpace, idle: Volatile, saved: Conditional,
        values: [memory.proportional_kib => "pss" as Number, memory.unique_kib => "uss" as Number],
    }

    /// The number of memory mappings.
    MAPPINGS {
        bit: 38, files: [Maps], threads: AddressSpace, idle: Stable, saved: Always,
        values: [memory.mappings => "mappings" as Number],
    }

    /// The soft `RLIMIT_RSS`.
    RESIDENT_LIMIT {
        bit: 19, files: [Stat], threads: Inherit, idle: Stable, saved: Always,
        values: [memory.resident_limit_bytes => "rss_limit" as Limit],
    }

    /// The soft `RLIMIT_NPROC`.
    TASK_LIMIT {
        bit: 37, files: [Limits], threads: Inherit, idle: Stable, saved: Conditional,
        /// The soft `RLIMIT_NPROC`; `u64::MAX` is no limit.
        pub task_limit: u64,
        values: [task_limit => "nproc_limit" as Limit],
    }

    /// Addresses of code and stack.
    ADDRESSES {
        bit: 20, files: [Stat], threads: Inherit, idle: Stable, saved: Detail,
        /// Where its code and its stack are.
        pub addresses: Addresses,
        values: [
            addresses.code_start => "startcode" as Hex,
            addresses.code_end => "endcode" as Hex,
            addresses.stack_start => "startstack" as Hex,
            addresses.stack_pointer => "esp" as Hex,
            addresses.instruction_pointer => "eip" as Hex,
        ],
    }

    /// The supplementary groups.
    GROUPS {
        bit: 23, files: [Status], threads: Inherit, idle: Stable, saved: Detail,
        /// Its supplementary group IDs, in decimal, separated by spaces.
        pub groups: &'a [u8],
        values: [groups => "groups" as Numbers],
    }

    /// The executable.
    EXE {
        bit: 28, files: [Exe], threads: AddressSpace, idle: Volatile, saved: Detail,
        /// The path of its executable.
        pub exe: &'a [u8],
        values: [exe => "exe" as Text],
    }

    /// Cgroup membership.
    CGROUP {
        bit: 29, files: [Cgroup], threads: Inherit, idle: Volatile, saved: Detail,
        /// One `ID:CONTROLLERS:PATH` line for each cgroup hierarchy.
        pub cgroup: &'a [u8],
        values: [cgroup => "cgroup" as Text],
    }

    /// The security label.
    LABEL {
        bit: 31, files: [AttrCurrent], threads: Inherit, idle: Volatile, saved: Detail,
        /// Its label under SELinux, AppArmor or Smack.
        pub label: &'a [u8],
        values: [label => "label" as Text],
    }

    /// The OOM killer's score, and the adjustment to it from `oom_score_adj`.
    OOM {
        bit: 32, files: [OomScore], threads: Inherit, idle: Volatile, saved: Detail,
        /// The higher it is, the sooner the OOM killer chooses the process.
        pub oom_score: i32,
        /// Its `oom_score_adj`, from -1000 to 1000.
        pub oom_score_adjust: i32,
        values: [oom_score => "oom_score" as Number, oom_score_adjust => "oom_score_adj" as Number],
    }

    /// The namespaces that the task is in.
    NAMESPACES {
        bit: 34, files: [Ns], threads: Inherit, idle: Stable, saved: Detail,
        /// The inode number of each of its namespaces.
        pub namespaces: Namespaces,
        values: [
            namespaces.cgroup => "cgroupns" as Number,
            namespaces.ipc => "ipcns" as Number,
            namespaces.mount => "mntns" as Number,
            namespaces.network => "netns" as Number,
            namespaces.pid => "pidns" as Number,
            namespaces.time => "timens" as Number,
            namespaces.user => "userns" as Number,
            namespaces.uts => "utsns" as Number,
        ],
    }

    /// The audit login UID.
    LOGIN_USER {
        bit: 35, files: [Loginuid], threads: Inherit, idle: Stable, saved: Detail,
        /// The user who logged in, if auditing recorded one.
        pub login_user: Option<u32>,
        values: [login_user => "loginuid" as Number],
    }

    /// The scheduler's autogroup; see `sched(7)`. `/proc/PID/task/TID` has no `autogroup` file, and
    /// the process's value is not used in its place, so the field is unknown for a thread that is
    /// read from that directory.
    AUTOGROUP {
        bit: 36, files: [Autogroup], threads: Own, idle: Volatile, saved: Detail,
        /// The number of its autogroup, if it is in one.
        pub autogroup: Option<u64>,
        /// That autogroup's nice value.
        pub autogroup_nice: i32,
        values: [autogroup => "autogroup" as Number, autogroup_nice => "autogroup_nice" as Number],
    }

    /// The task's IDs in its own PID namespace: the last numbers of `NStgid` and `NSpid`.
    INNER_IDS {
        bit: 25, files: [Status], threads: Own, idle: Stable, saved: Detail,
        /// Its PID in its own PID namespace.
        pub inner_pid: Pid,
        /// Its TID in its own PID namespace.
        pub inner_tid: Tid,
        values: [inner_pid => "nspid" as Number, inner_tid => "nstid" as Number],
    }

    /// The signal sets.
    SIGNALS {
        bit: 24, files: [Status], threads: Own, idle: Volatile, saved: Detail,
        /// Its pending, blocked, ignored and caught signals.
        pub signals: Signals,
        values: [
            signals.pending => "sigpnd" as Hex,
            signals.shared_pending => "shdpnd" as Hex,
            signals.blocked => "sigblk" as Hex,
            signals.ignored => "sigign" as Hex,
            signals.caught => "sigcgt" as Hex,
        ],
    }

    /// I/O counters.
    IO {
        bit: 33, files: [Io], threads: Own, idle: Stable, saved: Detail,
        /// How much it has read and written.
        pub io: Io,
        values: [
            io.read_chars => "rchar" as Number,
            io.written_chars => "wchar" as Number,
            io.read_calls => "syscr" as Number,
            io.write_calls => "syscw" as Number,
            io.read_bytes => "read_bytes" as Number,
            io.written_bytes => "write_bytes" as Number,
            io.cancelled_bytes => "cancelled_write_bytes" as Number,
        ],
    }

    /// The wait channel.
    WCHAN {
        bit: 30, files: [Wchan], threads: Own, idle: Volatile, saved: Detail,
        /// The kernel function that it sleeps in, or empty.
        pub wchan: &'a [u8],
        values: [wchan => "wchan" as Text],
    }

    /// The kernel stack.
    KERNEL_STACK {
        bit: 39, files: [Stack], threads: Own, idle: Volatile, saved: Conditional,
        /// The text of `stack`: a line for each kernel function, innermost first.
        pub kernel_stack: &'a [u8],
        values: [kernel_stack => "kernel_stack" as Text],
    }

    /// The system call in progress.
    SYSTEM_CALL {
        bit: 40, files: [Syscall], threads: Own, idle: Volatile, saved: Conditional,
        /// The number of the system call that it sleeps in, if any.
        pub system_call: Option<u32>,
        values: [system_call => "syscall" as Number],
    }

    /// The sum of the two counts of [`CONTEXT_SWITCHES`](Self::CONTEXT_SWITCHES). `throng stuck`
    /// compares it between two scans, to tell whether a thread in state D has run. So
    /// `throng snapshot` saves it only for tasks in that state.
    SWITCHES {
        bit: 41, files: [Status], threads: Own, idle: Stable, saved: Conditional,
        /// How often the thread has left a CPU.
        pub switches: u64,
        values: [switches => "switches" as Number],
    }

    /// Voluntary and involuntary context switches. They are counted for each thread, so a process
    /// has its leader's counts and not a total, as in `/proc/PID/status`.
    CONTEXT_SWITCHES {
        bit: 42, files: [Status], threads: Own, idle: Stable, saved: Always,
        /// How often the thread has left a CPU, by cause.
        pub context_switches: ContextSwitches,
        values: [
            context_switches.voluntary => "nvcsw" as Number,
            context_switches.involuntary => "nivcsw" as Number,
        ],
    }

    /// The time spent runnable but waiting for a CPU. It is counted for each thread, so a process
    /// has its leader's time and not a total, as in `/proc/PID/schedstat`. A kernel without
    /// `CONFIG_SCHED_INFO` does not count it.
    RUN_DELAY {
        // `Stable`, because the kernel adds a wait to the total when the thread next gets a CPU.
        bit: 43, files: [Schedstat], threads: Own, idle: Stable, saved: Detail,
        /// How long the thread has waited on a run queue, in nanoseconds.
        pub run_delay_ns: u64,
        values: [run_delay_ns => "run_delay" as Number],
    }

    /// The five capability sets.
    CAPABILITIES {
        bit: 44, files: [Status], threads: Inherit, idle: Stable, saved: Detail,
        /// Its capability sets.
        pub capabilities: Capabilities,
        values: [
            capabilities.inheritable => "capinh" as Hex,
            capabilities.permitted => "capprm" as Hex,
            capabilities.effective => "capeff" as Hex,
            capabilities.bounding => "capbnd" as Hex,
            capabilities.ambient => "capamb" as Hex,
        ],
    }

    /// The memory in hugetlbfs pages, which the resident and proportional sizes leave out.
    HUGETLB {
        bit: 45, files: [SmapsRollup], threads: AddressSpace, idle: Volatile, saved: Conditional,
        values: [
            memory.private_hugetlb_kib => "htprv" as Number,
            memory.shared_hugetlb_kib => "htshr" as Number,
        ],
    }

    /// The number of open file descriptors.
    DESCRIPTORS {
        // `Volatile`, because another process can share the table, through `CLONE_FILES`.
        bit: 46, files: [Fd], threads: Inherit, idle: Volatile, saved: Conditional,
        /// How many file descriptors it has open.
        pub descriptors: u32,
        values: [descriptors => "fds" as Number],
    }

    /// The soft `RLIMIT_NOFILE`.
    DESCRIPTOR_LIMIT {
        bit: 55, files: [Limits], threads: Inherit, idle: Stable, saved: Conditional,
        /// The soft `RLIMIT_NOFILE`; `u64::MAX` is no limit.
        pub descriptor_limit: u64,
        values: [descriptor_limit => "nofile_limit" as Limit],
    }

    /// The environment.
    ENVIRON {
        bit: 27, files: [Environ], threads: AddressSpace, idle: Volatile, saved: Never,
        /// Its initial environment, each entry ended by a NUL.
        pub environ: &'a [u8],
        values: [environ],
    }

    /// The part of [`SHARED`](Self::SHARED) that is shared memory, and not pages of files.
    SHMEM {
        bit: 56, files: [Status], threads: AddressSpace, idle: Volatile, saved: Never,
        values: [memory.shmem_kib],
    }

    /// The parts of PSS that are anonymous memory, pages of files, and shared memory. They are 0
    /// before Linux 5.3.
    PROPORTIONAL_PARTS {
        bit: 57, files: [SmapsRollup], threads: AddressSpace, idle: Volatile, saved: Never,
        values: [
            memory.proportional_anon_kib,
            memory.proportional_file_kib,
            memory.proportional_shmem_kib,
        ],
    }

    /// The first argument of the system call in progress.
    SYSTEM_CALL_ARGUMENT {
        bit: 58, files: [Syscall], threads: Own, idle: Volatile, saved: Never,
        /// The first argument of the system call that it sleeps in, such as a futex's address, or
        /// else 0.
        pub system_call_argument: u64,
        values: [system_call_argument],
    }

    /// The next three arguments of the system call in progress.
    LATER_ARGUMENTS {
        bit: 59, files: [Syscall], threads: Own, idle: Volatile, saved: Never,
        /// The second to fourth arguments of the system call that it sleeps in, or else 0.
        pub later_arguments: LaterArguments,
        values: [later_arguments.second, later_arguments.third, later_arguments.fourth],
    }
}

/// What a record describes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Subject {
    /// A whole process, as in `/proc/PID`. CPU times, faults and I/O are totals over its threads,
    /// including those that have exited. The other per-thread members are those of its leader.
    #[default]
    Process,
    /// One thread, as in `/proc/PID/task/TID`.
    Thread,
}

/// Arguments of a system call. For `futex` they are the operation, the expected value and the
/// timeout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaterArguments {
    /// The second.
    pub second: u64,
    /// The third.
    pub third: u64,
    /// The fourth.
    pub fourth: u64,
}

/// Counts of page faults.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Faults {
    /// Faults that needed no I/O.
    pub minor: u64,
    /// Faults that had to read a page from storage.
    pub major: u64,
}

/// Counts of one thread's context switches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ContextSwitches {
    /// `voluntary_ctxt_switches`: the times that it gave up the CPU to wait for something.
    pub voluntary: u64,
    /// `nonvoluntary_ctxt_switches`: the times that it left the CPU while still runnable, usually
    /// because it was preempted.
    pub involuntary: u64,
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
    /// User and system time together.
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
    /// From -20, the highest priority, to 19.
    pub nice: i32,
    /// From 1 to 99 for a real-time task, and otherwise 0.
    pub realtime_priority: u32,
}

/// The sizes of an address space. For kernel threads and zombies, all but the limit are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// The size of all mappings: `VmSize`. See [`Fields::VIRTUAL_SIZE`].
    pub virtual_kib: u64,
    /// The resident set size: `VmRSS`. See [`Fields::RESIDENT`].
    pub resident_kib: u64,
    /// The resident memory that is backed by files or shared memory: `RssFile` plus `RssShmem`. See
    /// [`Fields::SHARED`].
    pub shared_kib: u64,
    /// The resident shared memory: `RssShmem`. See [`Fields::SHMEM`].
    pub shmem_kib: u64,
    /// Memory locked by `mlock`: `VmLck`. See [`Fields::LOCKED`].
    pub locked_kib: u64,
    /// Private writable mappings: `VmData`. See [`Fields::SEGMENTS`].
    pub data_kib: u64,
    /// The main stack: `VmStk`. See [`Fields::SEGMENTS`].
    pub stack_kib: u64,
    /// The executable's code: `VmExe`. See [`Fields::SEGMENTS`].
    pub text_kib: u64,
    /// The code of shared libraries: `VmLib`. See [`Fields::SEGMENTS`].
    pub library_kib: u64,
    /// Private pages in swap: `VmSwap`. See [`Fields::SEGMENTS`].
    pub swapped_kib: u64,
    /// PSS: resident pages, each divided among the processes that map it. See
    /// [`Fields::PROPORTIONAL`].
    pub proportional_kib: u64,
    /// The anonymous part of PSS: `Pss_Anon`. See [`Fields::PROPORTIONAL_PARTS`].
    pub proportional_anon_kib: u64,
    /// The part of PSS in files: `Pss_File`. See [`Fields::PROPORTIONAL_PARTS`].
    pub proportional_file_kib: u64,
    /// The part of PSS in shared memory: `Pss_Shmem`. See [`Fields::PROPORTIONAL_PARTS`].
    pub proportional_shmem_kib: u64,
    /// USS: resident pages that no other process maps. See [`Fields::PROPORTIONAL`].
    pub unique_kib: u64,
    /// Hugetlbfs pages that no other process maps: `Private_Hugetlb`. See [`Fields::HUGETLB`].
    pub private_hugetlb_kib: u64,
    /// Hugetlbfs pages that another process maps too: `Shared_Hugetlb`. See [`Fields::HUGETLB`].
    pub shared_hugetlb_kib: u64,
    /// The soft `RLIMIT_RSS`; `u64::MAX` is no limit. See [`Fields::RESIDENT_LIMIT`].
    pub resident_limit_bytes: u64,
    /// How many mappings there are, as `vm.max_map_count` counts them. See [`Fields::MAPPINGS`].
    pub mappings: u32,
}

/// Addresses in the task's memory. To a reader who may not `ptrace` the task, Linux shows 0 or 1 in
/// place of each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Addresses {
    /// Where the executable's code starts.
    pub code_start: u64,
    /// Where the executable's code ends.
    pub code_end: u64,
    /// `startstack`: where the main stack starts. The stack grows down from there.
    pub stack_start: u64,
    /// The user stack pointer. Zero unless the task is exiting or dumping core.
    pub stack_pointer: u64,
    /// The user instruction pointer. Zero unless the task is exiting or dumping core.
    pub instruction_pointer: u64,
}

/// A task's four user IDs, or its four group IDs; see `credentials(7)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ids {
    /// The real ID.
    pub real: u32,
    /// The effective ID.
    pub effective: u32,
    /// The saved set-user-ID or set-group-ID.
    pub saved: u32,
    /// The filesystem ID.
    pub filesystem: u32,
}

/// Signal sets. Bit 0 is signal 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Signals {
    /// Pending for this thread: `SigPnd`.
    pub pending: u64,
    /// Pending for the whole process: `ShdPnd`.
    pub shared_pending: u64,
    /// Blocked by this thread: `SigBlk`.
    pub blocked: u64,
    /// Ignored by the process: `SigIgn`.
    pub ignored: u64,
    /// Caught by a handler: `SigCgt`.
    pub caught: u64,
}

/// Capability sets; see `capabilities(7)`. Bit 0 is `CAP_CHOWN`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// `CapInh`: kept across `execve`, for a program that is marked to inherit them.
    pub inheritable: u64,
    /// `CapPrm`: those that the thread may make effective.
    pub permitted: u64,
    /// `CapEff`: those that the kernel checks.
    pub effective: u64,
    /// `CapBnd`: the most that `execve` can grant from a file's capabilities.
    pub bounding: u64,
    /// `CapAmb`: kept across `execve` of an unprivileged program. Zero before Linux 4.3.
    pub ambient: u64,
}

/// I/O counters; see `proc_pid_io(5)`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Io {
    /// `rchar`: bytes returned by `read` and similar calls.
    pub read_chars: u64,
    /// `wchar`: bytes passed to `write` and similar calls.
    pub written_chars: u64,
    /// `syscr`: the number of calls that read.
    pub read_calls: u64,
    /// `syscw`: the number of calls that wrote.
    pub write_calls: u64,
    /// `read_bytes`: bytes fetched from storage.
    pub read_bytes: u64,
    /// `write_bytes`: bytes sent to storage, or dirtied in the page cache.
    pub written_bytes: u64,
    /// `cancelled_write_bytes`: dirtied bytes that were truncated before they were written back.
    pub cancelled_bytes: u64,
}

/// The inode numbers that identify a task's namespaces. A member is zero if its link in
/// `/proc/PID/ns` could not be read.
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

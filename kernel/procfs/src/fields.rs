//! The groups in which a record's members are asked for and known.

bitflags::bitflags! {
    /// A set of groups of [`Task`](crate::Task) members. Each member's doc names its group.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Fields: u64 {
        /// `name`.
        const NAME = 1 << 0;
        /// `state`.
        const STATE = 1 << 1;
        /// `parent`.
        const PARENT = 1 << 2;
        /// `process_group` and `session`.
        const SESSION = 1 << 3;
        /// `terminal` and `foreground_group`.
        const TERMINAL = 1 << 4;
        /// `flags`.
        const FLAGS = 1 << 5;
        /// `faults` and `child_faults`.
        const FAULTS = 1 << 6;
        /// `cpu`.
        const CPU_TIME = 1 << 7;
        /// `child_cpu`.
        const CHILD_CPU_TIME = 1 << 8;
        /// `scheduling`.
        const SCHEDULING = 1 << 9;
        /// `processor`.
        const PROCESSOR = 1 << 10;
        /// `threads`.
        const THREAD_COUNT = 1 << 11;
        /// `started`.
        const START_TIME = 1 << 12;
        /// `memory.virtual_kib`.
        const VIRTUAL_SIZE = 1 << 13;
        /// `memory.resident_kib`.
        const RESIDENT = 1 << 14;
        /// `memory.shared_kib`.
        const SHARED = 1 << 15;
        /// `memory.locked_kib`.
        const LOCKED = 1 << 16;
        /// `memory.data_kib`, `stack_kib`, `text_kib`, `library_kib` and `swapped_kib`.
        const SEGMENTS = 1 << 17;
        /// `memory.proportional_kib` and `unique_kib`.
        const PROPORTIONAL = 1 << 18;
        /// `memory.resident_limit_bytes`.
        const RESIDENT_LIMIT = 1 << 19;
        /// `addresses`.
        const ADDRESSES = 1 << 20;
        /// `user.effective` alone, which is cheaper to learn than the rest.
        const EFFECTIVE_USER = 1 << 21;
        /// `user` and `group`.
        const CREDENTIALS = 1 << 22;
        /// `groups`.
        const GROUPS = 1 << 23;
        /// `signals`.
        const SIGNALS = 1 << 24;
        /// `inner_pid` and `inner_tid`.
        const INNER_IDS = 1 << 25;
        /// `cmdline`.
        const CMDLINE = 1 << 26;
        /// `environ`.
        const ENVIRON = 1 << 27;
        /// `exe`.
        const EXE = 1 << 28;
        /// `cgroup`.
        const CGROUP = 1 << 29;
        /// `wchan`.
        const WCHAN = 1 << 30;
        /// `label`.
        const LABEL = 1 << 31;
        /// `oom_score` and `oom_score_adjust`.
        const OOM = 1 << 32;
        /// `io`.
        const IO = 1 << 33;
        /// `namespaces`.
        const NAMESPACES = 1 << 34;
        /// `login_user`.
        const LOGIN_USER = 1 << 35;
        /// `autogroup` and `autogroup_nice`.
        const AUTOGROUP = 1 << 36;
        /// `task_limit`.
        const TASK_LIMIT = 1 << 37;
        /// `memory.mappings`.
        const MAPPINGS = 1 << 38;
        /// `kernel_stack`.
        const KERNEL_STACK = 1 << 39;
        /// `system_call`.
        const SYSTEM_CALL = 1 << 40;
        /// `switches`.
        const SWITCHES = 1 << 41;
    }
}

//! One limit, and how much of it is used.

use std::path::PathBuf;
use std::time::Duration;

use throng_scan::Pid;

use super::Consumer;
use crate::cgroup::{Cpu, Memory};

/// Which setting a limit comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// `kernel.pid_max`.
    PidMax,
    /// `kernel.threads-max`.
    ThreadsMax,
    /// `RLIMIT_NPROC`: the tasks of one real user.
    UserTasks,
    /// A cgroup's `pids.max`.
    CgroupTasks,
    /// `vm.max_map_count`: the memory mappings of one process.
    Mappings,
    /// `SEMMNI`: System V semaphore sets.
    Sets,
    /// `SEMMNS`: the semaphores in all sets.
    Semaphores,
    /// `kernel.msgmni`: System V message queues.
    Queues,
    /// `kernel.shmmni`: System V shared memory segments.
    Segments,
    /// `kernel.shmall`: the pages in all segments.
    SharedPages,
    /// `RLIMIT_NOFILE`: the file descriptors of one process.
    Descriptors,
    /// `fs.file-max`: the host's open files.
    Files,
    /// A cgroup's `memory.max`, which is `memory.limit_in_bytes` under version 1.
    CgroupMemory,
    /// A cgroup's `memory.high`.
    CgroupMemoryHigh,
    /// A cgroup's CPU quota: `cpu.max`, which is `cpu.cfs_quota_us` under version 1. It is counted
    /// in millicores, or thousandths of a CPU.
    CgroupCpu,
}

impl Kind {
    /// The setting's usual name.
    pub fn name(self) -> &'static str {
        self.name_and_unit().0
    }

    /// What it counts, in the singular.
    pub fn unit(self) -> &'static str {
        self.name_and_unit().1
    }

    /// Whether a cgroup sets it, so that [`Limit::applies_to`] is a cgroup's path.
    #[doc(hidden)]
    pub fn is_of_cgroup(self) -> bool {
        matches!(
            self,
            Self::CgroupTasks | Self::CgroupMemory | Self::CgroupMemoryHigh | Self::CgroupCpu
        )
    }

    fn name_and_unit(self) -> (&'static str, &'static str) {
        match self {
            Self::PidMax => ("pid_max", "PID"),
            Self::ThreadsMax => ("threads-max", "task"),
            Self::UserTasks => ("RLIMIT_NPROC", "task"),
            Self::CgroupTasks => ("pids.max", "task"),
            Self::Mappings => ("max_map_count", "mapping"),
            Self::Sets => ("semmni", "semaphore set"),
            Self::Semaphores => ("semmns", "semaphore"),
            Self::Queues => ("msgmni", "message queue"),
            Self::Segments => ("shmmni", "segment"),
            Self::SharedPages => ("shmall", "page"),
            Self::Descriptors => ("RLIMIT_NOFILE", "descriptor"),
            Self::Files => ("file-max", "open file"),
            Self::CgroupMemory => ("memory.max", "byte"),
            Self::CgroupMemoryHigh => ("memory.high", "byte"),
            Self::CgroupCpu => ("cpu.max", "millicore"),
        }
    }
}

/// A limit, and how much of it is used.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limit {
    /// The setting that it comes from.
    pub kind: Kind,
    /// What it applies to: a user's name, a cgroup's path or a process's name. It is empty for a
    /// limit on the whole host.
    pub applies_to: Vec<u8>,
    /// How much is used, in [`Kind::unit`]s.
    pub used: u64,
    /// The limit's value.
    pub max: u64,
    /// How many forks it has refused, where the kernel counts them.
    pub failures: Option<u64>,
    /// The parts of `failures`, as in [`Cgroup`](throng_scan::Cgroup::failures_by_cgroup).
    #[doc(hidden)]
    pub failures_by_cgroup: Vec<(PathBuf, u64)>,
    /// For `RLIMIT_NPROC`, whether it counts the user's tasks in another user namespace than the
    /// reader's. The kernel counts those apart.
    #[doc(hidden)]
    pub has_own_user_namespace: bool,
    /// For a limit on memory, the cgroup's figures. `used` leaves out their reclaimable part.
    #[doc(hidden)]
    pub memory: Option<Memory>,
    /// For a CPU quota, the cgroup's figures. Their counters cover `interval`, or else the cgroup's
    /// life.
    #[doc(hidden)]
    pub cpu: Option<Cpu>,
    /// For a CPU quota, the time over which `used` was measured, if it was.
    #[doc(hidden)]
    pub interval: Option<Duration>,
    /// The PIDs and names of the processes that it applies to. For `RLIMIT_NPROC` they are the
    /// user's processes that have this value, the one with the most threads first. For
    /// `max_map_count` and `RLIMIT_NOFILE` it is the process that was measured. Otherwise it is empty.
    pub processes: Vec<(Pid, Vec<u8>)>,
    /// The largest consumers, in descending order.
    pub consumers: Vec<Consumer>,
    /// Advice on how to raise the limit, to show to a person. The text can contain a cgroup's path,
    /// and so any bytes.
    pub remedy: Vec<u8>,
}

impl Limit {
    pub(super) fn new(kind: Kind, used: u64, max: u64, remedy: impl Into<Vec<u8>>) -> Self {
        Self {
            kind,
            applies_to: Vec::new(),
            used,
            max,
            failures: None,
            failures_by_cgroup: Vec::new(),
            has_own_user_namespace: false,
            memory: None,
            cpu: None,
            interval: None,
            processes: Vec::new(),
            consumers: Vec::new(),
            remedy: remedy.into(),
        }
    }

    /// Returns (`used`, `max`). A limit of 0 refuses everything, so in that case both are raised to
    /// at least 1, and the ratio is 1 or more.
    fn fraction(&self) -> (u128, u128) {
        (
            self.used.max((self.max == 0).into()).into(),
            self.max.max(1).into(),
        )
    }

    /// The fraction of the limit that is used. It is above 1 if the limit was lowered below what is
    /// used.
    pub fn ratio(&self) -> f64 {
        let (used, max) = self.fraction();
        used as f64 / max as f64
    }

    /// Whether more than 90% is used.
    pub fn is_near(&self) -> bool {
        let (used, max) = self.fraction();
        used * 10 > max * 9
    }

    /// The ratio as a percentage. It is rounded down, so 100 means that the limit is reached.
    pub fn percent(&self) -> u128 {
        let (used, max) = self.fraction();
        used * 100 / max
    }
}

//! What the kernel counts for a cgroup, in the same terms for both versions. A value that the
//! kernel does not give is `None`.

use std::path::PathBuf;
use std::time::Duration;

/// The figures of the cgroups that one task is in. Under version 1 a task is in a different cgroup
/// for each controller, so each part has its own path.
///
/// A path is as `/proc/PID/cgroup` gives it, with one exception. If the mount shows cgroups outside
/// the reader's cgroup namespace, paths count from the mount point, and so have no `..`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Figures {
    /// The task's own cgroup of the `cpu` controller.
    pub cpu: Option<Cpu>,
    /// That cgroup and its ancestors, innermost first, but only those that have a quota.
    pub cpu_limits: Vec<Cpu>,
    /// The task's own cgroup of the `memory` controller.
    pub memory: Option<Memory>,
    /// That cgroup and its ancestors, innermost first, but only those that have a limit.
    pub memory_limits: Vec<Memory>,
    /// The pressure in its version 2 cgroup. Version 1 has none.
    pub pressure: Option<Pressures>,
    /// The cgroup whose freezing stops the task: its own or an ancestor, of either version.
    pub frozen: Option<Frozen>,
}

impl Figures {
    /// Of the task's cgroup and its ancestors, the one with the smallest quota.
    pub fn tightest_cpu(&self) -> Option<&Cpu> {
        let cpus = |cpu: &Cpu| cpu.quota_cpus().unwrap_or(f64::INFINITY);
        (self.cpu_limits.iter()).min_by(|a, b| cpus(a).total_cmp(&cpus(b)))
    }

    /// Of the task's cgroup and its ancestors, the one with the least room under its limit. That
    /// may be an ancestor with a higher limit, which other cgroups fill.
    pub fn tightest_memory(&self) -> Option<&Memory> {
        (self.memory_limits.iter()).min_by_key(|memory| memory.room_bytes().unwrap_or(u64::MAX))
    }
}

/// A cgroup's CPU quota and counters. The counters start when the cgroup is made.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cpu {
    /// The cgroup's path.
    pub path: PathBuf,
    /// The file that sets the quota: `cpu.max`, or `cpu.cfs_quota_us` under version 1.
    pub quota_file: PathBuf,
    /// The CPU time that it may use in each period, if there is a limit.
    pub quota: Option<Duration>,
    /// The length of a period.
    pub period: Option<Duration>,
    /// The CPU time used in and beneath it. Version 1's `cpu` controller does not count this, so it
    /// is that of the cgroup with the same path under `cpuacct` or version 2, if there is one.
    pub usage: Option<Duration>,
    /// In how many periods it had something to run, while it had a quota.
    pub periods: Option<u64>,
    /// In how many of those it used up its own quota.
    pub throttled_periods: Option<u64>,
    /// How long its own quota held it back, summed over the CPUs.
    pub throttled: Option<Duration>,
}

impl Cpu {
    /// The quota as a number of CPUs.
    pub fn quota_cpus(&self) -> Option<f64> {
        let period = self.period.filter(|period| !period.is_zero())?;
        Some(self.quota?.div_duration_f64(period))
    }

    /// The same cgroup, with counters that start at an earlier reading of it. A counter that has
    /// fallen is `None`: the cgroup was removed and made again.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let time = |of: fn(&Self) -> Option<Duration>| of(self)?.checked_sub(of(earlier)?);
        let count = |of: fn(&Self) -> Option<u64>| of(self)?.checked_sub(of(earlier)?);
        Self {
            usage: time(|cpu| cpu.usage),
            periods: count(|cpu| cpu.periods),
            throttled_periods: count(|cpu| cpu.throttled_periods),
            throttled: time(|cpu| cpu.throttled),
            ..self.clone()
        }
    }

    /// The share of its periods in which it was throttled, from 0 to 1.
    pub fn throttled_share(&self) -> Option<f64> {
        let share = self.throttled_periods? as f64 / self.periods?.max(1) as f64;
        Some(share.min(1.0))
    }
}

/// A cgroup's memory, with that of the cgroups beneath it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Memory {
    /// The cgroup's path.
    pub path: PathBuf,
    /// The file that sets `max_bytes`: `memory.max`, or `memory.limit_in_bytes` under version 1.
    pub max_file: PathBuf,
    /// All that is charged to it, with the page cache.
    pub used_bytes: Option<u64>,
    /// The part of that which the kernel can free without swap: the page cache, apart from tmpfs,
    /// shared memory and locked pages, and under version 2 the reclaimable slab.
    pub reclaimable_bytes: Option<u64>,
    /// The use at which the OOM killer acts, if there is a limit. Version 1 also tells of a lower
    /// limit above the mount point, which is given as that of the cgroup at the mount point.
    pub max_bytes: Option<u64>,
    /// The use above which its tasks are slowed down (`memory.high`), if there is such a limit.
    pub high_bytes: Option<u64>,
    /// How much of it is in swap.
    pub swap_bytes: Option<u64>,
    /// The limit on that, if there is one. Version 1 limits the sum of memory and swap, so there
    /// this is what that limit leaves when `max_bytes` is in use.
    pub swap_max_bytes: Option<u64>,
    /// How many page faults had to wait for a disk.
    pub major_faults: Option<u64>,
    /// How many pages of files were read again after they had been evicted, from Linux 5.9.
    pub refaults: Option<u64>,
    /// How many of its processes the OOM killer has killed, whichever limit was reached. Version 1
    /// leaves out those of the cgroups beneath it.
    pub oom_kills: Option<u64>,
}

impl Memory {
    /// The memory in use that is not reclaimable. A cgroup that reads files fills up with page
    /// cache, so this is the figure to compare with its limit.
    pub fn unreclaimable_bytes(&self) -> Option<u64> {
        Some((self.used_bytes?).saturating_sub(self.reclaimable_bytes?))
    }

    /// The lower of `max_bytes` and `high_bytes`.
    pub fn limit_bytes(&self) -> Option<u64> {
        self.max_bytes.into_iter().chain(self.high_bytes).min()
    }

    /// How much more it can use before it reaches its limit with nothing left to reclaim.
    pub fn room_bytes(&self) -> Option<u64> {
        Some((self.limit_bytes()?).saturating_sub(self.unreclaimable_bytes()?))
    }
}

/// A cgroup's pressure stall information.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Pressures {
    /// The cgroup's path.
    pub path: PathBuf,
    /// Waiting for a CPU.
    pub cpu: Option<Pressure>,
    /// Waiting for memory: in reclaim, for swap, or for evicted page cache.
    pub memory: Option<Pressure>,
    /// Waiting for I/O.
    pub io: Option<Pressure>,
}

/// How long tasks have waited for one resource.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Pressure {
    /// The time in which at least one task waited.
    pub some: Stall,
    /// The time in which all tasks that were not idle waited.
    pub full: Option<Stall>,
}

/// One line of a pressure file.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Stall {
    /// Its percentage of about the last 10 seconds.
    pub avg10: f32,
    /// Its total.
    pub total: Duration,
}

impl Pressure {
    /// Parses a file such as a cgroup's `cpu.pressure`, or the host's `/proc/pressure/cpu`.
    pub fn parse(text: &str) -> Option<Self> {
        let stall = |kind| {
            let line = text.lines().find_map(|line| line.strip_prefix(kind))?;
            let value = |key| line.split(' ').find_map(|word| word.strip_prefix(key));
            Some(Stall {
                avg10: (value("avg10=")?.parse().ok())
                    .filter(|percent: &f32| percent.is_finite())?,
                total: Duration::from_micros(value("total=")?.parse().ok()?),
            })
        };
        Some(Self {
            some: stall("some ")?,
            full: stall("full "),
        })
    }
}

/// A cgroup that has been told to freeze, which stops the tasks in and beneath it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frozen {
    /// The cgroup's path.
    pub path: PathBuf,
    /// The file that thaws it: `cgroup.freeze`, or `freezer.state` under version 1.
    pub file: PathBuf,
    /// What to write to that file: `0`, or `THAWED`.
    pub thaw_with: &'static str,
    /// Whether all its tasks have stopped. One that is in state D can keep it from finishing.
    pub is_complete: bool,
}

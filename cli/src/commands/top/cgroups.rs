//! How the cgroups of a frame's tasks stand against their limits.

use std::collections::HashMap;
use std::path::PathBuf;

use throng_analysis::cgroup::{Cpu, Memory, Pressure, Pressures, Reader};
use throng_scan::{CgroupFs, DataSource, Fields, Snapshot};

use crate::view::origin::Origin;

/// The figures of the cgroups that a task is in.
#[derive(Default)]
pub struct CgroupUsage {
    /// The quota that held it back most since the previous reading, or else the smallest. That may
    /// be an ancestor's.
    pub quota: Option<Cpu>,
    /// The percentage of that quota's periods since the previous reading in which it was used up.
    pub throttled_percent: Option<f64>,
    /// The memory of the cgroup with the least room under its limit, or else of the task's own.
    pub memory: Option<Memory>,
    pub pressures: Option<Pressures>,
    pub is_frozen: bool,
}

impl CgroupUsage {
    /// The quota in the unit of %CPU.
    pub fn quota_percent(&self) -> Option<f64> {
        Some(self.quota.as_ref()?.quota_cpus()? * 100.0)
    }

    /// The memory that cannot be reclaimed.
    pub fn memory_kib(&self) -> Option<u64> {
        Some(self.memory.as_ref()?.unreclaimable_bytes()? / 1024)
    }

    pub fn memory_limit_kib(&self) -> Option<u64> {
        Some(self.memory.as_ref()?.limit_bytes()? / 1024)
    }

    pub fn memory_percent(&self) -> Option<f64> {
        Some(self.memory_kib()? as f64 * 100.0 / self.memory_limit_kib()?.max(1) as f64)
    }

    /// The percentages of about the last 10 seconds in which some task waited for a CPU, for memory
    /// and for I/O.
    pub fn pressure_percents(&self) -> [Option<f64>; 3] {
        let percent = |pressure: Option<Pressure>| Some(pressure?.some.avg10.into());
        (self.pressures.as_ref())
            .map_or([None; 3], |all| [all.cpu, all.memory, all.io].map(percent))
    }
}

/// The usage for each distinct text of `/proc/PID/cgroup`.
pub type CgroupUsages = HashMap<Vec<u8>, CgroupUsage>;

/// Reads cgroups again and again, and remembers their counters of throttling.
#[derive(Default)]
pub struct CgroupHistory {
    /// The mounts, which are found when they are first needed.
    fs: Option<CgroupFs>,
    quotas: HashMap<PathBuf, Cpu>,
}

impl CgroupHistory {
    /// Reads the cgroups of every task of `snapshot`.
    pub fn read(&mut self, origin: &Origin, snapshot: &Snapshot) -> CgroupUsages {
        let mut reader = Reader::new(self.fs.get_or_insert_with(|| origin.cgroup_fs()));
        let earlier = std::mem::take(&mut self.quotas);
        // A snapshot file never changes, so it has no interval.
        let throttled = |cpu: &Cpu| {
            let then = (earlier.get(&cpu.path)).filter(|_| origin.lone_snapshot().is_none())?;
            Some(cpu.since(then).throttled_share()? * 100.0)
        };
        let (mut usages, mut last) = (CgroupUsages::new(), None);
        for file in snapshot.iter_with(Fields::CGROUP).map(|task| task.cgroup) {
            if last.replace(file) == Some(file) || usages.contains_key(file) {
                continue;
            }
            let figures = reader.figures(file);
            let held_back = (figures.cpu_limits.iter())
                .filter_map(|cpu| Some((cpu, throttled(cpu).filter(|&percent| percent > 0.0)?)))
                .max_by(|a, b| a.1.total_cmp(&b.1));
            let quota = held_back.map(|most| most.0).or(figures.tightest_cpu());
            let usage = CgroupUsage {
                throttled_percent: quota.and_then(throttled),
                quota: quota.cloned(),
                memory: (figures.tightest_memory().or(figures.memory.as_ref())).cloned(),
                is_frozen: figures.frozen.is_some(),
                pressures: figures.pressure,
            };
            usages.insert(file.into(), usage);
            let limits = figures.cpu_limits.into_iter();
            self.quotas
                .extend(limits.map(|cpu| (cpu.path.clone(), cpu)));
        }
        usages
    }

    /// Forgets the counters, so that the next reading does not span a time when nobody looked.
    pub fn forget(&mut self) {
        self.quotas.clear();
    }
}

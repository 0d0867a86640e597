//! The whole host's CPUs, memory and load, for the summary above the tasks.

use throng_analysis::delta::{CpuTimes, CpuUsage};
use throng_analysis::memory::Memory;
use throng_scan::DataSource;

use crate::view::origin::Origin;

/// What `/proc/stat`, `meminfo`, `loadavg` and `uptime` say.
pub struct System {
    /// The usage of all CPUs together. The percentages are NaN for a snapshot file that was taken
    /// without `-d`, since it has no interval to measure them over.
    pub total: CpuUsage,
    /// The usage of each CPU.
    pub cpus: Vec<CpuUsage>,
    pub memory: Memory,
    /// The load averages over 1, 5 and 15 minutes.
    pub load: [f64; 3],
    pub uptime_seconds: Option<f64>,
}

impl System {
    /// Reads the current values. `times` holds the counters of `/proc/stat` from the previous call,
    /// and is replaced by the current counters.
    pub fn read(origin: &Origin, times: &mut Vec<CpuTimes>) -> Self {
        let text = |path| origin.text(path).unwrap_or_default();
        let earlier = std::mem::replace(times, CpuTimes::parse(&text("stat")));
        let mut cpus = CpuUsage::between(&earlier, times);
        match origin.lone_snapshot().map(|file| &file.metadata().interval) {
            Some(Some(interval)) => {
                let later = CpuTimes::parse(&String::from_utf8_lossy(&interval.stat));
                cpus = CpuUsage::between(times, &later);
            }
            Some(None) => cpus.iter_mut().for_each(|cpu| cpu.percents = [f32::NAN; _]),
            None if earlier.is_empty() && origin.recorded().is_some() => {
                cpus.iter_mut().for_each(|cpu| cpu.percents = [f32::NAN; _])
            }
            None => {}
        }
        let total = cpus.iter().position(|cpu| cpu.number.is_none());
        let number = |text: &str, index| text.split_whitespace().nth(index)?.parse().ok();
        let load = text("loadavg");
        Self {
            total: total.map(|index| cpus.remove(index)).unwrap_or_default(),
            cpus,
            memory: Memory::parse(&text("meminfo")),
            load: [0, 1, 2].map(|index| number(&load, index).unwrap_or(0.0)),
            uptime_seconds: number(&text("uptime"), 0),
        }
    }
}

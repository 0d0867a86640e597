//! The host as a whole.

use std::time::Duration;

use throng_scan::{DataSource, State};

use super::history::History;
use crate::cgroup::Pressure;
use crate::delta::{CpuTimes, CpuUsage};
use crate::memory::Memory;

/// One reading of the system-wide files.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub cpus: Vec<CpuTimes>,
    pub memory: Memory,
    pub load: Option<f64>,
    /// The total stall time for each of [`Summary::RESOURCES`].
    pub stalls: [Option<Duration>; 3],
    pub oom_kills: u64,
    /// The pages that have been read back from swap.
    pub swap_ins: u64,
}

impl Reading {
    pub fn of(source: &dyn DataSource) -> Self {
        Self::parse(|path| source.text(path).unwrap_or_default())
    }

    /// `text` gives a file by its path within `/proc`.
    pub fn parse(text: impl Fn(&str) -> String) -> Self {
        let vmstat = text("vmstat");
        let count = |key| {
            let mut lines = vmstat.lines();
            (lines.find_map(|line| line.strip_prefix(key)?.parse().ok())).unwrap_or(0)
        };
        let stall = |name| {
            Some(
                Pressure::parse(&text(&format!("pressure/{name}")))?
                    .some
                    .total,
            )
        };
        Self {
            cpus: CpuTimes::parse(&text("stat")),
            memory: Memory::parse(&text("meminfo")),
            load: (text("loadavg").split(' ').next()).and_then(|word| word.parse().ok()),
            stalls: Summary::RESOURCES.map(stall),
            oom_kills: count("oom_kill "),
            swap_ins: count("pswpin "),
        }
    }

    /// The percentage of the time since `earlier` in which some task waited for each resource.
    pub fn pressure_since(&self, earlier: &Self, interval: Duration) -> [Option<f64>; 3] {
        std::array::from_fn(|index| {
            let stalled = self.stalls[index]?.checked_sub(earlier.stalls[index]?)?;
            Some((stalled.as_secs_f64() * 100.0 / interval.as_secs_f64().max(0.001)).min(100.0))
        })
    }
}

/// The host over the time of a report.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Summary {
    /// The time from the first sample to the last.
    pub interval: Duration,
    /// How many samples there were.
    pub samples: usize,
    /// How many CPUs were online.
    pub cpus: usize,
    /// How they spent the time, together.
    pub usage: CpuUsage,
    /// The load average over one minute, at the end.
    pub load: Option<f64>,
    /// The memory at the end.
    pub memory: Memory,
    /// The percentage of the time in which some task waited for each of
    /// [`RESOURCES`](Self::RESOURCES), if the kernel counts it.
    pub pressure: [Option<f64>; 3],
    /// How many processes the last sample showed.
    pub processes: usize,
    /// How many threads it showed.
    pub threads: usize,
    /// How many of them were runnable.
    pub runnable: usize,
    /// How many were in state D.
    pub uninterruptible: usize,
}

impl Summary {
    /// The resources whose pressure Linux measures.
    pub const RESOURCES: [&'static str; 3] = ["cpu", "memory", "io"];

    pub(super) fn of(history: &History) -> Self {
        let [first, last] = &history.host;
        let threads = || history.threads.iter().filter(|one| one.life.is_alive());
        let in_state = |state| threads().filter(|one| one.place().state == state).count();
        Self {
            interval: history.interval(),
            samples: history.samples(),
            cpus: history.cpus(),
            usage: history.cpu_usage().first().copied().unwrap_or_default(),
            load: last.load,
            memory: last.memory,
            pressure: last.pressure_since(first, history.interval()),
            processes: history.living().count(),
            threads: threads().count(),
            runnable: in_state(State::RUNNING),
            uninterruptible: in_state(State::UNINTERRUPTIBLE),
        }
    }

    /// Extends it backwards by an earlier time. Their samples are not counted.
    pub(super) fn after(mut self, earlier: &Self) -> Self {
        let interval = earlier.interval + self.interval;
        let share = earlier.interval.as_secs_f64() / interval.as_secs_f64().max(0.001);
        let mean = |then: f64, now: f64| then * share + now * (1.0 - share);
        for (now, then) in self.usage.percents.iter_mut().zip(earlier.usage.percents) {
            *now = mean(then.into(), (*now).into()) as f32;
        }
        for (now, then) in self.pressure.iter_mut().zip(earlier.pressure) {
            *now = now.map(|now| mean(then.unwrap_or(now), now)).or(then);
        }
        Self { interval, ..self }
    }
}

//! How the host's CPUs spent the time between two readings of `/proc/stat`.

/// The counters of one `cpu` line of `/proc/stat`.
#[derive(Clone, Copy, Debug)]
pub struct CpuTimes {
    /// The CPU's number, or `None` for the line with the total of all CPUs.
    number: Option<u32>,
    ticks: [u64; CpuUsage::MODES.len()],
}

impl CpuTimes {
    /// Parses every `cpu` line of `/proc/stat`. A counter that is missing counts as 0.
    pub fn parse(stat: &str) -> Vec<Self> {
        let parse_line = |line: &str| {
            let (number, ticks) = line.strip_prefix("cpu")?.split_once(' ')?;
            let mut ticks = ticks.split_whitespace().map(str::parse);
            Some(Self {
                number: number.parse().ok(),
                ticks: [(); _].map(|()| ticks.next().and_then(Result::ok).unwrap_or(0)),
            })
        };
        stat.lines().filter_map(parse_line).collect()
    }
}

/// How one CPU, or all of them together, spent an interval. `Default` gives the total for all CPUs,
/// 100% idle.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct CpuUsage {
    /// The CPU's number, or `None` for all together.
    pub number: Option<u32>,
    /// The percentage of the time that it spent in each of [`MODES`](Self::MODES).
    pub percents: [f32; Self::MODES.len()],
}

impl CpuUsage {
    /// The columns of `/proc/stat`, by their names in proc_stat(5). Guest time is included in
    /// `user` and `nice`.
    pub const MODES: [&'static str; 8] = [
        "user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal",
    ];
    /// The index of `idle` in [`MODES`](Self::MODES).
    pub const IDLE: usize = 3;
    /// The index of `iowait` in [`MODES`](Self::MODES).
    pub const IO_WAIT: usize = 4;

    /// The usage of each CPU in `later`, in that order. A CPU counts as idle if `earlier` lacks it,
    /// or if no tick has passed.
    pub fn between(earlier: &[CpuTimes], later: &[CpuTimes]) -> Vec<Self> {
        let usage = |(index, now): (usize, &CpuTimes)| {
            let is_same = |then: &&CpuTimes| then.number == now.number;
            // A CPU is at the same index in both lists, unless a CPU has gone offline or come
            // online.
            let then = (earlier.get(index).filter(is_same))
                .or_else(|| earlier.iter().find(is_same))
                .unwrap_or(now);
            let ticks =
                std::array::from_fn(|mode| now.ticks[mode].saturating_sub(then.ticks[mode]) as f32);
            Self::of_ticks(now.number, ticks)
        };
        later.iter().enumerate().map(usage).collect()
    }

    fn of_ticks(number: Option<u32>, mut ticks: [f32; Self::MODES.len()]) -> Self {
        if ticks.iter().all(|&ticks| ticks == 0.0) {
            ticks[Self::IDLE] = 1.0;
        }
        let sum: f32 = ticks.iter().sum();
        Self {
            number,
            percents: ticks.map(|ticks| ticks * 100.0 / sum),
        }
    }
}

impl Default for CpuUsage {
    fn default() -> Self {
        Self::of_ticks(None, [0.0; _])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpus_are_matched_by_number_when_one_comes_online() {
        let earlier = CpuTimes::parse("cpu1 10 0 0 10\nintr 5\n");
        let later = CpuTimes::parse("cpu0 7 0 7 7\ncpu1 40 0 0 20\n");
        let usage = CpuUsage::between(&earlier, &later);
        assert_eq!(usage[0].percents[..4], [0.0, 0.0, 0.0, 100.0]);
        assert_eq!(usage[1].percents[..4], [75.0, 0.0, 0.0, 25.0]);
    }
}

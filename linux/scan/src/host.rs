//! The facts about a host that give a task's numbers their meaning.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use throng_procfs::Ticks;

use crate::files::{Root, value_of};

/// The kernel adds a time namespace's offset in unsigned nanoseconds, so a task that is older
/// than the namespace's boot has a start time just short of this.
const WRAPPED_TICKS: u64 = u64::MAX / (1_000_000_000 / Ticks::PER_SECOND);

/// A host at the end of a scan.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Host {
    /// When it booted.
    pub booted: SystemTime,
    /// How long it had been up.
    pub uptime: Duration,
    /// Its usable memory, if `meminfo` could be read.
    pub memory_kib: Option<u64>,
    /// One more than its highest PID, if `sys/kernel/pid_max` could be read.
    pub pid_max: Option<u32>,
}

impl Host {
    pub(crate) fn read(root: &Root) -> Self {
        // A container's `uptime` and `stat` may be made up, while its tasks' start times are
        // not, so the clocks come first wherever the tasks are this kernel's.
        let recorded = if root.is_live() {
            None
        } else {
            recorded_clocks(root)
        };
        let (booted, uptime) = recorded.unwrap_or_else(|| {
            let now = SystemTime::now();
            let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
            (now - uptime, uptime)
        });
        Self {
            booted,
            uptime,
            memory_kib: root
                .text("meminfo")
                .and_then(|text| value_of(&text, "MemTotal:")),
            pid_max: root
                .text("sys/kernel/pid_max")
                .and_then(|text| value_of(&text, "")),
        }
    }

    /// How long a task that [`started`](throng_procfs::Task::started) then had lived. Shifted
    /// clocks never make this negative.
    pub fn age(&self, started: Ticks) -> Ticks {
        let uptime = (self.uptime.as_millis() * u128::from(Ticks::PER_SECOND) / 1000) as u64;
        if started.0 > WRAPPED_TICKS / 2 && started.0 <= WRAPPED_TICKS {
            return Ticks(uptime.saturating_add(WRAPPED_TICKS - started.0));
        }
        Ticks(uptime.saturating_sub(started.0))
    }
}

fn recorded_clocks(root: &Root) -> Option<(SystemTime, Duration)> {
    let uptime = Duration::try_from_secs_f64(value_of(&root.text("uptime")?, "")?).ok()?;
    // The file counts hundredths, which a float cannot hold exactly.
    let uptime = Duration::from_millis(u64::try_from((uptime.as_micros() + 500) / 1000).ok()?);
    let booted = match root.text("stat").and_then(|text| value_of(&text, "btime ")) {
        Some(seconds) => SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))?,
        None => SystemTime::now().checked_sub(uptime)?,
    };
    booted.checked_add(uptime).map(|_| (booted, uptime))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn age_survives_shifted_clocks() {
        let host = Host {
            booted: SystemTime::UNIX_EPOCH,
            uptime: Duration::from_secs(10),
            memory_kib: None,
            pid_max: None,
        };
        assert_eq!(host.age(Ticks(400)), Ticks(600));
        assert_eq!(host.age(Ticks(5000)), Ticks(0));
        assert_eq!(host.age(Ticks(WRAPPED_TICKS - 250)), Ticks(1250));
    }
}

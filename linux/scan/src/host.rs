//! The host's clocks and limits, which are needed to interpret a task's values.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};
use throng_procfs::Ticks;

use crate::files::{Root, value_of};

/// The kernel adds a time namespace's offset in unsigned nanoseconds, so a task that is older than
/// the namespace's boot has a start time that has wrapped around, to just short of this many ticks.
const WRAPPED_TICKS: u64 = u64::MAX / (1_000_000_000 / Ticks::PER_SECOND);

/// The host's clocks and limits at the end of a scan.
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
        let now = SystemTime::now();
        let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default();
        // A container's `/proc/uptime` may count from the container's start, while its tasks' start
        // times count from boot. So on a live procfs the file is trusted only if it shows an
        // earlier boot than the clock does. The kernel's own file never does, since it prints that
        // clock; only a file mounted over it can.
        let (booted, uptime) = recorded_uptime(root)
            .filter(|&recorded| !root.is_live() || recorded > uptime + Duration::from_secs(1))
            .and_then(|recorded| Some((recorded_boot(root, recorded)?, recorded)))
            .unwrap_or((now - uptime, uptime));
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

    /// The age of a task with this [start time](throng_procfs::Task::started). It is never
    /// negative, even in a time namespace with a shifted boot clock.
    pub fn age(&self, started: Ticks) -> Ticks {
        let uptime = (self.uptime.as_millis() * u128::from(Ticks::PER_SECOND) / 1000) as u64;
        if started.0 > WRAPPED_TICKS / 2 && started.0 <= WRAPPED_TICKS {
            return Ticks(uptime.saturating_add(WRAPPED_TICKS - started.0));
        }
        Ticks(uptime.saturating_sub(started.0))
    }
}

/// The uptime according to the procfs's `uptime` file.
fn recorded_uptime(root: &Root) -> Option<Duration> {
    let seconds: f64 = value_of(&root.text("uptime")?, "")?;
    Some(Duration::from_millis((seconds * 1000.0).round() as u64))
}

/// The boot time according to `btime` in the procfs's `stat`, or else the current time minus the
/// argument `uptime`. Returns `None` if the boot time, or the boot time plus `uptime`, overflows.
fn recorded_boot(root: &Root, uptime: Duration) -> Option<SystemTime> {
    let booted = match root.text("stat").and_then(|text| value_of(&text, "btime ")) {
        Some(seconds) => SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))?,
        None => SystemTime::now().checked_sub(uptime)?,
    };
    booted.checked_add(uptime).map(|_| booted)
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

//! The scheduler's counters, from which [`crate::idle`] tells which threads have run.
//!
//! | Counter | When it moves |
//! |---|---|
//! | A thread's run time, in `schedstat` | When it leaves a CPU, and at each tick while it runs |
//! | A thread's count of times on a CPU, in `schedstat` | When it gets a CPU |
//! | A thread's time spent waiting for a CPU, in `schedstat` | When it gets a CPU, or migrates |
//! | A process's CPU-time clock | It is the sum of its threads' run times, exited ones included |
//!
//! None of them moves when a thread is woken. Anyone may read them, and no read waits for a lock of
//! the target's.

use std::path::Path;

use rustix::thread::sched_getaffinity;
use rustix::time::{ClockId, clock_gettime};
use throng_procfs::{Pid, Tid};

use crate::files::Root;
use crate::snapshot::TaskKey;
use crate::source::read_file;

/// A thread's `schedstat`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Schedstat {
    pub run_ns: u64,
    pub wait_ns: u64,
    pub times_on_cpu: u64,
}

impl Schedstat {
    /// Returns `None` for zeros, which a kernel prints if it does not keep these counts.
    fn parse(text: &[u8]) -> Option<Self> {
        let mut numbers = str::from_utf8(text).ok()?.split_ascii_whitespace();
        let mut next = || numbers.next()?.parse().ok();
        let counts = Self {
            run_ns: next()?,
            wait_ns: next()?,
            times_on_cpu: next()?,
        };
        (counts.times_on_cpu != 0).then_some(counts)
    }
}

/// Where the counters come from. Tests stand in for other kernels with it.
pub(crate) trait Scheduler: Sync {
    /// A process's CPU time in nanoseconds. It is `None` if the process has exited, or if a thread
    /// could run for longer than a tick without moving the clock.
    fn process_clock(&self, pid: Pid) -> Option<u64>;

    /// Whether the kernel keeps a `schedstat` for each thread.
    fn has_schedstat(&self) -> bool;

    /// A thread's counts, or `None` if it has exited or has never run. `text` is a buffer.
    fn schedstat(&self, pid: Pid, tid: Tid, text: &mut Vec<u8>) -> Option<Schedstat>;

    /// Whether more threads are runnable now than there are CPUs, or that cannot be told.
    fn is_overloaded(&self) -> bool;
}

/// The running kernel, seen through the procfs of the caller's own PID namespace. It must be that
/// one, because a CPU clock is named by a PID in that namespace.
pub(crate) struct LiveScheduler<'a> {
    root: &'a Root,
    /// Whether CPU clocks move whenever a thread runs, however briefly.
    pub has_precise_clocks: bool,
    has_tickless_cpus: bool,
    has_schedstat: bool,
}

impl<'a> LiveScheduler<'a> {
    pub fn new(root: &'a Root) -> Self {
        let tickless = read_file(Path::new("/sys/devices/system/cpu/nohz_full"));
        let own_counts = root.text("thread-self/schedstat");
        Self {
            root,
            has_precise_clocks: is_precise(|| clock_gettime(ClockId::ThreadCPUTime)),
            has_tickless_cpus: has_tickless_cpus(tickless, || root.text("cmdline")),
            has_schedstat: own_counts.is_some_and(|text| Schedstat::parse(&text).is_some()),
        }
    }
}

/// Whether the calling thread's CPU clock moves at each of several readings. gVisor's does not: it
/// charges 10 ms at a time to whichever threads are running at that moment, so a thread can run
/// often and never be charged. The same goes for a Linux whose scheduler clock counts jiffies.
fn is_precise<T: PartialEq>(mut own_clock: impl FnMut() -> T) -> bool {
    // A precise clock also stands still for a moment, while the kernel deducts steal or IRQ time.
    const ATTEMPTS: usize = 64;
    (0..ATTEMPTS).any(|_| {
        let readings = [(); 4].map(|()| own_clock());
        readings.windows(2).all(|pair| pair[0] != pair[1])
    })
}

/// Whether some CPU stops its tick while it runs a thread. Such a thread's run time is brought up
/// to date only once a second, by `sched_tick_remote`. `listed` is sysfs's list of those CPUs. If
/// there is none, as in a container without `/sys`, the kernel's command line tells.
fn has_tickless_cpus(listed: Option<Vec<u8>>, cmdline: impl FnOnce() -> Option<Vec<u8>>) -> bool {
    if let Some(cpus) = listed {
        // An empty list reads as a newline, or as `(null)`.
        return cpus.iter().any(u8::is_ascii_digit);
    }
    let cmdline = cmdline().unwrap_or_default();
    let mut words = str::from_utf8(&cmdline).unwrap_or("").split_whitespace();
    words.any(|word| match word.split_once('=') {
        Some(("nohz_full" | "nohz-full", _)) => true,
        Some(("isolcpus", flags)) => flags.contains("nohz"),
        _ => false,
    })
}

/// The number of runnable threads on the host, from the text of `loadavg`.
fn runnable_threads(loadavg: &[u8]) -> Option<u32> {
    let (before, _) = str::from_utf8(loadavg).ok()?.split_once('/')?;
    before.rsplit(' ').next()?.parse().ok()
}

impl Scheduler for LiveScheduler<'_> {
    fn process_clock(&self, pid: Pid) -> Option<u64> {
        if !self.has_precise_clocks || self.has_tickless_cpus {
            return None;
        }
        // The clock ID, as the kernel's `make_process_cpuclock` builds it. `clock_getcpuclockid`
        // would cost another system call.
        const CPUCLOCK_SCHED: libc::clockid_t = 2;
        let clock = (!(pid.0 as libc::clockid_t) << 3) | CPUCLOCK_SCHED;
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: the pointer is to a live local.
        let is_read = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
        is_read.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    fn has_schedstat(&self) -> bool {
        self.has_schedstat
    }

    fn schedstat(&self, pid: Pid, tid: Tid, text: &mut Vec<u8>) -> Option<Schedstat> {
        let key = TaskKey::thread(pid, tid);
        self.root.read_schedstat(key, text).ok()?;
        Schedstat::parse(text)
    }

    fn is_overloaded(&self) -> bool {
        // The caller may be confined to fewer CPUs than the host has, which errs towards `true`.
        let cpus = sched_getaffinity(None).map_or(1, |cpus| cpus.count());
        let loadavg = self.root.text("loadavg").unwrap_or_default();
        // The caller itself is runnable, so 0 is not a real count.
        runnable_threads(&loadavg).is_none_or(|threads| threads == 0 || threads > cpus)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_counts_ticks_is_not_precise_even_if_a_tick_passes() {
        let is_precise = |readings: [u64; 4]| {
            let mut readings = readings.into_iter();
            is_precise(|| readings.next())
        };
        assert!(is_precise([100, 350, 600, 850]));
        assert!(!is_precise([10_000_000; 4]));
        assert!(!is_precise([0, 10_000_000, 10_000_000, 10_000_000]));
    }

    #[test]
    fn a_clock_that_pauses_for_steal_time_is_still_precise() {
        let mut readings = [100; 20].into_iter().chain(101..);
        assert!(is_precise(|| readings.next()));
    }

    #[test]
    fn tickless_cpus_are_found_in_sysfs_or_else_on_the_command_line() {
        let finds = |listed: Option<&str>, cmdline: &str| {
            has_tickless_cpus(listed.map(Into::into), || Some(cmdline.into()))
        };
        assert!(finds(Some("2-7\n"), ""));
        assert!(!finds(Some("\n"), "nohz_full=9") && !finds(Some("  (null)\n"), ""));
        assert!(finds(None, "ro nohz_full=2-7\n") && finds(None, "isolcpus=nohz,domain,3"));
        assert!(!finds(None, "ro nohz=on isolcpus=3\n"));
    }

    #[test]
    fn a_clock_that_can_stand_still_under_a_running_thread_is_not_used() {
        let root = Root::open(Path::new("/proc"), 1).unwrap();
        let is_used = |has_precise_clocks, has_tickless_cpus| {
            let scheduler = LiveScheduler {
                has_precise_clocks,
                has_tickless_cpus,
                ..LiveScheduler::new(&root)
            };
            scheduler.process_clock(Pid(std::process::id())).is_some()
        };
        assert!(is_used(true, false) && !is_used(false, false) && !is_used(true, true));
    }

    #[test]
    fn zeros_are_not_a_schedstat() {
        assert_eq!(Schedstat::parse(b"0 0 0\n"), None);
        assert_eq!(Schedstat::parse(b"0 493015 1\n").unwrap().wait_ns, 493_015);
        assert_eq!(runnable_threads(b"0.52 0.58 0.59 3/467 2871\n"), Some(3));
    }
}

//! Telling which of one process's threads have run since the previous scan.
//!
//! If the process's CPU-time clock has not moved, none has. Otherwise the `schedstat` of its threads
//! is read, beginning with those that ran recently. The clock is the sum of the threads' run times,
//! to the nanosecond, so once the threads read account for all of its advance, the others have not
//! run. A server with a few busy threads and thousands of idle ones costs a few reads.
//!
//! The clock is read first, then `schedstat`, and the caller reads the thread's other files last.
//! So a thread that runs in between is at worst read again by the next scan.

use std::collections::HashMap;
use std::time::Duration;

use throng_procfs::{Pid, Tid};

use crate::scheduler::{Schedstat, Scheduler};

/// A thread counts as having run recently until this many readings have found that it did not.
const RECENT_READINGS: u8 = 4;

/// If nearly all of a process's threads keep running, reading `schedstat` only adds to the cost. It
/// is then left unread for this many scans.
const BUSY_SCANS: u8 = 16;

/// A thread that spent more than one part in this many of the interval waiting for a CPU shows that
/// its process is short of CPUs.
const WAITING_SHARE: u32 = 10;

/// What one scan knows of a process's activity, and leaves for the next.
#[derive(Clone)]
pub(crate) struct Activity {
    pub pid: Pid,
    clock: Option<u64>,
    /// For how many more scans `schedstat` is left unread.
    busy_scans: u8,
    /// Whether the clock stood still since the previous scan.
    pub is_idle: bool,
    /// Whether there is a sign that its threads change state without running: one waited long for a
    /// CPU, as in a throttled cgroup, or is neither asleep nor making progress.
    pub is_delayed: bool,
    /// In the order of their creation. It is empty in a scan of processes only.
    pub threads: Vec<Thread>,
}

/// What is known of one thread.
#[derive(Clone, Copy)]
pub(crate) struct Thread {
    pub tid: Tid,
    /// Its `schedstat` at some time before its record was last read in full.
    counts: Option<Schedstat>,
    /// How many readings in a row have found that it did not run.
    quiet_readings: u8,
    /// The index of its first record in the earlier scan. It is `None` if it has no such record, or
    /// may have run since.
    pub earlier: Option<u32>,
    /// Whether that record's state is S.
    pub was_asleep: bool,
}

impl Thread {
    fn new(tid: Tid, quiet_readings: u8) -> Self {
        Self {
            tid,
            counts: None,
            quiet_readings,
            earlier: None,
            was_asleep: false,
        }
    }
}

impl Activity {
    /// Begins to watch a process, whose clock has just been read. All of it counts as having run.
    pub fn new(pid: Pid, clock: Option<u64>) -> Self {
        Self {
            pid,
            clock,
            busy_scans: 0,
            is_idle: false,
            is_delayed: false,
            threads: Vec::new(),
        }
    }

    /// Brings the activity up to date. The caller has set `earlier` and `was_asleep` of each thread
    /// from a scan that was `interval` ago. Returns whether each thread may still exist.
    pub fn update(
        &mut self,
        scheduler: &impl Scheduler,
        interval: Duration,
        text: &mut Vec<u8>,
    ) -> bool {
        let before = std::mem::replace(&mut self.clock, scheduler.process_clock(self.pid));
        let advance = self
            .clock
            .zip(before)
            .map(|(now, then)| now.wrapping_sub(then));
        (self.is_idle, self.is_delayed) = (advance == Some(0), false);

        let mut all_exist = self.threads.iter().all(|thread| thread.earlier.is_some());
        if self.is_idle {
            // The clock alone has told.
        } else if self.threads.len() > 1 && self.busy_scans == 0 && scheduler.has_schedstat() {
            all_exist &= self.find_threads_that_ran(scheduler, advance, interval, text);
        } else {
            self.busy_scans = self.busy_scans.saturating_sub(1);
            for thread in &mut self.threads {
                (thread.counts, thread.earlier) = (None, None);
            }
            all_exist = false;
        }
        let is_held_up = |thread: &Thread| thread.earlier.is_some() && !thread.was_asleep;
        self.is_delayed |= self.threads.iter().any(is_held_up);
        all_exist
    }

    /// Reads the `schedstat` of threads until their run times account for `advance`, or of all if
    /// that is unknown. Returns whether every one could be read.
    fn find_threads_that_ran(
        &mut self,
        scheduler: &impl Scheduler,
        mut advance: Option<u64>,
        interval: Duration,
        text: &mut Vec<u8>,
    ) -> bool {
        let (pid, long_wait_ns) = (self.pid, (interval / WAITING_SHARE).as_nanos() as u64);
        let is_likely = |thread: &&mut Thread| {
            thread.quiet_readings < RECENT_READINGS || !thread.was_asleep || thread.tid.0 == pid.0
        };
        let thread_count = self.threads.len();
        let (likely, others): (Vec<_>, Vec<_>) = self.threads.iter_mut().partition(is_likely);
        let (likely_count, mut ran_again, mut all_exist) = (likely.len(), 0, true);

        for (number, thread) in likely.into_iter().chain(others).enumerate() {
            if number >= likely_count && advance == Some(0) {
                break;
            }
            let now = scheduler.schedstat(pid, thread.tid, text);
            all_exist &= now.is_some();
            match now.zip(std::mem::replace(&mut thread.counts, now)) {
                Some((now, then)) if now == then => {
                    thread.quiet_readings = thread.quiet_readings.saturating_add(1);
                }
                Some((now, then)) => {
                    // Wrapping, because a run time that was read after the clock can be ahead of it.
                    let ran_ns = now.run_ns.wrapping_sub(then.run_ns);
                    advance = advance.map(|rest| rest.wrapping_sub(ran_ns));
                    self.is_delayed |= now.wait_ns.saturating_sub(then.wait_ns) > long_wait_ns;
                    ran_again += usize::from(thread.quiet_readings == 0);
                    (thread.quiet_readings, thread.earlier) = (0, None);
                }
                None => thread.earlier = None,
            }
        }
        if ran_again * 4 > thread_count * 3 {
            self.busy_scans = BUSY_SCANS;
        }
        all_exist
    }

    /// Replaces the list of threads, keeping what is known of those that remain.
    ///
    /// A thread that is new to a watched process has no counts yet, so it is read in full again the
    /// next time that its process has run. That catches a name that its creator gives it.
    pub fn set_threads(&mut self, tids: &[Tid], scheduler: &impl Scheduler, text: &mut Vec<u8>) {
        if self.threads.iter().map(|thread| &thread.tid).eq(tids) {
            return;
        }
        if self.threads.is_empty() {
            let new = |&tid| Thread::new(tid, RECENT_READINGS);
            self.threads.extend(tids.iter().map(new));
            if let [leader, _, ..] = &mut self.threads[..]
                && scheduler.has_schedstat()
            {
                leader.counts = scheduler.schedstat(self.pid, leader.tid, text);
            }
            return;
        }
        let known = self.threads.drain(..).map(|thread| (thread.tid, thread));
        let known: HashMap<_, _> = known.collect();
        let find = |tid| known.get(tid).copied().unwrap_or(Thread::new(*tid, 1));
        self.threads.extend(tids.iter().map(find));
    }
}

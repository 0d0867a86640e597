//! Skipping the files of threads that have not run since the previous scan.
//!
//! A process's CPU-time clock counts nanoseconds, and anyone may read it. If it has not moved, none
//! of the process's threads has run. Such a process is called *idle*. None of its threads has
//! started, exited, or changed a field in [`STABLE_WHILE_IDLE`], so their records can be copied
//! from the previous scan. The leader is still read.

use std::ops::Range;

use throng_procfs::table::STABLE_WHILE_IDLE;
use throng_procfs::{Fields, Pid, State};

use crate::snapshot::{Table, TaskKey};
use crate::{Scope, packed};

/// Another process can still change a few of the copied fields, as `renice` does. So each idle
/// process is read in full about once in this many scans. Its turn depends on its position among
/// the multithreaded processes, so it can miss a turn when one with a lower PID starts or exits.
const FULL_READ_PERIOD: u32 = 10;

/// What one scan records so that the next can tell which processes were idle.
#[derive(Default)]
pub(crate) struct IdleHistory {
    /// Counts scans, modulo [`FULL_READ_PERIOD`]. It chooses which processes are read in full.
    scan_number: u32,
    /// The scope of the scan, and the fields that its first pass read.
    scope: Scope,
    fields: Fields,
    /// The CPU clock of each multithreaded process, in ascending order of PID. Each was read before
    /// the process's threads were, so a thread that ran in between is not missed.
    clocks: Vec<(Pid, u64)>,
}

/// The processes whose threads, other than the leader, can be copied from an earlier scan.
pub(crate) struct IdleProcesses<'a> {
    earlier: Option<&'a Table>,
    /// In ascending order of PID, each with the indices in `earlier` of its threads other than the
    /// leader.
    processes: Vec<(Pid, Range<usize>)>,
    /// What this scan leaves for the next.
    pub history: IdleHistory,
}

/// The CPU time that a process has used, in nanoseconds.
fn cpu_clock(pid: Pid) -> Option<u64> {
    // The clock ID, as the kernel's `make_process_cpuclock` builds it. `clock_getcpuclockid` would
    // cost another system call.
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

impl<'a> IdleProcesses<'a> {
    /// Finds the idle processes, for a first pass that reads `fields`. `earlier` must come from the
    /// procfs of the caller's own PID namespace, because a CPU clock is named by a PID in that
    /// namespace.
    pub fn find(earlier: Option<&'a Table>, scope: Scope, fields: Fields) -> Self {
        let mut idle = Self {
            earlier,
            processes: Vec::new(),
            history: IdleHistory {
                scan_number: 0,
                scope,
                fields,
                clocks: Vec::new(),
            },
        };
        let Some(earlier) = earlier
            .filter(|_| STABLE_WHILE_IDLE.contains(fields) && fields.contains(Fields::STATE))
        else {
            return idle;
        };
        let previous = &earlier.idle_history;
        idle.history.scan_number = (previous.scan_number + 1) % FULL_READ_PERIOD;
        let is_usable = previous.scope == scope && previous.fields.contains(fields);
        let mut end = 0;
        for records in earlier.entries.chunk_by(|a, b| a.key.pid == b.key.pid) {
            end += records.len();
            let pid = records[0].key.pid;
            // The leader's records come first, and the other threads' follow.
            let others = end
                - records
                    .iter()
                    .filter(|entry| entry.key.tid.0 != pid.0)
                    .count()..end;
            let Some(clock) = (!others.is_empty()).then(|| cpu_clock(pid)).flatten() else {
                continue;
            };
            idle.history.clocks.push((pid, clock));
            // Only sleeping threads are copied. Other states, such as stopped, can change without
            // the thread having run.
            let is_asleep = |index| {
                let task = earlier.task(index);
                task.state == State::SLEEPING && task.fields.contains(fields)
            };
            // Processes take turns to be read in full. A process's turn depends on its position in
            // the list and not on its PID, because related processes often have PIDs a fixed step
            // apart.
            let is_due =
                idle.history.clocks.len() as u32 % FULL_READ_PERIOD == idle.history.scan_number;
            if is_usable
                && !is_due
                && previous.clocks.binary_search(&(pid, clock)).is_ok()
                && others.clone().all(is_asleep)
            {
                idle.processes.push((pid, others));
            }
        }
        idle
    }

    /// If this process is idle, the indices in `earlier` of its threads other than the leader.
    fn others(&self, pid: Pid) -> Option<Range<usize>> {
        let index = self
            .processes
            .binary_search_by_key(&pid, |process| process.0)
            .ok()?;
        Some(self.processes[index].1.clone())
    }

    /// Whether this process is idle.
    pub fn includes(&self, pid: Pid) -> bool {
        self.others(pid).is_some()
    }

    /// Calls `add` for each skipped thread of this process, with its key, a copy of its row, and
    /// whether it has an address space.
    pub fn rows(&self, pid: Pid, mut add: impl FnMut(TaskKey, &[u8], bool)) {
        let (Some(earlier), Some(others)) = (self.earlier, self.others(pid)) else {
            return;
        };
        let mut row = Vec::new();
        for index in others {
            row.clear();
            packed::pack(&earlier.task(index), self.history.fields, &mut row);
            packed::finish(&mut row);
            add(
                earlier.entries[index].key,
                &row,
                earlier.entries[index].has_mm,
            );
        }
    }
}

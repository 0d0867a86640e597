//! Sparing the files of threads that have not run.
//!
//! A process's CPU clock counts nanoseconds, and anyone may read it. While it stands still none of its threads
//! runs, so none starts, ends, or changes its own times, name, state or owner.

use std::ops::Range;

use throng_procfs::table::STABLE_WHILE_IDLE;
use throng_procfs::{Fields, Pid, State};

use crate::snapshot::{Place, Table};
use crate::{Scope, packed};

/// Another process can still change a few of the copied fields, as `renice` does. So each idle
/// process is read in full once in this many scans.
const ROUNDS: u32 = 10;

/// What a census must leave for the next.
#[derive(Default)]
pub(crate) struct Memo {
    round: u32,
    scope: Scope,
    fields: Fields,
    /// Of the processes with several threads, by rising PID. Each was read before its threads were.
    clocks: Vec<(Pid, u64)>,
}

/// The processes of an earlier table whose threads, other than the leader, need not be read.
pub(crate) struct Idle<'a> {
    earlier: Option<&'a Table>,
    /// By rising PID, with the earlier records of those threads.
    processes: Vec<(Pid, Range<usize>)>,
    pub memo: Memo,
}

fn cpu_clock(pid: Pid) -> Option<u64> {
    // As `clock_getcpuclockid` makes it, without its own system call.
    const SCHEDULER: libc::clockid_t = 2;
    let clock = (!(pid.0 as libc::clockid_t) << 3) | SCHEDULER;
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a live local.
    let is_read = unsafe { libc::clock_gettime(clock, &mut time) } == 0;
    is_read.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

impl<'a> Idle<'a> {
    /// For a census of `fields`, in the procfs of the caller's own PID namespace.
    pub fn find(earlier: Option<&'a Table>, scope: Scope, fields: Fields) -> Self {
        let mut idle = Self {
            earlier,
            processes: Vec::new(),
            memo: Memo {
                round: 0,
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
        let memo = &earlier.memo;
        idle.memo.round = (memo.round + 1) % ROUNDS;
        let is_usable = memo.scope == scope && memo.fields.contains(fields);
        let mut end = 0;
        for records in earlier.entries.chunk_by(|a, b| a.place.pid == b.place.pid) {
            end += records.len();
            let pid = records[0].place.pid;
            let others = end
                - records
                    .iter()
                    .filter(|entry| entry.place.tid.0 != pid.0)
                    .count()..end;
            let Some(clock) = (!others.is_empty()).then(|| cpu_clock(pid)).flatten() else {
                continue;
            };
            idle.memo.clocks.push((pid, clock));
            let is_asleep = |index| {
                let task = earlier.task(index);
                task.state == State::SLEEPING && task.fields.contains(fields)
            };
            // Neighbours often have PIDs a fixed step apart, so turns go by their order.
            let has_turn = idle.memo.clocks.len() as u32 % ROUNDS == idle.memo.round;
            if is_usable
                && !has_turn
                && memo.clocks.binary_search(&(pid, clock)).is_ok()
                && others.clone().all(is_asleep)
            {
                idle.processes.push((pid, others));
            }
        }
        idle
    }

    fn others(&self, pid: Pid) -> Option<Range<usize>> {
        let place = self
            .processes
            .binary_search_by_key(&pid, |process| process.0)
            .ok()?;
        Some(self.processes[place].1.clone())
    }

    pub fn includes(&self, pid: Pid) -> bool {
        self.others(pid).is_some()
    }

    /// Passes on a row for each thread of this process that was spared.
    pub fn rows(&self, pid: Pid, mut add: impl FnMut(Place, &[u8], bool)) {
        let (Some(earlier), Some(others)) = (self.earlier, self.others(pid)) else {
            return;
        };
        let mut row = Vec::new();
        for index in others {
            row.clear();
            packed::pack(&earlier.task(index), self.memo.fields, &mut row);
            packed::finish(&mut row);
            add(
                earlier.entries[index].place,
                &row,
                earlier.entries[index].has_memory,
            );
        }
    }
}

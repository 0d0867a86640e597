//! What one worker of the walk collects: its rows, and a summary of each.
//!
//! [`super::records`] runs on one core. So the worker copies into a summary what that module will
//! need of a row, while the row is still in this CPU's cache.

use std::collections::HashMap;
use std::ops::Range;

use throng_procfs::{Pid, Tid};

use super::fields::{TOTALS, Value};
use super::row::{LENGTH, Layout, PID, TID};
use crate::arena::{Arena, RowId};

/// How many of the latest entries of [`Batch::sums`] are searched for a thread's process. If none
/// is for that process, a new entry is added.
const RECENT_SUMS: usize = 16;

/// The summary of one thread's row.
#[derive(Clone, Copy)]
pub(super) struct Thread {
    pub pid: Pid,
    pub tid: Tid,
    pub row: RowId,
    /// The low 32 bits of two addresses: its `thread_node`, and the node before that in its
    /// process's list of threads.
    pub thread_nodes: [u32; 2],
    /// Whether it has an address space, or `None` if its row holds only
    /// [`Part::Thread`](super::row::Part::Thread). It is judged by the virtual size, so if that was
    /// not read, it is `Some(false)` for every row that has more parts.
    pub has_mm: Option<bool>,
    pub has_exited: bool,
    /// Whether its process has other threads.
    pub is_multithreaded: bool,
}

/// All that one worker collected in a walk.
#[derive(Default)]
pub(super) struct Batch {
    pub arena: Arena,
    pub threads: Vec<Thread>,
    /// Ranges of `threads` with ascending TIDs. The TIDs of one range are never interleaved with
    /// those of another, in any batch, so the ranges can be merged whole.
    pub runs: Vec<Range<usize>>,
    /// Partial sums of the counters in [`TOTALS`], over a process's threads other than its leader.
    /// A process can have several entries.
    pub sums: Vec<(Pid, [u64; TOTALS.len()])>,
    /// For each process, how many threads are in `sums` but not in `threads`.
    pub unlisted: HashMap<Pid, usize>,
}

impl Batch {
    pub fn with_capacity(threads: usize) -> Self {
        Self {
            threads: Vec::with_capacity(threads),
            ..Self::default()
        }
    }

    /// Adds rows that lie end to end, as the program wrote them.
    pub fn add(&mut self, layout: &Layout, rows: &[u8]) {
        if rows.is_empty() {
            return;
        }
        let (start, first, mut offset) = (self.arena.push(rows), self.threads.len(), 0);
        while offset < rows.len() {
            let row = &rows[offset..];
            let head = |word: i32| {
                row[word as usize..]
                    .first_chunk()
                    .map_or(0, |b| u32::from_ne_bytes(*b))
            };
            let get = |value| layout.get(row, value);
            let (pid, tid) = (Pid(head(PID)), Tid(head(TID)));
            let has_process_parts = head(LENGTH) as i32 == layout.full_row_bytes;
            self.threads.push(Thread {
                pid,
                tid,
                row: start.advance(offset),
                thread_nodes: [
                    get(Value::ThreadNode) as u32,
                    get(Value::PreviousThreadNode) as u32,
                ],
                has_mm: has_process_parts.then(|| get(Value::VirtualPages) != 0),
                has_exited: get(Value::ExitState) != 0,
                is_multithreaded: !has_process_parts || get(Value::Threads) != 1,
            });
            if tid.0 != pid.0 && layout.has_totals {
                self.add_to_sums(layout, pid, row);
            }
            offset += layout.row_bytes(has_process_parts);
        }
        self.runs.push(first..self.threads.len());
    }

    /// Counts threads other than the leader toward their process's totals, without listing them.
    pub fn add_unlisted<'a>(
        &mut self,
        layout: &Layout,
        pid: Pid,
        rows: impl Iterator<Item = &'a [u8]>,
    ) {
        let count = rows.map(|row| self.add_to_sums(layout, pid, row)).count();
        *self.unlisted.entry(pid).or_default() += count;
    }

    fn add_to_sums(&mut self, layout: &Layout, pid: Pid, row: &[u8]) {
        let counters = TOTALS.map(|(value, _)| layout.get(row, value));
        // Look beyond the latest entry, because processes that created threads at the same time have
        // interleaved TIDs.
        let mut recent = self.sums.iter_mut().rev().take(RECENT_SUMS);
        match recent.find(|(owner, _)| *owner == pid) {
            Some((_, sums)) => *sums = std::array::from_fn(|i| sums[i].wrapping_add(counters[i])),
            None => self.sums.push((pid, counters)),
        }
    }
}

//! What one worker of the walk keeps: its rows, and a digest of each. Assembly runs on one core,
//! so all that it needs is taken from a row while the row is still in the worker's cache.

use std::ops::Range;

use throng_procfs::{Pid, Tid};

use super::fields::{TOTALS, Value};
use super::row::{LENGTH, Layout, PID, TID};
use crate::pages::{Pages, RowId};

const NEIGHBOURS: usize = 16;

#[derive(Clone, Copy)]
pub(super) struct Thread {
    pub pid: Pid,
    pub tid: Tid,
    pub row: RowId,
    /// The low bits of its place in its process's list, and of the place before.
    pub links: [u32; 2],
    /// In a row with the process's part, whether there is an address space.
    pub has_pages: Option<bool>,
    pub has_exited: bool,
    /// Whether its process has other threads.
    pub has_company: bool,
}

#[derive(Default)]
pub(super) struct Harvest {
    pub pages: Pages,
    pub threads: Vec<Thread>,
    /// Stretches of `threads` that have rising TIDs, none overlapping another worker's.
    pub runs: Vec<Range<usize>>,
    /// The summed counters of neighbouring threads of one process, other than its leader.
    pub sums: Vec<(Pid, [u64; TOTALS.len()])>,
}

impl Harvest {
    pub fn with_capacity(threads: usize) -> Self {
        Self {
            threads: Vec::with_capacity(threads),
            ..Self::default()
        }
    }

    /// Takes rows that lie end to end.
    pub fn add(&mut self, layout: &Layout, rows: &[u8]) {
        if rows.is_empty() {
            return;
        }
        let (start, first, mut offset) = (self.pages.push(rows), self.threads.len(), 0);
        while offset < rows.len() {
            let row = &rows[offset..];
            let head = |word: i32| {
                row[word as usize..]
                    .first_chunk()
                    .map_or(0, |b| u32::from_ne_bytes(*b))
            };
            let get = |value| layout.get(row, value);
            let (pid, tid) = (Pid(head(PID)), Tid(head(TID)));
            let is_long = head(LENGTH) as i32 == layout.leader_bytes;
            self.threads.push(Thread {
                pid,
                tid,
                row: start.advance(offset),
                links: [get(Value::Link) as u32, get(Value::PreviousLink) as u32],
                has_pages: is_long.then(|| get(Value::VirtualPages) != 0),
                has_exited: get(Value::ExitState) != 0,
                has_company: !is_long || get(Value::Threads) != 1,
            });
            if tid.0 != pid.0 {
                let counters = TOTALS.map(|(value, _)| get(value));
                // The threads of processes that grew at the same time are interleaved.
                match self
                    .sums
                    .iter_mut()
                    .rev()
                    .take(NEIGHBOURS)
                    .find(|(near, _)| *near == pid)
                {
                    Some((_, sums)) => {
                        *sums = std::array::from_fn(|i| sums[i].wrapping_add(counters[i]));
                    }
                    None => self.sums.push((pid, counters)),
                }
            }
            offset += if is_long {
                layout.leader_bytes
            } else {
                layout.thread_bytes
            } as usize;
        }
        self.runs.push(first..self.threads.len());
    }
}

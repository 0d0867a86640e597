//! From rows by rising TID to records in the order of `/proc`.

use std::collections::HashMap;

use throng_procfs::{Fields, Pid, Tid};

use super::Refusal;
use super::row::{LENGTH, Layout, NAME_BYTES, PID, TID, Value};
use super::walk::Run;
use crate::Scan;
use crate::pages::{Pages, RowId};
use crate::snapshot::{Entry, Table};

/// Bits of a task's flags.
const WORKQUEUE_WORKER: u64 = 0x20;
const KERNEL_THREAD: u64 = 0x20_0000;

/// Each of a thread's counters, and the total of its process that it belongs in.
const TOTALS: [(Value, Value); 5] = [
    (Value::UserTime, Value::TotalUserTime),
    (Value::SystemTime, Value::TotalSystemTime),
    (Value::Runtime, Value::TotalRuntime),
    (Value::MinorFaults, Value::TotalMinorFaults),
    (Value::MajorFaults, Value::TotalMajorFaults),
];

pub(crate) struct Census {
    pub table: Table,
    /// What the records hold.
    pub fields: Fields,
    /// Records, by index, with fields that must be read again from `/proc`.
    pub doubts: Vec<(usize, Fields)>,
}

#[derive(Clone, Copy)]
struct Thread {
    pid: Pid,
    tid: Tid,
    row: RowId,
}

fn head(row: &[u8], word: i32) -> u32 {
    u32::from_ne_bytes(
        *row[word as usize..]
            .first_chunk()
            .expect("every row has a head"),
    )
}

pub(super) fn assemble(
    layout: Layout,
    mut pages: Pages,
    runs: &[Run],
    scan: &Scan,
) -> Result<Census, Refusal> {
    let mut threads = index(&layout, &pages, runs);
    if !threads
        .iter()
        .any(|thread| thread.tid.0 == std::process::id())
    {
        return Err("the walk missed this very process, so the kernel is not as expected".into());
    }
    if let Some(pids) = &scan.pids {
        threads.retain(|thread| pids.binary_search(&thread.pid).is_ok());
    }
    threads.sort_by_key(|thread| (thread.pid, thread.tid.0 != thread.pid.0));

    let mut entries = Vec::with_capacity(threads.len());
    let mut doubts = Vec::new();
    for threads in threads.chunk_by_mut(|a, b| a.pid == b.pid) {
        let leader = threads[0];
        if leader.tid.0 != leader.pid.0 {
            // The process began behind the walk's cursor, or is ending.
            continue;
        }
        let mut doubt = name_doubt(&layout, pages.get(leader.row));
        if scan.scope.has_processes() {
            doubt |= add_up(&layout, &mut pages, threads);
        }
        if !doubt.is_empty() {
            doubts.push((entries.len(), doubt));
        }
        let listed = if scan.scope.has_threads() {
            threads
        } else {
            &mut threads[..1]
        };
        put_in_order(&layout, &pages, listed);
        entries.extend(listed.iter().map(|&Thread { pid, tid, row }| {
            let is_long = head(pages.get(row), LENGTH) as i32 == layout.leader_bytes;
            let process_row = if is_long { row } else { leader.row };
            let has_memory = layout.has_memory(pages.get(row), pages.get(process_row));
            Entry {
                place: scan.scope.place(pid, tid),
                row,
                process_row,
                has_memory,
            }
        }));
    }

    let fields = layout.fields;
    let table = Table {
        pages,
        entries,
        layout: Some(Box::new(layout)),
        ..Table::default()
    };
    Ok(Census {
        table,
        fields,
        doubts,
    })
}

fn index(layout: &Layout, pages: &Pages, runs: &[Run]) -> Vec<Thread> {
    let bytes: usize = runs.iter().map(|run| run.bytes).sum();
    let mut threads = Vec::with_capacity(bytes / layout.thread_bytes as usize);
    for run in runs {
        let (rows, mut offset) = (pages.get(run.start), 0);
        while offset < run.bytes {
            let row = &rows[offset..];
            let (pid, tid) = (Pid(head(row, PID)), Tid(head(row, TID)));
            threads.push(Thread {
                pid,
                tid,
                row: run.start.advance(offset),
            });
            offset += head(row, LENGTH) as usize;
        }
    }
    // A thread that calls `exec` takes over its leader's number, and can be met under both.
    if !threads.is_sorted_by(|a, b| a.tid < b.tid) {
        threads.sort_by_key(|thread| thread.tid);
        threads.dedup_by_key(|thread| thread.tid);
    }
    threads
}

/// `/proc` gives a workqueue's worker and a long-named kernel thread more than their `comm`, by
/// rules that change from one kernel to the next.
fn name_doubt(layout: &Layout, row: &[u8]) -> Fields {
    let flags = layout.get(row, Value::Flags);
    let is_longer = layout.fields.contains(Fields::NAME)
        && flags & KERNEL_THREAD != 0
        && (flags & WORKQUEUE_WORKER != 0 || layout.name(row).len() == NAME_BYTES - 1);
    if is_longer {
        Fields::NAME
    } else {
        Fields::empty()
    }
}

/// Adds the threads' counters to the totals in their leader's row. A thread that ended during the
/// walk may be in those already, or in neither, so if the count has moved the totals are in doubt.
fn add_up(layout: &Layout, pages: &mut Pages, threads: &[Thread]) -> Fields {
    let totalled = layout.fields & (Fields::CPU_TIME | Fields::FAULTS);
    if totalled.is_empty() {
        return totalled;
    }
    let mut sums = [0u64; TOTALS.len()];
    for thread in threads {
        let row = pages.get(thread.row);
        for (sum, (value, _)) in sums.iter_mut().zip(TOTALS) {
            *sum = sum.wrapping_add(layout.get(row, value));
        }
    }
    let leader = pages.get_mut(threads[0].row);
    for (sum, (_, total)) in sums.into_iter().zip(TOTALS) {
        layout.add(leader, total, sum);
    }
    let is_whole = layout.get(leader, Value::Threads) == threads.len() as u64;
    if is_whole { Fields::empty() } else { totalled }
}

/// Orders one process's threads, leader first, as the kernel's list of them does.
fn put_in_order(layout: &Layout, pages: &Pages, threads: &mut [Thread]) {
    let get = |thread: &Thread, value| layout.get(pages.get(thread.row), value);
    if threads.is_sorted_by(|a, b| get(a, Value::Link) == get(b, Value::PreviousLink)) {
        return;
    }
    // PIDs have wrapped. Start times nearly tell the order, and the links settle close calls for
    // as far as the list held still.
    threads[1..].sort_by_cached_key(|thread| get(thread, Value::Started));
    let mut followers: HashMap<u64, usize> = (1..threads.len())
        .map(|index| (get(&threads[index], Value::PreviousLink), index))
        .collect();
    let mut rank = vec![usize::MAX; threads.len()];
    let mut current = Some(0);
    for place in 0.. {
        let Some(index) = current else { break };
        rank[index] = place;
        current = followers.remove(&get(&threads[index], Value::Link));
    }
    let mut ranked: Vec<_> = rank.into_iter().zip(threads.iter().copied()).collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    for (place, (_, thread)) in threads.iter_mut().zip(ranked) {
        *place = thread;
    }
}

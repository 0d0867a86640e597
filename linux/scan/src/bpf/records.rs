//! Turning the workers' rows, which are in TID order, into records in the order of `/proc`:
//! processes by PID, and the threads of each in order of creation.

use std::collections::HashMap;

use throng_procfs::{Fields, Subject, Tid};

use super::Unsupported;
use super::batch::{Batch, Thread};
use super::decode::SOMETIMES_IN_DOUBT;
use super::fields::{PF_KTHREAD, PF_WQ_WORKER, SUMMED, TOTALS, Value};
use super::row::{Layout, NAME_BYTES};
use crate::Scan;
use crate::arena::Arena;
use crate::snapshot::{Entry, RowFormat, Table, TaskKey, first_survivors};

/// The result of a first pass through BPF.
pub(crate) struct FirstPass {
    pub table: Table,
    /// The fields that the records have.
    pub fields: Fields,
    /// The fields that [`super::keyed`] can add to them.
    pub keyed: Fields,
    /// The records whose BPF values may be wrong: the index of each, and the fields to read again
    /// from `/proc`.
    pub refetch: Vec<(usize, Fields)>,
}

/// Builds the records that `scan` asks for from the batches of a walk.
pub(super) fn build(
    layout: Layout,
    batches: Vec<Batch>,
    scan: &Scan,
) -> Result<FirstPass, Unsupported> {
    let Batch {
        mut arena,
        mut threads,
        mut sums,
        unlisted,
        ..
    } = merge(batches);
    sums.sort_unstable_by_key(|&(pid, _)| pid);
    // A check that the program read the kernel's structures correctly.
    let own = Tid(std::process::id());
    if threads
        .binary_search_by_key(&own, |thread| thread.tid)
        .is_err()
    {
        return Err("the walk missed this very process, so the kernel is not as expected".into());
    }
    if let Some(pids) = &scan.pids {
        threads.retain(|thread| pids.binary_search(&thread.pid).is_ok());
    }
    let mut threads = group(threads);

    let mut entries = Vec::with_capacity(threads.len());
    let mut refetch = Vec::new();
    for threads in threads.chunk_by_mut(|a, b| a.pid == b.pid) {
        let leader = threads[0];
        let count = threads.len() + unlisted.get(&leader.pid).unwrap_or(&0);
        // The fields of the leader's record to read again from `/proc`.
        let mut fields_to_refetch = Fields::empty();
        if leader.has_mm == Some(false) {
            fields_to_refetch |= name_to_refetch(&layout, arena.get(leader.row));
        }
        if layout.has_totals && (leader.is_multithreaded || count > 1) {
            let first = sums.partition_point(|&(pid, _)| pid < leader.pid);
            let sums = sums[first..]
                .iter()
                .take_while(|&&(pid, _)| pid == leader.pid);
            fields_to_refetch |= add_thread_totals(
                &layout,
                arena.get_mut(leader.row),
                sums.map(|(_, sums)| sums),
                count,
            );
        }
        if !fields_to_refetch.is_empty() {
            refetch.push((entries.len(), fields_to_refetch));
        }
        let listed = if scan.scope.has_threads() {
            threads
        } else {
            &mut threads[..1]
        };
        put_in_order(&layout, &arena, listed);
        let first = entries.len();
        entries.extend(listed.iter().map(|thread| {
            let with_process_parts = if thread.has_mm.is_some() {
                thread
            } else {
                &leader
            };
            Entry {
                key: scan.scope.key(thread.pid, thread.tid),
                row: thread.row,
                process_row: with_process_parts.row,
                has_mm: !thread.has_exited && with_process_parts.has_mm == Some(true),
            }
        }));
        if scan.scope.repeats_leader() && count > 1 {
            let key = TaskKey::thread(leader.pid, leader.tid);
            entries.insert(
                first + 1,
                Entry {
                    key,
                    ..entries[first]
                },
            );
        }
    }

    if layout.fields.intersects(SOMETIMES_IN_DOUBT) {
        let survivors = first_survivors(&entries);
        let mut earlier = refetch.into_iter().peekable();
        let all = entries.iter().enumerate().map(|(index, entry)| {
            let mut in_doubt =
                layout.in_doubt([entry.row, entry.process_row].map(|row| arena.get(row)));
            // Counting a large table again for each of its threads would not be cheap. A
            // zombie leader has no table, so one of its threads is counted in its place.
            if entry.key.subject == Subject::Thread && survivors.binary_search(&index).is_err() {
                in_doubt -= scan.if_cheap & Fields::DESCRIPTORS;
            }
            let earlier = earlier.next_if(|&(record, _)| record == index);
            (index, in_doubt | earlier.unwrap_or_default().1)
        });
        refetch = all.filter(|(_, fields)| !fields.is_empty()).collect();
    }

    let (fields, keyed) = (layout.fields, layout.keyed);
    let table = Table {
        arena,
        entries,
        row_format: RowFormat::Bpf(Box::new(layout)),
        ..Table::default()
    };
    Ok(FirstPass {
        table,
        fields,
        keyed,
        refetch,
    })
}

/// Merges the workers' batches into one, in ascending order of TID.
pub(super) fn merge(mut batches: Vec<Batch>) -> Batch {
    if let [only] = &mut batches[..]
        && only.threads.is_sorted_by(|a, b| a.tid < b.tid)
    {
        return std::mem::take(only);
    }
    let mut all = Batch::with_capacity(batches.iter().map(|own| own.threads.len()).sum());
    let renumberings: Vec<_> = batches
        .iter_mut()
        .map(|own| all.arena.adopt(std::mem::take(&mut own.arena)))
        .collect();
    let mut runs = Vec::new();
    for (own, renumber) in batches.iter().zip(&renumberings) {
        all.sums.extend_from_slice(&own.sums);
        all.unlisted.extend(&own.unlisted);
        runs.extend(
            own.runs
                .iter()
                .map(|run| (&own.threads[run.clone()], renumber)),
        );
    }
    runs.sort_by_key(|(run, _)| run[0].tid);

    let threads = &mut all.threads;
    for (run, renumber) in runs {
        threads.extend(run.iter().map(|&thread| Thread {
            row: renumber(thread.row),
            ..thread
        }));
    }
    // A thread that calls `execve` takes over its leader's TID, so the walk can meet that TID
    // twice.
    if !threads.is_sorted_by(|a, b| a.tid < b.tid) {
        threads.sort_by_key(|thread| thread.tid);
        threads.dedup_by_key(|thread| thread.tid);
    }
    all
}

/// Moves each process's threads directly after its leader, keeping their order. Threads without a
/// leader are dropped: their process is exiting, or got a PID that the walk had already passed.
fn group(threads: Vec<Thread>) -> Vec<Thread> {
    let is_leader = |thread: &Thread| thread.tid.0 == thread.pid.0;
    let is_grouped = threads.first().is_none_or(is_leader)
        && threads.is_sorted_by(|a, b| is_leader(b) || a.pid == b.pid);
    if is_grouped {
        return threads;
    }
    // A counting sort.
    let leaders: Vec<_> = threads
        .iter()
        .filter(|thread| is_leader(thread))
        .map(|leader| leader.pid)
        .collect();
    let mut last = 0;
    let groups = threads.iter().map(|thread| {
        if leaders.get(last) != Some(&thread.pid) {
            last = leaders.binary_search(&thread.pid).ok()?;
        }
        Some(last as u32)
    });
    let groups: Vec<_> = groups.collect();
    let mut starts = vec![0; leaders.len() + 1];
    groups
        .iter()
        .flatten()
        .for_each(|&group| starts[group as usize + 1] += 1);
    (1..starts.len()).for_each(|group| starts[group] += starts[group - 1]);

    // A leader goes to the start of its group, even if its TID is not the lowest. `ends` has the
    // last index filled in each group.
    let mut grouped = vec![threads[0]; starts[leaders.len()]];
    let mut ends = starts.clone();
    for (thread, group) in threads.into_iter().zip(groups) {
        let Some(group) = group.map(|group| group as usize) else {
            continue;
        };
        let index = if is_leader(&thread) {
            starts[group]
        } else {
            ends[group] += 1;
            ends[group]
        };
        grouped[index] = thread;
    }
    grouped
}

/// Returns `Fields::NAME` if the task's name must be read from `/proc`, and otherwise no field. For
/// workqueue workers and for kernel threads with long names, `proc_task_name` shows more than the
/// `comm` that BPF reads, by rules that differ between kernels.
fn name_to_refetch(layout: &Layout, row: &[u8]) -> Fields {
    let flags = layout.get(row, Value::Flags);
    let is_longer = layout.fields.contains(Fields::NAME)
        && flags & PF_KTHREAD != 0
        && (flags & PF_WQ_WORKER != 0 || layout.name(row).len() == NAME_BYTES - 1);
    if is_longer {
        Fields::NAME
    } else {
        Fields::empty()
    }
}

/// Adds the other threads' counters to the totals in their leader's row, and returns the fields
/// that must be read again from `/proc`.
///
/// A thread that exited during the walk may have been counted twice or not at all. So the totals
/// are trusted only if the walk found as many threads as the process says it has.
fn add_thread_totals<'a>(
    layout: &Layout,
    leader: &mut [u8],
    sums: impl Iterator<Item = &'a [u64; TOTALS.len()]>,
    threads: usize,
) -> Fields {
    for (&sum, (_, total)) in sums.flat_map(|sums| sums.iter().zip(TOTALS)) {
        layout.add(leader, total, sum);
    }
    let saw_every_thread = layout.get(leader, Value::Threads) == threads as u64;
    if saw_every_thread {
        Fields::empty()
    } else {
        layout.fields & SUMMED
    }
}

/// Sorts one process's threads, leader first, into the order of the kernel's list
/// `signal->thread_head`.
fn put_in_order(layout: &Layout, arena: &Arena, threads: &mut [Thread]) {
    let get = |thread: &Thread, value| layout.get(arena.get(thread.row), value);
    // Usually TID order is right already: each thread's previous node is that of the thread before.
    if threads.is_sorted_by(|a, b| a.thread_nodes[0] == b.thread_nodes[1]) {
        return;
    }
    // PIDs have wrapped around, so that TID order is not creation order, or the list changed during
    // the walk. Sort by start time, which is nearly right. Then follow the list's links, which give
    // the exact order up to the first thread that the walk missed. Threads beyond that stay in
    // order of start time.
    threads[1..].sort_by_cached_key(|thread| get(thread, Value::Started));
    let mut successors: HashMap<u64, usize> = (1..threads.len())
        .map(|index| (get(&threads[index], Value::PreviousThreadNode), index))
        .collect();
    let mut rank = vec![usize::MAX; threads.len()];
    let mut current = Some(0);
    for position in 0.. {
        let Some(index) = current else { break };
        rank[index] = position;
        current = successors.remove(&get(&threads[index], Value::ThreadNode));
    }
    let mut ranked: Vec<_> = rank.into_iter().zip(threads.iter().copied()).collect();
    ranked.sort_by_key(|&(rank, _)| rank);
    for (slot, (_, thread)) in threads.iter_mut().zip(ranked) {
        *slot = thread;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use throng_procfs::Pid;

    use super::*;

    proptest! {
        #![proptest_config(throng_testkit::seeded!())]

        #[test]
        fn grouping_is_a_stable_sort_that_drops_threads_without_a_leader(
            pids in prop::collection::vec(prop::option::of(1..12u32), 0..12),
        ) {
            let row = Arena::default().push(&[]);
            let threads: Vec<_> = (1..).zip(pids).map(|(tid, pid)| Thread {
                pid: Pid(pid.unwrap_or(tid)),
                tid: Tid(tid),
                row,
                thread_nodes: [0; 2],
                has_mm: None,
                has_exited: false,
                is_multithreaded: false,
            }).collect();
            let ids = |threads: &[Thread]| threads.iter().map(|t| (t.pid.0, t.tid.0)).collect::<Vec<_>>();

            let all = ids(&threads);
            let mut expected = all.clone();
            expected.retain(|&(pid, _)| all.contains(&(pid, pid)));
            expected.sort_by_key(|&(pid, tid)| (pid, tid != pid));
            prop_assert_eq!(ids(&group(threads)), expected);
        }
    }
}

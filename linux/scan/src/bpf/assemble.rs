//! From rows by rising TID to records in the order of `/proc`.

use std::collections::HashMap;

use throng_procfs::{Fields, Tid};

use super::Refusal;
use super::fields::{SUMMED, TOTALS, Value};
use super::harvest::{Harvest, Thread};
use super::row::{Layout, NAME_BYTES};
use crate::Scan;
use crate::pages::Pages;
use crate::snapshot::{Entry, Place, Rows, Table};

/// Bits of a task's flags.
const WORKQUEUE_WORKER: u64 = 0x20;
const KERNEL_THREAD: u64 = 0x20_0000;

pub(crate) struct Census {
    pub table: Table,
    /// What the records hold.
    pub fields: Fields,
    /// Records, by index, with fields that must be read again from `/proc`.
    pub doubts: Vec<(usize, Fields)>,
}

pub(super) fn assemble(
    layout: Layout,
    harvests: Vec<Harvest>,
    scan: &Scan,
) -> Result<Census, Refusal> {
    let Harvest {
        mut pages,
        mut threads,
        mut sums,
        ..
    } = merge(harvests);
    sums.sort_unstable_by_key(|&(pid, _)| pid);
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
    let mut doubts = Vec::new();
    for threads in threads.chunk_by_mut(|a, b| a.pid == b.pid) {
        let leader = threads[0];
        let mut doubt = Fields::empty();
        if leader.has_pages == Some(false) {
            doubt |= name_doubt(&layout, pages.get(leader.row));
        }
        if scan.scope.has_processes() && (leader.has_company || threads.len() > 1) {
            let first = sums.partition_point(|&(pid, _)| pid < leader.pid);
            let sums = sums[first..]
                .iter()
                .take_while(|&&(pid, _)| pid == leader.pid);
            doubt |= add_up(
                &layout,
                pages.get_mut(leader.row),
                sums.map(|(_, sums)| sums),
                threads.len(),
            );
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
        let first = entries.len();
        entries.extend(listed.iter().map(|thread| {
            let speaker = if thread.has_pages.is_some() {
                thread
            } else {
                &leader
            };
            Entry {
                place: scan.scope.place(thread.pid, thread.tid),
                row: thread.row,
                process_row: speaker.row,
                has_memory: !thread.has_exited && speaker.has_pages == Some(true),
            }
        }));
        if scan.scope.repeats_leader() && listed.len() > 1 {
            let place = Place::thread(leader.pid, leader.tid);
            entries.insert(
                first + 1,
                Entry {
                    place,
                    ..entries[first]
                },
            );
        }
    }

    let fields = layout.fields;
    let table = Table {
        pages,
        entries,
        rows: Rows::Bpf(Box::new(layout)),
        ..Table::default()
    };
    Ok(Census {
        table,
        fields,
        doubts,
    })
}

/// Joins the workers' harvests into one, by rising TID.
fn merge(mut harvests: Vec<Harvest>) -> Harvest {
    let mut all = Harvest::with_capacity(harvests.iter().map(|own| own.threads.len()).sum());
    let renumberings: Vec<_> = harvests
        .iter_mut()
        .map(|own| all.pages.adopt(std::mem::take(&mut own.pages)))
        .collect();
    let mut runs = Vec::new();
    for (own, renumber) in harvests.iter().zip(&renumberings) {
        all.sums.extend_from_slice(&own.sums);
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
    // A thread that calls `exec` takes over its leader's number, and can be met under both.
    if !threads.is_sorted_by(|a, b| a.tid < b.tid) {
        threads.sort_by_key(|thread| thread.tid);
        threads.dedup_by_key(|thread| thread.tid);
    }
    all
}

/// Puts each leader's threads after it, in the order they came. Threads without a leader belong to
/// a process that began behind the walk's cursor, or that is ending, and are dropped.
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

    let mut grouped = vec![threads[0]; starts[leaders.len()]];
    let mut ends = starts.clone();
    for (thread, group) in threads.into_iter().zip(groups) {
        let Some(group) = group.map(|group| group as usize) else {
            continue;
        };
        let place = if is_leader(&thread) {
            starts[group]
        } else {
            ends[group] += 1;
            ends[group]
        };
        grouped[place] = thread;
    }
    grouped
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

/// Adds the other threads' counters to the totals in their leader's row. A thread that ended during
/// the walk may be in those already, or in neither, so if the count has moved they are in doubt.
fn add_up<'a>(
    layout: &Layout,
    leader: &mut [u8],
    sums: impl Iterator<Item = &'a [u64; TOTALS.len()]>,
    threads: usize,
) -> Fields {
    for (&sum, (_, total)) in sums.flat_map(|sums| sums.iter().zip(TOTALS)) {
        layout.add(leader, total, sum);
    }
    let is_whole = layout.get(leader, Value::Threads) == threads as u64;
    if is_whole {
        Fields::empty()
    } else {
        layout.fields & SUMMED
    }
}

/// Orders one process's threads, leader first, as the kernel's list of them does.
fn put_in_order(layout: &Layout, pages: &Pages, threads: &mut [Thread]) {
    let get = |thread: &Thread, value| layout.get(pages.get(thread.row), value);
    if threads.is_sorted_by(|a, b| a.links[0] == b.links[1]) {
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
            let row = Pages::default().push(&[]);
            let threads: Vec<_> = (1..).zip(pids).map(|(tid, pid)| Thread {
                pid: Pid(pid.unwrap_or(tid)),
                tid: Tid(tid),
                row,
                links: [0; 2],
                has_pages: None,
                has_exited: false,
                has_company: false,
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

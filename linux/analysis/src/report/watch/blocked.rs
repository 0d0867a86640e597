//! Waits that show only in what processes have open: full pipes, and file locks that are polled.
//! They are looked for once, after the last sample.

use std::collections::{BTreeMap, BTreeSet};

use throng_scan::{DataSource, Pid, Tid, inspect};

use crate::report::history::{FullPipe, History, Object, Place, Process, Sighting, Thread};
use crate::report::thresholds::{LOCK_SAMPLES, POLL_WAKEUPS};

/// How many threads and locks are looked at, and how many descriptors of one process and of all.
const MAX_THREADS: usize = 256;
const MAX_LOCKS: usize = 32;
const MAX_DESCRIPTORS: usize = 256;
const MAX_SEARCHED_DESCRIPTORS: usize = 10_000;

/// Some of a process's descriptors, each with what it refers to.
fn open_files(pid: Pid) -> impl Iterator<Item = (u32, Vec<u8>)> {
    let with_target = move |number| Some((number, inspect::descriptor_target(pid, number)?));
    (inspect::descriptors(pid, MAX_DESCRIPTORS).into_iter()).filter_map(with_target)
}

/// The pipes that threads have been waiting to write to since the first sample.
pub fn full_pipes(history: &History, source: &dyn DataSource) -> BTreeMap<Vec<u8>, FullPipe> {
    let is_writing = |thread: &&Thread| thread.is_blocked_writing();
    let mut pipes: BTreeMap<Vec<u8>, FullPipe> = BTreeMap::new();
    for thread in history
        .active_threads()
        .filter(is_writing)
        .take(MAX_THREADS)
    {
        let wchan = source.file(&format!("{}/task/{}/wchan", thread.pid, thread.tid));
        let is_pipe = wchan.is_some_and(|name| String::from_utf8_lossy(&name).contains("pipe"));
        let target = inspect::descriptor_target(thread.pid, thread.place().argument as u32);
        if let Some(target) = target.filter(|_| is_pipe) {
            pipes.entry(target).or_default().writers.push(thread.tid);
        }
    }
    if pipes.is_empty() {
        return pipes;
    }
    // The likeliest readers come first: those that are stopped, and then the newest.
    let mut processes = Vec::from_iter(history.living().filter(|one| !one.is_kernel_thread));
    processes.sort_by_key(|one| std::cmp::Reverse((history.is_stopped(one), one.life.started())));
    let files = (processes.iter()).flat_map(|one| open_files(one.pid).map(|file| (one.pid, file)));
    for (pid, (descriptor, target)) in files.take(MAX_SEARCHED_DESCRIPTORS) {
        if let Some(pipe) = pipes.get_mut(&target)
            && !pipe.readers.contains(&pid)
            && inspect::descriptor_info(pid, descriptor).is_some_and(|info| info.is_readable)
        {
            pipe.readers.push(pid);
        }
    }
    pipes
}

/// The POSIX locks that were `held` at the start and still are, and whose files are open in unrelated
/// processes that keep waking from short sleeps. SQLite waits so. It leaves in `held` those that are
/// held now, if any thread polls.
pub fn polled_locks(history: &History, held: &mut BTreeSet<(Pid, u64)>) -> Vec<(Object, Sighting)> {
    let is_polling = |thread: &&Thread| {
        thread.life.is_alive()
            && history.rate(thread.wakeups()) >= POLL_WAKEUPS
            && history.mean(thread.count(Place::is_napping)) >= LOCK_SAMPLES
    };
    let pollers = Vec::from_iter(history.threads.iter().filter(is_polling).take(MAX_THREADS));
    let at_start = std::mem::take(held);
    if !pollers.is_empty() {
        *held = inspect::posix_write_locks();
    }
    if held.is_disjoint(&at_start) {
        return Vec::new();
    }
    let mut files: BTreeMap<Pid, BTreeSet<Vec<u8>>> = BTreeMap::new();
    for thread in &pollers {
        let targets = || open_files(thread.pid).map(|file| file.1).collect();
        files.entry(thread.pid).or_insert_with(targets);
    }
    let descends = |child: &Process, pid| history.ancestry(child).any(|one| one.pid == pid);
    let polled = |&(pid, inode): &(Pid, u64)| {
        let holder = history.process(pid)?;
        let (_, path) = open_files(pid).find(|(descriptor, target)| {
            files.values().any(|open| open.contains(target))
                && inspect::descriptor_info(pid, *descriptor)
                    .is_some_and(|info| info.holds_lock && info.inode == Some(inode))
        })?;
        // A process's relatives may have the file open only because they forked.
        let waiters = pollers.iter().filter(|one| {
            files[&one.pid].contains(&path)
                && !descends(history.owner(one), pid)
                && !descends(holder, one.pid)
        });
        let sighting = Sighting {
            waiters: waiters.map(|one| one.tid).collect(),
            holder: Some(Tid(pid.0)),
            path: Some(path),
        };
        (!sighting.waiters.is_empty()).then_some((Object::File { inode }, sighting))
    };
    (held.intersection(&at_start).take(MAX_LOCKS))
        .filter_map(polled)
        .collect()
}

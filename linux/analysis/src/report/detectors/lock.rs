//! `lock`: threads that wait for a mutex, a file lock or a semaphore, and its holder.

use std::collections::BTreeSet;

use throng_scan::Tid;

use super::groups::{largest_first, name_threads};
use crate::report::history::{History, Lock, Object, Place, Thread};
use crate::report::rank::Rank;
use crate::report::thresholds::*;
use crate::report::words::{counted, number, text, verb};
use crate::report::{Finding, Kind};

/// How many waiters the next command lists.
const MAX_PIDS: usize = 20;

/// The locks that are contended.
pub fn contended(history: &History) -> impl Iterator<Item = (&Object, &Lock)> {
    history.locks.iter().filter(|&(object, lock)| {
        let is_mutex = matches!(object, Object::Mutex { .. });
        let wakeups = || waiters(history, lock).iter().map(|one| one.wakeups()).sum();
        if is_mutex && history.rate(wakeups()) >= HOT_WAKEUPS {
            return lock.samples > 1
                && history.mean(lock.samples) >= HOT_SAMPLES
                && !is_idle(history, lock);
        }
        // Without an owner it may be a condition variable, on which an idle pool waits.
        !(is_mutex && lock.holders.is_empty())
            && history.mean(lock.samples) >= LOCK_SAMPLES
            && mean_waiters(history, lock) >= LOCK_WAITERS
            && !is_idle(history, lock)
    })
}

/// The idle workers of some servers queue on a lock, while its holder waits for a client.
fn is_idle(history: &History, lock: &Lock) -> bool {
    holder(history, lock).is_some_and(|(holder, _)| {
        let is_like_holder =
            |one: &&Thread| history.owner(one).cmdline == history.owner(holder).cmdline;
        holder.count(Place::is_waiting_for_work) * 2 > history.samples()
            && waiters(history, lock).iter().all(is_like_holder)
    })
}

fn mean_waiters(history: &History, lock: &Lock) -> f64 {
    history.mean(lock.waiters.values().sum())
}

/// Those who waited most come first.
fn waiters<'a>(history: &'a History, lock: &Lock) -> Vec<&'a Thread> {
    let by_samples = largest_first(lock.waiters.iter(), |(_, samples)| **samples as f64);
    by_samples
        .iter()
        .filter_map(|((tid, _), _)| history.thread(**tid))
        .collect()
}

/// The thread that held it in the most samples, and in how many. One that is alive goes before one that
/// has ended.
fn holder<'a>(history: &'a History, lock: &Lock) -> Option<(&'a Thread, usize)> {
    let known = lock
        .holders
        .iter()
        .filter_map(|(&tid, &samples)| Some((history.thread(tid)?, samples)));
    known.max_by_key(|(thread, samples)| (thread.life.is_alive(), *samples))
}

/// The holders that wait for each other in a circle, starting with this lock's, if they do and none
/// has run.
fn deadlock<'a>(history: &'a History, lock: &Lock) -> Option<Vec<&'a Thread>> {
    let awaited = |tid: &Tid| {
        // A recorder looks up no locks for its first sample.
        let mut all = (history.locks.values()).filter(|one| one.samples + 1 >= history.samples());
        all.find(|one| one.last.waiters.contains(tid))?.last.holder
    };
    let first = lock.last.holder?;
    let mut circle = vec![first];
    while circle.len() <= history.locks.len() {
        match awaited(circle.last()?)? {
            next if next == first => {
                let hung = |&tid| history.thread(tid).filter(|thread| thread.wakeups() == 0.0);
                return circle.iter().map(hung).collect();
            }
            next => circle.push(next),
        }
    }
    None
}

pub fn find(history: &History) -> Vec<Finding> {
    let (mut findings, mut deadlocked) = (Vec::new(), BTreeSet::new());
    for (object, lock) in contended(history) {
        if lock
            .last
            .holder
            .is_some_and(|holder| deadlocked.contains(&holder))
        {
            continue;
        }
        let Some(mut finding) = describe(history, object, lock) else {
            continue;
        };
        if let Some(circle) = deadlock(history, lock) {
            deadlocked.extend(circle.iter().map(|thread| thread.tid));
            let names: Vec<_> = circle[1..].iter().map(ToString::to_string).collect();
            let rest = match names.is_empty() {
                true => "waits for a lock that it holds".into(),
                false => format!(
                    "and {} each wait for a lock that another of them holds",
                    names.join(" and ")
                ),
            };
            let summary = format!("Deadlock: {} {rest}.", history.label(circle[0]));
            let waiting = std::mem::replace(&mut finding.summary, summary);
            finding.details = vec![waiting];
            finding.rank = Rank::Stopped;
            finding.figure(
                "deadlock",
                Vec::from_iter(circle.iter().map(|thread| thread.tid.0)),
            );
        }
        findings.push(finding);
    }
    findings
}

fn describe(history: &History, object: &Object, lock: &Lock) -> Option<Finding> {
    let (waiters, mean) = (waiters(history, lock), mean_waiters(history, lock));
    let path = lock
        .last
        .path
        .as_deref()
        .filter(|path| !path.is_empty())
        .map(text);
    let (sort, what) = match (object, &path) {
        (Object::Mutex { address, .. }, _) => ("futex", format!("the mutex at {address:#x}")),
        (Object::File { .. }, Some(path)) => ("file", format!("the lock on {path}")),
        (Object::File { inode }, None) => {
            ("file", format!("the lock on the file with inode {inode}"))
        }
        (Object::Semaphore { id }, _) => ("semaphore", format!("a semaphore of System V set {id}")),
    };
    // The kernel knows only which process holds the other sorts.
    let is_mutex = matches!(object, Object::Mutex { .. });
    let name = |thread: &Thread| match (is_mutex, waiters.iter().all(|one| one.pid == thread.pid)) {
        (true, true) => format!("thread {thread}"),
        (true, false) => history.label(thread),
        (false, _) => history.owner(thread).to_string(),
    };
    let holder = holder(history, lock);
    let is_kept = holder.is_some_and(|(_, samples)| samples * 4 >= lock.samples * 3);
    let held = match holder {
        Some((holder, _)) if is_kept => format!(", which {} holds", name(holder)),
        _ => format!(", {} at a time", number(mean)),
    };
    let subject = name_threads(history, &waiters);
    let summary = format!(
        "{subject} {} for {what}{held}.",
        verb(waiters.len(), "wait")
    );
    let mut finding = Finding::new(Kind::Lock, Rank::Contended, mean, summary);
    let culprit = holder.map_or(*waiters.first()?, |(holder, _)| holder);
    finding
        .by(history.owner(culprit))
        .also(waiters.iter().map(|one| one.pid))
        .figure("lock", sort)
        .figure("mean_waiters", mean)
        .figure("tids", Vec::from_iter(waiters.iter().map(|one| one.tid.0)));
    if let Some((holder, samples)) = holder {
        finding.figure("holder", holder.tid.0).detail(format!(
            "{} held it in {samples} of {}, {}.",
            name(holder),
            counted(history.samples(), "sample"),
            what_it_does(history, holder, object)
        ));
        if is_mutex {
            finding.by_thread(holder);
        }
    }
    if lock.is_polled {
        let inference =
            "They seem to poll it: they have the file open, and keep waking from short sleeps.";
        finding.detail(inference.to_owned());
    }
    let wakeups = history.rate(waiters.iter().map(|one| one.wakeups()).sum());
    if wakeups >= HOT_WAKEUPS {
        finding.detail(format!(
            "The waiters wake {} times a second.",
            number(wakeups)
        ));
    }
    finding.figure("wakeups_per_second", wakeups);
    let pids = BTreeSet::from_iter(
        (waiters
            .iter()
            .filter(|one| one.life.is_alive())
            .take(MAX_PIDS))
        .chain([&culprit])
        .map(|one| one.pid.to_string()),
    );
    let pids = Vec::from_iter(pids).join(",");
    match *object {
        Object::Mutex { address, .. } => {
            add_stack_dump(history, &mut finding, culprit);
            finding.figure("address", format!("{address:#x}"))
        }
        Object::File { inode } => finding
            .figure("inode", inode)
            .throng(format!("ps -f -p {pids} --ppid {}", culprit.pid)),
        Object::Semaphore { id } => finding
            .figure("semid", id.cast_unsigned())
            .tool(format!("ipcs -s -i {id}"))
            .throng(format!("ps -f -p {pids}")),
    };
    if let Some(path) = path {
        finding.figure("path", path.into_owned());
    }
    Some(finding)
}

/// Where the holder is when it does not wait for this lock. A holder that waits for a child, as
/// `flock FILE COMMAND` does, is described by that child.
fn what_it_does(history: &History, holder: &Thread, object: &Object) -> String {
    let address = match *object {
        Object::Mutex { address, .. } => Some(address),
        _ => None,
    };
    let place =
        holder.usual_place(|place| Some(place.argument) != address && !place.is_in_file_lock);
    let place = place.unwrap_or_else(|| holder.place());
    let child = history.living().find(|child| child.parent == holder.pid);
    match child.filter(|_| matches!(place.call_name(), "wait4" | "waitid")) {
        Some(child) => format!("waiting for its child {child}"),

        None => place.describe(),
    }
}

/// Sets the next command to one that shows where a process's threads are.
pub fn add_stack_dump(history: &History, finding: &mut Finding, thread: &Thread) {
    let (pid, name) = (thread.pid, &history.owner(thread).name);
    if name == b"java" {
        finding.tool(format!("jstack {pid}"));
    } else if name.starts_with(b"python") && history.births.is_some() {
        finding.tool(format!("py-spy dump -p {pid}"));
    } else if history.births.is_some() {
        finding
            .tool(format!("eu-stack -p {pid}"))
            .tool(format!("gdb -batch -ex bt -p {}", thread.tid));
    }
    finding.throng(format!("ps -L -o tid,stat,wchan:20,comm -p {pid}"));
}

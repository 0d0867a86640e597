//! `lock`: threads that take turns, under a lock that the kernel cannot tell from a queue of work.
//!
//! Python's locks and its interpreter lock, Java's monitors and POSIX semaphores make the same futex
//! calls as an idle pool. What differs is the pattern. Under a contended lock one thread is always
//! out of the wait and hardly ever more, the waiters keep waking, and no other thread feeds them.

use std::collections::{BTreeMap, BTreeSet};

use throng_scan::{State, Tid};

use super::groups::{name_threads, pattern};
use super::lock::{self, add_stack_dump};
use super::shares::share;
use crate::report::history::{History, Place, Thread};
use crate::report::rank::Rank;
use crate::report::thresholds::*;
use crate::report::words::{cpus, number};
use crate::report::{Finding, Kind};

/// With fewer samples than this, the pattern can be chance.
const MIN_SAMPLES: usize = 5;
/// "Hardly ever more than one", as a mean.
const ABOUT_ONE: f64 = 1.25;
/// The names of a JVM's own threads start so. They wake on timers, and feed no pool.
const JVM_THREADS: [&str; 7] = [
    "VM ",
    "GC ",
    "G1 ",
    "C1 ",
    "C2 ",
    "Monitor Deflati",
    "Service Thread",
];

/// What a group of threads waits on.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Queue {
    /// One futex, of the process with this index or in shared memory.
    Futex(Option<usize>, u64),
    /// A futex of each thread's own, as in a JVM. The threads are those of one process whose names
    /// have this pattern.
    Parked(usize, String),
}

/// The two words of a condition variable that threads wait on differ only in the low bits.
fn futex_of(place: &Place) -> Option<u64> {
    place.futex.map(|_| place.argument & !7)
}

pub fn find(history: &History) -> Vec<Finding> {
    if history.samples() < MIN_SAMPLES {
        return Vec::new();
    }
    let known = lock::contended(history).flat_map(|(_, lock)| lock.waiters.keys().copied());
    let mut explained: BTreeSet<Tid> = known.collect();
    let mut findings = Vec::new();
    for (queue, mut members) in queues(history) {
        if members.len() < 2 || members.iter().any(|one| explained.contains(&one.tid)) {
            continue;
        }
        let found = judge(history, &queue, &members).or_else(|| {
            members.push(unseen_holder(history, &queue, &members)?);
            judge(history, &queue, &members)
        });
        if let Some(finding) = found {
            explained.extend(members.iter().map(|one| one.tid));
            findings.push(finding);
        }
    }
    findings
}

/// The threads that were seen waiting on each queue, in the processes that were awake.
fn queues(history: &History) -> BTreeMap<Queue, Vec<&Thread>> {
    let mut queues: BTreeMap<Queue, Vec<&Thread>> = BTreeMap::new();
    for thread in history.threads.iter().filter(|one| !one.life.is_short()) {
        let owner = history.owner(thread);
        let is_awake = owner.last_ran > owner.life.first;
        let mut own = BTreeSet::new();
        for (_, place) in thread.stays() {
            let Some((wait, address)) = place.futex.zip(futex_of(place)) else {
                continue;
            };
            if wait.is_shared {
                own.insert(Queue::Futex(None, address));
            } else if is_awake {
                own.insert(Queue::Futex(Some(thread.owner), address));
                if !wait.has_timeout && thread.name != owner.name {
                    own.insert(Queue::Parked(thread.owner, pattern(&thread.name)));
                }
            }
        }
        own.into_iter()
            .for_each(|queue| queues.entry(queue).or_default().push(thread));
    }
    queues
}

/// Most locks are unfair, so one thread can take the lock again and again, and never be seen waiting.
/// This is the likeliest: the most active thread that was started with the waiters, and named like
/// them.
fn unseen_holder<'a>(
    history: &'a History,
    queue: &Queue,
    waiters: &[&Thread],
) -> Option<&'a Thread> {
    let (model, name) = (waiters[0], pattern(&waiters[0].name));
    if history.rate(waiters.iter().map(|one| one.wakeups()).sum()) < TURN_WAKEUPS {
        return None;
    }
    let tids = BTreeSet::from_iter(waiters.iter().map(|one| one.tid));
    let is_main = |thread: &Thread| thread.tid.0 == thread.pid.0;
    let is_sibling = |thread: &&Thread| {
        let is_related = match queue {
            Queue::Futex(None, _) => history.owner(thread).parent == history.owner(model).parent,
            _ => thread.owner == model.owner,
        };
        is_related
            && thread.last_ran > thread.life.first
            && is_main(thread) == is_main(model)
            && !tids.contains(&thread.tid)
            && waiters
                .iter()
                .any(|one| one.life.started().abs_diff(thread.life.started()).as_secs() < 1)
            && pattern(&thread.name) == name
    };
    let activity = |thread: &Thread| thread.wakeups() + thread.usage.cpu() * 1000.0;
    (history.threads.iter().filter(is_sibling)).max_by(|a, b| activity(a).total_cmp(&activity(b)))
}

/// Whether a thread that is in this place waits on the queue.
fn waits(queue: &Queue, thread: &Thread, place: &Place) -> bool {
    match queue {
        Queue::Futex(_, address) => futex_of(place) == Some(*address),
        // A thread's sleep is a wait with a timeout, on another futex of its own.
        Queue::Parked(..) => place.futex.is_some_and(|wait| {
            let is_parked_there = |other: &Place| {
                futex_of(other) == futex_of(place)
                    && other.futex.is_some_and(|one| !one.has_timeout)
            };
            !wait.has_timeout || thread.count(is_parked_there) > 0
        }),
    }
}

fn judge(history: &History, queue: &Queue, members: &[&Thread]) -> Option<Finding> {
    let all_wakeups: f64 = members.iter().map(|one| one.wakeups()).sum();
    if history.rate(all_wakeups) < TURN_WAKEUPS {
        return None;
    }
    let (mut has_turn, mut waiting, mut asleep) = (vec![false; history.samples()], 0, 0);
    let mut holder = (members[0], 0);
    for &thread in members {
        let mut turns = 0;
        for (samples, place) in thread.stays() {
            if waits(queue, thread, place) {
                waiting += samples.len();
            } else if !place.is_waiting_for_work() {
                turns += samples.len();
                asleep += if place.state == State::RUNNING {
                    0
                } else {
                    samples.len()
                };
                has_turn[samples].fill(true);
            }
        }
        holder = std::cmp::max_by_key(holder, (thread, turns), |one| one.1);
    }
    let (holder, waiting) = (holder.0, history.mean(waiting));
    let used: f64 = members.iter().map(|one| share(history, one)).sum();
    // One of the waiters for a JVM's monitor polls it, with a timeout.
    let max_asleep = ABOUT_ONE + f64::from(matches!(queue, Queue::Parked(..)));
    let take_turns = waiting >= TURN_WAITERS
        && history.mean(has_turn.iter().filter(|&&has| has).count()) >= TURN_SAMPLES
        && history.mean(asleep) <= max_asleep
        && used <= ABOUT_ONE
        && history.rate(all_wakeups - holder.wakeups()) >= TURN_WAKEUPS
        && !is_fed(history, queue, members, all_wakeups);
    if !take_turns {
        return None;
    }

    let place = holder.usual_place(|place| !waits(queue, holder, place))?;
    let process = history.owner(holder);
    let is_interpreter = process.name.starts_with(b"python")
        && members.iter().any(|one| {
            one.count(|at| waits(queue, one, at) && at.futex.is_some_and(|wait| wait.has_timeout))
                > 0
        })
        && place.state == State::RUNNING;
    let what = match queue {
        Queue::Futex(..) if is_interpreter => "Python's interpreter lock".into(),
        Queue::Futex(_, address) => format!("one lock, the futex at {address:#x}"),
        Queue::Parked(..) => "one lock".into(),
    };
    let summary = format!(
        "{} take turns under {what}: {} of them wait at a time.",
        name_threads(history, members),
        number(waiting)
    );
    let mut finding = Finding::new(Kind::Lock, Rank::Contended, waiting, summary);
    finding
        .by(process)
        .by_thread(holder)
        .also(members.iter().map(|one| one.pid))
        .detail(format!(
            "{} had the most turns, {}. Together they wake {} times a second, and use {}.",
            if process.threads.len() == 1 {
                process.to_string()
            } else {
                format!("thread {holder}")
            },
            place.describe(),
            number(history.rate(all_wakeups)),
            cpus(used)
        ))
        .figure("lock", "futex")
        .figure("mean_waiters", waiting)
        .figure("wakeups_per_second", history.rate(all_wakeups))
        .figure("tids", Vec::from_iter(members.iter().map(|one| one.tid.0)));
    if let Queue::Futex(_, address) = queue {
        finding.figure("address", format!("{address:#x}"));
    }
    add_stack_dump(history, &mut finding, holder);
    Some(finding)
}

/// Whether another thread is active enough to be handing the members their work.
fn is_fed(history: &History, queue: &Queue, members: &[&Thread], wakeups: f64) -> bool {
    let tids = BTreeSet::from_iter(members.iter().map(|one| one.tid));
    let mut pids = BTreeSet::from_iter(members.iter().map(|one| one.pid));
    if matches!(queue, Queue::Futex(None, _)) {
        pids.extend(members.iter().map(|one| history.owner(one).parent));
    }
    let processes = pids.into_iter().filter_map(|pid| history.process(pid));
    processes
        .flat_map(|process| history.threads_of(process))
        .any(|thread| {
            !tids.contains(&thread.tid)
                && !JVM_THREADS
                    .iter()
                    .any(|start| thread.name.starts_with(start.as_bytes()))
                && (thread.wakeups() * 5.0 >= wakeups
                    || share(history, thread) >= BUSY_THREAD / 2.0)
        })
}

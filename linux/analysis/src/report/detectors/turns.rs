//! `lock`: threads that take turns, under a lock that the kernel cannot tell from a queue of work.
//!
//! Python's locks and its interpreter lock, Java's monitors and POSIX semaphores make the same futex
//! calls as an idle pool. What differs is the pattern. Under a contended lock one thread is always
//! out of the wait and hardly ever more, the waiters keep waking, and no other thread feeds them.

use std::collections::{BTreeMap, BTreeSet};

use throng_scan::{State, Tid};

use super::groups::{largest_first, name_threads, sum};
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
    /// have this [`stem`].
    Parked(usize, Vec<u8>),
}

/// The two words of a condition variable that threads wait on differ only in the low bits.
fn futex_of(place: &Place) -> Option<u64> {
    place.futex.map(|_| place.argument & !7)
}

/// A name without its last number, so that `pool-1-thread-7` and `pool-2-thread-7` are of two pools.
fn stem(name: &[u8]) -> &[u8] {
    let digits = name.iter().rev().take_while(|byte| byte.is_ascii_digit());
    &name[..name.len() - digits.count()]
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
        // One of the waiters for a JVM's monitor polls it with a timeout, and so seems to have a turn.
        let pollers = usize::from(is_monitor(history, &queue, &members));
        if pollers == 0 && members.iter().all(|one| one.wakeups() == 0.0) {
            continue;
        }
        let mut found = judge(history, &queue, &members, pollers);
        for _ in 0..=pollers {
            if found.is_none()
                && let Some(thread) = unseen_holder(history, &queue, &members)
            {
                members.push(thread);
                found = judge(history, &queue, &members, pollers);
            }
        }
        if let Some(finding) = found {
            explained.extend(members.iter().map(|one| one.tid));
            findings.push(finding);
        }
    }
    findings
}

/// Whether threads wait for a monitor of a JVM. HotSpot parks those on objects that it aligns to 256
/// bytes, which it does not do for `java.util.concurrent`.
fn is_monitor(history: &History, queue: &Queue, waiters: &[&Thread]) -> bool {
    let offset = |thread: &&Thread| futex_of(&thread.place()).map(|address| address % 256);
    let offsets: Vec<_> = waiters.iter().filter_map(offset).collect();
    matches!(queue, Queue::Parked(..))
        && offsets.len() >= 3
        && offsets.iter().all(|&one| one == offsets[0])
        && history.is_jvm(history.owner(waiters[0]))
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
                    own.insert(Queue::Parked(thread.owner, stem(&thread.name).into()));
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
    let (model, name) = (waiters[0], stem(&waiters[0].name));

    let tids = BTreeSet::from_iter(waiters.iter().map(|one| one.tid));
    let is_main = |thread: &Thread| thread.tid.0 == thread.pid.0;
    let is_sibling = |thread: &&Thread| {
        thread.last_ran > thread.life.first
            && history.owner(thread).parent == history.owner(model).parent
            && is_main(thread) == is_main(model)
            && !tids.contains(&thread.tid)
            && waiters
                .iter()
                .any(|one| one.life.started().abs_diff(thread.life.started()).as_secs() < 1)
            && stem(&thread.name) == name
    };
    let activity = |thread: &Thread| thread.wakeups() + thread.usage.cpu() * 1000.0;
    let candidates: Vec<_> = match queue {
        Queue::Futex(None, _) => history.threads.iter().filter(is_sibling).collect(),
        _ => history
            .threads_of(history.owner(model))
            .filter(is_sibling)
            .collect(),
    };
    candidates
        .into_iter()
        .max_by(|a, b| activity(a).total_cmp(&activity(b)))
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

fn judge(history: &History, queue: &Queue, members: &[&Thread], pollers: usize) -> Option<Finding> {
    let all_wakeups: f64 = members.iter().map(|one| one.wakeups()).sum();
    if history.rate(all_wakeups) < TURN_WAKEUPS {
        return None;
    }
    let used: f64 = members.iter().map(|one| share(history, one)).sum();
    // Threads that are often runnable, yet use next to no CPU time, have only woken to wait for a CPU.
    let is_turn = |place: &Place| match place.state {
        State::RUNNING => used >= NOTICEABLE_CPU,
        _ => !place.is_waiting_for_work(),
    };
    let (mut has_turn, mut waiting, mut asleep) = (vec![false; history.samples()], 0, 0);
    let mut holder = (members[0], 0);
    for &thread in members {
        let mut turns = 0;
        for (samples, place) in thread.stays() {
            if waits(queue, thread, place) {
                waiting += samples.len();
            } else if is_turn(place) {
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

    let take_turns = waiting >= TURN_WAITERS
        && history.mean(has_turn.iter().filter(|&&has| has).count()) >= TURN_SAMPLES
        && history.mean(asleep) <= ABOUT_ONE + pollers as f64
        && used <= ABOUT_ONE
        && history.rate(all_wakeups - holder.wakeups()) >= TURN_WAKEUPS
        // A JVM's pools do not wait on monitors, and any of its timers could pass for their producer.
        && (pollers > 0 || !is_fed(history, queue, members, all_wakeups));
    if !take_turns {
        return None;
    }

    let place = holder.usual_place(|place| !waits(queue, holder, place))?;
    if matches!(queue, Queue::Parked(..))
        && place.futex.is_some()
        && is_timer_pool(queue, members, holder)
    {
        return None;
    }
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

/// In a pool that runs jobs on a timer, one thread sleeps until the next job, and wakes another each
/// time. That is like a holder that sleeps, and takes its lock again before the waiter that it woke. But
/// the pool's threads are woken in rotation, whereas the first waiter for a lock keeps its place.
fn is_timer_pool(queue: &Queue, members: &[&Thread], holder: &Thread) -> bool {
    let others = members.iter().filter(|one| one.tid != holder.tid);
    let wakeups = largest_first(others, |one| one.wakeups());
    let is_mostly_one = wakeups
        .first()
        .is_some_and(|one| one.1 >= 3.0 && one.1 * 3.0 >= sum(&wakeups) * 2.0);
    holder.count(|place| waits(queue, holder, place)) == 0 && !is_mostly_one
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

//! `stuck`: threads that stay in state D, grouped by where in the kernel they wait.

use std::collections::BTreeMap;
use std::ops::Range;

use throng_scan::State;

use super::groups::name_threads;
use super::io::waits_for_io;
use crate::report::history::{History, Thread};
use crate::report::rank::Rank;
use crate::report::thresholds::*;
use crate::report::words::{self, duration, text, verb};
use crate::report::{Finding, Kind};

/// How many functions of a kernel stack a sentence names.
const MAX_FUNCTIONS: usize = 5;

/// How a thread is held up in state D.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trouble {
    Slow,
    /// It did not run for a time, and has since run or ended.
    WasStalled,
    Stalled,
}

/// The time from the first of some samples to the last.
fn seconds(history: &History, samples: Range<usize>) -> f64 {
    let times = &history.times[samples];
    (times.last().zip(times.first())).map_or(0.0, |(last, first)| (*last - *first).as_secs_f64())
}

/// The samples at the end in which a thread was in state D without running.
fn stall(history: &History, thread: &Thread) -> Range<usize> {
    let stall = thread.stall(history.samples());
    stall.filter(|_| thread.life.is_alive()).unwrap_or_default()
}

/// The longest such stretch that is over.
fn past_stall(thread: &Thread) -> Range<usize> {
    let last = (thread.stall(thread.life.last + 1)).filter(|_| !thread.life.is_alive());
    std::cmp::max_by_key(
        thread.past_stall.clone(),
        last.unwrap_or_default(),
        Range::len,
    )
}

pub fn is_stalled(history: &History, thread: &Thread) -> bool {
    seconds(history, stall(history, thread)) >= STALLED.min(history.interval().as_secs_f64())
        || history.hung.contains(&thread.tid)
}

/// Whether it runs, but is nearly always in state D. A parent is in that state from `vfork` until its
/// child execs, which is the child's time.
fn is_slow(history: &History, thread: &Thread) -> bool {
    let waiting = thread.count(|place| {
        place.state == State::UNINTERRUPTIBLE
            && !matches!(place.call_name(), "vfork" | "clone" | "clone3")
    });
    history.samples() > 2 && history.mean(waiting) >= SLOW_SAMPLES && !waits_for_io(history, thread)
}

pub fn find(history: &History) -> Vec<Finding> {
    let mut by_place: BTreeMap<_, Vec<&Thread>> = BTreeMap::new();
    for thread in &history.threads {
        // Under version 1, a frozen thread shows as state D.
        let is_frozen = || {
            let figures = history.cgroups.get(&history.owner(thread).cgroup);
            figures.is_some_and(|[_, last]| last.frozen.is_some())
        };
        let trouble = match () {
            () if is_stalled(history, thread) => Trouble::Stalled,
            () if seconds(history, past_stall(thread)) >= STALLED => Trouble::WasStalled,
            () if is_slow(history, thread) => Trouble::Slow,
            () => continue,
        };
        if !is_frozen() {
            by_place
                .entry((trouble, &thread.stack))
                .or_default()
                .push(thread);
        }
    }
    let describe = |((trouble, _), threads): (_, Vec<_>)| describe(history, &threads, trouble);
    by_place.into_iter().map(describe).collect()
}

fn describe(history: &History, threads: &[&Thread], trouble: Trouble) -> Finding {
    let first = threads[0];
    let place = first
        .usual_place(|place| place.state == State::UNINTERRUPTIBLE)
        .unwrap_or_default();
    let samples = |thread| match trouble {
        Trouble::WasStalled => past_stall(thread),
        _ => stall(history, thread),
    };
    let seconds = threads
        .iter()
        .map(|one| seconds(history, samples(one)))
        .fold(f64::INFINITY, f64::min);
    let (subject, are) = (name_threads(history, threads), verb(threads.len(), "are"));
    let call = place
        .call
        .map_or(String::new(), |call| format!(" in {call}"));
    let file =
        (place.io_descriptor()).and_then(|descriptor| history.owner(first).files.get(&descriptor));
    let file = file.map_or(String::new(), |file| format!(" on {}", text(&file.target)));
    let (rank, summary) = match (trouble, seconds > 0.0) {
        (Trouble::WasStalled, _) => (
            Rank::Stopped,
            format!(
                "{subject} stayed in state D{call}{file} for at least {} without running.",
                duration(seconds)
            ),
        ),
        (Trouble::Stalled, true) => (
            Rank::Stopped,
            format!(
                "{subject} {are} stuck in state D{call}{file}, and {} not run for at least {}.",
                verb(threads.len(), "have"),
                duration(seconds)
            ),
        ),
        (Trouble::Stalled, false) => (
            Rank::Stopped,
            format!("{subject} {are} stuck in state D{call}{file}."),
        ),
        (Trouble::Slow, _) => (
            Rank::Waiting,
            format!("{subject} {are} nearly always in state D{call}, waiting in the kernel."),
        ),
    };
    let mut finding = Finding::new(Kind::Stuck, rank, threads.len() as f64, summary);
    finding
        .by(history.owner(first))
        .by_thread(first)
        .also(threads.iter().map(|one| one.pid))
        .figure("threads", threads.len())
        .figure("ran", trouble != Trouble::Stalled)
        .figure("tids", Vec::from_iter(threads.iter().map(|one| one.tid.0)))
        .throng("stuck");
    if trouble == Trouble::WasStalled {
        finding.sample = samples(first).last();
        if !history.is_recorded {
            finding.throng(format!("ps -L -o tid,stat,wchan:20,comm -p {}", first.pid));
        }
    }
    if threads.iter().any(|one| one.pid != first.pid) {
        let names = threads.iter().map(|one| history.label(one));
        finding.detail(format!("They are {}.", words::list(names)));
    }
    if let Some(innermost) = first.stack.first() {
        let functions = &first.stack[..first.stack.len().min(MAX_FUNCTIONS)];
        finding
            .detail(format!("In the kernel: {}.", functions.join(", from ")))
            .figure("wchan", innermost.as_str());
    }
    finding
}

//! `stuck`: threads that stay in state D, grouped by where in the kernel they wait.

use std::collections::BTreeMap;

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

/// For how long, at the end, a thread had been in state D without running.
fn stalled_for(history: &History, thread: &Thread) -> f64 {
    let stay = thread
        .stays()
        .last()
        .filter(|(_, place)| place.state == State::UNINTERRUPTIBLE);
    let since = stay
        .filter(|_| thread.life.is_alive())
        .map(|(samples, _)| samples.start.max(thread.last_ran));
    since.map_or(0.0, |sample| {
        (history.end() - history.times[sample]).as_secs_f64()
    })
}

pub fn is_stalled(history: &History, thread: &Thread) -> bool {
    stalled_for(history, thread) >= STALLED.min(history.interval().as_secs_f64())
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
        let is_stalled = is_stalled(history, thread);
        if (is_stalled || is_slow(history, thread)) && !is_frozen() {
            by_place
                .entry((is_stalled, &thread.stack))
                .or_default()
                .push(thread);
        }
    }
    let describe =
        |((is_stalled, _), threads): (_, Vec<_>)| describe(history, &threads, is_stalled);
    by_place.into_iter().map(describe).collect()
}

fn describe(history: &History, threads: &[&Thread], is_stalled: bool) -> Finding {
    let first = threads[0];
    let place = first
        .usual_place(|place| place.state == State::UNINTERRUPTIBLE)
        .unwrap_or_default();
    let seconds = threads
        .iter()
        .map(|one| stalled_for(history, one))
        .fold(f64::INFINITY, f64::min);
    let (subject, are) = (name_threads(history, threads), verb(threads.len(), "are"));
    let call = place
        .call
        .map_or(String::new(), |call| format!(" in {call}"));
    let file =
        (place.io_descriptor()).and_then(|descriptor| history.owner(first).files.get(&descriptor));
    let file = file.map_or(String::new(), |file| format!(" on {}", text(&file.target)));
    let (rank, summary) = match (is_stalled, seconds > 0.0) {
        (true, true) => (
            Rank::Stopped,
            format!(
                "{subject} {are} stuck in state D{call}{file}, and {} not run for at least {}.",
                verb(threads.len(), "have"),
                duration(seconds)
            ),
        ),
        (true, false) => (
            Rank::Stopped,
            format!("{subject} {are} stuck in state D{call}{file}."),
        ),
        (false, _) => (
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
        .figure("ran", !is_stalled)
        .figure("tids", Vec::from_iter(threads.iter().map(|one| one.tid.0)))
        .throng("stuck");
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

//! `stuck`: threads that cannot write, because nobody empties their pipe.

use super::groups::name_threads;
use crate::report::history::{FullPipe, History, Process};
use crate::report::rank::Rank;
use crate::report::thresholds::PIPE_WRITERS;
use crate::report::words::{duration, text, verb};
use crate::report::{Finding, Kind};

pub fn find(history: &History) -> Vec<Finding> {
    let pipes = history.full_pipes.iter();
    (pipes.filter_map(|(target, pipe)| judge(history, target, pipe))).collect()
}

fn judge(history: &History, target: &[u8], pipe: &FullPipe) -> Option<Finding> {
    let writers = Vec::from_iter(pipe.writers.iter().filter_map(|&tid| history.thread(tid)));
    let readers = pipe.readers.iter().filter_map(|&pid| history.process(pid));
    let reader = readers.min_by_key(|one| !history.is_stopped(one));
    // One writer that waits for a reader which lives is normal, as in `git log | less`.
    let is_stopped = |one: &Process| history.is_stopped(one);
    if !reader.is_some_and(is_stopped) && (writers.len() as f64) < PIPE_WRITERS {
        return None;
    }
    let (first, target) = (history.owner(writers.first()?), text(target));
    let mut summary = format!(
        "{} {} been waiting for at least {} to write to a full pipe, {target}.",
        name_threads(history, &writers),
        verb(writers.len(), "have"),
        duration(history.interval().as_secs_f64()),
    );
    if let Some(reader) = reader {
        let place = history.threads_of(reader).next()?.place();
        summary += &format!(" Its reader, {reader}, is {}.", place.describe());
    }
    let culprit = reader.unwrap_or(first);
    let mut finding = Finding::new(Kind::Stuck, Rank::Stopped, writers.len() as f64, summary);
    finding
        .by(culprit)
        .also(writers.iter().map(|one| one.pid))
        .figure("pipe", &*target)
        .figure("threads", writers.len())
        .figure("tids", Vec::from_iter(writers.iter().map(|one| one.tid.0)))
        .throng(format!(
            "ps -L -o tid,stat,wchan:20,args -p {}",
            culprit.pid
        ));
    Some(finding)
}

//! Where a process's threads spent their time, as text and as JSON.

use throng_analysis::report::recorded::{Activity, Pool};
use throng_analysis::report::words::{duration, text};
use throng_scan::State;

use crate::view::json::Object;

/// Without `--all`, this many pools are shown, each with the waits that took this share of its time.
const MAX_POOLS: usize = 6;
const MIN_SHARE: f64 = 0.005;

fn describe(activity: &Activity) -> String {
    match activity {
        Activity::Running => "running".into(),
        Activity::RunQueue => "waiting for a CPU".into(),
        Activity::Unsampled => "asleep, between samples".into(),
        Activity::Wait { state, call, wchan } => {
            let state = match *state {
                State::UNINTERRUPTIBLE => "in state D",
                State::STOPPED | State::TRACED => "stopped",
                _ => "asleep",
            };
            let call = call.map(|call| format!(" in {call}")).unwrap_or_default();
            let wchan = wchan
                .as_ref()
                .map(|name| format!(" ({name})"))
                .unwrap_or_default();
            format!("{state}{call}{wchan}")
        }
    }
}

/// The lines of text. They are not yet sanitized.
pub fn lines(pools: &[Pool], shows_all: bool) -> Vec<String> {
    let (shown, rest) = pools.split_at(if shows_all {
        pools.len()
    } else {
        pools.len().min(MAX_POOLS)
    });
    let mut lines = Vec::new();
    for pool in shown {
        let total: f64 = pool.seconds.iter().map(|one| one.1).sum();
        lines.push(match pool.threads {
            1 => format!(
                "{} (tid {}), over {}:",
                text(&pool.name),
                pool.tid,
                duration(total)
            ),
            count => format!(
                "{count} threads named {}, over {} in all:",
                text(&pool.name),
                duration(total)
            ),
        });
        for (index, (activity, seconds)) in pool.seconds.iter().enumerate() {
            let share = seconds / total.max(1e-9);
            if index < 2 || shows_all || share >= MIN_SHARE {
                lines.push(format!(
                    "{:6.1}%{:>10}  {}",
                    share * 100.0,
                    duration(*seconds),
                    describe(activity)
                ));
            }
        }
    }
    let more: usize = rest.iter().map(|pool| pool.threads).sum();
    lines.extend((more > 0).then(|| format!("--all shows {more} more.")));
    lines
}

pub fn push_json(object: &mut Object<'_>, pool: &Pool) {
    let (runnable, waits) = pool.seconds.split_at(2);
    object
        .text("comm", &pool.name)
        .number("tid", pool.tid.0)
        .number("threads", pool.threads)
        .decimal("running", runnable[0].1, 3)
        .decimal("run_queue", runnable[1].1, 3)
        .objects("waits", waits, |object, (activity, seconds)| {
            let (state, call, wchan) = match activity {
                Activity::Wait { state, call, wchan } => (
                    Some([state.0]),
                    call.map(|it| it.to_string()),
                    wchan.as_ref(),
                ),
                _ => (None, None, None),
            };
            object
                .text_or_null("state", state)
                .text_or_null("syscall", call)
                .text_or_null("wchan", wchan);
            object.decimal("seconds", *seconds, 3);
        });
}

//! How much of the time a thread ran, and waited to run.

use throng_scan::State;

use crate::delta::Counter;
use crate::report::history::{History, Thread};

/// The share of one CPU that a thread used. CPU time comes in ticks, so it can seem to exceed 1.
pub fn share(history: &History, thread: &Thread) -> f64 {
    history.rate(thread.usage.cpu()).min(1.0)
}

/// The share of the time for which a thread waited for a CPU. The kernel adds a wait to the run
/// delay only when it ends. So a thread that never slept is taken to have waited whenever it did not
/// run.
pub fn delay(history: &History, thread: &Thread) -> f64 {
    let rest = 1.0 - share(history, thread);
    let never_slept =
        thread.wakeups() == 0.0 && thread.count_in(State::RUNNING) == history.samples();
    match never_slept {
        true => rest,
        false => history
            .rate(thread.usage.of(Counter::RunDelay) / 1e9)
            .min(rest),
    }
}

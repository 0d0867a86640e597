//! The detectors. Each is a function from a [`History`] to findings, and reads nothing else.

mod cpu;
mod frozen;
mod io;
mod leaks;
mod limit;
mod lock;
mod memory_growth;
mod memory_shortage;
mod oom;
mod pipe;
mod postgresql;
mod run_queue;
mod short_lived;
mod stuck;
mod throttled;
mod turns;

// What several detectors use.
mod descendants;
mod groups;
mod shares;
pub mod time_left;

use super::Finding;
use super::history::History;

const DETECTORS: [fn(&History) -> Vec<Finding>; 16] = [
    cpu::find,
    short_lived::find,
    run_queue::find,
    throttled::find,
    lock::find,
    turns::find,
    postgresql::find,
    io::find,
    stuck::find,
    frozen::find,
    pipe::find,
    memory_growth::find,
    memory_shortage::find,
    oom::find,
    leaks::find,
    limit::find,
];

pub fn run(history: &History) -> Vec<Finding> {
    DETECTORS.iter().flat_map(|find| find(history)).collect()
}

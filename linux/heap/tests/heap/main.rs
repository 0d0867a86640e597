//! The heap as this program's global allocator. Most tests run twice, in a process of their own:
//! with per-CPU locks, and with restartable sequences.

mod limits;
mod memory;
mod stress;
mod workload;

use std::env;
use std::process::Command;

use throng_heap::{Heap, Path};
use throng_testkit::{Rerun, skip};

#[global_allocator]
static HEAP: Heap = Heap::new();

const TUNABLES: &str = "GLIBC_TUNABLES";

/// Runs `body` in a new process for each [`Path`]. See [`Rerun::of`].
fn on_both_paths(body: impl FnOnce()) {
    on_both_paths_by(body, Rerun::pass);
}

/// Like `on_both_paths`, but `run` starts each process and checks its result.
fn on_both_paths_by(body: impl FnOnce(), run: impl Fn(&mut Command)) {
    if env::var(TUNABLES).is_ok_and(|tunables| tunables.contains("rseq=0")) {
        assert_eq!(Path::current(), Path::Locked);
    }
    let Some(rerun) = Rerun::of(body) else {
        return;
    };
    run(rerun.command(&[]).env(TUNABLES, "glibc.pthread.rseq=0"));
    match Path::current() {
        Path::Rseq => run(&mut rerun.command(&[])),
        _ => skip("needs restartable sequences"),
    }
}

//! `throng report`, on incidents that real programs stage among 2,000 innocent threads.
//!
//! The tests share the sandbox of the `ps` tests. Other programs compete with them for the CPUs, so a
//! report may rightly say that a task waits for a CPU which is held outside the namespace.

#[allow(dead_code, unused_macros)]
#[path = "../ps/sandbox.rs"]
mod sandbox;

mod command;
mod healthy;
mod kinds;
mod snapshots;
mod stage;
mod trouble;

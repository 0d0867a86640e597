//! `throng ps`, tested from outside: against procps, and against the inputs that break viewers.
//!
//! Most tests need root, for a private PID namespace. They say so when they skip.

#[macro_use]
mod stage;

mod clocks;
mod containers;
mod differences;
mod differential;
mod json;
mod names;
mod other_proc;
mod output;
mod privacy;
mod races;
mod readers;
mod stuck;
mod threads;

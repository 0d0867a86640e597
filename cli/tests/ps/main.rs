//! `throng ps`, tested from outside: against procps, and on inputs that have broken other tools.
//!
//! In these tests the *viewer* is the program that lists the processes: throng, or procps.
//! Most tests need root, for a private PID namespace. They say so when they skip.

#[macro_use]
mod sandbox;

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

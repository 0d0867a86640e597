//! `throng ps`, tested from outside: against procps, and on inputs that have broken other tools.
//!
//! In these tests the *viewer* is the program that lists the processes: throng, or procps. The
//! *fixtures* are processes in known states, from `testkit/c/fixtures.c`. A *crowd* is a large
//! number of sleeping tasks. A *reader* is one of throng's two ways to read tasks: from `/proc`, or
//! with BPF.
//!
//! Most tests need root, for a private PID namespace. They say so when they skip.

#[macro_use]
mod sandbox;

mod clocks;
mod columns;
mod containers;
mod descriptors;
mod details;
mod differences;
mod differential;
mod json;
mod names;
mod other_proc;
mod output;
mod privacy;
mod races;
mod readers;
mod startup;
mod stuck;
mod systemd;
mod threads;
mod versions;

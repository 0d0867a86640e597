//! `throng record`, and the other commands on its recordings.
//!
//! The tests share the sandbox of the `ps` tests. `throng-archive` has those of the format, and the tests
//! of `throng report` find each of their incidents in a recording too.

#[allow(dead_code)]
#[macro_use]
#[path = "../ps/sandbox.rs"]
mod sandbox;

mod exited;
mod fixture;
mod moments;
mod reading;
mod recorder;
mod running;
mod screen;

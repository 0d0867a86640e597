//! The scripts and cases that the stores play, through the C library under `throng run`.
//!
//! Nothing in this process may fork, as Linux would count that as an attach and a detach of its segments.

#[path = "../../../linux/sysv/tests/sysv/calls.rs"]
mod calls;
#[path = "../../../linux/sysv/tests/sysv/cases.rs"]
mod cases;
#[path = "../../../linux/sysv/tests/sysv/linux.rs"]
mod linux;
#[path = "../../../linux/sysv/tests/sysv/random.rs"]
mod random;
#[path = "../../../linux/sysv/tests/sysv/script.rs"]
#[allow(dead_code, reason = "the stores' tests use the rest")]
mod script;

#[path = "../run/stage.rs"]
#[allow(dead_code, reason = "the commands' tests use the rest")]
mod stage;
mod worlds;

//! Runs `throng-sysv`'s scripts and cases through the C library under `throng run`, and compares
//! the answers with Linux's.
//!
//! Nothing in this process may fork, as Linux would count that as an attach and a detach of its
//! segments.

#[path = "../../../linux/sysv/tests/sysv/cases.rs"]
mod cases;
#[path = "../../../linux/sysv/tests/sysv/libc_calls.rs"]
mod libc_calls;
#[path = "../../../linux/sysv/tests/sysv/linux.rs"]
mod linux;
#[path = "../../../linux/sysv/tests/sysv/random.rs"]
mod random;
#[path = "../../../linux/sysv/tests/sysv/script.rs"]
#[allow(dead_code, reason = "the stores' tests use the rest")]
mod script;

mod backends;
#[path = "../run/test_dir.rs"]
#[allow(dead_code, reason = "the commands' tests use the rest")]
mod test_dir;

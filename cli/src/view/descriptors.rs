//! Making sure that `RLIMIT_NOFILE` leaves a command enough file descriptors.
//!
//! Many look-ups cannot tell a file that is missing from one that they could not open. Out of
//! descriptors, the C library finds no user names and no time zone, and says nothing. So a command
//! checks first that it has enough.

use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use throng_scan::{Reader, Scan};

use super::arguments::env_var;

/// Enough to scan `/proc` on one core, with a name being looked up and a file being written.
const FOR_PROC: usize = 8;
/// Enough for that with the BPF programs loaded too.
const FOR_BPF: usize = 24;
/// Enough for either reader on every core that it would use.
const PLENTY: usize = 64;

/// Raises the soft limit to the hard one. A scan keeps a few descriptors open for each process
/// whose `/proc` files block, and the usual soft limit is enough for only 200 such processes.
pub fn raise_limit() {
    let limit = getrlimit(Resource::Nofile);
    if limit.current != limit.maximum {
        let current = limit.maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current, ..limit });
    }
}

fn limit() -> libc::c_int {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    limit.try_into().unwrap_or(libc::c_int::MAX)
}

/// How many descriptors were free when this was first called. It stops counting at [`PLENTY`].
fn free() -> usize {
    static FREE: OnceLock<usize> = OnceLock::new();
    *FREE.get_or_init(|| {
        // Inherited descriptors count against the limit. One `poll` tells which of many numbers are
        // not open, and the highest are the likeliest.
        let (mut numbers, mut free) = ((0..limit()).rev(), 0);
        while free < PLENTY && numbers.len() > 0 {
            let entry = |fd| libc::pollfd {
                fd,
                events: 0,
                revents: 0,
            };
            let mut entries: Vec<_> = numbers.by_ref().take(PLENTY).map(entry).collect();
            // SAFETY: the pointer and the length are those of `entries`.
            if unsafe { libc::poll(entries.as_mut_ptr(), entries.len() as _, 0) } < 0 {
                return PLENTY;
            }
            let is_closed = |entry: &&libc::pollfd| entry.revents == libc::POLLNVAL;
            free += entries.iter().filter(is_closed).count();
        }
        free
    })
}

fn is_bpf_forced() -> bool {
    env_var("THRONG_READER").is_some_and(|name| name == "bpf")
}

/// Fails unless enough descriptors are free for a command that shows tasks.
pub fn check() -> Result<(), String> {
    let free = free();
    let needed = if free < FOR_BPF && is_bpf_forced() {
        FOR_BPF
    } else {
        FOR_PROC
    };
    if free >= needed {
        return Ok(());
    }
    let limit = limit() as usize;
    Err(format!(
        "too few file descriptors: RLIMIT_NOFILE is {limit}, which leaves {free} free (raise it with ulimit -n {})",
        limit + needed - free
    ))
}

/// If descriptors are scarce, makes `scan` use few.
pub fn fit(scan: Scan) -> Scan {
    match free() {
        PLENTY.. => scan,
        ..FOR_BPF if env_var("THRONG_READER").is_none() => scan.cores(1).reader(Reader::Proc),
        _ => scan.cores(1),
    }
}

/// Adds the limit to a message that reports `EMFILE`, whose text does not say which limit it means.
pub fn explain(mut message: String) -> String {
    let emfile = std::io::Error::from_raw_os_error(libc::EMFILE).to_string();
    if message.contains(&emfile) && !message.contains("RLIMIT_NOFILE") {
        message += &format!(" (RLIMIT_NOFILE is {}: raise it with ulimit -n)", limit());
    }
    message
}

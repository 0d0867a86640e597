//! Waiting for the next sample, for events, or for a signal to stop.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use libc::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::launch::signals;

#[derive(PartialEq, Eq)]
pub enum Wake {
    Due,
    Events,
    Stop,
}

/// A descriptor for the signals that stop the recorder.
pub struct Waiter(OwnedFd);

impl Waiter {
    /// Call it before any thread is started, since those inherit the mask of signals.
    pub fn new() -> io::Result<Self> {
        // A file that passes `RLIMIT_FSIZE` is then an error like a full disk.
        signals::set_ignored(SIGXFSZ, true);
        let stopping = [SIGHUP, SIGINT, SIGTERM]
            .into_iter()
            .filter(|&one| !signals::is_ignored(one));
        signals::descriptor(&Vec::from_iter(stopping)).map(Self)
    }

    pub fn wait(&self, due: Instant, events: Option<BorrowedFd<'_>>) -> Wake {
        loop {
            let left = due.saturating_duration_since(Instant::now());
            let all = [self.0.as_fd()].into_iter().chain(events);
            let mut all = Vec::from_iter(all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
            let ready = poll(&mut all, Timespec::try_from(left).ok().as_ref());
            if !all[0].revents().is_empty() {
                return Wake::Stop;
            } else if left.is_zero() || ready == Ok(0) {
                return Wake::Due;
            } else if ready.is_ok() {
                return Wake::Events;
            }
        }
    }
}

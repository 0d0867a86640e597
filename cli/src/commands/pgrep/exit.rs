//! Waiting for the exit of a task that is not a child.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use throng_scan::{Pid, State, Ticks};

use super::pidfd;
use crate::view::origin::Origin;
use crate::view::signal::Target;

/// How often a task that has no PID file descriptor is checked.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Returns once the task that had this ID and start time has exited, which it may already have. A
/// zombie has exited. A later task with the same ID is not waited for.
pub fn wait_for(origin: &Origin, pid: Pid, started: Ticks) -> Result<(), Errno> {
    // Open this first. If the task still has the ID afterwards, then this refers to it.
    let pidfd = pidfd::open(origin, pid);
    let result = Target::open_if_started_at(origin, pid, started).and_then(|target| match pidfd {
        Ok(pidfd) => {
            retry_on_intr(|| poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], None)).map(drop)
        }
        // There is no pidfd before Linux 5.3, under some seccomp filters, for a thread other than
        // the leader, or for the `/proc` of another PID namespace.
        Err(_) => check_until_exit(&target),
    });
    match result {
        Err(Errno::SRCH) => Ok(()),
        result => result,
    }
}

/// Reads the task's state until it is a zombie. It fails with `ESRCH` once the task is reaped.
fn check_until_exit(target: &Target) -> Result<(), Errno> {
    // A leader that exits before the other threads is a zombie while its process lives on.
    while !target.read_stat(|task| task.state == State::ZOMBIE && task.threads <= 1)? {
        std::thread::sleep(CHECK_INTERVAL);
    }
    Ok(())
}

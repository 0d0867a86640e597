//! Telling whether a signal was sent to this process alone or to its whole process group.
//!
//! The program is in the same group, so forwarding a signal that was sent to the group would
//! deliver it twice. `siginfo_t` does not say how a signal was addressed. So a second child, the
//! probe, stays in the group with every signal blocked. If the signal is pending there too, it was
//! sent to the group.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use libc::c_int;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::launch::helper::HelperProcess;
use crate::launch::{self, signals};

/// How long to wait for a second copy of a standard signal. timeout(1) signals its child and then
/// the whole group. A program that received both directly would see them merged into one.
const COALESCE_DELAY: Duration = Duration::from_millis(2);
/// How long to wait for the probe's reply. It sends none if it has been stopped.
const REPLY_TIMEOUT: Duration = Duration::from_millis(200);

/// The parent's handle to the probe. Dropping it kills and reaps the probe.
pub struct GroupProbe(HelperProcess);

impl GroupProbe {
    /// Forks the probe. Every signal must be blocked, and the process must be single-threaded.
    pub fn start() -> Option<Self> {
        let probe = Self(HelperProcess::start(serve_requests).ok()?);
        probe
            .0
            .socket
            .set_read_timeout(Some(REPLY_TIMEOUT))
            .ok()
            .map(|()| probe)
    }

    /// Whether the probe too has received `signal`, which this process has just accepted. For a
    /// standard signal, it first waits for [`COALESCE_DELAY`], and discards any second copy that
    /// has reached this process. Once the probe has failed to reply, the answer is always false.
    pub fn has_received(&mut self, signal: c_int) -> bool {
        if signal < libc::SIGRTMIN() {
            std::thread::sleep(COALESCE_DELAY);
            signals::take_pending(signal);
        }
        let mut reply = [0];
        let exchange = self
            .0
            .pid
            .ok_or(ErrorKind::NotConnected.into())
            .and_then(|_| self.0.socket.write_all(&[signal as u8]))
            .and_then(|()| self.0.socket.read_exact(&mut reply));
        // Kill a probe that does not reply in time: its late reply would be mistaken for the reply
        // to the next request.
        exchange.inspect_err(|_| self.kill_and_reap()).is_ok() && reply == [1]
    }

    /// Records that the caller has reaped `pid`. If that was the probe, its PID may be reused and
    /// must not be signalled again.
    pub fn forget_if_reaped(&mut self, pid: Pid) {
        self.0.pid.take_if(|own| *own == pid);
    }

    fn kill_and_reap(&mut self) {
        if let Some(pid) = self.0.pid.take() {
            let _ = (
                kill_process(pid, Signal::KILL),
                waitpid(Some(pid), WaitOptions::empty()),
            );
        }
    }
}

impl Drop for GroupProbe {
    fn drop(&mut self) {
        self.kill_and_reap();
    }
}

/// The probe's main loop. A request is one byte, a signal number. The reply is 1 if that signal was
/// pending, which clears it, and otherwise 0.
fn serve_requests(mut socket: UnixStream) {
    // If `pkill throng` matched the probe too, its signal would be mistaken for one to the group,
    // and not be forwarded.
    launch::change_process_name(c"signal witness");
    launch::close_inherited_descriptors();
    let mut signal = [0];
    while socket.read_exact(&mut signal).is_ok()
        && socket
            .write_all(&[signals::take_pending(signal[0].into()).into()])
            .is_ok()
    {}
}

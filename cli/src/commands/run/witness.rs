//! Telling a signal for this process from one for its whole group, which the program has had already.
//!
//! The kernel does not say which it was. So a child stays in the group with every signal blocked, and is asked.

use std::ffi::c_char;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use libc::c_int;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::launch::helper::HelperProcess;
use crate::launch::{self, signals};

/// `timeout` signals its child and then the group. Sent straight to the program, the two would be one.
const ECHO: Duration = Duration::from_millis(2);
/// It may have been stopped.
const PATIENCE: Duration = Duration::from_millis(200);

pub struct Witness(HelperProcess);

impl Witness {
    /// Every signal must be blocked, and the process must have one thread.
    pub fn start() -> Option<Self> {
        let witness = Self(HelperProcess::start(testify).ok()?);
        witness
            .0
            .line
            .set_read_timeout(Some(PATIENCE))
            .ok()
            .map(|()| witness)
    }

    pub fn has_seen(&mut self, signal: c_int) -> bool {
        if signal < libc::SIGRTMIN() {
            std::thread::sleep(ECHO);
            signals::take(signal);
        }
        let mut answer = [0];
        let asked = self
            .0
            .pid
            .ok_or(ErrorKind::NotConnected.into())
            .and_then(|_| self.0.line.write_all(&[signal as u8]))
            .and_then(|()| self.0.line.read_exact(&mut answer));
        // A late answer would be taken for that to the next question.
        asked.inspect_err(|_| self.dismiss()).is_ok() && answer == [1]
    }

    pub fn note_reaped(&mut self, pid: Pid) {
        self.0.pid.take_if(|own| *own == pid);
    }

    fn dismiss(&mut self) {
        if let Some(pid) = self.0.pid.take() {
            let _ = (
                kill_process(pid, Signal::KILL),
                waitpid(Some(pid), WaitOptions::empty()),
            );
        }
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.dismiss();
    }
}

fn testify(mut line: UnixStream) {
    take_another_name();
    launch::let_go_of_descriptors();
    let mut signal = [0];
    while line.read_exact(&mut signal).is_ok()
        && line
            .write_all(&[signals::take(signal[0].into()).into()])
            .is_ok()
    {}
}

/// A `pkill` that reached both this and its parent would look like a signal for the group.
fn take_another_name() {
    unsafe extern "C" {
        static program_invocation_name: *mut c_char;
    }
    let _ = rustix::thread::set_name(c"signal witness");
    let length = std::env::args_os().map(|word| word.len() + 1).sum();
    // SAFETY: the kernel lays the arguments out one after another, and they are not used again.
    unsafe { program_invocation_name.write_bytes(0, length) };
}

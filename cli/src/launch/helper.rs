//! A forked child that runs a closure, and talks to its parent over a socket pair.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, WaitOptions, waitpid};

/// The parent's handle to the child. Dropping it shuts the socket down, so that the child reads end
/// of file, and then waits for the child to exit.
pub struct HelperProcess {
    /// The child's PID, or `None` once it has been reaped.
    pub pid: Option<Pid>,
    /// The parent's end of the socket pair.
    pub socket: UnixStream,
}

impl HelperProcess {
    /// Forks a child that calls `body` with its end of the socket pair, and then exits. The calling
    /// process must be single-threaded.
    pub fn start(body: impl FnOnce(UnixStream)) -> io::Result<Self> {
        let (socket, child_socket) = UnixStream::pair()?;
        // SAFETY: callers are single-threaded, so the child inherits no lock held by another thread
        // and may run any code. It leaves by `_exit`, which runs none of the parent's destructors
        // or exit handlers.
        unsafe {
            match libc::fork() {
                -1 => Err(io::Error::last_os_error()),
                0 => {
                    drop(socket);
                    body(child_socket);
                    libc::_exit(0)
                }
                pid => Ok(Self {
                    pid: Pid::from_raw(pid),
                    socket,
                }),
            }
        }
    }
}

impl Drop for HelperProcess {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
        if let Some(pid) = self.pid {
            let _ = waitpid(Some(pid), WaitOptions::empty());
        }
    }
}

/// Blocks until the peer shuts the socket down or exits, and returns everything that it wrote.
pub fn read_until_eof(mut socket: &UnixStream) -> String {
    let mut text = String::new();
    let _ = socket.read_to_string(&mut text);
    text
}

//! A forked child that has a line to its parent.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use rustix::process::{Pid, WaitOptions, waitpid};

/// Dropping it hangs up, and waits for the child to end.
pub struct HelperProcess {
    /// Until it is reaped.
    pub pid: Option<Pid>,
    pub line: UnixStream,
}

impl HelperProcess {
    /// The child runs `body` and exits. The process must have one thread.
    pub fn start(body: impl FnOnce(UnixStream)) -> io::Result<Self> {
        let (line, other_end) = UnixStream::pair()?;
        // SAFETY: there is no other thread, and the child ends with `_exit`.
        unsafe {
            match libc::fork() {
                -1 => Err(io::Error::last_os_error()),
                0 => {
                    drop(line);
                    body(other_end);
                    libc::_exit(0)
                }
                pid => Ok(Self {
                    pid: Pid::from_raw(pid),
                    line,
                }),
            }
        }
    }
}

impl Drop for HelperProcess {
    fn drop(&mut self) {
        let _ = self.line.shutdown(Shutdown::Both);
        if let Some(pid) = self.pid {
            let _ = waitpid(Some(pid), WaitOptions::empty());
        }
    }
}

/// Returns all that is said, once the other end has hung up or died.
pub fn listen(mut line: &UnixStream) -> String {
    let mut said = String::new();
    let _ = line.read_to_string(&mut said);
    said
}

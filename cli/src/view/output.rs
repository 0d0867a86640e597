//! Writing to standard output and standard error.

use std::fmt;
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::process::ExitCode;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::stdio::stdout;
use throng_scan::{Pid, batches};

use super::{Failure, text};

/// The default of `fs.pipe-max-size`, which is the largest pipe buffer that an unprivileged user
/// can ask for.
const PIPE_BYTES: usize = 1 << 20;

/// An unbuffered writer that also works if another program has left the descriptor non-blocking.
#[derive(Clone, Copy)]
pub struct Descriptor<'a>(pub BorrowedFd<'a>);

impl Descriptor<'_> {
    /// Enlarges the kernel's buffer if the descriptor is a pipe and many rows are about to be
    /// written. With the default of 64 KiB, the writer and the reader would wake each other for
    /// every batch of rows.
    pub fn enlarge_pipe(self, rows: usize) -> Self {
        if rows >= batches::ROWS_PER_WORKER {
            let _ = rustix::pipe::fcntl_setpipe_size(self.0, PIPE_BYTES);
        }
        self
    }
}

impl Write for Descriptor<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(self.0, bytes) {
                Err(Errno::AGAIN) => {
                    let _ = rustix::event::poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None);
                }
                result => return Ok(result?),
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Converts an error from writing to standard output. `EPIPE` ends the command quietly.
pub fn write_failure(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
        _ => format!("cannot write the output: {error}").into(),
    }
}

/// Writes all of `bytes` to standard output.
pub fn write(bytes: &[u8]) -> Result<(), Failure> {
    Descriptor(stdout()).write_all(bytes).map_err(write_failure)
}

/// Writes a command's whole output, and returns success.
pub fn print(text: &str) -> Result<ExitCode, Failure> {
    write(text.as_bytes()).map(|()| ExitCode::SUCCESS)
}

/// Writes rows `0..count` to standard output in order, formatting them on several cores if there
/// are many.
///
/// Each worker thread calls `formatter` once, to get a closure that appends a range of rows to a
/// buffer. See [`batches::write_rows`].
pub fn write_rows<F>(count: usize, formatter: impl Fn() -> F + Sync) -> Result<(), Failure>
where
    F: FnMut(Range<usize>, &mut Vec<u8>),
{
    let out = Descriptor(stdout()).enlarge_pipe(count);
    batches::write_rows(count, formatter, |bytes| { out }.write_all(bytes)).map_err(write_failure)
}

/// Writes a line to standard error. If that fails, the error is ignored.
pub fn warn(message: impl fmt::Display) {
    let message = super::descriptors::explain(message.to_string());
    let line = text::sanitize_message(&format!("throng: {message}\n"));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Warns of each stuck process: one that a scan gave up on because a read of its `/proc` files
/// hung.
pub fn warn_of_stuck(pids: &[Pid]) {
    for pid in pids {
        warn(format_args!(
            "process {pid} is stuck: what could not be read of it is left out"
        ));
    }
}

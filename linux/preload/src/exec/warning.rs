//! Messages on standard error, written without allocating.

use std::fmt::{self, Write as _};
use std::io::Write as _;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::stdio::stderr;

/// The most bytes of one name that a message shows.
const MAX_NAME_BYTES: usize = 256;

/// A name from a user. It is shown with `?` for whatever a terminal could take as a command, and
/// only its end is shown if it is long.
pub struct Text<'a>(pub &'a [u8]);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (cut, shown) = self.0.split_at(self.0.len().saturating_sub(MAX_NAME_BYTES));
        if !cut.is_empty() {
            f.write_str("...")?;
        }
        for chunk in shown.utf8_chunks() {
            let invalid = chunk.invalid().iter().map(|_| '?');
            for character in chunk.valid().chars().chain(invalid) {
                f.write_char(if character.is_control() {
                    '?'
                } else {
                    character
                })?;
            }
        }
        Ok(())
    }
}

/// Writes one line, in one `write`.
pub fn write(message: fmt::Arguments<'_>) {
    let mut line = [0; 1_024];
    let mut rest = &mut line[..];
    let _ = writeln!(rest, "throng: {message}");
    let unused = rest.len();
    // Writing to a pipe with no reader would raise `SIGPIPE`, and the program would never start.
    let mut state = [PollFd::from_borrowed_fd(stderr(), PollFlags::empty())];
    if poll(&mut state, Some(&Timespec::default())) != Ok(1) {
        let _ =
            rustix::io::retry_on_intr(|| rustix::io::write(stderr(), &line[..line.len() - unused]));
    }
}

/// Warns that a program's calls may not reach the library. `cause` names the program.
pub fn bypass(cause: fmt::Arguments<'_>) {
    write(format_args!(
        "warning: {cause}, so its System V calls can bypass throng and reach the kernel \
         (throng run --strict makes such calls fail; --quiet hides this warning)"
    ));
}

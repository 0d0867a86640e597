//! The width and height of the output.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::stdio::{stderr, stdin, stdout};

use super::lists;
use super::options::{Headers, Options};

/// The width that is used when there is no limit.
pub const UNLIMITED: usize = 128 * 1024;
/// The minimum width under a single `w`.
const WIDE: usize = 132;

/// The size of the output, in cells.
#[derive(Clone, Copy)]
pub struct Screen {
    pub columns: usize,
    pub lines: usize,
}

impl Screen {
    /// Takes the size from the options, or else from `COLUMNS` and `LINES`, or else from the
    /// terminal. The width is unlimited by default if standard output is not a terminal. One `w`
    /// then raises the width to at least [`WIDE`], and two make it unlimited.
    pub fn new(options: &Options<'_>) -> Self {
        let is_terminal = rustix::termios::isatty(stdout());
        let needs_terminal_size = is_terminal || options.headers == Some(Headers::EachPage);
        let window = needs_terminal_size
            .then(Self::terminal_size)
            .flatten()
            .unwrap_or(Self {
                columns: 80,
                lines: 24,
            });

        let columns =
            (options.columns.or_else(|| size_from_env("COLUMNS"))).unwrap_or(if is_terminal {
                window.columns
            } else {
                UNLIMITED
            });
        Self {
            columns: match options.wide_count {
                0 => columns,
                1 => columns.max(WIDE),
                _ => UNLIMITED,
            },
            lines: options
                .lines
                .or_else(|| size_from_env("LINES"))
                .unwrap_or(window.lines),
        }
    }

    /// The window size of standard output, standard error, standard input or `/dev/tty`, whichever
    /// is the first to have one.
    fn terminal_size() -> Option<Self> {
        let size = |fd: BorrowedFd<'_>| {
            let size = rustix::termios::tcgetwinsize(fd).ok()?;
            let (columns, lines) = (size.ws_col.into(), size.ws_row.into());
            (columns > 0 && lines > 0).then_some(Self { columns, lines })
        };
        let standard = [stdout(), stderr(), stdin()].into_iter().find_map(size);
        standard.or_else(|| size(File::open("/dev/tty").ok()?.as_fd()))
    }
}

/// Reads a size from an environment variable, ignoring an invalid one.
fn size_from_env(name: &str) -> Option<usize> {
    let size = usize::try_from(lists::integer(std::env::var_os(name)?.as_bytes())?).ok()?;
    (1..UNLIMITED).contains(&size).then_some(size)
}

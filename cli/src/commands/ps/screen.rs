//! How wide and how tall the output may be.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;

use rustix::stdio::{stderr, stdin, stdout};

use super::lists;
use super::options::{Headers, Options};

/// The width that stands for no limit.
pub const UNLIMITED: usize = 128 * 1024;
/// What one `w` gives at least.
const WIDE: usize = 132;

#[derive(Clone, Copy)]
pub struct Screen {
    pub columns: usize,
    pub lines: usize,
}

impl Screen {
    pub fn of(options: &Options<'_>) -> Self {
        let is_terminal = rustix::termios::isatty(stdout());
        let matters = is_terminal || options.headers == Some(Headers::EachPage);
        let window = matters.then(Self::of_window).flatten().unwrap_or(Self {
            columns: 80,
            lines: 24,
        });

        let columns = (options.columns.or_else(|| variable("COLUMNS"))).unwrap_or(if is_terminal {
            window.columns
        } else {
            UNLIMITED
        });
        Self {
            columns: match options.widenings {
                0 => columns,
                1 => columns.max(WIDE),
                _ => UNLIMITED,
            },
            lines: options
                .lines
                .or_else(|| variable("LINES"))
                .unwrap_or(window.lines),
        }
    }

    fn of_window() -> Option<Self> {
        let size = |fd: BorrowedFd<'_>| {
            let size = rustix::termios::tcgetwinsize(fd).ok()?;
            let (columns, lines) = (size.ws_col.into(), size.ws_row.into());
            (columns > 0 && lines > 0).then_some(Self { columns, lines })
        };
        let standard = [stdout(), stderr(), stdin()].into_iter().find_map(size);
        standard.or_else(|| size(File::open("/dev/tty").ok()?.as_fd()))
    }
}

fn variable(name: &str) -> Option<usize> {
    let size = usize::try_from(lists::integer(std::env::var_os(name)?.as_bytes())?).ok()?;
    (1..UNLIMITED).contains(&size).then_some(size)
}

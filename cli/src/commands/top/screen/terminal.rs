//! The terminal: taking it over, waiting on it, drawing on it, and giving it back whatever happens.

use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{io, panic, ptr};

use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Span;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::stdio::{stdin, stdout};
use rustix::termios::{self, InputModes, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

use crate::launch::signals::{raise_unblocked, set_of};
use crate::view::{Failure, output};

/// The alternate screen, no cursor, no wrapping, and pastes in brackets; and the reverse.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?2004h";
const LEAVE: &[u8] = b"\x1b[0m\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?1049l";
const CLEAR: &[u8] = b"\x1b[0m\x1b[2J";

/// More cells than any real window has.
const MAX_CELLS: (u16, u16) = (1024, 512);

/// Those that would end or stop the process, and those after which the screen must be drawn again.
fn signals() -> Vec<i32> {
    use libc::*;
    // A process in the background must stop on the first two, and Rust's runtime has its own use for the last three.
    let others = [SIGTTIN, SIGTTOU, SIGCHLD, SIGURG, SIGPIPE, SIGSEGV, SIGBUS];
    (1..32)
        .chain(SIGRTMIN()..=SIGRTMAX())
        .filter(|signal| !others.contains(signal))
        .collect()
}

/// The modes to give back, while the terminal is taken.
static SAVED: Mutex<Option<Termios>> = Mutex::new(None);

pub enum Event {
    Input(Vec<u8>),
    FrameReady,
    Redraw,
    Timeout,
    /// The terminal has gone.
    End,
}

pub struct Terminal {
    signals: OwnedFd,
    /// What the screen shows. It is empty if that is unknown.
    shown: Buffer,
}

fn enter_raw_mode() -> Result<(), Failure> {
    let failed = |errno| format!("cannot set up the terminal: {}", io::Error::from(errno));
    let mut modes = termios::tcgetattr(stdin()).map_err(failed)?;
    let found = modes.clone();
    modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::IEXTEN;
    modes.input_modes -= InputModes::IXON;
    modes.special_codes[SpecialCodeIndex::VMIN] = 1;
    modes.special_codes[SpecialCodeIndex::VTIME] = 0;
    // In the background this stops the process, until it is brought to the front.
    termios::tcsetattr(stdin(), OptionalActions::Now, &modes).map_err(failed)?;
    SAVED
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .get_or_insert(found);
    output::write(ENTER)
}

fn restore() {
    if let Some(modes) = SAVED.lock().unwrap_or_else(PoisonError::into_inner).take() {
        let _ = output::write(LEAVE);
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &modes);
    }
}

impl Terminal {
    /// Call it before starting any thread, so that all of them leave the signals to it.
    pub fn enter() -> Result<Self, Failure> {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        if !termios::isatty(stdin()) || !termios::isatty(stdout()) || is_dumb {
            return Err(
                "the screen needs a terminal that can move its cursor, as both input and output (-b prints frames instead)"
                    .to_owned()
                    .into(),
            );
        }
        // Until this has returned, a process in the background must be open to signals.
        let _ = termios::tcdrain(stdin());
        let set = set_of(&signals());
        // SAFETY: the set is alive, and a descriptor that `signalfd` returns belongs to nobody else.
        let signals = unsafe {
            libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut());
            match libc::signalfd(-1, &set, libc::SFD_CLOEXEC) {
                -1 => {
                    return Err(
                        format!("cannot wait for signals: {}", io::Error::last_os_error()).into(),
                    );
                }
                fd => OwnedFd::from_raw_fd(fd),
            }
        };
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            restore();
            report(panic);
            // Whichever thread it was, the others must not draw on.
            std::process::abort();
        }));
        let terminal = Self {
            signals,
            shown: Buffer::default(),
        };
        enter_raw_mode().map(|()| terminal)
    }

    /// Waits for the user, or for `ready` to be readable.
    pub fn wait(
        &mut self,
        ready: BorrowedFd<'_>,
        timeout: Option<Duration>,
    ) -> Result<Event, Failure> {
        let input = stdin();
        let mut all = [
            PollFd::new(&self.signals, PollFlags::IN),
            PollFd::new(&input, PollFlags::IN),
            PollFd::new(&ready, PollFlags::IN),
        ];
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        match poll(&mut all, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => {
                return Err(format!("cannot wait for keys: {}", io::Error::from(errno)).into());
            }
        }
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        Ok(match all.map(|fd| !fd.revents().is_empty()) {
            [true, ..] => {
                let _ = rustix::io::read(&self.signals, &mut bytes);
                self.handle_signal(i32::from_ne_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]))?;
                Event::Redraw
            }
            [_, true, _] => match rustix::io::read(input, &mut bytes) {
                Ok(len @ 1..) => Event::Input(bytes[..len].into()),
                Err(Errno::INTR | Errno::AGAIN) => Event::Timeout,
                _ => Event::End,
            },
            [.., true] => Event::FrameReady,
            _ => Event::Timeout,
        })
    }

    fn handle_signal(&mut self, signal: i32) -> Result<(), Failure> {
        self.forget();
        match signal {
            libc::SIGWINCH => return Ok(()),
            // It may follow a `SIGSTOP`, during which a shell has set modes of its own.
            libc::SIGCONT => {}
            _ => {
                restore();
                raise_unblocked(signal);
            }
        }
        // In the background this stops the process again, and there `kill` must work.
        let set = set_of(&[libc::SIGHUP, libc::SIGINT, libc::SIGTERM]);
        // SAFETY: the set is alive.
        let mask = |how| unsafe { libc::pthread_sigmask(how, &set, ptr::null_mut()) };
        if termios::tcgetpgrp(stdin()).is_ok_and(|front| front != rustix::process::getpgrp()) {
            mask(libc::SIG_UNBLOCK);
            let _ = termios::tcdrain(stdin());
            mask(libc::SIG_BLOCK);
        }
        enter_raw_mode()
    }

    /// Gives the terminal back, with the text of the screen on it, but for the last line.
    pub fn leave_text(self) -> Result<(), Failure> {
        restore();
        let mut text = String::new();
        for row in self
            .shown
            .content
            .chunks(self.shown.area.width.max(1).into())
            .rev()
            .skip(1)
            .rev()
        {
            let mut cells = row.iter().map(|cell| cell.symbol());
            while let Some(symbol) = cells.next() {
                text += symbol;
                // A wide character hides the cell after it.
                cells
                    .by_ref()
                    .take(Span::raw(symbol).width().saturating_sub(1))
                    .for_each(drop);
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
        output::write(format!("{}\n", text.trim_end()).as_bytes())
    }

    /// Makes the next drawing a whole one.
    pub fn forget(&mut self) {
        self.shown = Buffer::default();
    }

    /// Writes the cells that `fill` makes different from those shown.
    pub fn draw(&mut self, fill: impl FnOnce(&mut Buffer)) -> Result<(), Failure> {
        let size = termios::tcgetwinsize(stdout())
            .ok()
            .map(|size| (size.ws_col, size.ws_row));
        let (width, height) = size
            .filter(|size| size.0 > 0 && size.1 > 0)
            .unwrap_or((80, 24));
        let mut next = Buffer::empty(Rect::new(
            0,
            0,
            width.min(MAX_CELLS.0),
            height.min(MAX_CELLS.1),
        ));
        let mut bytes = Vec::new();
        if self.shown.area != next.area {
            self.shown = next.clone();
            bytes.extend_from_slice(CLEAR);
        }
        fill(&mut next);
        let changes = self.shown.diff(&next);
        if !changes.is_empty() {
            CrosstermBackend::new(&mut bytes)
                .draw(changes.into_iter())
                .map_err(|error| error.to_string())?;
        }
        self.shown = next;
        output::write(&bytes)
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        restore();
    }
}

#[cfg(test)]
mod tests {
    use throng_testkit::{Rerun, VirtualTerminal};

    use super::*;

    #[test]
    fn a_panic_on_any_thread_gives_the_terminal_back_before_it_is_reported() {
        let Some(rerun) = Rerun::of(|| {
            let _terminal = Terminal::enter().unwrap();
            let _ = std::thread::spawn(|| panic!("on purpose")).join();
        }) else {
            return;
        };
        let mut window =
            VirtualTerminal::open(rerun.command(&["prlimit", "--core=0"]), 200, 50).unwrap();
        assert!(!window.end().success());
        assert!(
            window.used_alternate_screen()
                && window.is_restored()
                && window.text().contains("on purpose"),
            "{}",
            window.text()
        );
    }
}

//! The terminal: setting it up, waiting for input and signals, and drawing on it.
//!
//! The terminal's modes are restored on a normal exit, on a panic, and before any of the
//! [`handled_signals`] ends or stops the process.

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

/// Switches to the alternate screen, hides the cursor, turns off line wrapping, and turns on
/// bracketed paste.
const ENTER: &[u8] = b"\x1b[?1049h\x1b[?25l\x1b[?7l\x1b[?2004h";
/// Resets the text attributes, and undoes [`ENTER`].
const LEAVE: &[u8] = b"\x1b[0m\x1b[?2004l\x1b[?7h\x1b[?25h\x1b[?1049l";
/// Resets the text attributes, and clears the screen.
const CLEAR: &[u8] = b"\x1b[0m\x1b[2J";

/// The largest width and height to draw. They bound the memory that a bogus window size can cost.
const MAX_CELLS: (u16, u16) = (1024, 512);

/// The signals to receive through a signalfd: those that would end or stop the process, and those
/// after which the screen must be redrawn.
fn handled_signals() -> Vec<i32> {
    use libc::*;
    // `SIGTTIN` and `SIGTTOU` must still stop a background process. `SIGCHLD` and `SIGURG` are
    // ignored by default. Rust's runtime ignores `SIGPIPE`, and handles `SIGSEGV` and `SIGBUS` to
    // report stack overflows.
    let unhandled = [SIGTTIN, SIGTTOU, SIGCHLD, SIGURG, SIGPIPE, SIGSEGV, SIGBUS];
    (1..32)
        .chain(SIGRTMIN()..=SIGRTMAX())
        .filter(|signal| !unhandled.contains(signal))
        .collect()
}

/// The terminal's original modes, while they are changed. It is a static so that the panic hook can
/// restore them.
static SAVED_MODES: Mutex<Option<Termios>> = Mutex::new(None);

/// Why [`Terminal::wait`] returned.
pub enum Event {
    Input(Vec<u8>),
    /// The background scan has finished.
    FrameReady,
    /// A signal was handled and the process goes on, as after a resize of the window, or a stop.
    Redraw,
    /// Nothing is ready: the timeout has passed, or the wait or the read was interrupted.
    Timeout,
    /// The terminal has hung up.
    Hangup,
}

/// The terminal, in raw mode and on its alternate screen. Dropping this restores it.
pub struct Terminal {
    /// A signalfd for [`handled_signals`].
    signals: OwnedFd,
    /// What is on the screen now, or an empty buffer if that is unknown.
    shown: Buffer,
}

/// Turns off line buffering, echo and flow control, and switches to the alternate screen. Ctrl-C
/// and Ctrl-Z still send signals.
fn enter_raw_mode() -> Result<(), Failure> {
    let failed = |errno| format!("cannot set up the terminal: {}", io::Error::from(errno));
    let mut modes = termios::tcgetattr(stdin()).map_err(failed)?;
    let original = modes.clone();
    modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO | LocalModes::IEXTEN;
    modes.input_modes -= InputModes::IXON;
    modes.special_codes[SpecialCodeIndex::VMIN] = 1;
    modes.special_codes[SpecialCodeIndex::VTIME] = 0;
    // A background process is stopped here by `SIGTTOU`, until it is brought to the foreground.
    termios::tcsetattr(stdin(), OptionalActions::Now, &modes).map_err(failed)?;
    SAVED_MODES
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .get_or_insert(original);
    output::write(ENTER)
}

/// Undoes [`enter_raw_mode`]. It does nothing if the terminal is already restored.
fn restore() {
    if let Some(modes) = SAVED_MODES
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .take()
    {
        let _ = output::write(LEAVE);
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &modes);
    }
}

impl Terminal {
    /// Sets up the terminal. Call it before starting any thread, so that every thread inherits the
    /// signal mask and the signals reach only the signalfd.
    pub fn enter() -> Result<Self, Failure> {
        let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
        if !termios::isatty(stdin()) || !termios::isatty(stdout()) || is_dumb {
            return Err(
                "the screen needs a terminal that can move its cursor, as both input and output (-b prints frames instead)"
                    .to_owned()
                    .into(),
            );
        }
        // `tcdrain` stops a background process until it is brought to the foreground. Wait for that
        // before blocking signals, so that `kill` works in the meantime.
        let _ = termios::tcdrain(stdin());
        let set = set_of(&handled_signals());
        // SAFETY: both calls only read `set`, which is an initialized `sigset_t`, and the pointer
        // for the old mask may be null. `signalfd(-1, ..)` returns a new descriptor, which nothing
        // else owns.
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
            // Abort, because other threads would go on drawing on the restored terminal.
            std::process::abort();
        }));
        let terminal = Self {
            signals,
            shown: Buffer::default(),
        };
        enter_raw_mode().map(|()| terminal)
    }

    /// Waits until there is input, a signal arrives, `ready` is readable, or the timeout passes.
    pub fn wait(
        &mut self,
        ready: BorrowedFd<'_>,
        timeout: Option<Duration>,
    ) -> Result<Event, Failure> {
        let input = stdin();
        let mut fds = [
            PollFd::new(&self.signals, PollFlags::IN),
            PollFd::new(&input, PollFlags::IN),
            PollFd::new(&ready, PollFlags::IN),
        ];
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        match poll(&mut fds, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => {
                return Err(format!("cannot wait for keys: {}", io::Error::from(errno)).into());
            }
        }
        let mut bytes = [0; size_of::<libc::signalfd_siginfo>()];
        Ok(match fds.map(|fd| !fd.revents().is_empty()) {
            [true, ..] => {
                let _ = rustix::io::read(&self.signals, &mut bytes);
                // The first field of `signalfd_siginfo` is the signal's number.
                self.handle_signal(i32::from_ne_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]))?;
                Event::Redraw
            }
            [_, true, _] => match rustix::io::read(input, &mut bytes) {
                Ok(len @ 1..) => Event::Input(bytes[..len].into()),
                Err(Errno::INTR | Errno::AGAIN) => Event::Timeout,
                _ => Event::Hangup,
            },
            [.., true] => Event::FrameReady,
            _ => Event::Timeout,
        })
    }

    /// Handles a signal from the signalfd. For a signal that ends or stops the process, it restores
    /// the terminal and lets the signal take effect. If the process goes on, it sets the terminal
    /// up again.
    fn handle_signal(&mut self, signal: i32) -> Result<(), Failure> {
        self.invalidate();
        match signal {
            libc::SIGWINCH => return Ok(()),
            // This may follow a `SIGSTOP`, which cannot be caught. The shell will then have changed
            // the terminal's modes, so they must be set again.
            libc::SIGCONT => {}
            _ => {
                restore();
                raise_unblocked(signal);
            }
        }
        // If the process is now in the background, `tcdrain` stops it until it is in the
        // foreground. Unblock these signals for that time, so that `kill` works.
        let set = set_of(&[libc::SIGHUP, libc::SIGINT, libc::SIGTERM]);
        // SAFETY: the call only reads `set`, which is an initialized `sigset_t`, and the pointer
        // for the old mask may be null.
        let mask = |how| unsafe { libc::pthread_sigmask(how, &set, ptr::null_mut()) };
        if termios::tcgetpgrp(stdin())
            .is_ok_and(|foreground| foreground != rustix::process::getpgrp())
        {
            mask(libc::SIG_UNBLOCK);
            let _ = termios::tcdrain(stdin());
            mask(libc::SIG_BLOCK);
        }
        enter_raw_mode()
    }

    /// Restores the terminal, and prints the screen's text without its last line, so that the final
    /// frame of `-n` stays visible.
    pub fn exit_leaving_text(self) -> Result<(), Failure> {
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
                // A double-width character covers the next cell, so skip that.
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

    /// Makes the next [`draw`](Self::draw) clear the screen and repaint all of it.
    pub fn invalidate(&mut self) {
        self.shown = Buffer::default();
    }

    /// Has `fill` draw into an empty buffer, and writes only the cells that differ from the screen.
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
    fn a_panic_on_any_thread_restores_the_terminal_before_it_is_reported() {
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

//! Runs a full-screen program on a pseudo-terminal, and emulates the screen that a user would see.

use std::fs::File;
use std::io::{self, Read, Write};
use std::num::NonZero;
use std::os::fd::OwnedFd;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{LocalModes, tcgetattr};

use crate::launch::before_exec;
use crate::terminal::{open_pair, set_size};

/// How long to wait for output or an exit. It is far longer than any program takes to draw a screen.
const TIMEOUT: Duration = Duration::from_secs(60);

/// A program and its emulated terminal. Dropping it kills the program.
pub struct VirtualTerminal {
    master: File,
    /// The slave end. It is kept open so that its modes can be read after the program exits.
    terminal: OwnedFd,
    child: Child,
    emulator: vt100::Parser,
    /// Everything that has been read from the program.
    bytes: Vec<u8>,
}

fn cells(count: u16) -> NonZero<u16> {
    NonZero::new(count).expect("a terminal has at least one cell")
}

impl VirtualTerminal {
    /// Starts `command` as the leader of a session on a new terminal.
    pub fn open(mut command: Command, columns: u16, rows: u16) -> io::Result<VirtualTerminal> {
        let (master, terminal) = open_pair(columns, rows)?;
        command
            .stdin(terminal.try_clone()?)
            .stdout(terminal.try_clone()?)
            .stderr(terminal.try_clone()?);
        before_exec(command.env("TERM", "xterm"), || {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
        });
        Ok(VirtualTerminal {
            master: master.into(),
            terminal,
            child: command.spawn()?,
            emulator: vt100::Parser::new(cells(rows), cells(columns), 0),
            bytes: Vec::new(),
        })
    }

    /// The program's PID, in the caller's PID namespace.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Types these bytes.
    pub fn press(&mut self, keys: &str) {
        self.master
            .write_all(keys.as_bytes())
            .expect("write to the terminal");
    }

    /// Changes the terminal's size.
    pub fn resize(&mut self, columns: u16, rows: u16) {
        self.emulator
            .screen_mut()
            .set_size(cells(rows), cells(columns));
        set_size(&self.master, columns, rows).expect("resize the terminal");
    }

    /// Reads the program's next output. Returns false if none came within `timeout`.
    pub fn read(&mut self, timeout: Duration) -> bool {
        let timeout = Timespec::try_from(timeout).expect("a short time");
        if poll(
            &mut [PollFd::new(&self.master, PollFlags::IN)],
            Some(&timeout),
        ) != Ok(1)
        {
            return false;
        }
        let mut buffer = [0; 16 << 10];
        let len = self.master.read(&mut buffer).expect("read the terminal");
        self.emulator.process(&buffer[..len]);
        self.bytes.extend_from_slice(&buffer[..len]);
        true
    }

    /// Reads until `passes` accepts the text on the screen, and returns that text.
    ///
    /// # Panics
    /// If that has not happened after a minute.
    #[track_caller]
    pub fn until(&mut self, passes: impl Fn(&str) -> bool) -> String {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            // Read all pending output first, because one frame can take several writes.
            while self.read(Duration::ZERO) && Instant::now() < deadline {}
            let text = self.text();
            if passes(&text) {
                return text;
            }
            let left = deadline.saturating_duration_since(Instant::now());
            assert!(
                !left.is_zero() && self.read(left),
                "the screen never passed:\n{text}"
            );
        }
    }

    /// Like [`until`](Self::until), but waits for the screen to contain `wanted`.
    #[track_caller]
    pub fn until_it_shows(&mut self, wanted: &str) -> String {
        self.until(|text| text.contains(wanted))
    }

    /// What the screen shows, with a line for each row.
    pub fn text(&self) -> String {
        let screen = self.emulator.screen();
        screen
            .rows(0, screen.size().1.get())
            .map(|row| row.trim_end().to_owned() + "\n")
            .collect()
    }

    /// The screen's cells.
    pub fn screen(&self) -> &vt100::Screen {
        self.emulator.screen()
    }

    /// All of the program's output that has been read so far.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether the program has ever switched to the alternate screen.
    pub fn used_alternate_screen(&self) -> bool {
        self.bytes.windows(8).any(|bytes| bytes == b"\x1b[?1049h")
    }

    /// Whether the terminal is back in its normal state: canonical mode with echo, the main screen, a
    /// visible cursor and no bracketed paste.
    pub fn is_restored(&self) -> bool {
        let (screen, modes) = (
            self.screen(),
            tcgetattr(&self.terminal).expect("read the terminal's modes"),
        );
        modes
            .local_modes
            .contains(LocalModes::ICANON | LocalModes::ECHO)
            && !(screen.alternate_screen() || screen.hide_cursor() || screen.bracketed_paste())
    }

    /// Reads until the program has exited, and returns its status.
    ///
    /// # Panics
    /// If it is still running after a minute.
    #[track_caller]
    pub fn end(&mut self) -> ExitStatus {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let status = self.child.try_wait().expect("wait for the program");
            if !self.read(Duration::from_millis(20))
                && let Some(status) = status
            {
                return status;
            }
            assert!(
                Instant::now() < deadline,
                "the program never ended:\n{}",
                self.text()
            );
        }
    }
}

impl Drop for VirtualTerminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

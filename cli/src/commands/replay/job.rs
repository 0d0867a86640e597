//! Running the command as a job of its own.
//!
//! A PID namespace does not fence a process group. In its caller's, the command's `kill(0)` would reach live processes,
//! and snapshots are full of zeros. So it leads a group, and `replay` stands in for it toward the shell: it passes on
//! signals, lends it the terminal, and stops when it stops.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{SI_KERNEL, SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, c_int, pid_t};
use rustix::process::{self, Pid, WaitOptions, WaitStatus};

use crate::launch::signals::{self, Signals};

/// The controlling terminal, if there is one. With every signal blocked, these calls work from the background too.
#[derive(Clone, Copy)]
struct Terminal(Option<RawFd>);

impl Terminal {
    fn front(self) -> Option<pid_t> {
        // SAFETY: it takes no pointer.
        self.0.map(|fd| unsafe { libc::tcgetpgrp(fd) })
    }

    fn bring_to_front(self, group: pid_t) -> bool {
        // SAFETY: it takes no pointer.
        self.0
            .is_some_and(|fd| unsafe { libc::tcsetpgrp(fd, group) } == 0)
    }
}

struct Job {
    /// The command, and its group.
    leader: pid_t,
    own_group: pid_t,
    terminal: Terminal,
    /// Whether it is to be in front whenever `replay` is. Otherwise a pager beside it in a pipeline may need the terminal.
    wants_terminal: bool,
    has_terminal: bool,
}

fn send(target: pid_t, signal: c_int) {
    // SAFETY: it takes no pointer.
    unsafe { libc::kill(target, signal) };
}

/// Every signal must be blocked.
pub fn run(command: &mut Command, &before: &Signals) -> io::Result<WaitStatus> {
    let device = File::open("/dev/tty").ok();
    let terminal = Terminal(device.as_ref().map(File::as_raw_fd));
    // SAFETY: it takes nothing.
    let own_group = unsafe { libc::getpgrp() };
    let wants_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    let has_terminal = wants_terminal && terminal.front() == Some(own_group);
    // SAFETY: the closure makes only system calls.
    unsafe {
        command.process_group(0).pre_exec(move || {
            if has_terminal {
                terminal.bring_to_front(libc::getpid());
            }
            before.restore();
            Ok(())
        })
    };
    let mut job = Job {
        leader: 0,
        own_group,
        terminal,
        wants_terminal,
        has_terminal,
    };
    let status = command
        .spawn()
        .and_then(|child| job.follow(Pid::from_child(&child)));
    job.take_terminal_back();
    status
}

impl Job {
    fn follow(&mut self, child: Pid) -> io::Result<WaitStatus> {
        self.leader = child.as_raw_pid();
        loop {
            match process::waitpid(Some(child), WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
                Some((_, status)) => match status.stopping_signal() {
                    Some(signal) => self.heed_stop(signal),
                    None => return Ok(status),
                },
                None => match signals::next().map(|info| (info.si_signo, info.si_code)) {
                    None | Some((SIGCHLD, _)) => {}
                    Some((SIGCONT, _)) => self.resume(),
                    Some((signal, SI_KERNEL)) => send(-self.leader, signal),
                    Some((signal, _)) => send(self.leader, signal),
                },
            }
        }
    }

    fn is_in_front(&self) -> bool {
        self.terminal.front() == Some(self.own_group)
    }

    fn resume(&mut self) {
        self.has_terminal |=
            self.wants_terminal && self.is_in_front() && self.terminal.bring_to_front(self.leader);
        send(-self.leader, SIGCONT);
    }

    fn take_terminal_back(&mut self) -> bool {
        std::mem::take(&mut self.has_terminal) && self.terminal.bring_to_front(self.own_group)
    }

    fn heed_stop(&mut self, signal: c_int) {
        if let SIGTTIN | SIGTTOU = signal {
            self.wants_terminal = true;
            if self.is_in_front() {
                return self.resume();
            }
        }
        // Ctrl-Z reached the command alone, and the shell waits for the whole of its own job.
        if self.take_terminal_back() && signal == SIGTSTP {
            send(0, signal);
        }
        signals::undergo(signal);
        // If nobody could have continued this process, it did not stop.
        if signals::take(SIGCONT) || signal == SIGTSTP {
            self.resume();
        }
    }
}

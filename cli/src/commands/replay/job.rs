//! Running the command in a process group of its own, with job control.
//!
//! A process group can span PID namespaces. If the command stayed in its caller's group, calling
//! `kill` with PID 0 would signal real processes outside the sandbox. That is an easy mistake,
//! since a snapshot shows 0 for some IDs, such as the parent PID of PID 1.
//!
//! So the command leads a new group, which the shell knows nothing of. `replay` does job control
//! for that group: it forwards signals, makes the command's group the terminal's foreground group,
//! and stops when the command stops.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{SI_KERNEL, SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, c_int, pid_t};
use rustix::process::{self, Pid, WaitOptions, WaitStatus};

use crate::launch::signals::{self, SavedSignals};

/// The controlling terminal, if there is one. `SIGTTOU` is blocked, so `replay` can change the
/// terminal's foreground group even from the background.
#[derive(Clone, Copy)]
struct Terminal(Option<RawFd>);

impl Terminal {
    /// The terminal's foreground process group.
    fn foreground_group(self) -> Option<pid_t> {
        // SAFETY: `tcgetpgrp` takes only a descriptor, which `run` keeps open.
        self.0.map(|fd| unsafe { libc::tcgetpgrp(fd) })
    }

    /// Makes `group` the foreground process group, and returns whether that worked.
    fn set_foreground_group(self, group: pid_t) -> bool {
        // SAFETY: `tcsetpgrp` takes only integers, and `run` keeps the descriptor open.
        self.0
            .is_some_and(|fd| unsafe { libc::tcsetpgrp(fd, group) } == 0)
    }
}

/// The running command, and the state of job control for it.
struct Job {
    /// The command's PID, which is also its process group ID.
    leader: pid_t,
    /// The process group of `replay`, which is the job that the shell knows.
    own_group: pid_t,
    terminal: Terminal,
    /// Whether the command should be in the foreground whenever the shell puts `replay` there. This
    /// starts false unless standard input and output are both terminals, because in a pipeline a
    /// pager in `replay`'s group may need the terminal. It becomes true if the command stops on
    /// `SIGTTIN` or `SIGTTOU`.
    wants_terminal: bool,
    /// Whether `replay` has made the command's group the foreground group, and must undo that.
    has_terminal: bool,
}

/// kill(2): a negative `target` is a process group, and 0 is this process's own group.
fn send(target: pid_t, signal: c_int) {
    // SAFETY: `kill` takes only integers, and touches none of this process's memory.
    unsafe { libc::kill(target, signal) };
}

/// Starts the command and waits for it to exit. Every signal must be blocked.
pub fn run(command: &mut Command, &saved_signals: &SavedSignals) -> io::Result<WaitStatus> {
    let device = File::open("/dev/tty").ok();
    let terminal = Terminal(device.as_ref().map(File::as_raw_fd));
    // SAFETY: `getpgrp` has no arguments and cannot fail.
    let own_group = unsafe { libc::getpgrp() };
    let wants_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
    let has_terminal = wants_terminal && terminal.foreground_group() == Some(own_group);
    // SAFETY: the closure runs between `fork` and `exec`, where it must be async-signal-safe. It
    // only calls `getpid`, `tcsetpgrp`, `signal` and `pthread_sigmask`.
    unsafe {
        command.process_group(0).pre_exec(move || {
            if has_terminal {
                terminal.set_foreground_group(libc::getpid());
            }
            saved_signals.restore();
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
        .and_then(|child| job.supervise(Pid::from_child(&child)));
    job.reclaim_terminal();
    status
}

impl Job {
    /// Forwards signals and handles stops until the command exits.
    fn supervise(&mut self, child: Pid) -> io::Result<WaitStatus> {
        self.leader = child.as_raw_pid();
        loop {
            match process::waitpid(Some(child), WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
                Some((_, status)) => match status.stopping_signal() {
                    Some(signal) => self.handle_stop(signal),
                    None => return Ok(status),
                },
                None => match signals::wait().map(|info| (info.si_signo, info.si_code)) {
                    None | Some((SIGCHLD, _)) => {}
                    Some((SIGCONT, _)) => self.resume(),
                    // `SI_KERNEL` marks a signal from the terminal, such as Ctrl-C's. The terminal
                    // signals a whole process group, so forward it to the whole group.
                    Some((signal, SI_KERNEL)) => send(-self.leader, signal),
                    Some((signal, _)) => send(self.leader, signal),
                },
            }
        }
    }

    /// Whether `replay`'s own group is the terminal's foreground group.
    fn is_in_foreground(&self) -> bool {
        self.terminal.foreground_group() == Some(self.own_group)
    }

    /// Continues the command's group, in the foreground if the command wants the terminal and
    /// `replay` is in the foreground.
    fn resume(&mut self) {
        self.has_terminal |= self.wants_terminal
            && self.is_in_foreground()
            && self.terminal.set_foreground_group(self.leader);
        send(-self.leader, SIGCONT);
    }

    /// If the command was given the terminal, returns it to `replay`'s group. True if it did so.
    fn reclaim_terminal(&mut self) -> bool {
        std::mem::take(&mut self.has_terminal) && self.terminal.set_foreground_group(self.own_group)
    }

    /// Handles the command being stopped by `signal`. If the command stopped to use the terminal
    /// and `replay` is in the foreground, the command gets the terminal and continues. Otherwise
    /// `replay` stops too, for the shell to see.
    fn handle_stop(&mut self, signal: c_int) {
        if let SIGTTIN | SIGTTOU = signal {
            self.wants_terminal = true;
            if self.is_in_foreground() {
                return self.resume();
            }
        }
        // Ctrl-Z reached only the command's group. The shell waits until every process in its own
        // job has stopped, so stop the rest of the pipeline as well.
        if self.reclaim_terminal() && signal == SIGTSTP {
            // That reaches this process too. The shell may continue the job at once, which discards
            // the pending signal, whereas one that is raised after that would stop it for good.
            send(0, signal);
            signals::deliver_pending(signal);
        } else {
            signals::raise_unblocked(signal);
        }
        // A pending `SIGCONT` means that this process stopped and was continued. In an orphaned
        // process group the kernel discards `SIGTSTP`, so no `SIGCONT` will come, and the command
        // must not stay stopped either.
        if signals::take_pending(SIGCONT) || signal == SIGTSTP {
            self.resume();
        }
    }
}

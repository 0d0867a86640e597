//! Being the program's parent: passing signals on to it, and its status back.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use libc::{SIGCHLD, SIGSTOP, c_int};
use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions, WaitStatus};

use super::signals::{self, Signals, set_ignored, undergo};
use super::witness::Witness;

pub struct Ending {
    status: WaitStatus,
    /// Whether any lives on, if that is known.
    pub has_descendants: Option<bool>,
}

impl Ending {
    /// If a signal ended the program, the same ends this process, with no core of its own.
    pub fn pass_on(self) -> ExitCode {
        let Some(signal) = self.status.terminating_signal() else {
            return ExitCode::from(self.status.exit_status().unwrap_or_default() as u8);
        };
        let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
        set_ignored(signal, false);
        undergo(signal);
        ExitCode::from(128 + signal as u8)
    }
}

/// Orphans become this process's children, so it knows whether any descendant is left.
pub fn run(
    command: &mut Command,
    &before: &Signals,
    mut witness: Option<Witness>,
) -> io::Result<Ending> {
    let adopts_orphans = process::set_child_subreaper(Some(process::getpid())).is_ok();
    // SAFETY: the closure makes only system calls.
    unsafe {
        command.pre_exec(move || {
            // This is how `SIGKILL` is passed on.
            let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
            before.restore();
            Ok(())
        })
    };
    let child = Pid::from_child(&command.spawn()?);
    let_go_of_descriptors();
    let status = loop {
        match process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            Ok(Some((pid, status))) if pid == child => match status.stopping_signal() {
                Some(signal) => stop_too(signal),
                None => break status,
            },
            Ok(Some((pid, status))) => witness
                .iter_mut()
                .filter(|_| !status.stopped())
                .for_each(|witness| witness.note_reaped(pid)),
            _ => relay_one_signal(child, &mut witness),
        }
    };
    drop(witness);
    let has_children = loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            waited => break !matches!(waited, Err(Errno::CHILD)),
        }
    };
    Ok(Ending {
        status,
        has_descendants: adopts_orphans.then_some(has_children),
    })
}

/// So that a shell gets its terminal back. Elsewhere, whoever sent `SIGSTOP` would continue the program alone.
fn stop_too(signal: c_int) {
    let is_in_foreground = || {
        File::open("/dev/tty")
            .is_ok_and(|tty| rustix::termios::tcgetpgrp(tty) == Ok(process::getpgrp()))
    };
    if signal != SIGSTOP || is_in_foreground() {
        undergo(signal);
    }
}

/// So that a reader or writer at the other end sees the program close them.
pub fn let_go_of_descriptors() {
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        let _ = [
            rustix::stdio::dup2_stdin(&null),
            rustix::stdio::dup2_stdout(&null),
            rustix::stdio::dup2_stderr(&null),
        ];
    }
    close_others();
}

/// Those that were inherited. This process's own are all close-on-exec.
fn close_others() {
    let names = std::fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    for fd in names
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&fd: &c_int| fd > 2)
    {
        // SAFETY: nothing in this process owns a descriptor that lacks the flag.
        unsafe {
            if libc::fcntl(fd, libc::F_GETFD) == 0 {
                libc::close(fd);
            }
        }
    }
}

fn relay_one_signal(child: Pid, witness: &mut Option<Witness>) {
    let Some(info) = signals::next().filter(|info| info.si_signo != SIGCHLD) else {
        return;
    };
    let (signal, pid) = (info.si_signo, child.as_raw_pid());
    let was_for_group = witness
        .as_mut()
        .is_some_and(|witness| witness.has_seen(signal));
    // SAFETY: the members of the information are integers. The child is not reaped yet.
    unsafe {
        let is_its_own = info.si_code <= 0 && info.si_pid() == pid;
        match info.si_code {
            _ if is_its_own || (was_for_group && libc::getpgid(pid) == libc::getpgrp()) => 0,
            libc::SI_QUEUE => libc::sigqueue(pid, signal, info.si_value()),
            _ => libc::kill(pid, signal),
        };
    }
}

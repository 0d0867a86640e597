//! Being the program's parent: passing signals on to it, and its status back.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{SIGCHLD, SIGSTOP, c_int};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use super::witness::Witness;
use crate::launch::let_go_of_descriptors;
use crate::launch::signals::{self, Signals, undergo};

pub struct Ending {
    pub status: WaitStatus,
    /// Whether any lives on, if that is known.
    pub has_descendants: Option<bool>,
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

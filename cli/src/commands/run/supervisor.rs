//! Running the program as a child: forwarding signals to it, stopping when it stops, and collecting
//! its status.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{SIGCHLD, SIGSTOP, c_int};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use super::group_probe::GroupProbe;
use super::helper::{Helper, Orphaned};
use crate::launch::close_inherited_descriptors;
use crate::launch::signals::{self, SavedSignals, raise_unblocked};

/// How the program ended.
pub struct Outcome {
    pub status: WaitStatus,
    /// Whether any of its descendants may still be alive. If this process could not become a
    /// subreaper, it cannot rule that out.
    pub may_have_descendants: bool,
}

/// Starts the program and waits for it to exit. Every signal must be blocked.
///
/// This process becomes a child subreaper, so orphaned descendants become its children and it can
/// tell whether any is left.
pub fn run(
    command: &mut Command,
    &saved_signals: &SavedSignals,
    mut probe: Option<GroupProbe>,
    helper: &mut Option<Helper>,
) -> io::Result<Outcome> {
    let is_subreaper = process::set_child_subreaper(Some(process::getpid())).is_ok();
    // SAFETY: the closure runs between `fork` and `exec`, where it must be async-signal-safe. It
    // only stores to an atomic, and calls `prctl`, `getpid`, `signal` and `pthread_sigmask`.
    unsafe {
        command.pre_exec(move || {
            // `SIGKILL` cannot be caught and forwarded, so have the kernel kill the program when
            // this process dies.
            let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
            Orphaned::set_program(Some(process::getpid()));
            saved_signals.restore();
            Ok(())
        })
    };
    let spawned = command.spawn().or_else(|error| {
        // Under a tight limit on processes, the program gets the helper's place.
        let is_at_limit = error.kind() == io::ErrorKind::WouldBlock;
        helper
            .take_if(|_| is_at_limit)
            .ok_or(error)?
            .kill_and_reap();
        command.spawn()
    });
    let child = Pid::from_child(&spawned.inspect_err(|_| Orphaned::set_program(None))?);
    close_inherited_descriptors();
    let status = loop {
        match process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
            Ok(Some((pid, status))) if pid == child => match status.stopping_signal() {
                Some(signal) => stop_with_child(signal),
                None => break status,
            },
            // An adopted orphan, or the probe process (see `group_probe`).
            Ok(Some((pid, status))) => probe
                .iter_mut()
                .filter(|_| !status.stopped())
                .for_each(|probe| probe.forget_if_reaped(pid)),
            _ => forward_one_signal(child, &mut probe),
        }
    };
    Orphaned::set_program(None);
    // The probe process is a child too, and must not count as a descendant of the program. The
    // helper does not count, because `wait` overlooks it.
    drop(probe);
    let has_children = loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            waited => break !matches!(waited, Err(Errno::CHILD)),
        }
    };
    Ok(Outcome {
        status,
        may_have_descendants: has_children || !is_subreaper,
    })
}

/// Stops this process with the signal that stopped the program, so that the shell sees its job stop
/// and takes the terminal back.
///
/// The exception is `SIGSTOP` outside the terminal's foreground group. Its sender would later
/// continue only the program, and leave this process stopped.
fn stop_with_child(signal: c_int) {
    let is_in_foreground = || {
        File::open("/dev/tty")
            .is_ok_and(|tty| rustix::termios::tcgetpgrp(tty) == Ok(process::getpgrp()))
    };
    if signal != SIGSTOP || is_in_foreground() {
        raise_unblocked(signal);
    }
}

/// Waits for one signal and forwards it to the program. It does not forward `SIGCHLD`, a signal
/// that the program itself sent, or a signal that the program has also received as a member of the
/// process group.
fn forward_one_signal(child: Pid, probe: &mut Option<GroupProbe>) {
    let Some(info) = signals::wait().filter(|info| info.si_signo != SIGCHLD) else {
        return;
    };
    let (signal, pid) = (info.si_signo, child.as_raw_pid());
    let was_for_group = probe
        .as_mut()
        .is_some_and(|probe| probe.has_received(signal));
    // SAFETY: every member of the `siginfo_t` union is plain, initialized data, so any may be read.
    // The calls dereference no pointer. The child is not yet reaped, so `pid` still refers to it.
    unsafe {
        // `si_pid` is the sender only if a process sent the signal, which `si_code <= 0` means.
        let is_from_child = info.si_code <= 0 && info.si_pid() == pid;
        match info.si_code {
            _ if is_from_child || (was_for_group && libc::getpgid(pid) == libc::getpgrp()) => 0,
            libc::SI_QUEUE => libc::sigqueue(pid, signal, info.si_value()),
            _ => libc::kill(pid, signal),
        };
    }
}

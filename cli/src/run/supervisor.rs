//! Being the program's parent: passing signals on to it, and its status back.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::ptr::{null, null_mut};

use libc::{SIGCHLD, SIGHUP, SIGTSTP, SIGTTIN, SIGTTOU, c_int, sigset_t};
use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, Pid, WaitOptions, WaitStatus};

pub fn is_ignored(signal: c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: it only reads the action, for which zeros are valid too.
    unsafe {
        libc::sigaction(signal, null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

pub fn set_ignored(signal: c_int, is_ignored: bool) {
    // SAFETY: neither is a function.
    unsafe {
        libc::signal(
            signal,
            if is_ignored {
                libc::SIG_IGN
            } else {
                libc::SIG_DFL
            },
        )
    };
}

/// All signals, or just this one.
fn set_of(only: Option<c_int>) -> sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: either first call fills it in.
    unsafe {
        match only {
            Some(signal) => {
                libc::sigemptyset(set.as_mut_ptr()) | libc::sigaddset(set.as_mut_ptr(), signal)
            }
            None => libc::sigfillset(set.as_mut_ptr()),
        };
        set.assume_init()
    }
}

/// Returns the old mask.
fn mask(how: c_int, set: &sigset_t) -> sigset_t {
    let mut old = *set;
    // SAFETY: both sets outlive the call.
    unsafe { libc::sigprocmask(how, set, &mut old) };
    old
}

/// Has the signal act on this process.
fn undergo(signal: c_int) {
    // SAFETY: it takes no pointer.
    unsafe { libc::raise(signal) };
    mask(
        libc::SIG_SETMASK,
        &mask(libc::SIG_UNBLOCK, &set_of(Some(signal))),
    );
}

/// How things stood before every signal was blocked, which is how the program is to have them.
#[derive(Clone, Copy)]
pub struct Signals {
    mask: sigset_t,
    are_children_ignored: bool,
}

impl Signals {
    pub fn hold() -> Self {
        let are_children_ignored = is_ignored(SIGCHLD);
        set_ignored(SIGCHLD, false);
        Self {
            mask: mask(libc::SIG_BLOCK, &set_of(None)),
            are_children_ignored,
        }
    }
}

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
pub fn run(command: &mut Command, &before: &Signals) -> io::Result<Ending> {
    let adopts_orphans = process::set_child_subreaper(Some(process::getpid())).is_ok();
    // SAFETY: the closure makes only system calls.
    unsafe {
        command.pre_exec(move || {
            set_ignored(SIGCHLD, before.are_children_ignored);
            mask(libc::SIG_SETMASK, &before.mask);
            Ok(())
        })
    };
    let child = Pid::from_child(&command.spawn()?);
    // So that a reader or writer at the other end sees the program close them.
    if let Ok(null) = std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null")
    {
        let _ = [
            rustix::stdio::dup2_stdin(&null),
            rustix::stdio::dup2_stdout(&null),
            rustix::stdio::dup2_stderr(&null),
        ];
    }
    close_others();
    loop {
        let mut status = None;
        let has_children = loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, ended))) => status = status.or((pid == child).then_some(ended)),
                waited => break !matches!(waited, Err(Errno::CHILD)),
            }
        };
        if let Some(status) = status {
            return Ok(Ending {
                status,
                has_descendants: adopts_orphans.then_some(has_children),
            });
        }
        relay_one_signal(child);
    }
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

fn relay_one_signal(child: Pid) {
    let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
    // SAFETY: the pointers outlive the calls. Each member of the information is an integer, and was zeroed.
    unsafe {
        let signal = libc::sigtimedwait(&set_of(None), info.as_mut_ptr(), null_mut());
        let (info, child) = (info.assume_init(), child.as_raw_pid());
        // The terminal signals the whole group, and so does the program, if it signals this process at all.
        // But a hang-up goes to a session's leader alone, and a timer's signal to whoever inherited the timer.
        let is_ours_alone = match info.si_code {
            ..=0 => info.si_pid() != child,
            _ if signal == SIGHUP => process::getsid(None) == Ok(process::getpid()),
            _ => signal == libc::SIGALRM,
        };
        let has_left_group = || {
            libc::getpgid(child) != libc::getpgrp()
                && info.si_code == libc::SI_KERNEL
                && [libc::SIGINT, libc::SIGQUIT].contains(&signal)
        };
        match signal {
            -1 | SIGCHLD => {}
            _ if info.si_code == libc::SI_QUEUE && is_ours_alone => {
                _ = libc::sigqueue(child, signal, info.si_value())
            }
            _ if is_ours_alone || has_left_group() => _ = libc::kill(child, signal),
            _ => {}
        }
        if [SIGTSTP, SIGTTIN, SIGTTOU].contains(&signal) {
            undergo(signal);
        }
    }
}

//! Starts a program with unusual credentials, limits or namespaces.
//!
//! Each is set up between fork and exec, where only system calls are safe: nothing allocates.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags, open};
use rustix::mount::{MountFlags, mount};
use rustix::process::{Gid, Resource, Rlimit, Signal, Uid, WaitOptions};
use rustix::thread::{self, CapabilitySet, CapabilitySets, LinkNameSpaceType};

use crate::namespace::unshare;
use crate::seccomp::{SeccompAction, forbid};

/// Which `/proc` a program in a nested PID namespace finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NestedProc {
    /// The outer namespace's, left in place.
    Outer,
    /// Its own namespace's.
    Own,
}

/// Ways to start a [`Command`]. They apply in the order they are called, after `Command::uid`.
pub trait Launch {
    /// Ends it with `SIGALRM` after this long, so that a hang fails instead of waiting forever.
    fn time_limit(&mut self, seconds: u32) -> &mut Self;
    /// In a session of its own, with no controlling terminal.
    fn new_session(&mut self) -> &mut Self;
    /// As an ordinary user who holds `CAP_BPF` and `CAP_PERFMON` and nothing else.
    fn bpf_user(&mut self, id: u32) -> &mut Self;
    /// With this `RLIMIT_NPROC`, which applies to everyone but root.
    fn task_limit(&mut self, tasks: u64) -> &mut Self;
    /// With every `clone` failing as on a host that is out of PIDs. This applies to root too.
    fn out_of_pids(&mut self) -> &mut Self;
    /// With this system call failing with `ENOSYS`, as on a kernel that lacks it.
    fn without_syscall(&mut self, call: libc::c_long) -> &mut Self;
    /// In a time namespace whose boot clock is this far ahead.
    fn boot_clock_offset(&mut self, seconds: i64) -> &mut Self;
    /// As PID 1 of a nested PID namespace, under a parent that passes its exit status on.
    fn nested(&mut self, proc: NestedProc) -> &mut Self;
}

impl Launch for Command {
    fn time_limit(&mut self, seconds: u32) -> &mut Self {
        before_exec(self, move || {
            // SAFETY: takes no pointers.
            unsafe { libc::alarm(seconds) };
            Ok(())
        })
    }

    fn new_session(&mut self) -> &mut Self {
        before_exec(self, || Ok(rustix::process::setsid().map(drop)?))
    }

    fn bpf_user(&mut self, id: u32) -> &mut Self {
        before_exec(self, move || {
            let (uid, gid) = (Uid::from_raw(id), Gid::from_raw(id));
            let held = CapabilitySet::BPF | CapabilitySet::PERFMON;
            thread::set_keep_capabilities(true)?;
            thread::set_thread_groups(&[])?;
            thread::set_thread_res_gid(gid, gid, gid)?;
            thread::set_thread_res_uid(uid, uid, uid)?;
            let sets = CapabilitySets {
                effective: held,
                permitted: held,
                inheritable: held,
            };
            thread::set_capabilities(None, sets)?;
            for capability in held.iter() {
                thread::configure_capability_in_ambient_set(capability, true)?;
            }
            Ok(())
        })
    }

    fn task_limit(&mut self, tasks: u64) -> &mut Self {
        let limit = Rlimit {
            current: Some(tasks),
            maximum: Some(tasks),
        };
        before_exec(self, move || {
            Ok(rustix::process::setrlimit(Resource::Nproc, limit)?)
        })
    }

    fn out_of_pids(&mut self) -> &mut Self {
        before_exec(self, refuse_clone)
    }

    fn without_syscall(&mut self, call: libc::c_long) -> &mut Self {
        before_exec(self, move || {
            forbid(&[call], SeccompAction::Errno(libc::ENOSYS))
        })
    }

    fn boot_clock_offset(&mut self, seconds: i64) -> &mut Self {
        let offset = format!("boottime {seconds} 0");
        before_exec(self, move || {
            const CLONE_NEWTIME: libc::c_int = 0x80;
            unshare(CLONE_NEWTIME)?;
            let offsets = open(c"/proc/self/timens_offsets", OFlags::WRONLY, Mode::empty())?;
            rustix::io::write(offsets, offset.as_bytes())?;
            let time = open(
                c"/proc/self/ns/time_for_children",
                OFlags::RDONLY,
                Mode::empty(),
            )?;
            Ok(thread::move_into_link_name_space(
                time.as_fd(),
                Some(LinkNameSpaceType::Time),
            )?)
        })
    }

    fn nested(&mut self, proc: NestedProc) -> &mut Self {
        before_exec(self, move || {
            unshare(libc::CLONE_NEWPID | libc::CLONE_NEWNS)?;
            // SAFETY: this process has just been forked, so it has one thread.
            match unsafe { libc::fork() } {
                -1 => return Err(io::Error::last_os_error()),
                0 => {}
                _ => pass_on_exit_status(),
            }
            // The alarm of `time_limit` stays with the parent, so the program must die when the parent does.
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if proc == NestedProc::Own {
                mount(c"proc", c"/proc", c"proc", MountFlags::empty(), None)?;
            }
            Ok(())
        })
    }
}

/// `step` must make system calls and nothing else.
pub(crate) fn before_exec(
    command: &mut Command,
    step: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) -> &mut Command {
    // SAFETY: no step in this crate allocates or takes a lock.
    unsafe { command.pre_exec(step) }
}

fn pass_on_exit_status() -> ! {
    // `spawn` returns only when every copy of its close-on-exec pipe is closed.
    // SAFETY: this process uses no descriptor again.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    let ended = rustix::process::wait(WaitOptions::empty()).ok().flatten();
    let code = ended.and_then(|(_, status)| status.exit_status());
    // SAFETY: ends the process without running the parent's exit handlers.
    unsafe { libc::_exit(code.unwrap_or(255)) }
}

fn refuse_clone() -> io::Result<()> {
    forbid(
        &[libc::SYS_clone, libc::SYS_clone3],
        SeccompAction::Errno(libc::EAGAIN),
    )
}

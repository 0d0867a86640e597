//! Starts a program with unusual credentials, limits or namespaces.
//!
//! These are set up between fork and exec, where it is not safe to allocate memory or take a lock.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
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
    /// The parent PID namespace's `/proc`, left in place.
    Outer,
    /// A new mount, which shows the nested namespace.
    Own,
}

/// Extra settings for a [`Command`]. They are applied in the child, in the order they were called, and
/// after the change of user that `Command::uid` asks for.
pub trait Launch {
    /// Kills the program with `SIGALRM` after this long, so that a hang fails the test.
    fn time_limit(&mut self, seconds: u32) -> &mut Self;
    /// Runs the program in a session of its own, with no controlling terminal.
    fn new_session(&mut self) -> &mut Self;
    /// Runs the program with `directory` as its root and working directory. The program's path is
    /// resolved in there.
    fn change_root(&mut self, directory: &Path) -> &mut Self;
    /// Runs the program with `id` as its uid and gid, and with only the capabilities `CAP_BPF` and
    /// `CAP_PERFMON`.
    fn bpf_user(&mut self, id: u32) -> &mut Self;
    /// Runs the program without these capabilities, even as root.
    fn without_capabilities(&mut self, capabilities: CapabilitySet) -> &mut Self;
    /// Runs the program in a Landlock domain, from which no task outside can be traced. The domain
    /// forbids nothing else but making block devices.
    fn in_landlock_domain(&mut self) -> &mut Self;
    /// Sets `RLIMIT_NPROC`, which applies to everyone but root.
    fn task_limit(&mut self, tasks: u64) -> &mut Self;
    /// Sets the soft and the hard `RLIMIT_NOFILE`.
    fn descriptor_limit(&mut self, descriptors: u64) -> &mut Self;
    /// Makes every `clone` fail with `EAGAIN`, as on a host that is out of PIDs. This applies to root
    /// too.
    fn out_of_pids(&mut self) -> &mut Self;
    /// Makes this system call fail with `ENOSYS`, as on a kernel that lacks it.
    fn without_syscall(&mut self, call: libc::c_long) -> &mut Self;
    /// Runs the program in a time namespace whose `CLOCK_BOOTTIME` is this far ahead.
    fn boot_clock_offset(&mut self, seconds: i64) -> &mut Self;
    /// Runs the program as PID 1 of a nested PID namespace. The process that `spawn` returns is the
    /// program's parent, which waits for it and exits with the same code.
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

    fn change_root(&mut self, directory: &Path) -> &mut Self {
        self.current_dir(directory);
        before_exec(self, || Ok(rustix::process::chroot(c".")?))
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

    fn without_capabilities(&mut self, capabilities: CapabilitySet) -> &mut Self {
        before_exec(self, move || {
            let mut each = capabilities.iter();
            Ok(each.try_for_each(thread::remove_capability_from_bounding_set)?)
        })
    }

    fn in_landlock_domain(&mut self) -> &mut Self {
        /// The first member of `struct landlock_ruleset_attr`: `LANDLOCK_ACCESS_FS_MAKE_BLOCK`.
        static HANDLED: u64 = 1 << 11;
        before_exec(self, || {
            // SAFETY: the pointer is to 8 bytes that the kernel only reads.
            let result = unsafe {
                let rules = libc::syscall(libc::SYS_landlock_create_ruleset, &HANDLED, 8, 0);
                libc::syscall(libc::SYS_landlock_restrict_self, rules, 0)
            };
            if result == 0 {
                Ok(())
            } else {
                Err(io::Error::last_os_error())
            }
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

    fn descriptor_limit(&mut self, descriptors: u64) -> &mut Self {
        let limit = Rlimit {
            current: Some(descriptors),
            maximum: Some(descriptors),
        };
        before_exec(self, move || {
            Ok(rustix::process::setrlimit(Resource::Nofile, limit)?)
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

/// Runs `step` in the child, between fork and exec. `step` must not allocate or take a lock.
pub(crate) fn before_exec(
    command: &mut Command,
    step: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) -> &mut Command {
    // SAFETY: no step in this crate allocates or takes a lock.
    unsafe { command.pre_exec(step) }
}

/// Waits for this process's only child, and exits with its exit code, or with 255 if it was killed.
fn pass_on_exit_status() -> ! {
    // The test's call to `spawn` returns only when every copy of its close-on-exec pipe is closed,
    // and this process never execs.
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

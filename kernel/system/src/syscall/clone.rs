//! `clone`, `clone3`, `fork` and `vfork`.

use core::mem::offset_of;

use linux_raw_sys::errno::{E2BIG, EINVAL};
use linux_raw_sys::general::{self as linux, clone_args};

use super::layout::{int_at, long_at};
use super::numbers::Name;
use super::process::HOST_NAMESPACES;
use super::{Arch, Call, Context, Errno, Outcome, Pidfd, Restart, Result, ensure, value};
use crate::flags::{
    CLONE_NEWUSER, CLONE_PARENT, CLONE_SIGHAND, CLONE_THREAD, CLONE_VM, CSIGNAL, SIGCHLD,
};
use crate::thread::Call as Pending;
use crate::{Error, Host, PendingClone, Pid};

/// `MAX_PID_NS_LEVEL`.
const MAX_CHOSEN_PIDS: usize = 32;
const CLONE_VFORK: u64 = linux::CLONE_VFORK as u64;
const CLONE_PIDFD: u64 = linux::CLONE_PIDFD as u64;
const CLONE_PARENT_SETTID: u64 = linux::CLONE_PARENT_SETTID as u64;

/// The arguments of any call that creates a task, like Linux's `kernel_clone_args`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CloneArgs {
    /// The `CLONE_*` flags, without the exit signal.
    pub flags: u64,
    /// The signal that the parent gets when the task exits, or 0.
    pub exit_signal: u8,
    /// The new thread's stack pointer, or 0 for the caller's.
    pub stack: u64,
    /// For `CLONE_SETTLS`.
    pub tls: u64,
    /// The address for `CLONE_CHILD_SETTID`. This layer handles `CLONE_CHILD_CLEARTID`.
    pub child_tid: u64,
    /// The descriptor for `CLONE_INTO_CGROUP`.
    pub cgroup: u64,
    parent_tid: u64,
    pidfd: u64,
}

impl CloneArgs {
    fn has(&self, flags: impl Into<u64>) -> bool {
        self.flags & flags.into() != 0
    }

    fn of_clone(arch: Arch, [flags, stack, parent_tid, fourth, fifth, _]: [u64; 6]) -> Self {
        // The others have `CONFIG_CLONE_BACKWARDS`.
        let (child_tid, tls) = if arch == Arch::X86_64 {
            (fourth, fifth)
        } else {
            (fifth, fourth)
        };
        Self {
            flags: u64::from(flags as u32) & !CSIGNAL,
            exit_signal: flags as u8,
            stack,
            tls,
            child_tid,
            cgroup: 0,
            parent_tid,
            pidfd: parent_tid,
        }
    }

    /// The checks of Linux's `kernel_clone` and `copy_process` that [`Kernel`](crate::Kernel) does not make.
    fn check(&self) -> Result<()> {
        let conflicts = [
            (CLONE_PIDFD, u64::from(linux::CLONE_DETACHED) | CLONE_THREAD),
            (
                u64::from(linux::CLONE_NEWNS) | CLONE_NEWUSER,
                linux::CLONE_FS.into(),
            ),
            (CLONE_NEWUSER, CLONE_THREAD),
        ];
        let shares_address =
            self.has(CLONE_PIDFD) && self.has(CLONE_PARENT_SETTID) && self.pidfd == self.parent_tid;
        ensure(
            !shares_address
                && !conflicts
                    .iter()
                    .any(|&(one, other)| self.has(one) && self.has(other)),
            EINVAL,
        )
    }
}

fn failed(error: Error) -> Result {
    match error {
        Error::Interrupted => Ok(Outcome::Interrupted(Restart::IfRequested)),
        _ => Err(error.into()),
    }
}

impl<H: Host, C: Context<H>> Call<'_, H, C> {
    pub(super) fn clone(&mut self, name: Name, registers: [u64; 6]) -> Result {
        if self.task.0.blocked_in() == Some(Pending::Vfork) {
            return Ok(self.wait_for_vfork());
        }
        let (arch, mut pids) = (self.context.arch(), [Pid(0); MAX_CHOSEN_PIDS]);
        let (args, count) = match name {
            Name::fork => (CloneArgs::of_clone(arch, [SIGCHLD, 0, 0, 0, 0, 0]), 0),
            Name::vfork => (
                CloneArgs::of_clone(arch, [CLONE_VFORK | CLONE_VM | SIGCHLD, 0, 0, 0, 0, 0]),
                0,
            ),
            Name::clone => (CloneArgs::of_clone(arch, registers), 0),
            _ => self.read_clone3(registers[0], registers[1], &mut pids)?,
        };
        args.check()?;
        ensure(
            !args.has(HOST_NAMESPACES & !self.context.namespaces()),
            EINVAL,
        )?;
        let (kernel, task, data) = (self.kernel, self.task, self.context.new_thread(&args)?);
        let flags = args.flags & !CSIGNAL | u64::from(args.exit_signal);
        let begun = self.with_memory_locked(|context| {
            let pending = kernel.begin_clone_with_pids(task, flags, &pids[..count], data)?;
            Ok((context.prepare_thread(pending.task(), &args), pending))
        });
        let (prepared, pending) = match begun {
            Ok(begun) => begun,
            Err(error) => return failed(error),
        };
        let tid = pending.tid_for_creator().0;
        let pidfd = match prepared.and_then(|()| self.prepare(&pending, &args)) {
            Ok(pidfd) => pidfd,
            Err(errno) => {
                kernel.abort_clone(pending);
                return Err(errno);
            }
        };
        let child = match kernel.commit_clone(pending) {
            Ok(child) => child,
            Err(error) => {
                pidfd.inspect(|&descriptor| self.context.close(descriptor));
                return failed(error);
            }
        };
        if args.has(CLONE_PARENT_SETTID) {
            // As on Linux, a fault is ignored.
            _ = self.context.write(args.parent_tid, &tid.to_le_bytes());
        }
        if args.has(CLONE_VFORK) {
            let mut resources = task.0.own_resources();
            (
                resources.for_syscalls.vfork_child,
                resources.for_syscalls.is_vfork_done,
            ) = (tid, false);
            drop(resources);
            child.0.own_resources().vfork_parent = Some(task.clone());
        }
        self.context.start_thread(child, &args);
        Ok(if args.has(CLONE_VFORK) {
            self.wait_for_vfork()
        } else {
            value(tid)
        })
    }

    /// Does what must come before the commit, and returns any pidfd.
    fn prepare(&mut self, pending: &PendingClone<H>, args: &CloneArgs) -> Result<Option<i32>> {
        if args.has(linux::CLONE_CHILD_CLEARTID) {
            pending
                .task()
                .0
                .own_resources()
                .for_syscalls
                .clear_child_tid = args.child_tid;
        }
        if !args.has(CLONE_PIDFD) {
            return Ok(None);
        }
        let descriptor = self
            .context
            .add_pidfd(Pidfd::new(pending.task().process(), false))?;
        (self.context.write(args.pidfd, &descriptor.to_le_bytes()))
            .inspect_err(|_| self.context.close(descriptor))?;
        Ok(Some(descriptor))
    }

    /// Only being killed ends this wait early.
    fn wait_for_vfork(&mut self) -> Outcome {
        let (own, resources) = (&self.task.0, self.task.0.resources.lock());
        let is_over = resources.for_syscalls.is_vfork_done || own.is_killed();
        own.clear_interrupt();
        own.set_blocked_in((!is_over).then_some(Pending::Vfork));
        if is_over {
            value(resources.for_syscalls.vfork_child)
        } else {
            Outcome::BlockedKillable
        }
    }

    /// Reads and checks a `struct clone_args`, as Linux's `copy_clone_args_from_user` and `clone3_args_valid`.
    /// It also returns how many `pids` it has filled.
    fn read_clone3(
        &mut self,
        address: u64,
        size: u64,
        pids: &mut [Pid; MAX_CHOSEN_PIDS],
    ) -> Result<(CloneArgs, usize)> {
        ensure(size <= H::PAGE_BYTES as u64, E2BIG)?;
        ensure(size >= linux::CLONE_ARGS_SIZE_VER0.into(), EINVAL)?;
        let mut bytes = [0; size_of::<clone_args>()];
        // A later version of the structure will do, if its new members are all zeros.
        for offset in (bytes.len() as u64..size).step_by(64) {
            let rest = &mut [0; 64][..(size - offset).min(64) as usize];
            self.context.read(address.wrapping_add(offset), rest)?;
            ensure(rest.iter().all(|&byte| byte == 0), E2BIG)?;
        }
        let known = bytes.len().min(size as usize);
        self.context.read(address, &mut bytes[..known])?;
        macro_rules! member {
            ($name:ident) => {
                long_at(&bytes, offset_of!(clone_args, $name))
            };
        }
        let (count, stack_size) = (member!(set_tid_size), member!(stack_size));
        ensure(
            count <= MAX_CHOSEN_PIDS as u64 && (count == 0) == (member!(set_tid) == 0),
            EINVAL,
        )?;
        let args = CloneArgs {
            flags: member!(flags),
            exit_signal: (member!(exit_signal).try_into().ok())
                .filter(|&it| it <= crate::signals::MAX_SIGNAL)
                .ok_or(Errno::INVALID)?,
            stack: (member!(stack).checked_add(stack_size)).ok_or(Errno::INVALID)?,
            tls: member!(tls),
            child_tid: member!(child_tid),
            cgroup: member!(cgroup),
            parent_tid: member!(parent_tid),
            pidfd: member!(pidfd),
        };
        let has_cgroup =
            args.cgroup <= i32::MAX as u64 && size >= linux::CLONE_ARGS_SIZE_VER2.into();
        ensure(has_cgroup || !args.has(linux::CLONE_INTO_CGROUP), EINVAL)?;
        let list = &mut [0; 4 * MAX_CHOSEN_PIDS][..4 * count as usize];
        if count > 0 {
            self.context.read(member!(set_tid), list)?;
        }
        (pids.iter_mut().zip(list.chunks(4))).for_each(|(pid, bytes)| *pid = Pid(int_at(bytes, 0)));

        let unused = u64::from(linux::CLONE_DETACHED) | CSIGNAL & !u64::from(linux::CLONE_NEWTIME);
        let allowed =
            (u64::from(u32::MAX) | linux::CLONE_CLEAR_SIGHAND | linux::CLONE_INTO_CGROUP) & !unused;
        let is_inconsistent = (args.has(CLONE_SIGHAND) && args.has(linux::CLONE_CLEAR_SIGHAND))
            || (args.has(CLONE_THREAD | CLONE_PARENT) && args.exit_signal != 0)
            || (member!(stack) == 0) != (stack_size == 0);
        ensure(!args.has(!allowed) && !is_inconsistent, EINVAL).map(|()| (args, count as usize))
    }
}

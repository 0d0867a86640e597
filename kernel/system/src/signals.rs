//! `kill`, and job control. The host handles dispositions, masks and delivery.

use crate::error::{INVALID, NOT_FOUND, NOT_PERMITTED, Result, ensure};
use crate::events::SIGCONT;
use crate::kernel::TableHost;
use crate::task::{GroupHandle, Process, Target, Thread};
use crate::{Capability, Host, Kernel, Pid, Signal, Task, Tid};

pub const SIGKILL: u8 = 9;
const SIGSTOP: u8 = 19;
pub const MAX_SIGNAL: u8 = 64;

const SI_USER: i32 = 0;
const SI_TKILL: i32 = -6;

fn parse_signal(signal: i32) -> Result<u8> {
    u8::try_from(signal)
        .ok()
        .filter(|&number| number <= MAX_SIGNAL)
        .ok_or(INVALID)
}

/// Builds the signal that `receiver` gets. Returns `None` for signal 0, and for `SIGKILL` or
/// `SIGSTOP` sent to an init from its own namespace.
fn make_signal<H: Host>(
    sender: Thread<'_, TableHost<H>>,
    receiver: Process<'_, TableHost<H>>,
    number: u8,
    code: i32,
) -> Option<Signal> {
    let namespace = receiver.namespace();
    let is_immune = matches!(number, SIGKILL | SIGSTOP)
        && namespace == sender.namespace()
        && namespace.init() == Some(receiver);
    (number != 0 && !is_immune).then(|| Signal {
        number,
        code,
        pid: sender.process().pid_in(namespace),
        uid: sender.user().0,
        status: 0,
    })
}

impl<H: Host> Kernel<H> {
    /// `kill`, with the system call's arguments and permission checks, as Linux's
    /// `kill_something_info`. This crate carries out `SIGKILL` itself, and passes other signals to
    /// [`Host::signal`]. An init ignores `SIGKILL` and `SIGSTOP` from its own namespace.
    pub fn kill(&self, task: &Task<H>, pid: i32, signal: i32) -> Result<()> {
        self.kill_target(task, Target::from_raw(pid)?, signal)
    }

    /// Like [`kill`](Self::kill), for any target, such as the [process](Task::process) of a pidfd.
    pub fn kill_target(&self, task: &Task<H>, target: Target, signal: i32) -> Result<()> {
        self.update_table(|table| {
            let (sender, targets) = (
                table.thread(task.handle_unless_exiting()?)?,
                table.kill_targets(task.handle_unless_exiting()?, target)?,
            );
            let number = parse_signal(signal)?;
            // As on Linux, `kill(-1, ..)`, which is `Target::Any`, succeeds even if permission is
            // denied for every process.
            let mut has_succeeded = target == Target::Any;
            for process in
                targets.filter(|process| self.may_signal(sender, process.leader(), number))
            {
                has_succeeded = true;
                make_signal(sender, process, number, SI_USER)
                    .inspect(|&signal| self.send(process, signal));
            }
            ensure(has_succeeded, NOT_PERMITTED)
        })
    }

    /// `tgkill`, or `tkill` if `pid` is `None`, as Linux's `do_tkill`. It returns the target thread
    /// and the signal, which the host must queue for that thread. It returns `None` if there is
    /// nothing to queue: for signal 0, for `SIGKILL` (which this call carries out itself), and for
    /// `SIGSTOP` sent to an init from its own namespace.
    pub fn tgkill(
        &self,
        task: &Task<H>,
        pid: Option<Pid>,
        tid: Tid,
        signal: i32,
    ) -> Result<Option<(Task<H>, Signal)>> {
        self.update_table(|table| {
            let sender = table.thread(task.handle_unless_exiting()?)?;
            let thread = sender.namespace().thread(tid)?;
            ensure(
                pid.is_none_or(|pid| pid == thread.process().pid_in(sender.namespace())),
                NOT_FOUND,
            )?;
            let number = parse_signal(signal)?;
            ensure(self.may_signal(sender, thread, number), NOT_PERMITTED)?;
            Ok(
                match make_signal(sender, thread.process(), number, SI_TKILL) {
                    Some(Signal {
                        number: SIGKILL, ..
                    }) => {
                        self.queue_kill(thread.process());
                        None
                    }
                    signal => signal.map(|signal| (thread.data().clone(), signal)),
                },
            )
        })
    }

    /// Sends a signal from the kernel to each member of a process group, as a terminal does with
    /// Linux's `kill_pgrp`.
    pub fn signal_group(&self, group: GroupHandle, number: u8) -> Result<()> {
        ensure((1..=MAX_SIGNAL).contains(&number), INVALID)?;
        self.update_table(|table| {
            table
                .group(group)?
                .members()
                .for_each(|member| self.send(member, Signal::new(number)));
            Ok(())
        })
    }

    /// Kills the thread's process with `SIGKILL` and no permission check, as the OOM killer would.
    /// Linear in the process's threads.
    pub fn force_kill(&self, task: &Task<H>) -> Result<()> {
        Ok(self.update_table(|table| {
            table
                .process(task.process())
                .map(|process| self.queue_kill(process))
        })?)
    }

    /// Records that `signal` has stopped all the threads of `task`'s process, and notifies its
    /// parent.
    pub fn stop(&self, task: &Task<H>, signal: u8) -> Result<()> {
        Ok(self.update_table(|table| {
            table.stop(task.0.process.handle, signal, |event| {
                self.handle_event(event)
            })
        })?)
    }

    /// Records that `SIGCONT` has resumed `task`'s process, and notifies its parent.
    pub fn resume(&self, task: &Task<H>) -> Result<()> {
        Ok(self.update_table(|table| {
            table.resume(task.0.process.handle, |event| self.handle_event(event))
        })?)
    }

    /// Sets whether the process's children are reaped without a wait, as when it ignores `SIGCHLD`.
    /// Call it after `sigaction`. A new process starts with `false`, so call it for a child that
    /// inherits the setting. An exec keeps the value, so pass `false` after an exec that clears
    /// `SA_NOCLDWAIT`.
    pub fn set_auto_reap(&self, task: &Task<H>, is_automatic: bool) -> Result<()> {
        task.handle_unless_exiting()?;
        Ok(self
            .table
            .lock()
            .set_auto_reap(task.0.process.handle, is_automatic)?)
    }

    /// The permission check of kill(2), as Linux's `check_kill_permission`.
    fn may_signal(
        &self,
        sender: Thread<'_, TableHost<H>>,
        receiver: Thread<'_, TableHost<H>>,
        number: u8,
    ) -> bool {
        let process = receiver.process();
        let (own, other) = (
            self.host.credentials(sender.data()),
            self.host.credentials(receiver.data()),
        );
        sender.process() == process
            || [own.real_uid, own.effective_uid]
                .iter()
                .any(|uid| [other.real_uid, other.saved_uid].contains(uid))
            || (number == SIGCONT && sender.process().session() == process.session())
            || self.host.is_capable(sender.data(), Capability::Kill)
    }
}

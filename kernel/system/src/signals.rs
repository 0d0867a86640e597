//! `kill`, and job control. Dispositions, masks and delivery are the host's.

use crate::error::{INVALID, NOT_FOUND, NOT_PERMITTED, Result, ensure};
use crate::events::SIGCONT;
use crate::kernel::Rows;
use crate::task::{GroupHandle, Process, Target, Thread};
use crate::{Capability, Host, Kernel, Pid, Signal, Task, Tid};

pub const SIGKILL: u8 = 9;
const SIGSTOP: u8 = 19;
pub const LAST_SIGNAL: u8 = 64;

const SI_USER: i32 = 0;
const SI_TKILL: i32 = -6;

fn number_of(signal: i32) -> Result<u8> {
    u8::try_from(signal)
        .ok()
        .filter(|&number| number <= LAST_SIGNAL)
        .ok_or(INVALID)
}

/// `None` if nothing is to be delivered.
fn compose<H: Host>(
    sender: Thread<'_, Rows<H>>,
    receiver: Process<'_, Rows<H>>,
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
    /// `kill`, with its own arguments and its rules of permission. `SIGKILL` kills here. Others go to
    /// [`Host::signal`]. An init gets no `SIGKILL` or `SIGSTOP` from its own namespace.
    pub fn kill(&self, task: &Task<H>, pid: i32, signal: i32) -> Result<()> {
        self.kill_target(task, Target::from_raw(pid)?, signal)
    }

    /// The same for any target, such as the [process](Task::process) of a pidfd.
    pub fn kill_target(&self, task: &Task<H>, target: Target, signal: i32) -> Result<()> {
        self.change(|table| {
            let (sender, targets) = (
                table.thread(task.caller()?)?,
                table.kill_targets(task.caller()?, target)?,
            );
            let number = number_of(signal)?;
            // As on Linux, being refused by everyone is no failure of -1.
            let mut has_reached_any = target == Target::Any;
            for process in
                targets.filter(|process| self.may_signal(sender, process.leader(), number))
            {
                has_reached_any = true;
                compose(sender, process, number, SI_USER)
                    .inspect(|&signal| self.send(process, signal));
            }
            ensure(has_reached_any, NOT_PERMITTED)
        })
    }

    /// `tgkill`, or without `pid`, `tkill`. If there is a signal for the host to queue for that thread, it
    /// returns both.
    pub fn tgkill(
        &self,
        task: &Task<H>,
        pid: Option<Pid>,
        tid: Tid,
        signal: i32,
    ) -> Result<Option<(Task<H>, Signal)>> {
        self.change(|table| {
            let sender = table.thread(task.caller()?)?;
            let thread = sender.namespace().thread(tid)?;
            ensure(
                pid.is_none_or(|pid| pid == thread.process().pid_in(sender.namespace())),
                NOT_FOUND,
            )?;
            let number = number_of(signal)?;
            ensure(self.may_signal(sender, thread, number), NOT_PERMITTED)?;
            Ok(match compose(sender, thread.process(), number, SI_TKILL) {
                Some(Signal {
                    number: SIGKILL, ..
                }) => {
                    self.condemn(thread.process());
                    None
                }
                signal => signal.map(|signal| (thread.data().clone(), signal)),
            })
        })
    }

    /// Signals each member of a group on the kernel's own account, as a terminal does.
    pub fn signal_group(&self, group: GroupHandle, number: u8) -> Result<()> {
        ensure((1..=LAST_SIGNAL).contains(&number), INVALID)?;
        self.change(|table| {
            table
                .group(group)?
                .members()
                .for_each(|member| self.send(member, Signal::new(number)));
            Ok(())
        })
    }

    /// Kills the thread's process as `SIGKILL` does, on the kernel's own account. A step for each thread.
    pub fn slay(&self, task: &Task<H>) -> Result<()> {
        Ok(self.change(|table| {
            table
                .process(task.process())
                .map(|process| self.condemn(process))
        })?)
    }

    /// Records that `signal` has stopped all the threads of this one's process, and tells its parent.
    pub fn stop(&self, task: &Task<H>, signal: u8) -> Result<()> {
        Ok(self.change(|table| {
            table.stop(task.0.process.handle, signal, |event| self.act_on(event))
        })?)
    }

    /// Records that `SIGCONT` has resumed it.
    pub fn resume(&self, task: &Task<H>) -> Result<()> {
        Ok(self.change(|table| table.resume(task.0.process.handle, |event| self.act_on(event)))?)
    }

    /// Whether the process's children are reaped without a wait, as when it ignores `SIGCHLD`. Call it after
    /// `sigaction`, and after a fork or an exec that leaves that signal ignored.
    pub fn set_auto_reap(&self, task: &Task<H>, is_automatic: bool) -> Result<()> {
        task.caller()?;
        Ok(self
            .table
            .lock()
            .set_auto_reap(task.0.process.handle, is_automatic)?)
    }

    fn may_signal(
        &self,
        sender: Thread<'_, Rows<H>>,
        receiver: Thread<'_, Rows<H>>,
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

//! `kill`, and job control. Dispositions, masks and delivery are the host's.

use crate::error::{INVALID, NOT_PERMITTED, Result, ensure};
use crate::events::SIGCONT;
use crate::kernel::Rows;
use crate::task::{Process, Target, Thread};
use crate::thread::Fate;
use crate::{Capability, Host, Kernel, Signal, Task};

pub const SIGKILL: u8 = 9;
const SIGSTOP: u8 = 19;
const LAST_SIGNAL: u8 = 64;

impl<H: Host> Kernel<H> {
    /// `kill`, with its own arguments and its rules of permission. `SIGKILL` kills here. Others go to
    /// [`Host::signal`]. An init gets no `SIGKILL` or `SIGSTOP` from its own namespace.
    pub fn kill(&self, task: &Task<H>, pid: i32, signal: i32) -> Result<()> {
        let (target, table) = (Target::from_raw(pid)?, self.table.lock());
        let (sender, targets) = (
            table.thread(task.0.handle)?,
            table.kill_targets(task.0.handle, target)?,
        );
        let number = u8::try_from(signal)
            .ok()
            .filter(|&number| number <= LAST_SIGNAL)
            .ok_or(INVALID)?;
        // As on Linux, being refused by everyone is no failure of -1.
        let mut has_reached_any = target == Target::Any;
        for process in targets.filter(|&process| self.may_signal(sender, process, number)) {
            has_reached_any = true;
            let is_immune = process.namespace() == sender.namespace()
                && process.namespace().init() == Some(process);
            match number {
                0 => {}
                SIGKILL | SIGSTOP if is_immune => {}
                SIGKILL => self.seal(process.threads(), Fate::Slain),
                _ => self.send(
                    process,
                    Signal {
                        number,
                        code: 0,
                        pid: sender.process().pid_in(process.namespace()),
                        uid: sender.user().0,
                        status: 0,
                    },
                ),
            }
        }
        ensure(has_reached_any, NOT_PERMITTED)
    }

    /// Kills the thread's process as `SIGKILL` does, on the kernel's own account. A step for each thread.
    pub fn slay(&self, task: &Task<H>) -> Result<()> {
        self.seal(
            self.table.lock().process(task.0.process.handle)?.threads(),
            Fate::Slain,
        );
        Ok(())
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
        Ok(self
            .table
            .lock()
            .set_auto_reap(task.0.process.handle, is_automatic)?)
    }

    fn may_signal(
        &self,
        sender: Thread<'_, Rows<H>>,
        process: Process<'_, Rows<H>>,
        number: u8,
    ) -> bool {
        let (own, other) = (
            self.host.credentials(sender.data()),
            self.host.credentials(process.leader().data()),
        );
        sender.process() == process
            || [own.real_uid, own.effective_uid]
                .iter()
                .any(|uid| [other.real_uid, other.saved_uid].contains(uid))
            || (number == SIGCONT && sender.process().session() == process.session())
            || self.host.is_capable(sender.data(), Capability::Kill)
    }
}

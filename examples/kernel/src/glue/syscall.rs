//! Passing a system call to throng's layer, or else to this kernel's own table, and acting on the outcome.

use core::sync::atomic::Ordering::SeqCst;

use throng_kernel::syscall::{Outcome, Restart};
use throng_kernel::{Exit, Extent};

use super::KERNEL;
use crate::errno::*;
use crate::process::Current;
use crate::scheduler::Switch;
use crate::signal;

impl Current<'_> {
    /// Makes the thread's system call, or makes it again, if it is in one that no signal has interrupted.
    pub fn serve_call(&mut self) -> Option<Switch> {
        self.own.call.as_ref().filter(|it| it.restart.is_none())?;
        let it = &self.own.user.registers;
        let (number, args) = (it.rax, [it.rdi, it.rsi, it.rdx, it.r10, it.r8, it.r9]);
        let mut outcome = KERNEL.syscall(self.task, number, args, self);
        if matches!(outcome, Outcome::Blocked(_)) && self.has_signal() {
            self.task.interrupt();
            outcome = KERNEL.syscall(self.task, number, args, self);
        }
        if outcome == Outcome::Unknown {
            outcome = match self.syscall(number, args) {
                Ok(value) => Outcome::Return(value as i64),
                Err(BLOCKED) if self.has_signal() => Outcome::Interrupted(Restart::IfRequested),
                Err(BLOCKED_NO_RESTART) if self.has_signal() => {
                    Outcome::Interrupted(Restart::IfNoHandler)
                }
                Err(BLOCKED | BLOCKED_NO_RESTART | BLOCKED_KILLABLE) if !self.task.is_killed() => {
                    Outcome::BlockedKillable
                }
                Err(Errno(errno)) => Outcome::Return((-errno).into()),
            };
        }
        match outcome {
            Outcome::Return(value) => {
                let registers = &mut self.own.user.registers;
                match i32::try_from(value).map(|it| Errno(it.wrapping_neg())) {
                    Ok(NO_RESULT) => {}
                    Ok(ERESTARTNOINTR) => registers.rip -= 2,
                    _ => registers.rax = value as u64,
                }
                self.own.call = None;
            }
            Outcome::Interrupted(restart) => self.call().restart = Some(restart),
            Outcome::Blocked(Some(deadline)) => {
                self.wake_at(deadline.as_nanos().try_into().unwrap_or(u64::MAX));
                return Some(Switch::Sleep);
            }
            Outcome::Blocked(None) | Outcome::BlockedKillable => return Some(Switch::Sleep),
            Outcome::Exited | Outcome::Unknown => return Some(self.after_exit()),
        }
        None
    }

    /// Ends the process for a fatal signal, or only this thread if it has been killed.
    pub fn exit(&mut self, status: Exit) -> Switch {
        (KERNEL.exit_thread(self.task, Extent::Process, status, self))
            .expect("a thread exits only once");
        self.after_exit()
    }

    fn after_exit(&mut self) -> Switch {
        let is_init = super::INIT.get() == Some(&self.task.process());
        assert!(
            !is_init || self.process.signals.lock().threads > 0,
            "init has exited"
        );
        // The thread may have been given a signal for its process, or have been the last that a stop awaited.
        self.process.has_signal_work.store(true, SeqCst);
        signal::notify_threads(self.task);
        Switch::Exit
    }
}

//! The system calls that set actions and masks, or wait for a signal.

use core::sync::atomic::Ordering::SeqCst;

use linux_raw_sys::general::*;

use super::frame::siginfo;
use super::{Action, IGNORE, UNBLOCKABLE, bit};
use crate::errno::*;
use crate::glue::KERNEL;
use crate::process::Current;

impl Current<'_> {
    pub fn rt_sigaction(&mut self, number: u32, new: u64, old: u64) -> Result {
        ensure(
            (1..=_NSIG).contains(&number) && (new == 0 || UNBLOCKABLE & bit(number) == 0),
            EINVAL,
        )?;
        let new: Option<Action> = self.get_optional(new)?;
        let mut shared = self.process.signals.lock();
        let (before, did_reap) = (shared.action(number as u8), shared.reaps_automatically());
        shared.actions.extend(new.map(|it| (number as u8, it)));
        if new.is_some() && shared.ignores(number as u8) {
            shared.pending.discard(bit(number));
            self.thread.pending_signals.lock().discard(bit(number));
        }
        let reaps = shared.reaps_automatically();
        drop(shared);
        if reaps != did_reap {
            KERNEL.set_auto_reap(self.task, reaps)?;
        }
        self.put_optional(old, before)
    }

    /// After an exec, only the signals that were ignored keep their action.
    pub fn reset_handlers(&mut self) -> Result<()> {
        let mut shared = self.process.signals.lock();
        shared.actions.retain(|_, it| it.handler == IGNORE);
        shared.actions.values_mut().for_each(|it| it.flags = 0);
        let reaps = shared.reaps_automatically();
        drop(shared);
        Ok(KERNEL.set_auto_reap(self.task, reaps)?)
    }

    pub fn rt_sigprocmask(&mut self, how: u32, new: u64, old: u64) -> Result {
        let before = self.mask();
        if let Some(set) = self.get_optional::<u64>(new)? {
            self.set_mask(match how {
                SIG_BLOCK => before | set,
                SIG_UNBLOCK => before & !set,
                SIG_SETMASK => set,
                _ => return Err(EINVAL),
            });
        }
        self.put_optional(old, before)
    }

    pub fn rt_sigpending(&mut self, address: u64) -> Result {
        let pending =
            self.process.signals.lock().pending.set | self.thread.pending_signals.lock().set;
        self.put(address, pending & self.mask())
    }

    /// Sets a mask until the call has ended, and any handler has been set up.
    pub fn set_mask_for_call(&mut self, mask: u64) {
        if self.own.saved_mask.is_none() {
            self.own.saved_mask = Some(self.mask());
            self.set_mask(mask);
        }
    }

    pub fn restore_mask(&mut self) {
        if let Some(mask) = self.own.saved_mask.take() {
            self.set_mask(mask);
            // A pending signal may now be deliverable.
            crate::scheduler::wake(self.task);
        }
    }

    pub fn rt_sigsuspend(&mut self, mask: u64) -> Result {
        self.get(mask).map(|mask| self.set_mask_for_call(mask))?;
        Err(BLOCKED_NO_RESTART)
    }

    pub fn rt_sigtimedwait(&mut self, set: u64, info: u64, timeout: u64) -> Result {
        let (set, timeout) = (
            self.get::<u64>(set)? & !UNBLOCKABLE,
            self.timeout(timeout, None)?,
        );
        self.thread.awaited_signals.store(set, SeqCst);
        let own = self.thread.pending_signals.lock().take(set);
        let result = match own.or_else(|| self.process.signals.lock().pending.take(set)) {
            Some(signal) => self
                .put_optional(info, siginfo(signal))
                .map(|_| signal.number.into()),
            None if self.has_timed_out(timeout) => Err(EAGAIN),
            None if self.has_signal() => Err(EINTR),
            None => return Err(BLOCKED_KILLABLE),
        };
        self.thread.awaited_signals.store(0, SeqCst);
        // This passes any others that it was woken for to another thread.
        self.set_mask(self.mask());
        result
    }

    pub fn sigaltstack(&mut self, new: u64, old: u64) -> Result {
        let ([start, size], is_on) = (self.own.signal_stack, self.is_on_signal_stack());
        if let Some([start, flags, size]) = self.get_optional::<[u64; 3]>(new)? {
            ensure(!is_on, EPERM)?;
            self.own.signal_stack = if flags as u32 == SS_DISABLE {
                [0; 2]
            } else {
                [start, size]
            };
        }
        let flags = if size == 0 {
            SS_DISABLE
        } else {
            u32::from(is_on)
        };
        self.put_optional(old, [start, flags.into(), size])
    }
}

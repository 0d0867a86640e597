//! `futex`: waiting and waking. Bit sets are ignored.

use alloc::sync::Arc;

use linux_raw_sys::general::*;

use crate::errno::*;
use crate::memory::PAGE;
use crate::process::Current;
use crate::wait::{self, Channel, Waiter};

impl Current<'_> {
    pub fn futex(&mut self, address: u64, operation: u32, value: u32, timeout: u64) -> Result {
        let is_private = operation & FUTEX_PRIVATE_FLAG != 0;
        let clock = match operation & !FUTEX_PRIVATE_FLAG {
            FUTEX_WAKE | FUTEX_WAKE_BITSET => {
                let channel = self.futex_channel(address, is_private)?;
                return Ok(wait::wake_some(channel, value as usize) as u64);
            }
            FUTEX_WAIT => None,
            FUTEX_WAIT_BITSET => Some(CLOCK_MONOTONIC),
            it if it == FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME => Some(CLOCK_REALTIME),
            _ => return Err(ENOSYS),
        };
        let timeout = self.timeout(timeout, clock)?;
        // The thread is queued before it reads the word, so a wake after a change cannot miss it.
        let mut failure = None;
        if self.call().waiters.is_empty() {
            let waiter = Waiter::new(self.futex_channel(address, is_private)?, self.task);
            self.call().waiters.push(waiter);
            failure = (self.get::<u32>(address)? != value).then_some(EAGAIN);
        }
        let failure = failure.or_else(|| self.has_timed_out(timeout).then_some(ETIMEDOUT));
        let (is_interrupted, waiter) = (self.has_signal(), &self.call().waiters[0]);
        // A thread that has been woken must say so, or the wake is lost.
        match failure {
            Some(errno) if waiter.cancel() => Err(errno),
            None if is_interrupted && waiter.cancel() => {
                // If another thread takes the signal first, this one must make the call again.
                self.call().waiters.clear();
                crate::scheduler::wake(self.task);
                Err(if timeout.is_some() {
                    BLOCKED_NO_RESTART
                } else {
                    BLOCKED
                })
            }
            None if waiter.is_waiting() => Err(BLOCKED_KILLABLE),
            _ => Ok(0),
        }
    }

    pub fn futex_channel(&mut self, address: u64, is_private: bool) -> Result<Channel> {
        ensure(address.is_multiple_of(4), EINVAL)?;
        let memory = self.memory()?;
        if !is_private {
            let space = &mut *memory.lock();
            if space.vmas.get(&address).ok_or(EFAULT)?.is_shared {
                let page = space.fault(address, PROT_READ)?.address();
                return Ok(Channel::Futex(0, page + address % PAGE));
            }
        }
        Ok(Channel::Futex(Arc::as_ptr(memory).addr(), address))
    }
}

//! Calls that block, as futures.

use core::fmt;
use core::future::Future;
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use crate::error::{Error, Result};
use crate::thread::Call;
use crate::{Host, Kernel, Task};

/// A call that is repeated until it completes: see [`Kernel::until_ready`].
#[must_use = "a future does nothing until it is polled"]
pub struct Blocking<'k, H: Host, F> {
    kernel: &'k Kernel<H>,
    task: &'k Task<H>,
    call: F,
    is_pending: bool,
}

impl<H: Host> Kernel<H> {
    /// Makes a future of a call that can return `Poll::Pending`, such as `|| kernel.wait4(task, -1, 0)`.
    /// Its [`Waker`] is woken wherever [`Host::wake`] is called, and so under the same locks.
    ///
    /// Dropping the future [cancels](Self::cancel) the call. A `semop`, `msgsnd` or `msgrcv` can have
    /// completed since the last poll, and its result is then lost. To race one against a signal or a timer,
    /// end it with [`Blocking::interrupt`] instead.
    pub fn until_ready<'k, T, F>(&'k self, task: &'k Task<H>, call: F) -> Blocking<'k, H, F>
    where
        F: FnMut() -> core::result::Result<Poll<T>, Error>,
    {
        Blocking {
            kernel: self,
            task,
            call,
            is_pending: false,
        }
    }

    /// Abandons the thread's pending wait or IPC call, without repeating it. No child is reaped. A
    /// pending [`exec`](Self::exec), [`trap`](Self::trap) or `vfork` cannot be abandoned, and stays pending.
    pub fn cancel(&self, task: &Task<H>) {
        match task.0.blocked_in() {
            Some(Call::Wait) => {
                _ = self.update(task, |locked, _| Ok(locked.stop_waiting(task.0.handle)?))
            }
            Some(Call::Semop | Call::Send | Call::Receive) => {
                self.cancel_ipc_call(task, &mut task.0.own_resources())
            }
            _ => return,
        }
        task.0.set_blocked_in(None);
        task.0.clear_interrupt();
    }
}

impl<H: Host> Task<H> {
    /// Has `waker` woken whenever [`Host::wake`] is called for this thread, until another is set. Set it
    /// before making a call that may block.
    pub fn set_waker(&self, waker: Option<&Waker>) {
        let is_same = |old: &Option<Waker>| {
            old.as_ref()
                .zip(waker)
                .is_some_and(|(old, new)| old.will_wake(new))
        };
        if !is_same(&self.0.waker.lock()) {
            // Cloning and dropping a waker run the executor's code, so the lock is not held.
            let new = waker.cloned();
            let _old = core::mem::replace(&mut *self.0.waker.lock(), new);
        }
    }
}

impl<H: Host, T, F: FnMut() -> Result<Poll<T>>> Blocking<'_, H, F> {
    /// Ends the call, as a signal would. If it has completed in the meantime, this is its result.
    ///
    /// # Errors
    /// [`Error::Interrupted`], or the call's own.
    pub fn interrupt(mut self) -> core::result::Result<T, Error> {
        self.task.interrupt();
        let result = (self.call)();
        self.task.0.clear_interrupt();
        match result? {
            Poll::Ready(value) => Ok(value),
            Poll::Pending => Err(Error::Interrupted),
        }
    }
}

impl<H: Host, T, F: FnMut() -> Result<Poll<T>>> Future for Blocking<'_, H, F> {
    type Output = core::result::Result<T, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        this.task.set_waker(Some(context.waker()));
        let poll = match (this.call)() {
            Ok(poll) => poll.map(Ok),
            Err(error) => Poll::Ready(Err(error)),
        };
        this.is_pending = poll.is_pending();
        if poll.is_ready() {
            this.task.set_waker(None);
        }
        poll
    }
}

/// The closure is never pinned.
impl<H: Host, F> Unpin for Blocking<'_, H, F> {}

impl<H: Host, F> Drop for Blocking<'_, H, F> {
    fn drop(&mut self) {
        if self.is_pending {
            self.kernel.cancel(self.task);
            self.task.set_waker(None);
        }
    }
}

impl<H: Host, F> fmt::Debug for Blocking<'_, H, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Blocking").field(self.task).finish()
    }
}

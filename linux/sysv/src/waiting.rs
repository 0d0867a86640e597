//! The calls that can block: `semop`, `msgsnd` and `msgrcv`.
//!
//! A call that cannot proceed goes through three stages:
//!
//! - It *spins*: it retries for a moment without joining the object's wait queue. To other members
//!   it looks like a call that was made a little later.
//! - It joins the wait queue, and sleeps for `POLL_INTERVAL`.
//! - If the death of a member with undo entries could unblock it, it *polls*: it reaps any such dead
//!   member after each `POLL_INTERVAL`. Only two of a set's waiters do so, the *watchers*. The
//!   others are on *standby*, and wake only now and then, in case both watchers have died too.
//! - Once no death could unblock it, it sleeps until it is woken. It is woken to poll again if
//!   another member makes a `SEM_UNDO` operation whose reversal, at that member's death, could
//!   unblock it.

use std::time::{Duration, Instant};

use rustix::io::Errno;
use throng_ipc::flags::IPC_NOWAIT;
use throng_ipc::{Attempt, Error, Id, Ipc, Kind, Outcome, SemOp, Ticket, Watch};

use crate::clock::boot_time;
use crate::futex::SleepMode;
use crate::member::with_fast_ipc;
use crate::{Member, Process, SharedStore};

/// With this many waiters on the set already, a call sleeps once before it checks for dead members,
/// since that check visits every waiter.
const MANY_WAITERS: u64 = 8;
/// How long a polling call sleeps between checks for dead members.
const POLL_INTERVAL: Duration = Duration::from_millis(40);
/// A watcher that has not polled for this long is replaced.
const WATCHER_TIMEOUT_MS: u32 = 60;
/// A call on standby sleeps for a random time, of up to this much for each waiter on the set. So
/// they wake about a hundred times a second in all, however many they are.
const STANDBY_PER_WAITER: Duration = Duration::from_millis(20);
/// The most that this can add up to. It bounds how long a death goes unnoticed if nearly all the
/// waiters are killed too.
const MAX_STANDBY: Duration = Duration::from_secs(30);

/// Like `Member::with_deferred_wake`, on the faster store.
macro_rules! first_attempt {
    ($member:expr, |$ipc:ident| $call:expr) => {{
        $member.process.begin_deferring_wake();
        let result = with_fast_ipc!($member, |$ipc| $call);
        $member.process.flush_deferred_wake();
        result
    }};
}

/// What a call waits for, and when it gives up.
struct Wait<'a> {
    kind: Kind,
    id: Id,
    /// Empty for a message queue.
    ops: &'a [SemOp],
    deadline: Option<Instant>,
    is_interrupted: &'a dyn Fn() -> bool,
}

impl<'a> Wait<'a> {
    /// The wait of a `msgsnd` or `msgrcv`, which has no timeout.
    fn on_queue(id: Id, is_interrupted: &'a dyn Fn() -> bool) -> Self {
        Self {
            kind: Kind::Queue,
            id,
            ops: &[],
            deadline: None,
            is_interrupted,
        }
    }
}

/// Converts the error of a repeated attempt. The id was valid when the call began, so `EINVAL` now
/// means that the object has been removed, which is `EIDRM`.
fn invalid_to_removed(error: Error) -> Error {
    if error == Error::Invalid {
        Error::Removed
    } else {
        error
    }
}

/// How long a call on standby sleeps.
fn standby_time(waiters: u64) -> Duration {
    let others = u32::try_from(waiters.saturating_sub(2)).unwrap_or(u32::MAX);
    let random = boot_time().subsec_nanos().wrapping_mul(0x9e37_79b9);
    POLL_INTERVAL + MAX_STANDBY.min(STANDBY_PER_WAITER * others) * (random >> 20) / (1 << 12)
}

fn received(outcome: Outcome) -> (i64, usize) {
    match outcome {
        Outcome::Received { mtype, length } => (mtype, length),
        other => unreachable!("a receive ended as {other:?}"),
    }
}

impl<'n> Member<'n> {
    /// `semop`, or with a timeout `semtimedop`. If a signal handler runs while the call is asleep,
    /// the call fails with [`Error::Interrupted`].
    #[inline]
    pub fn semop(&mut self, id: Id, ops: &[SemOp], timeout: Option<Duration>) -> Result<(), Error> {
        self.semop_interruptible(id, ops, timeout, &|| false)
    }

    /// `msgsnd`.
    #[inline]
    pub fn msgsnd(&mut self, id: Id, mtype: i64, text: &[u8], flags: i32) -> Result<(), Error> {
        self.msgsnd_interruptible(id, mtype, text, flags, &|| false)
    }

    /// `msgrcv`. Returns the message's type and length.
    #[inline]
    pub fn msgrcv(
        &mut self,
        id: Id,
        mtype: i64,
        buffer: &mut [u8],
        flags: i32,
    ) -> Result<(i64, usize), Error> {
        self.msgrcv_interruptible(id, mtype, buffer, flags, &|| false)
    }

    /// Like [`semop`](Self::semop), but also fails with `EINTR` once `is_interrupted` returns true.
    /// Whoever makes `is_interrupted` true must then end the sleep through the [wake
    /// futex](Self::wake_futex).
    #[doc(hidden)]
    #[inline(always)]
    pub fn semop_interruptible(
        &mut self,
        id: Id,
        ops: &[SemOp],
        timeout: Option<Duration>,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<(), Error> {
        match self.try_semop(id, ops)? {
            Attempt::Done => Ok(()),
            attempt => self.semop_slow(attempt, id, ops, timeout, is_interrupted),
        }
    }

    /// Like [`msgsnd`](Self::msgsnd), with `is_interrupted` as in `semop_interruptible`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn msgsnd_interruptible(
        &mut self,
        id: Id,
        mtype: i64,
        text: &[u8],
        flags: i32,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<(), Error> {
        match first_attempt!(self, |ipc| ipc.msgsnd(id, mtype, text, flags | IPC_NOWAIT)) {
            Err(Error::WouldBlock) if flags & IPC_NOWAIT == 0 => self.wait_on_queue(
                &Wait::on_queue(id, is_interrupted),
                &mut [],
                &|mut ipc, _, nowait| ipc.msgsnd(id, mtype, text, flags | nowait),
            ),
            sent => sent,
        }
        .map(drop)
    }

    /// Like [`msgrcv`](Self::msgrcv), with `is_interrupted` as in `semop_interruptible`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn msgrcv_interruptible(
        &mut self,
        id: Id,
        mtype: i64,
        buffer: &mut [u8],
        flags: i32,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<(i64, usize), Error> {
        // The first attempt adds `IPC_NOWAIT`, except to `MSG_COPY`, which must fail with `EINVAL`
        // if the caller left `IPC_NOWAIT` out.
        let nowait = if flags & throng_ipc::flags::MSG_COPY == 0 {
            IPC_NOWAIT
        } else {
            0
        };
        match first_attempt!(self, |ipc| ipc.msgrcv(id, mtype, buffer, flags | nowait)) {
            Err(Error::NoMessage) if flags & IPC_NOWAIT == 0 => self.wait_on_queue(
                &Wait::on_queue(id, is_interrupted),
                buffer,
                &|mut ipc, buffer, nowait| ipc.msgrcv(id, mtype, buffer, flags | nowait),
            ),
            outcome => outcome,
        }
        .map(received)
    }

    #[inline(always)]
    fn try_semop(&mut self, id: Id, ops: &[SemOp]) -> Result<Attempt, Error> {
        first_attempt!(self, |ipc| ipc.try_semop(id, ops))
    }

    /// Runs `call`, and then makes the `FUTEX_WAKE` that was deferred during it, if any.
    #[inline(always)]
    fn with_deferred_wake<T>(&mut self, call: impl FnOnce(SharedIpc<'_, 'n>) -> T) -> T {
        self.process.begin_deferring_wake();
        let result = call(self.ipc());
        self.process.flush_deferred_wake();
        result
    }

    /// Finishes a `semop` whose first `try_semop` gave `attempt`: either it must wait (`MustWait`),
    /// or its result depends on whether another member is alive (`InDoubt`).
    #[inline(never)]
    fn semop_slow(
        &mut self,
        mut attempt: Attempt,
        id: Id,
        ops: &[SemOp],
        timeout: Option<Duration>,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<(), Error> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let wait = Wait {
            kind: Kind::Set,
            id,
            ops,
            deadline,
            is_interrupted,
        };
        if attempt != Attempt::InDoubt {
            self.spin(&wait, |member| {
                attempt = member.try_semop(id, ops)?;
                Ok((!matches!(attempt, Attempt::MustWait { .. })).then_some(()))
            })?;
        }
        // Reap before the `semop` below if a dead member's undo adjustments could change its
        // result. That is so for `InDoubt`, and for a call that must wait and `is_disputed`:
        // another account has an adjustment on one of its semaphores. If such a call would join
        // many waiters, leave the reaping to its first poll.
        match attempt {
            Attempt::Done => return Ok(()),
            Attempt::MustWait {
                is_disputed,
                waiters,
                ..
            } if !is_disputed || waiters >= MANY_WAITERS => {}
            _ => self.reap_for_ops(id, ops),
        }
        self.call_until_done(&wait, &mut [], &|mut ipc, _, _| ipc.semop(id, ops))
            .map(drop)
    }

    /// The slow path of `msgsnd` and `msgrcv`: spins, and then sleeps.
    #[inline(never)]
    fn wait_on_queue(
        &mut self,
        wait: &Wait,
        buffer: &mut [u8],
        call: &Call<'_, 'n>,
    ) -> Result<Outcome, Error> {
        let spun = self.spin(wait, |member| {
            match member.with_deferred_wake(|ipc| call(ipc, buffer, IPC_NOWAIT)) {
                Err(Error::WouldBlock | Error::NoMessage) => Ok(None),
                outcome => outcome.map(Some),
            }
        })?;
        spun.map_or_else(|| self.call_until_done(wait, buffer, call), Ok)
    }

    /// Makes the call, sleeps while it is blocked, and repeats it whenever the outcome is
    /// [`Outcome::Retry`].
    fn call_until_done(
        &mut self,
        wait: &Wait,
        buffer: &mut [u8],
        call: &Call<'_, 'n>,
    ) -> Result<Outcome, Error> {
        let mut outcome = Outcome::Retry;
        loop {
            outcome = match outcome {
                Outcome::Retry => self
                    .with_deferred_wake(|ipc| call(ipc, buffer, 0))
                    .map_err(invalid_to_removed)?,
                Outcome::Blocked(ticket) => self.sleep(wait, ticket, buffer)?,
                outcome => return Ok(outcome),
            };
        }
    }

    /// For as long as `spin_backoff` allows, calls `attempt`: once at the start, and again whenever the object seems to
    /// have changed. Returns the first result that `attempt` gives, or `None` if the call must
    /// sleep.
    fn spin<T>(
        &mut self,
        wait: &Wait,
        mut attempt: impl FnMut(&mut Self) -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        let Some(time) = self.spin_backoff.next_spin() else {
            return Ok(None);
        };
        let end = Instant::now() + time;
        let end = wait.deadline.map_or(end, |deadline| deadline.min(end));
        let mut seen = None;
        while !(wait.is_interrupted)() && Instant::now() < end {
            // Look at the object several times for each reading of the clock.
            for _ in 0..8 {
                // The hint is read without the lock, and is likely to change when the object does.
                let hint = Some(self.ipc().change_hint(wait.kind, wait.id, wait.ops));
                if std::mem::replace(&mut seen, hint) != hint
                    && let Some(result) = attempt(self).map_err(invalid_to_removed)?
                {
                    self.spin_backoff.note_success(time);
                    return Ok(Some(result));
                }
                std::hint::spin_loop();
            }
        }
        self.spin_backoff.note_failure();
        Ok(None)
    }

    /// Sleeps until the call has a result, is interrupted or times out. `ticket` identifies the
    /// queued call. Each check for its result takes the object's lock, and so finishes any work
    /// that a killed waker left.
    fn sleep(&mut self, wait: &Wait, ticket: Ticket, buffer: &mut [u8]) -> Result<Outcome, Error> {
        let wake_futex = self.process.namespace.slot(self.process.slot).wake_futex();
        // Every call polls for its first interval, even if no death could unblock it. During that
        // time a waker can defer its `FUTEX_WAKE`: see `SleepMode`.
        let start = Instant::now();
        let mut next_poll = start + POLL_INTERVAL;
        let reason = loop {
            if (wait.is_interrupted)() {
                break Error::Interrupted;
            }
            let now = Instant::now();
            let left = wait.deadline.map_or(Duration::MAX, |deadline| {
                deadline.saturating_duration_since(now)
            });
            if left.is_zero() {
                // Reaping may still complete the call, and `cancel` below then returns its result.
                self.reap_for_ops(wait.id, wait.ops);
                break Error::WouldBlock;
            }
            let watch = (now >= next_poll).then(|| {
                self.ipc()
                    .watch(ticket, boot_time().as_millis() as u32, WATCHER_TIMEOUT_MS)
            });
            let (mode, time) = match watch {
                None => (SleepMode::Polling, next_poll - now),
                Some(Watch::Poll(watched)) => {
                    self.reap_linked(wait.kind, wait.id, |link| watched.includes(link));
                    next_poll = now + POLL_INTERVAL;
                    (SleepMode::Polling, POLL_INTERVAL)
                }
                Some(Watch::Standby { waiters }) => (SleepMode::UntilWoken, standby_time(waiters)),
                Some(Watch::Sleep) => (SleepMode::UntilWoken, Duration::MAX),
            };
            if wake_futex.wait(mode, time.min(left)) == Err(Errno::INTR) {
                break Error::Interrupted;
            }
            let collected = self.ipc().collect(ticket, buffer);
            if collected == Err(Error::Interrupted) {
                // A waker found this process stopped, and ended the call without performing it (see
                // `Process::is_gone`). The process is running again, so repeat the call.
                return Ok(Outcome::Retry);
            }
            match collected? {
                // Woken with no result: poll for one interval before calling `watch` again. That
                // asks for a wake-up as soon as a death could matter, so if it were called at once,
                // every call on a busy object could wake this member.
                Outcome::Blocked(_) if watch == Some(Watch::Sleep) => {
                    next_poll = Instant::now() + POLL_INTERVAL
                }
                Outcome::Blocked(_) => {}
                outcome => {
                    self.spin_backoff.note_sleep(start.elapsed());
                    return Ok(outcome);
                }
            }
        };
        match self.ipc().cancel(ticket, buffer)? {
            Outcome::Cancelled | Outcome::Retry => Err(reason),
            outcome => Ok(outcome),
        }
    }
}

/// What [`Member::ipc`] returns.
type SharedIpc<'m, 'n> = Ipc<'m, SharedStore<'m>, Process<'n>>;
/// One attempt at a call that can block. The arguments after the `SharedIpc` are the buffer for a
/// received message, and `IPC_NOWAIT` or 0 to add to the call's flags.
type Call<'a, 'n> = dyn Fn(SharedIpc<'_, 'n>, &mut [u8], i32) -> Result<Outcome, Error> + 'a;

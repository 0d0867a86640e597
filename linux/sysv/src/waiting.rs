//! The calls that can wait.
//!
//! One that cannot go on first *spins* on the object, unqueued, as if it had been made a little later. Then
//! it queues and *naps*, and looks for the dead after each nap. Once no death could help it, it *dozes*.

use std::time::{Duration, Instant};

use rustix::io::Errno;
use throng_ipc::flags::IPC_NOWAIT;
use throng_ipc::{Attempt, Error, Id, Ipc, Kind, Outcome, SemOp, Ticket};

use crate::bell::Sleep;
use crate::{Member, Process, SharedStore};

/// Long enough for a sleeping partner to wake and answer.
const SPIN: Duration = Duration::from_micros(25);
const MOST_SKIPPED_SPINS: u32 = 512;
/// One who joins so many waiters naps before its first look for the dead, as a look passes them all.
const CROWD: u64 = 8;
const NAP: Duration = Duration::from_millis(40);

/// What a member has learned from its waits.
#[derive(Default)]
pub struct Habits {
    /// Each spin in vain doubles how many are skipped: the partner may need this very core.
    spins_to_skip: u32,
    last_skip: u32,
}

/// What a call waits for, and when it gives up.
struct Wait<'a> {
    kind: Kind,
    id: Id,
    ops: &'a [SemOp],
    deadline: Option<Instant>,
    is_interrupted: &'a dyn Fn() -> bool,
}

impl<'a> Wait<'a> {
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

/// The object was there when the call began.
fn since_begun(error: Error) -> Error {
    if error == Error::Invalid {
        Error::Removed
    } else {
        error
    }
}

fn received(outcome: Outcome) -> (i64, usize) {
    match outcome {
        Outcome::Received { mtype, length } => (mtype, length),
        other => unreachable!("a receive ended as {other:?}"),
    }
}

impl<'n> Member<'n> {
    /// `semop`, or with a timeout `semtimedop`. A signal handler ends its sleep with [`Error::Interrupted`].
    #[inline]
    pub fn semop(&mut self, id: Id, ops: &[SemOp], timeout: Option<Duration>) -> Result<(), Error> {
        self.semop_unless(id, ops, timeout, &|| false)
    }

    /// `msgsnd`.
    #[inline]
    pub fn msgsnd(&mut self, id: Id, mtype: i64, text: &[u8], flags: i32) -> Result<(), Error> {
        self.msgsnd_unless(id, mtype, text, flags, &|| false)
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
        self.msgrcv_unless(id, mtype, buffer, flags, &|| false)
    }

    /// Whoever makes `is_interrupted` true then rings the [bell](Self::bell).
    #[doc(hidden)]
    #[inline(always)]
    pub fn semop_unless(
        &mut self,
        id: Id,
        ops: &[SemOp],
        timeout: Option<Duration>,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<(), Error> {
        match self.waking(
            #[inline(always)]
            |mut ipc| ipc.try_semop(id, ops),
        )? {
            Attempt::Done => Ok(()),
            attempt => self.semop_slowly(attempt, id, ops, timeout, is_interrupted),
        }
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn msgsnd_unless(
        &mut self,
        id: Id,
        mtype: i64,
        text: &[u8],
        flags: i32,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<(), Error> {
        match self.waking(|mut ipc| ipc.msgsnd(id, mtype, text, flags | IPC_NOWAIT)) {
            Err(Error::WouldBlock) if flags & IPC_NOWAIT == 0 => self.persist(
                &Wait::on_queue(id, is_interrupted),
                &mut [],
                &|mut ipc, _, nowait| ipc.msgsnd(id, mtype, text, flags | nowait),
            ),
            sent => sent,
        }
        .map(drop)
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn msgrcv_unless(
        &mut self,
        id: Id,
        mtype: i64,
        buffer: &mut [u8],
        flags: i32,
        is_interrupted: &dyn Fn() -> bool,
    ) -> Result<(i64, usize), Error> {
        // A copy that would wait is invalid.
        let nowait = if flags & throng_ipc::flags::MSG_COPY == 0 {
            IPC_NOWAIT
        } else {
            0
        };
        match self.waking(|mut ipc| ipc.msgrcv(id, mtype, buffer, flags | nowait)) {
            Err(Error::NoMessage) if flags & IPC_NOWAIT == 0 => self.persist(
                &Wait::on_queue(id, is_interrupted),
                buffer,
                &|mut ipc, buffer, nowait| ipc.msgrcv(id, mtype, buffer, flags | nowait),
            ),
            outcome => outcome,
        }
        .map(received)
    }

    #[inline(always)]
    fn waking<T>(&mut self, call: impl FnOnce(Rules<'_, 'n>) -> T) -> T {
        self.process.allow_owed_wake();
        let result = call(self.ipc());
        self.process.pay_owed_wake();
        result
    }

    #[inline(never)]
    fn semop_slowly(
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
                attempt = member.waking(|mut ipc| ipc.try_semop(id, ops))?;
                Ok((!matches!(attempt, Attempt::MustWait { .. })).then_some(()))
            })?;
        }
        match attempt {
            Attempt::Done => return Ok(()),
            Attempt::MustWait {
                is_disputed,
                waiters,
                ..
            } if !is_disputed || waiters >= CROWD => {}
            _ => self.settle_for(id, ops),
        }
        self.see_through(&wait, &mut [], &|mut ipc, _, _| ipc.semop(id, ops))
            .map(drop)
    }

    /// Makes a call on a queue until it need not be made again. `call` is given a flag to add.
    #[inline(never)]
    fn persist(
        &mut self,
        wait: &Wait,
        buffer: &mut [u8],
        call: &Call<'_, 'n>,
    ) -> Result<Outcome, Error> {
        let spun = self.spin(wait, |member| {
            match member.waking(|ipc| call(ipc, buffer, IPC_NOWAIT)) {
                Err(Error::WouldBlock | Error::NoMessage) => Ok(None),
                outcome => outcome.map(Some),
            }
        })?;
        spun.map_or_else(|| self.see_through(wait, buffer, call), Ok)
    }

    fn see_through(
        &mut self,
        wait: &Wait,
        buffer: &mut [u8],
        call: &Call<'_, 'n>,
    ) -> Result<Outcome, Error> {
        let mut outcome = Outcome::Retry;
        loop {
            outcome = match outcome {
                Outcome::Retry => self
                    .waking(|ipc| call(ipc, buffer, 0))
                    .map_err(since_begun)?,
                Outcome::Blocked(ticket) => self.sleep(wait, ticket, buffer)?,
                outcome => return Ok(outcome),
            };
        }
    }

    /// For a moment, makes the attempt again whenever the object changes.
    fn spin<T>(
        &mut self,
        wait: &Wait,
        mut attempt: impl FnMut(&mut Self) -> Result<Option<T>, Error>,
    ) -> Result<Option<T>, Error> {
        if let Some(left) = self.habits.spins_to_skip.checked_sub(1) {
            self.habits.spins_to_skip = left;
            return Ok(None);
        }
        let end = Instant::now() + SPIN;
        let end = wait.deadline.map_or(end, |deadline| deadline.min(end));
        let mut seen = None;
        while !(wait.is_interrupted)() && Instant::now() < end {
            for _ in 0..8 {
                let glance = Some(self.ipc().glance(wait.kind, wait.id, wait.ops));
                if std::mem::replace(&mut seen, glance) != glance
                    && let Some(result) = attempt(self).map_err(since_begun)?
                {
                    self.habits.last_skip = 0;
                    return Ok(Some(result));
                }
                std::hint::spin_loop();
            }
        }
        self.habits.spins_to_skip = self.habits.last_skip;
        self.habits.last_skip = (2 * self.habits.last_skip).clamp(1, MOST_SKIPPED_SPINS);
        Ok(None)
    }

    /// Each look at the ticket also takes the object's lock, which finishes whatever a killed waker began.
    fn sleep(&mut self, wait: &Wait, ticket: Ticket, buffer: &mut [u8]) -> Result<Outcome, Error> {
        let bell = self.process.namespace.seat(self.process.seat).bell();
        let mut next_look = Instant::now() + NAP;
        let reason = loop {
            if (wait.is_interrupted)() {
                break Error::Interrupted;
            }
            let now = Instant::now();
            let left = wait.deadline.map_or(Duration::MAX, |deadline| {
                deadline.saturating_duration_since(now)
            });
            if left.is_zero() {
                self.settle_for(wait.id, wait.ops);
                break Error::WouldBlock;
            }
            let mut how = Sleep::Nap;
            if now >= next_look {
                next_look = now + NAP;
                match self.ipc().doze(ticket) {
                    true => how = Sleep::Doze,
                    false if wait.kind == Kind::Set => self.take_turn_to_settle(wait.id, wait.ops),
                    false => {}
                }
            }
            let time = if how == Sleep::Doze {
                left
            } else {
                left.min(next_look - now)
            };
            if bell.listen(how, time) == Err(Errno::INTR) {
                break Error::Interrupted;
            }
            let collected = self.ipc().collect(ticket, buffer);
            if collected == Err(Error::Interrupted) {
                // It was passed over while it was stopped.
                return Ok(Outcome::Retry);
            }
            match collected? {
                // Otherwise each call on a busy object could rouse it anew.
                Outcome::Blocked(_) if how == Sleep::Doze => next_look = Instant::now() + NAP,
                Outcome::Blocked(_) => {}
                outcome => return Ok(outcome),
            }
        };
        match self.ipc().cancel(ticket, buffer)? {
            Outcome::Cancelled | Outcome::Retry => Err(reason),
            outcome => Ok(outcome),
        }
    }
}

type Rules<'m, 'n> = Ipc<'m, SharedStore<'m>, Process<'n>>;
type Call<'a, 'n> = dyn Fn(Rules<'_, 'n>, &mut [u8], i32) -> Result<Outcome, Error> + 'a;

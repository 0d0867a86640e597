//! A member: joining, waiting, and settling the affairs of the dead.

use std::collections::BTreeMap;
use std::io;
use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use throng_ipc::{Account, Error, Id, Ipc, Key, Kind, Outcome, SemOp, Ticket};

use crate::mapping::Mapping;
use crate::store::recover;
use crate::token::{Token, hold_off_forks};
use crate::{Namespace, OpenError, Process, SharedStore};

/// How often a waiter looks for a death that concerns it.
const VIGIL: Duration = Duration::from_millis(50);

/// One user of a namespace, for one thread at a time.
///
/// When it is dropped, or its process dies or calls `exec`, its `SEM_UNDO` operations are reversed and its
/// attachments dropped. The child of a `fork` must not use it, and joins for itself.
pub struct Member<'n> {
    pub(crate) process: Process<'n>,
    /// Each attachment's segment and length, by address.
    pub(crate) attachments: BTreeMap<usize, (Id, usize)>,
    token: ManuallyDrop<Mapping>,
}

fn key_of(seat: u32) -> Key {
    Key(seat as i32 + 1)
}

impl Namespace {
    /// Takes one of the 65,536 seats.
    pub fn join(&self) -> Result<Member<'_>, OpenError> {
        let failed = |error| OpenError::Io(self.directory.root.clone(), error);
        let no_forks = hold_off_forks();
        let (seat, token) = self.take_seat()?;
        recover(self, seat, &token);
        let token = ManuallyDrop::new(token.keep().map_err(failed)?);
        drop(no_forks);
        let mut member = Member {
            process: Process::new(self, seat),
            attachments: BTreeMap::new(),
            token,
        };
        member.bury_seat(seat);
        self.seat(seat).occupy(member.process.pid);
        let account = member.ipc().open_account(key_of(seat));
        member.process.account =
            Some(account.map_err(|error| failed(io::Error::from_raw_os_error(error.errno())))?);
        Ok(member)
    }
}

impl<'n> Member<'n> {
    /// The rules. To read an object use [`settled`](Self::settled), and to wait, the methods below.
    #[inline]
    pub fn ipc(&mut self) -> Ipc<'_, SharedStore<'_>, Process<'n>> {
        Ipc::new(
            SharedStore::new(self.process.namespace, self.process.seat),
            &self.process,
        )
    }

    /// For tests that bring their own callers. Only one may be in use at a time.
    #[doc(hidden)]
    pub fn store(&self) -> SharedStore<'n> {
        SharedStore::new(self.process.namespace, self.process.seat)
    }

    /// The rules, once no dead member has a stake in this object or a wait on it. That takes three system
    /// calls for each other member that has one.
    pub fn settled(&mut self, kind: Kind, id: Id) -> Ipc<'_, SharedStore<'_>, Process<'n>> {
        self.settle(kind, id);
        self.ipc()
    }

    /// Settles the affairs of every dead member, and frees their seats. Returns how many there were.
    pub fn bury_the_dead(&mut self) -> usize {
        let namespace = self.process.namespace;
        let dead = |seat| Some((seat, Token::take(&namespace.directory, seat).ok()??));
        let bury = |(seat, token)| {
            recover(namespace, seat, &token);
            self.bury_seat(seat);
            namespace.mark_free(seat);
        };
        namespace
            .seats_marked(true, 0)
            .filter_map(dead)
            .map(bury)
            .count()
    }

    /// `semop`, or with a timeout `semtimedop`. A signal handler ends its sleep with [`Error::Interrupted`].
    #[inline]
    pub fn semop(&mut self, id: Id, ops: &[SemOp], timeout: Option<Duration>) -> Result<(), Error> {
        // Otherwise no undo of the dead could turn a success into anything else. So a mutex is spared this.
        if self.ipc().sem_may_fall(id) || ops.iter().any(|op| op.sem_op == 0) {
            self.settle(Kind::Set, id);
        }
        let mut outcome = self.ipc().semop(id, ops);
        if matches!(outcome, Err(Error::WouldBlock | Error::OutOfRange))
            && self.settle(Kind::Set, id)
        {
            outcome = self.ipc().semop(id, ops);
        }
        self.see_through(outcome?, &mut [], timeout).map(drop)
    }

    /// `msgsnd`.
    #[inline]
    pub fn msgsnd(&mut self, id: Id, mtype: i64, text: &[u8], flags: i32) -> Result<(), Error> {
        self.persist(&mut [], |member, _| {
            member.ipc().msgsnd(id, mtype, text, flags)
        })
        .map(drop)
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
        match self.persist(buffer, |member, buffer| {
            member.ipc().msgrcv(id, mtype, buffer, flags)
        })? {
            Outcome::Received { mtype, length } => Ok((mtype, length)),
            other => unreachable!("a receive ended as {other:?}"),
        }
    }

    /// Makes a call on a queue until it need not be made again.
    #[inline]
    fn persist(
        &mut self,
        buffer: &mut [u8],
        call: impl Fn(&mut Self, &mut [u8]) -> Result<Outcome, Error>,
    ) -> Result<Outcome, Error> {
        let mut outcome = call(self, buffer)?;
        loop {
            outcome = match self.see_through(outcome, buffer, None)? {
                Outcome::Retry => call(self, buffer).map_err(|error| {
                    if error == Error::Invalid {
                        Error::Removed
                    } else {
                        error
                    }
                })?,
                outcome => return Ok(outcome),
            };
        }
    }

    #[inline]
    fn see_through(
        &mut self,
        outcome: Outcome,
        buffer: &mut [u8],
        timeout: Option<Duration>,
    ) -> Result<Outcome, Error> {
        match outcome {
            Outcome::Blocked(ticket) => self.wait(ticket, buffer, timeout),
            outcome => Ok(outcome),
        }
    }

    /// Each look also takes the object's lock, which finishes whatever a killed waker began.
    fn wait(
        &mut self,
        ticket: Ticket,
        buffer: &mut [u8],
        timeout: Option<Duration>,
    ) -> Result<Outcome, Error> {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let (kind, id) = ticket.object();
        let reason = loop {
            // No death can give a queue a message, or room.
            if kind == Kind::Set {
                self.settle(kind, id);
            }
            let left = deadline.map_or(VIGIL, |deadline| {
                deadline.saturating_duration_since(Instant::now())
            });
            if left.is_zero() {
                break Error::WouldBlock;
            }
            if self
                .process
                .namespace
                .seat(self.process.seat)
                .listen(left.min(VIGIL))
                == Err(Errno::INTR)
            {
                break Error::Interrupted;
            }
            match self.ipc().collect(ticket, buffer)? {
                Outcome::Blocked(_) => {}
                outcome => return Ok(outcome),
            }
        };
        match self.ipc().cancel(ticket, buffer)? {
            Outcome::Cancelled | Outcome::Retry => Err(reason),
            outcome => Ok(outcome),
        }
    }

    /// Says whether it found anyone dead.
    pub(crate) fn settle(&mut self, kind: Kind, id: Id) -> bool {
        let (namespace, own) = (self.process.namespace, self.process.account);
        let mut tied = vec![None; 8];
        while let Ok(count) = self.ipc().tied_accounts(kind, id, &mut tied)
            && count > tied.len()
        {
            tied = vec![None; 2 * count];
        }
        let others = tied
            .into_iter()
            .flatten()
            .filter(|&(account, Key(key))| Some(account) != own && key > 0);
        let seated = others.map(|(account, Key(key))| (account, key as u32 - 1));
        // If the seat has a new member by now, that one has closed the account, and its id is stale.
        let dead = seated.filter(|&(_, seat)| namespace.is_gone(seat));
        dead.map(|(account, seat)| self.bury(account, seat)).count() > 0
    }

    fn bury_seat(&mut self, seat: u32) {
        if let Some(account) = self.ipc().find_account(key_of(seat)) {
            self.bury(account, seat);
        }
    }

    /// Closes the account in its owner's name. Another member may be doing the same.
    fn bury(&mut self, account: Account, seat: u32) {
        let dead_pid = self.process.namespace.seat(seat).pid();
        let own_pid = std::mem::replace(&mut self.process.pid, dead_pid);
        let _ = self.ipc().close_account(account);
        self.process.pid = own_pid;
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        // After a fork, the seat is still the parent's, and something else may be where the token was.
        if std::process::id() != self.process.pid {
            return;
        }
        let (namespace, seat) = (self.process.namespace, self.process.seat);
        // A panic within a call may have left a transaction, which only recovery can undo.
        if !std::thread::panicking() {
            self.bury_seat(seat);
            namespace.mark_free(seat);
        }
        // SAFETY: it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.token) };
    }
}

impl std::fmt::Debug for Member<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.process.fmt(f)
    }
}

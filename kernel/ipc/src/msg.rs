//! Message queues, as Linux's `ipc/msg.c`.
//!
//! A new message that a blocked receiver wants is handed straight to it. A blocked sender keeps its
//! message, and is told to try again when the message would fit.

use crate::data::{FieldAccess, List, U32Field, U64Field};
use crate::error::{Result, ensure};
use crate::flags::{IPC_NOWAIT, MSG_COPY, MSG_EXCEPT, MSG_NOERROR};
use crate::intent::Intent;
use crate::wait::{self, Completion};
use crate::{
    Address, Caller, Error, Id, Ipc, Key, Kind, Link, Outcome, Ownership, Permissions, Privilege,
    StatTarget, Store,
};
use crate::{limits, object};

// Fields of a queue's header. The counters, times and PIDs are those of `struct msqid_ds`.
const KIND_DATA: u32 = object::KIND_WORDS.start;
/// The head of the list of messages, oldest first.
const MESSAGES: U32Field = U32Field::low(KIND_DATA);
/// The heads of the two wait queues.
const RECEIVERS: U32Field = U32Field::low(KIND_DATA + 1);
const SENDERS: U32Field = U32Field::high(KIND_DATA + 1);
pub const QNUM: U64Field = U64Field(KIND_DATA + 2);
pub const CBYTES: U64Field = U64Field(KIND_DATA + 3);
const QBYTES: U64Field = U64Field(KIND_DATA + 4);
const STIME: U64Field = U64Field(KIND_DATA + 5);
const RTIME: U64Field = U64Field(KIND_DATA + 6);
const LSPID: U32Field = U32Field::low(KIND_DATA + 7);
const LRPID: U32Field = U32Field::high(KIND_DATA + 7);

// Fields of a message.
const LIST_NODE: u32 = 1;
const TYPE: U64Field = U64Field(2);
pub const LENGTH: U64Field = U64Field(3);
const TEXT: u32 = 4;

// Fields of a blocked sender or receiver.
/// The length of a sender's message, or the longest message that a receiver accepts.
const WAIT_LENGTH: U64Field = U64Field(wait::KIND_DATA);
/// A receiver's `msgtyp`.
const WAIT_TYPE: U64Field = U64Field(wait::KIND_DATA + 1);
/// A receiver's `msgflg`.
const WAIT_FLAGS: U64Field = U64Field(wait::KIND_DATA + 2);

pub fn messages(queue: Address) -> List {
    List::new(queue, MESSAGES, LIST_NODE)
}

/// Whether a receiver that passed `msgtyp` accepts a message of type `mtype`, as `testmsg`.
#[inline]
fn matches_type(mtype: i64, msgtyp: i64, flags: i32) -> bool {
    match msgtyp {
        0 => true,
        ..0 => mtype <= msgtyp.saturating_neg(),
        _ => (mtype == msgtyp) == (flags & MSG_EXCEPT == 0),
    }
}

/// `struct msqid_ds`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStat {
    /// Its owner, mode, key and id.
    pub perm: Permissions,
    /// When a message was last sent, or 0.
    pub stime: i64,
    /// When a message was last received, or 0.
    pub rtime: i64,
    /// The total bytes of its messages.
    pub cbytes: u64,
    /// How many messages it holds.
    pub qnum: u64,
    /// Its capacity, which limits both `cbytes` and `qnum`.
    pub qbytes: u64,
    /// The PID of the last sender.
    pub lspid: u32,
    /// The PID of the last receiver.
    pub lrpid: u32,
}

/// Where a message is received. It need not be allocated until the message's length is known.
#[doc(hidden)]
pub trait Buffer {
    fn size(&self) -> u64;
    /// `length` is at most the size. It returns `None` if memory has run out.
    fn first_bytes(&mut self, length: usize) -> Option<&mut [u8]>;
}

impl Buffer for [u8] {
    #[inline(always)]
    fn size(&self) -> u64 {
        self.len() as u64
    }

    #[inline(always)]
    fn first_bytes(&mut self, length: usize) -> Option<&mut [u8]> {
        self.get_mut(..length)
    }
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// `msgget`, as `ksys_msgget` and `newque`.
    pub fn msgget(&mut self, key: Key, flags: i32) -> Result<Id> {
        self.get_object(
            (Kind::Queue, key, flags),
            0,
            |_| Ok(0),
            |ipc, queue| {
                ipc.store.set(queue, QBYTES, ipc.limit(limits::MSGMNB));
                Ok(())
            },
        )
    }

    /// `msgsnd`, as `do_msgsnd`. Its cost is linear in the length of the message, and in the number
    /// of blocked receivers that do not want it.
    #[inline]
    pub fn msgsnd(&mut self, id: Id, mtype: i64, text: &[u8], flags: i32) -> Result<Outcome> {
        let length = text.len() as u64;
        ensure(
            length <= self.limit(limits::MSGMAX) && mtype > 0,
            Error::Invalid,
        )?;
        self.with_object(Kind::Queue, id, |ipc, queue| {
            ipc.check_access(queue, object::WRITE)?;
            if !ipc.fits(queue, length) {
                ensure(flags & IPC_NOWAIT == 0, Error::WouldBlock)?;
                let (waiter, blocked) =
                    ipc.add_waiter(queue, wait::wait_queue(queue, SENDERS), 1)?;
                ipc.store.set(waiter, WAIT_LENGTH, length);
                return Ok(blocked);
            }
            let message = ipc.alloc_block(queue, TEXT + text.len().div_ceil(8) as u32)?;
            let (whole, rest) = text.as_chunks();
            ipc.store
                .fill(message + TYPE.0, [mtype as u64, length].into_iter());
            ipc.store.fill(
                message + TEXT,
                whole.iter().copied().map(u64::from_le_bytes),
            );
            let last = (!rest.is_empty()).then(|| {
                rest.iter()
                    .rfold(0, |word, &byte| word << 8 | u64::from(byte))
            });
            ipc.store
                .fill(message + TEXT + whole.len() as u32, last.into_iter());
            messages(queue).push_back(&mut ipc.store, message);
            ipc.store.add(queue, QNUM, 1);
            ipc.store.add(queue, CBYTES, length as i64);
            ipc.store.set(queue, LSPID, ipc.caller.pid());
            ipc.set_time(queue, STIME);
            if ipc.store.pointer(queue, RECEIVERS).is_some() {
                ipc.set_intent(queue, Intent::PipelinedSend, 0);
                ipc.pipelined_send(queue);
            }
            Ok(Outcome::Done)
        })
    }

    /// `msgrcv`, as `do_msgrcv`. Its cost is linear in the length of the message, the number of
    /// messages that it skips, and the number of blocked senders.
    #[inline]
    pub fn msgrcv(
        &mut self,
        id: Id,
        msgtyp: i64,
        buffer: &mut [u8],
        flags: i32,
    ) -> Result<Outcome> {
        self.msgrcv_into(id, msgtyp, buffer, flags)
    }

    #[doc(hidden)]
    #[inline]
    pub fn msgrcv_into(
        &mut self,
        id: Id,
        msgtyp: i64,
        buffer: &mut (impl Buffer + ?Sized),
        flags: i32,
    ) -> Result<Outcome> {
        let is_copy = flags & MSG_COPY != 0;
        ensure(
            !is_copy || flags & (MSG_EXCEPT | IPC_NOWAIT) == IPC_NOWAIT,
            Error::Invalid,
        )?;
        let max = if flags & MSG_NOERROR == 0 {
            buffer.size()
        } else {
            u64::MAX
        };
        self.with_object(Kind::Queue, id, |ipc, queue| {
            ipc.check_access(queue, object::READ)?;
            let Some(message) = ipc.find_message(queue, msgtyp, flags) else {
                ensure(flags & IPC_NOWAIT == 0, Error::NoMessage)?;
                let (waiter, blocked) =
                    ipc.add_waiter(queue, wait::wait_queue(queue, RECEIVERS), 3)?;
                ipc.store.fill(
                    waiter + WAIT_LENGTH.0,
                    [max, msgtyp as u64, flags as u64].into_iter(),
                );
                return Ok(blocked);
            };
            let length = ipc.store.get(message, LENGTH);
            ensure(length <= max, Error::TooBig)?;
            if is_copy {
                // Linux does not truncate under `MSG_COPY`, even with `MSG_NOERROR`.
                ensure(
                    length <= ipc.limit(limits::MSGMAX).min(buffer.size()),
                    Error::Invalid,
                )?;
                return ipc.copy_out(message, buffer);
            }
            let received = ipc.copy_out(message, buffer)?;
            ipc.dequeue(queue, message, ipc.caller.pid());
            ipc.free_block(queue, message);
            if ipc.store.pointer(queue, SENDERS).is_some() {
                ipc.set_intent(queue, Intent::WakeSenders, 0);
                ipc.wake_senders(queue);
            }
            Ok(received)
        })
    }

    /// `IPC_STAT`, `MSG_STAT` and `MSG_STAT_ANY`, as `msgctl_stat`.
    pub fn msg_stat(&mut self, target: StatTarget) -> Result<QueueStat> {
        self.stat(Kind::Queue, target, |ipc, queue, perm| QueueStat {
            perm,
            stime: ipc.store.get(queue, STIME) as i64,
            rtime: ipc.store.get(queue, RTIME) as i64,
            cbytes: ipc.store.get(queue, CBYTES),
            qnum: ipc.store.get(queue, QNUM),
            qbytes: ipc.store.get(queue, QBYTES),
            lspid: ipc.store.get(queue, LSPID),
            lrpid: ipc.store.get(queue, LRPID),
        })
    }

    /// `IPC_SET`, as `msgctl_down`. Blocked receivers, and blocked senders whose messages fit,
    /// repeat their calls under the new permissions.
    pub fn msg_set(&mut self, id: Id, ownership: Ownership, qbytes: u64) -> Result<()> {
        self.with_table_and_object(Kind::Queue, id, |ipc, queue| {
            ipc.check_owner(queue, Privilege::Control)?;
            ensure(
                qbytes <= ipc.limit(limits::MSGMNB) || ipc.caller.may(Privilege::Resource),
                Error::NotPermitted,
            )?;
            ipc.change_owner(queue, ownership)?;
            ipc.store.set(queue, QBYTES, qbytes);
            ipc.set_intent(queue, Intent::RetryWaiters, 0);
            ipc.run_intent(queue);
            Ok(())
        })
    }

    /// Copies as much of the message as fits, as `store_msg`.
    #[inline]
    pub(crate) fn copy_out(
        &self,
        message: Address,
        buffer: &mut (impl Buffer + ?Sized),
    ) -> Result<Outcome> {
        let length = buffer.size().min(self.store.get(message, LENGTH)) as usize;
        let (whole, rest) = buffer
            .first_bytes(length)
            .ok_or(Error::OutOfMemory)?
            .as_chunks_mut();
        let word = |index: usize| self.store.load(message + TEXT + index as u32).to_le_bytes();
        whole
            .iter_mut()
            .enumerate()
            .for_each(|(index, bytes)| *bytes = word(index));
        if !rest.is_empty() {
            rest.copy_from_slice(&word(whole.len())[..rest.len()]);
        }
        Ok(Outcome::Received {
            mtype: self.store.get(message, TYPE) as i64,
            length,
        })
    }

    /// Hands the newest message to the first blocked receiver that wants it, as Linux's
    /// `pipelined_send`. A receiver that wants the message but has too small a buffer fails with
    /// `E2BIG`, and the next is tried.
    pub(crate) fn pipelined_send(&mut self, queue: Address) {
        let receivers = wait::wait_queue(queue, RECEIVERS);
        let message = messages(queue)
            .last(&self.store)
            .expect("a message was sent");
        let mtype = self.store.get(message, TYPE) as i64;
        let mut next = receivers.first(&self.store);
        while let Some(waiter) = next {
            next = receivers.after(&self.store, waiter);
            let (msgtyp, flags) = (
                self.store.get(waiter, WAIT_TYPE) as i64,
                self.store.get(waiter, WAIT_FLAGS) as i32,
            );
            if !matches_type(mtype, msgtyp, flags)
                || self.interrupt_if_dead_or_stopped(queue, waiter)
            {
                continue;
            }
            if self.store.get(message, LENGTH) > self.store.get(waiter, WAIT_LENGTH) {
                self.complete_waiter(queue, waiter, Err(Error::TooBig));
                self.end_step(queue);
                continue;
            }
            self.dequeue(queue, message, self.store.get(waiter, wait::PID));
            self.store.set(waiter, wait::MESSAGE, message);
            self.complete_waiter(queue, waiter, Ok(Completion::Done));
            break;
        }
        self.clear_intent(queue);
    }

    /// Tells each blocked sender whose message now fits to try again, as `ss_wakeup`.
    pub(crate) fn wake_senders(&mut self, queue: Address) {
        self.for_each(wait::wait_queue(queue, SENDERS), |ipc, waiter| {
            if ipc.fits(queue, ipc.store.get(waiter, WAIT_LENGTH)) {
                ipc.complete_waiter(queue, waiter, Ok(Completion::Retry));
                ipc.end_step(queue);
            }
        });
        self.clear_intent(queue);
    }

    /// Tells every blocked receiver to try again, as `expunge_all` with `EAGAIN`. It then sets the
    /// intent `WakeSenders`.
    pub(crate) fn retry_waiters(&mut self, queue: Address) {
        self.for_each(wait::wait_queue(queue, RECEIVERS), |ipc, waiter| {
            ipc.complete_waiter(queue, waiter, Ok(Completion::Retry));
            ipc.end_step(queue);
        });
        self.set_intent(queue, Intent::WakeSenders, 0);
    }

    pub(crate) fn free_messages(&mut self, queue: Address) {
        self.for_each(messages(queue), |ipc, message| {
            messages(queue).remove(&mut ipc.store, message);
            ipc.store.free(message);
            ipc.store.commit();
        });
    }

    pub(crate) fn describe_queue_waiter(&self, waiter: Address) -> Link {
        let pid = self.store.get(waiter, wait::PID);
        match self.wait_queue_of(waiter).head == SENDERS {
            true => Link::Sending {
                pid,
                length: self.store.get(waiter, WAIT_LENGTH),
            },
            false => Link::Receiving {
                pid,
                wanted: self.store.get(waiter, WAIT_TYPE) as i64,
                is_except: self.store.get(waiter, WAIT_FLAGS) as i32 & MSG_EXCEPT != 0,
            },
        }
    }

    /// As `msg_fits_inqueue`. The capacity limits the number of messages too, or a queue could hold
    /// any number of empty ones.
    #[inline]
    fn fits(&self, queue: Address, length: u64) -> bool {
        let capacity = self.store.get(queue, QBYTES);
        self.store.get(queue, CBYTES) + length <= capacity && self.store.get(queue, QNUM) < capacity
    }

    /// As `find_msg`.
    #[inline]
    fn find_message(&self, queue: Address, msgtyp: i64, flags: i32) -> Option<Address> {
        let mut all = messages(queue).iter(&self.store);
        if flags & MSG_COPY != 0 {
            return all.nth(usize::try_from(msgtyp).ok()?);
        }
        let mtype = |message| self.store.get(message, TYPE) as i64;
        let mut best = all.find(|&message| matches_type(mtype(message), msgtyp, flags))?;
        // A negative `msgtyp` asks for the message of lowest type. No type is below 1, so the
        // search can stop there.
        while let Some(message) = (msgtyp < 0 && mtype(best) > 1)
            .then(|| all.next())
            .flatten()
        {
            if mtype(message) < mtype(best) {
                best = message;
            }
        }
        Some(best)
    }

    /// Takes a message off the queue and records its receiver. It does not free the message.
    #[inline]
    fn dequeue(&mut self, queue: Address, message: Address, receiver: u32) {
        messages(queue).remove(&mut self.store, message);
        self.store.add(queue, QNUM, -1);
        self.store
            .add(queue, CBYTES, -(self.store.get(message, LENGTH) as i64));
        self.store.set(queue, LRPID, receiver);
        self.set_time(queue, RTIME);
    }
}

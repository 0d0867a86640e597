//! Message queues.
//!
//! A message that a waiting receiver wants is handed to it. A waiting sender keeps its message, and is told
//! to try again when it would fit. Both are as on Linux.

use crate::data::{Narrow, Ring, Wide, Words};
use crate::error::{Result, ensure};
use crate::flags::{IPC_NOWAIT, MSG_COPY, MSG_EXCEPT, MSG_NOERROR};
use crate::intent::Intent;
use crate::wait::{self, Ending};
use crate::{
    Address, Bond, Caller, Error, Id, Ipc, Key, Kind, Outcome, Ownership, Permissions, Pick,
    Privilege, Store,
};
use crate::{limits, object};

const OWN: u32 = object::OWN_WORDS.start;
const MESSAGES: Narrow = Narrow::low(OWN);
const RECEIVERS: Narrow = Narrow::low(OWN + 1);
const SENDERS: Narrow = Narrow::high(OWN + 1);
pub const COUNT: Wide = Wide(OWN + 2);
pub const BYTES: Wide = Wide(OWN + 3);
const CAPACITY: Wide = Wide(OWN + 4);
const SENT: Wide = Wide(OWN + 5);
const RECEIVED: Wide = Wide(OWN + 6);
const SENDER: Narrow = Narrow::low(OWN + 7);
const RECEIVER: Narrow = Narrow::high(OWN + 7);

// A message.
const LINKS: u32 = 1;
const TYPE: Wide = Wide(2);
pub const LENGTH: Wide = Wide(3);
const TEXT: u32 = 4;

// A wait's own words.
/// A sender's length, or the most that a receiver takes.
const WAIT_LENGTH: Wide = Wide(wait::OWN);
const WAIT_TYPE: Wide = Wide(wait::OWN + 1);
const WAIT_FLAGS: Wide = Wide(wait::OWN + 2);

pub fn messages(queue: Address) -> Ring {
    Ring::new(queue, MESSAGES, LINKS)
}

/// Whether a receiver that asks for `wanted` could take a message of this type.
#[inline]
fn suits(mtype: i64, wanted: i64, flags: i32) -> bool {
    match wanted {
        0 => true,
        ..0 => mtype <= wanted.saturating_neg(),
        _ => (mtype == wanted) == (flags & MSG_EXCEPT == 0),
    }
}

/// `struct msqid_ds`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStat {
    /// Whose it is.
    pub perm: Permissions,
    /// When a message was last sent, or 0.
    pub stime: i64,
    /// When one was last received, or 0.
    pub rtime: i64,
    /// The bytes of its messages.
    pub cbytes: u64,
    /// How many there are.
    pub qnum: u64,
    /// The most that it holds, of either.
    pub qbytes: u64,
    /// Who last sent.
    pub lspid: u32,
    /// Who last received.
    pub lrpid: u32,
}

impl<S: Store, C: Caller> Ipc<'_, S, C> {
    /// `msgget`.
    pub fn msgget(&mut self, key: Key, flags: i32) -> Result<Id> {
        self.get_object(
            (Kind::Queue, key, flags),
            0,
            |_| Ok(0),
            |ipc, queue| {
                ipc.store.set(queue, CAPACITY, ipc.limit(limits::MSGMNB));
                Ok(())
            },
        )
    }

    /// `msgsnd`. It costs time for each byte, and for each waiting receiver that it passes.
    #[inline]
    pub fn msgsnd(&mut self, id: Id, mtype: i64, text: &[u8], flags: i32) -> Result<Outcome> {
        let length = text.len() as u64;
        ensure(
            length <= self.limit(limits::MSGMAX) && mtype > 0,
            Error::Invalid,
        )?;
        self.on(Kind::Queue, id, |ipc, queue| {
            ipc.check_access(queue, object::WRITE)?;
            if !ipc.fits(queue, length) {
                ensure(flags & IPC_NOWAIT == 0, Error::WouldBlock)?;
                let (wait, blocked) = ipc.begin_wait(queue, wait::queue(queue, SENDERS), 1)?;
                ipc.store.set(wait, WAIT_LENGTH, length);
                return Ok(blocked);
            }
            let message = ipc.take_block(queue, TEXT + text.len().div_ceil(8) as u32)?;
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
            ipc.store.add(queue, COUNT, 1);
            ipc.store.add(queue, BYTES, length as i64);
            ipc.store.set(queue, SENDER, ipc.caller.pid());
            ipc.stamp(queue, SENT);
            if ipc.store.link(queue, RECEIVERS).is_some() {
                ipc.intend(queue, Intent::Offer, 0);
                ipc.offer(queue);
            }
            Ok(Outcome::Done)
        })
    }

    /// `msgrcv`. It costs time for each byte, each message that it passes, and each waiting sender.
    #[inline]
    pub fn msgrcv(
        &mut self,
        id: Id,
        wanted: i64,
        buffer: &mut [u8],
        flags: i32,
    ) -> Result<Outcome> {
        let is_copy = flags & MSG_COPY != 0;
        ensure(
            !is_copy || flags & (MSG_EXCEPT | IPC_NOWAIT) == IPC_NOWAIT,
            Error::Invalid,
        )?;
        let most = if flags & MSG_NOERROR == 0 {
            buffer.len() as u64
        } else {
            u64::MAX
        };
        self.on(Kind::Queue, id, |ipc, queue| {
            ipc.check_access(queue, object::READ)?;
            let Some(message) = ipc.choose(queue, wanted, flags) else {
                ensure(flags & IPC_NOWAIT == 0, Error::NoMessage)?;
                let (wait, blocked) = ipc.begin_wait(queue, wait::queue(queue, RECEIVERS), 3)?;
                ipc.store.fill(
                    wait + WAIT_LENGTH.0,
                    [most, wanted as u64, flags as u64].into_iter(),
                );
                return Ok(blocked);
            };
            let length = ipc.store.get(message, LENGTH);
            ensure(length <= most, Error::TooBig)?;
            if is_copy {
                // Linux never cuts a copy.
                ensure(
                    length <= ipc.limit(limits::MSGMAX).min(buffer.len() as u64),
                    Error::Invalid,
                )?;
                return Ok(ipc.copy_out(message, buffer));
            }
            let received = ipc.copy_out(message, buffer);
            ipc.dequeue(queue, message, ipc.caller.pid());
            ipc.give_block(queue, message);
            if ipc.store.link(queue, SENDERS).is_some() {
                ipc.intend(queue, Intent::Admit, 0);
                ipc.admit_senders(queue);
            }
            Ok(received)
        })
    }

    /// `IPC_STAT`, `MSG_STAT` and `MSG_STAT_ANY`.
    pub fn msg_stat(&mut self, pick: Pick) -> Result<QueueStat> {
        self.stat(Kind::Queue, pick, |ipc, queue, perm| QueueStat {
            perm,
            stime: ipc.store.get(queue, SENT) as i64,
            rtime: ipc.store.get(queue, RECEIVED) as i64,
            cbytes: ipc.store.get(queue, BYTES),
            qnum: ipc.store.get(queue, COUNT),
            qbytes: ipc.store.get(queue, CAPACITY),
            lspid: ipc.store.get(queue, SENDER),
            lrpid: ipc.store.get(queue, RECEIVER),
        })
    }

    /// `IPC_SET`. Waiting receivers, and senders that fit, try again under the new mode.
    pub fn msg_set(&mut self, id: Id, ownership: Ownership, qbytes: u64) -> Result<()> {
        self.on_registered(Kind::Queue, id, |ipc, queue| {
            ipc.check_owner(queue, Privilege::Control)?;
            ensure(
                qbytes <= ipc.limit(limits::MSGMNB) || ipc.caller.may(Privilege::Resource),
                Error::NotPermitted,
            )?;
            ipc.change_owner(queue, ownership)?;
            ipc.store.set(queue, CAPACITY, qbytes);
            ipc.intend(queue, Intent::Recall, 0);
            ipc.carry_out(queue);
            Ok(())
        })
    }

    #[inline]
    pub(crate) fn copy_out(&self, message: Address, buffer: &mut [u8]) -> Outcome {
        let length = buffer.len().min(self.store.get(message, LENGTH) as usize);
        let (whole, rest) = buffer[..length].as_chunks_mut();
        let word = |index: usize| self.store.load(message + TEXT + index as u32).to_le_bytes();
        whole
            .iter_mut()
            .enumerate()
            .for_each(|(index, bytes)| *bytes = word(index));
        if !rest.is_empty() {
            rest.copy_from_slice(&word(whole.len())[..rest.len()]);
        }
        Outcome::Received {
            mtype: self.store.get(message, TYPE) as i64,
            length,
        }
    }

    /// The first receiver that wants the last message gets it. Those before it with too small a buffer fail.
    pub(crate) fn offer(&mut self, queue: Address) {
        let receivers = wait::queue(queue, RECEIVERS);
        let message = messages(queue)
            .last(&self.store)
            .expect("a message was sent");
        let mtype = self.store.get(message, TYPE) as i64;
        let mut next = receivers.first(&self.store);
        while let Some(wait) = next {
            next = receivers.after(&self.store, wait);
            let (wanted, flags) = (
                self.store.get(wait, WAIT_TYPE) as i64,
                self.store.get(wait, WAIT_FLAGS) as i32,
            );
            if !suits(mtype, wanted, flags) || self.pass_over_if_gone(queue, wait) {
                continue;
            }
            if self.store.get(message, LENGTH) > self.store.get(wait, WAIT_LENGTH) {
                self.conclude(queue, wait, Err(Error::TooBig));
                self.step(queue);
                continue;
            }
            self.dequeue(queue, message, self.store.get(wait, wait::PID));
            self.store.set(wait, wait::MESSAGE, message);
            self.conclude(queue, wait, Ok(Ending::Done));
            break;
        }
        self.fulfil(queue);
    }

    pub(crate) fn admit_senders(&mut self, queue: Address) {
        self.for_each(wait::queue(queue, SENDERS), |ipc, wait| {
            if ipc.fits(queue, ipc.store.get(wait, WAIT_LENGTH)) {
                ipc.conclude(queue, wait, Ok(Ending::Retry));
                ipc.step(queue);
            }
        });
        self.fulfil(queue);
    }

    pub(crate) fn recall_waiters(&mut self, queue: Address) {
        self.for_each(wait::queue(queue, RECEIVERS), |ipc, wait| {
            ipc.conclude(queue, wait, Ok(Ending::Retry));
            ipc.step(queue);
        });
        self.intend(queue, Intent::Admit, 0);
    }

    pub(crate) fn free_messages(&mut self, queue: Address) {
        self.for_each(messages(queue), |ipc, message| {
            messages(queue).remove(&mut ipc.store, message);
            ipc.store.free(message);
            ipc.store.commit();
        });
    }

    pub(crate) fn describe_queue_wait(&self, wait: Address) -> Bond {
        let pid = self.store.get(wait, wait::PID);
        match self.queue_of(wait).head == SENDERS {
            true => Bond::Sending {
                pid,
                length: self.store.get(wait, WAIT_LENGTH),
            },
            false => Bond::Receiving {
                pid,
                wanted: self.store.get(wait, WAIT_TYPE) as i64,
                is_except: self.store.get(wait, WAIT_FLAGS) as i32 & MSG_EXCEPT != 0,
            },
        }
    }

    /// Empty messages count too, or a queue could hold any number.
    #[inline]
    fn fits(&self, queue: Address, length: u64) -> bool {
        let capacity = self.store.get(queue, CAPACITY);
        self.store.get(queue, BYTES) + length <= capacity && self.store.get(queue, COUNT) < capacity
    }

    #[inline]
    fn choose(&self, queue: Address, wanted: i64, flags: i32) -> Option<Address> {
        let mut all = messages(queue).iter(&self.store);
        if flags & MSG_COPY != 0 {
            return all.nth(usize::try_from(wanted).ok()?);
        }
        let mtype = |message| self.store.get(message, TYPE) as i64;
        let mut best = all.find(|&message| suits(mtype(message), wanted, flags))?;
        // A negative type asks for the lowest, and none is lower than 1.
        while let Some(message) = (wanted < 0 && mtype(best) > 1)
            .then(|| all.next())
            .flatten()
        {
            if mtype(message) < mtype(best) {
                best = message;
            }
        }
        Some(best)
    }

    #[inline]
    fn dequeue(&mut self, queue: Address, message: Address, receiver: u32) {
        messages(queue).remove(&mut self.store, message);
        self.store.add(queue, COUNT, -1);
        self.store
            .add(queue, BYTES, -(self.store.get(message, LENGTH) as i64));
        self.store.set(queue, RECEIVER, receiver);
        self.stamp(queue, RECEIVED);
    }
}

//! `msgsnd`, `msgrcv` and `msgctl`.

use alloc::vec::Vec;

use linux_raw_sys::errno::EINVAL;

use super::layout::{Struct, int_at};
use super::sysv::{IPC_INFO, IPC_RMID, IPC_SET, outcome_of, stat_target};
use super::{Call, Context, DONE, Errno, Outcome, Restart, Result, ensure, try_vec};
use crate::Host;
use crate::ipc::flags::{IPC_NOWAIT, MSG_COPY, MSG_EXCEPT};
use crate::ipc::{Buffer, Id, Kind};

const MSG_STAT: i32 = 11;
const MSG_INFO: i32 = 12;
const MSG_STAT_ANY: i32 = 13;

/// The constants of `struct msginfo`, which Linux does not use.
const MSGPOOL: u32 = 512_000;
const MSGMAP: u32 = 16_384;
const MSGSSZ: u32 = 16;
const MSGSEG: u16 = 0xffff;

/// A message starts with its type.
const TYPE_BYTES: usize = 8;
/// The size of `struct msqid64_ds`, and where it has `msg_qbytes`.
const MSQID_BYTES: usize = 120;
const MSG_QBYTES: usize = 88;

/// A received message with its type. A program may offer any size, so only what is needed is allocated.
struct Received {
    size: u64,
    bytes: Vec<u8>,
}

impl Buffer for Received {
    fn size(&self) -> u64 {
        self.size
    }

    fn first_bytes(&mut self, length: usize) -> Option<&mut [u8]> {
        self.bytes = try_vec(0, TYPE_BYTES + length).ok()?;
        Some(&mut self.bytes[TYPE_BYTES..])
    }
}

impl<H: Host, C: Context<H>> Call<'_, H, C> {
    fn read_message(&mut self, id: Id, address: u64, size: u64) -> Result<Vec<u8>> {
        let mtype = self.read::<TYPE_BYTES>(address)?;
        ensure(
            size <= self.call_limits()?.1 as u64 && id.0 >= 0 && i64::from_le_bytes(mtype) > 0,
            EINVAL,
        )?;
        let mut message = try_vec(0, TYPE_BYTES + size as usize)?;
        message[..TYPE_BYTES].copy_from_slice(&mtype);
        (self.context).read(
            address.wrapping_add(TYPE_BYTES as u64),
            &mut message[TYPE_BYTES..],
        )?;
        Ok(message)
    }

    pub(super) fn msgsnd(&mut self, id: Id, address: u64, size: u64, flags: i32) -> Result {
        let own = &self.task.0;
        let message = match own.blocked_in() {
            Some(_) => core::mem::take(&mut own.resources.lock().for_syscalls.message),
            None => self.read_message(id, address, size)?,
        };
        let (mtype, text) = message.split_first_chunk().ok_or(Errno::INVALID)?;
        let sent = self
            .kernel
            .msgsnd(self.task, id, i64::from_le_bytes(*mtype), text, flags);
        if own.blocked_in().is_some() {
            own.own_resources().for_syscalls.message = message;
        }
        outcome_of(sent, Restart::IfNoHandler, |()| Ok(DONE))
    }

    pub(super) fn msgrcv(
        &mut self,
        id: Id,
        address: u64,
        size: u64,
        mtype: i64,
        flags: i32,
    ) -> Result {
        ensure(id.0 >= 0 && size <= i64::MAX as u64, EINVAL)?;
        if flags & (MSG_COPY | MSG_EXCEPT | IPC_NOWAIT) == MSG_COPY | IPC_NOWAIT {
            // Linux reads the buffer first, and so notices a bad address even if there is no message.
            let length = (size as usize).min(self.call_limits()?.1);
            self.context.read(address, &mut try_vec(0, length)?)?;
        }
        let mut message = Received {
            size,
            bytes: Vec::new(),
        };
        let received = self
            .kernel
            .msgrcv_into(self.task, id, mtype, &mut message, flags);
        outcome_of(received, Restart::IfNoHandler, |(mtype, length)| {
            message.bytes[..TYPE_BYTES].copy_from_slice(&mtype.to_le_bytes());
            self.context.write(address, &message.bytes)?;
            Ok(Outcome::Return(length as i64))
        })
    }

    pub(super) fn msgctl(&mut self, id: Id, command: i32, address: u64) -> Result {
        ensure(id.0 >= 0, EINVAL)?;
        if let Some(target) = stat_target(id, command, [MSG_STAT, MSG_STAT_ANY]) {
            let it = self.kernel.msg_stat(self.task, target)?;
            return self.write_stat(address, target, it.perm, |start| {
                let times =
                    start.longs(&[it.stime, it.rtime, it.perm.ctime].map(|time| time as u64));
                (times
                    .longs(&[it.cbytes, it.qnum, it.qbytes])
                    .ints(&[it.lspid, it.lrpid]))
                .longs(&[0; 2])
            });
        }
        match command {
            IPC_SET => {
                let bytes = self.read::<MSQID_BYTES>(address)?;
                // Linux passes it on as an `int`.
                let (ownership, qbytes) = (
                    self.ownership(&bytes),
                    int_at(&bytes, MSG_QBYTES) as i32 as u64,
                );
                Ok((self
                    .kernel
                    .ipc(self.task, |ipc| ipc.msg_set(id, ownership, qbytes)))
                .map(|()| DONE)?)
            }
            IPC_RMID => self.remove(Kind::Queue, id),
            IPC_INFO | MSG_INFO => self.write_info(Kind::Queue, address, |limits, usage| {
                let narrow = |number: u64| number.min(i32::MAX as u64) as u32;
                let [msgmax, msgmnb, msgmni] =
                    [limits.msgmax, limits.msgmnb, limits.msgmni].map(narrow);
                let [msgpool, msgmap, msgtql] = if command == MSG_INFO {
                    [usage.objects, usage.units, usage.bytes].map(narrow)
                } else {
                    [MSGPOOL, MSGMAP, MSGMAP]
                };
                (Struct::new().ints(&[msgpool, msgmap, msgmax, msgmnb, msgmni, MSGSSZ, msgtql]))
                    .shorts(&[MSGSEG, 0])
            }),
            _ => Err(Errno::INVALID),
        }
    }
}

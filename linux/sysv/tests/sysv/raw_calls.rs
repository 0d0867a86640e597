//! Makes a script's calls by their numbers, and answers with every byte of the buffer that each was given.

use std::mem::offset_of;

use libc::*;
use throng_ipc::Kind;

use crate::script::{self, Answer, Call, Step};

/// Makes a system call, and returns its result or its errno.
pub type Syscall<'a> = &'a mut dyn FnMut(c_long, [i64; 5]) -> Result<i64, i32>;

/// What a buffer holds before a call, so that it shows which bytes the call has written.
const UNTOUCHED: u8 = 0xaa;
/// One call in so many of each actor's is given an address that is not mapped.
pub const FAULT_PERIOD: usize = 23;
pub const UNMAPPED: i64 = 8;

/// For each kind: `*_STAT`, `*_INFO` and `*_STAT_ANY`.
const LISTING: [[i32; 3]; 3] = [[18, 19, 20], [11, 12, 13], [13, 14, 15]];

/// Whether a `semop` is made as a `semtimedop`, with a timeout that no script lasts for.
pub fn has_long_timeout(step: &Step) -> bool {
    matches!(step.call, Call::Op(_)) && step.actor % 2 == 1
}

#[repr(align(8))]
struct Buffer([u8; 720]);

impl Buffer {
    fn put(&mut self, offset: usize, bytes: &[u8]) {
        self.0[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Reduces the times, PIDs and sequence number of a `*id_ds` to what two kernels can agree on.
    fn reduce(&mut self, kind: Kind) {
        macro_rules! members {
            ($type:ty: $($time:ident)*; $($pid:ident)*) => {
                &[$((offset_of!($type, $time), 8),)* $((offset_of!($type, $pid), 4),)*]
            };
        }
        let members: &[(usize, usize)] = match kind {
            Kind::Set => members!(semid_ds: sem_otime sem_ctime;),
            Kind::Queue => members!(msqid_ds: msg_stime msg_rtime msg_ctime; msg_lspid msg_lrpid),
            Kind::Segment => members!(shmid_ds: shm_atime shm_dtime shm_ctime; shm_cpid shm_lpid),
        };
        for &(offset, size) in members {
            // Only the low bytes differ between kernels. A member in the wrong place would still show.
            let low = &mut self.0[offset..][..size / 2 + 1];
            let is_set = low.iter().any(|&byte| byte != 0);
            low.fill(is_set.into());
        }
        self.put(offset_of!(ipc_perm, __seq), &[0; 2]);
    }

    /// The result, and then the words up to the last that has been written.
    fn answer(&self, result: i64) -> Vec<i64> {
        let words = self.0.as_chunks().0;
        let length = words
            .iter()
            .rposition(|&word| word != [UNTOUCHED; 8])
            .map_or(0, |last| last + 1);
        [result]
            .into_iter()
            .chain(words[..length].iter().map(|&word| i64::from_ne_bytes(word)))
            .collect()
    }
}

/// Makes a step's call. `attachments` has the address of each segment that the actor has attached. No
/// address that it passes is shorter than its call is told, or than the script's limits allow.
pub fn perform(
    step: &Step,
    attachments: &mut Vec<*const c_void>,
    faults: bool,
    syscall: Syscall<'_>,
) -> Answer {
    let (kind, id, mut buffer) = (step.kind, i64::from(step.object), Buffer([UNTOUCHED; _]));
    let [by_index, info, by_any_index] = LISTING[kind as usize];
    let address_of = |buffer: &mut Buffer| {
        if faults {
            UNMAPPED
        } else {
            buffer.0.as_mut_ptr().expose_provenance() as i64
        }
    };
    let control = |syscall: Syscall<'_>, id, command: i32, argument| match kind {
        Kind::Set => syscall(SYS_semctl, [id, 0, command.into(), argument, 0]),
        Kind::Queue => syscall(SYS_msgctl, [id, command.into(), argument, 0, 0]),
        Kind::Segment => syscall(SYS_shmctl, [id, command.into(), argument, 0, 0]),
    };
    let describe = |syscall: Syscall<'_>, id, command| {
        let mut buffer = Buffer([UNTOUCHED; _]);
        let result = control(syscall, id, command, address_of(&mut buffer))?;
        buffer.reduce(kind);
        // By index, the result is the object's id.
        let is_its_id =
            command != IPC_STAT && control(syscall, result, IPC_STAT, UNMAPPED) != Err(EINVAL);
        Ok(buffer.answer(if is_its_id { -1 } else { result }))
    };
    let result = match step.call {
        Call::Get(key, size, flags) => {
            let [key, flags] = [key, flags].map(i64::from);
            match kind {
                Kind::Set => syscall(SYS_semget, [key, size, flags, 0, 0]),
                Kind::Queue => syscall(SYS_msgget, [key, flags, 0, 0, 0]),
                Kind::Segment => syscall(SYS_shmget, [key, size, flags, 0, 0]),
            }
        }
        Call::Remove => control(syscall, id, IPC_RMID, 0),
        Call::Stat => return describe(syscall, id, IPC_STAT),
        Call::List(is_any) => {
            let command = if is_any { by_any_index } else { by_index };
            let indices = 0..=control(syscall, 0, info, address_of(&mut buffer))?;
            let mut rows: Vec<_> = indices
                .filter_map(|index| describe(syscall, index, command).ok())
                .collect();
            rows.sort();
            return Ok(rows.concat());
        }
        // The result is the highest index, and indices are reused in another order than Linux's.
        Call::Info => {
            control(syscall, 0, IPC_INFO, address_of(&mut buffer))?;
            control(syscall, 0, info, address_of(&mut buffer) + 128).map(|_| 0)
        }
        Call::Set(uid, gid, mode, qbytes) => {
            buffer.put(offset_of!(msqid_ds, msg_qbytes), &qbytes.to_ne_bytes());
            buffer.put(offset_of!(ipc_perm, uid), &uid.to_ne_bytes());
            buffer.put(offset_of!(ipc_perm, gid), &gid.to_ne_bytes());
            buffer.put(offset_of!(ipc_perm, mode), &mode.to_ne_bytes());
            control(syscall, id, IPC_SET, address_of(&mut buffer))
        }
        Call::Op(ref ops) | Call::TimedOp(ref ops) => {
            let members = ops
                .iter()
                .flat_map(|op| [op.sem_num as i16, op.sem_op, op.sem_flg]);
            buffer.put(0, &members.flat_map(i16::to_ne_bytes).collect::<Vec<_>>());
            let (number, timeout) = match step.call {
                Call::Op(_) if has_long_timeout(step) => (SYS_semtimedop, [3_600, 1]),
                Call::Op(_) => (SYS_semop, [0; 2]),
                _ => (SYS_semtimedop, [0i64; 2]),
            };
            let timeout = timeout.as_ptr().expose_provenance() as i64;
            syscall(
                number,
                [id, address_of(&mut buffer), ops.len() as i64, timeout, 0],
            )
        }
        Call::State(number) => {
            let [value, pid, ncnt, zcnt] = [GETVAL, GETPID, GETNCNT, GETZCNT]
                .map(|command| syscall(SYS_semctl, [id, number.into(), command.into(), 0, 0]));
            return Ok(vec![value?, (pid? != 0).into(), ncnt?, zcnt?]);
        }
        Call::GetAll => control(syscall, id, GETALL, address_of(&mut buffer)),
        Call::SetValue(number, value) => syscall(
            SYS_semctl,
            [id, number.into(), SETVAL.into(), value.into(), 0],
        ),
        Call::SetAll(ref values) => {
            buffer.0.fill(0);
            buffer.put(
                0,
                &values
                    .iter()
                    .flat_map(|it| it.to_ne_bytes())
                    .collect::<Vec<_>>(),
            );
            control(syscall, id, SETALL, address_of(&mut buffer))
        }
        Call::Send(mtype, length, flags) => {
            buffer.put(
                0,
                &[&mtype.to_ne_bytes()[..], &script::text(mtype, length)].concat(),
            );
            syscall(
                SYS_msgsnd,
                [id, address_of(&mut buffer), length as i64, flags.into(), 0],
            )
        }
        Call::Receive(mtype, length, flags) => syscall(
            SYS_msgrcv,
            [
                id,
                address_of(&mut buffer),
                length as i64,
                mtype,
                flags.into(),
            ],
        ),
        Call::Attach(address, flags) => {
            syscall(SYS_shmat, [id, address as i64, flags.into(), 0, 0]).map(|address| {
                attachments.push(address as *const c_void);
                0
            })
        }
        Call::Detach => syscall(
            SYS_shmdt,
            [attachments.pop().map_or(0, |it| it as i64), 0, 0, 0, 0],
        ),
        Call::Lock(is_on) => control(syscall, id, if is_on { SHM_LOCK } else { SHM_UNLOCK }, 0),
        Call::Exit => {
            (attachments.drain(..))
                .try_for_each(|it| syscall(SYS_shmdt, [it as i64, 0, 0, 0, 0]).map(drop))?;
            syscall(SYS_unshare, [CLONE_SYSVSEM.into(), 0, 0, 0, 0])
        }
        Call::Interrupt => unreachable!("the driver sends the signal"),
    };
    result.map(|result| buffer.answer(result))
}

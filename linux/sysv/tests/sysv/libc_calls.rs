//! Makes a script's calls through the C library.

use std::{io, mem, ptr};

use libc::{c_long, c_void, syscall};
use throng_ipc::Kind;

use super::script::{self, *};

const GETPID: i32 = 11;
const GETVAL: i32 = 12;
const GETALL: i32 = 13;
const GETNCNT: i32 = 14;
const GETZCNT: i32 = 15;
const SETVAL: i32 = 16;
const SETALL: i32 = 17;
/// For each kind: `*_STAT`, `*_INFO` and `*_STAT_ANY`.
const LISTING: [[i32; 3]; 3] = [[18, 19, 20], [11, 12, 13], [13, 14, 15]];

/// Gives the calling thread an actor's credentials, and returns its TID.
pub fn become_actor(number: usize) -> i32 {
    let [uid, gid, group] = CREDENTIALS[number];
    // SAFETY: the one pointer is to one group. Unlike libc's wrappers, the raw system calls change
    // this thread alone.
    unsafe {
        assert_eq!(syscall(libc::SYS_setgroups, 1, &group), 0);
        assert_eq!(syscall(libc::SYS_setresgid, gid, gid, gid), 0);
        assert_eq!(syscall(libc::SYS_setresuid, uid, uid, uid), 0);
        libc::gettid()
    }
}

/// Makes `SIGUSR1` interrupt a call.
pub fn catch_interruptions() {
    extern "C" fn ignore(_: i32) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(libc::SIGUSR1, ignore as *const () as libc::sighandler_t) };
}

fn check(result: impl Into<c_long>) -> Result<i64, i32> {
    Some(result.into())
        .filter(|&result| result != -1)
        .ok_or_else(|| io::Error::last_os_error().raw_os_error().unwrap())
}

/// `semctl`, `msgctl` or `shmctl`.
///
/// # Safety
/// `argument` is what the command needs.
unsafe fn control(kind: Kind, id: i32, command: i32, argument: *mut c_void) -> Result<i64, i32> {
    // SAFETY: the caller guarantees that `argument` suits the command.
    check(unsafe {
        match kind {
            Kind::Set => libc::semctl(id, 0, command, argument),
            Kind::Queue => libc::msgctl(id, command, argument.cast()),
            Kind::Segment => libc::shmctl(id, command, argument.cast()),
        }
    })
}

/// The buffer of any `*ctl` command. Each `*id_ds` structure starts with an `ipc_perm`.
#[repr(C)]
union Status {
    perm: libc::ipc_perm,
    set: libc::semid_ds,
    queue: libc::msqid_ds,
    segment: libc::shmid_ds,
    ints: [i32; 10],
    longs: [i64; 2],
}

/// Runs a stat command, and returns the fields as numbers.
fn describe(kind: Kind, id: i32, command: i32) -> Answer {
    let is_set = |value: i64| i64::from(value != 0);
    // SAFETY: all members are plain integers, and the union is large enough for each command.
    unsafe {
        let mut status: Status = mem::zeroed();
        control(kind, id, command, (&raw mut status).cast())?;
        let (perm, set, q, s) = (status.perm, status.set, status.queue, status.segment);
        let (ctime, rest) = match kind {
            Kind::Set => (
                set.sem_ctime,
                vec![is_set(set.sem_otime), set.sem_nsems as i64],
            ),
            Kind::Queue => {
                let [stime, rtime, lspid, lrpid] = [
                    q.msg_stime,
                    q.msg_rtime,
                    q.msg_lspid.into(),
                    q.msg_lrpid.into(),
                ]
                .map(is_set);
                (
                    q.msg_ctime,
                    vec![
                        stime,
                        rtime,
                        q.__msg_cbytes as i64,
                        q.msg_qnum as i64,
                        q.msg_qbytes as i64,
                        lspid,
                        lrpid,
                    ],
                )
            }
            Kind::Segment => {
                let [atime, dtime, cpid, lpid] = [
                    s.shm_atime,
                    s.shm_dtime,
                    s.shm_cpid.into(),
                    s.shm_lpid.into(),
                ]
                .map(is_set);
                (
                    s.shm_ctime,
                    vec![
                        s.shm_segsz as i64,
                        atime,
                        dtime,
                        cpid,
                        lpid,
                        s.shm_nattch as i64,
                    ],
                )
            }
        };
        let owners = [perm.uid, perm.gid, perm.cuid, perm.cgid, perm.mode.into()].map(i64::from);
        Ok([&[perm.__key.into(), is_set(ctime)], &owners[..], &rest].concat())
    }
}

/// Makes a step's call. `attachments` has the address of each segment that the actor has attached.
///
/// # Safety
/// `attachments` are segments that nothing uses.
pub unsafe fn perform(step: &Step, attachments: &mut Vec<*const c_void>) -> Answer {
    let (kind, id) = (step.kind, step.object);
    let nothing = |_| Vec::new();
    let [by_index, info, by_any_index] = LISTING[kind as usize];
    // SAFETY: every buffer is as long as its call is told, or as the limits allow. No attach can replace a
    // mapping, as `SHM_REMAP` comes only with an address that is refused.
    unsafe {
        let mut status: Status = mem::zeroed();
        let mut values = [0u16; script::SEMMSL as usize];
        let mut message = [0i64; 100];
        match step.call {
            Call::Get(key, size, flags) => check(match kind {
                Kind::Set => libc::semget(key, size as i32, flags),
                Kind::Queue => libc::msgget(key, flags),
                Kind::Segment => libc::shmget(key, size as usize, flags),
            })
            .map(|id| vec![id]),
            Call::Remove => control(kind, id, libc::IPC_RMID, ptr::null_mut()).map(nothing),
            Call::Stat => describe(kind, id, libc::IPC_STAT),
            Call::List(is_any) => {
                let indices = 0..=control(kind, 0, info, (&raw mut status).cast())? as i32;
                let mut rows: Vec<_> = indices
                    .filter_map(|index| {
                        describe(kind, index, if is_any { by_any_index } else { by_index }).ok()
                    })
                    .collect();
                rows.sort();
                Ok(rows.concat())
            }
            // The fields of `seminfo`, `msginfo` and `shm_info` that give the current usage.
            Call::Info => control(kind, 0, info, (&raw mut status).cast()).map(|_| {
                match (kind, status.ints.map(i64::from)) {
                    (Kind::Set, ints) => vec![ints[7], ints[9], 0],
                    (Kind::Queue, ints) => vec![ints[0], ints[1], ints[6]],
                    (Kind::Segment, ints) => vec![ints[0], status.longs[1], 0],
                }
            }),
            Call::Set(uid, gid, mode, qbytes) => {
                status.queue.msg_qbytes = qbytes;
                (status.perm.uid, status.perm.gid, status.perm.mode) = (uid, gid, mode as u16);
                control(kind, id, libc::IPC_SET, (&raw mut status).cast()).map(nothing)
            }
            Call::Op(ref ops) => {
                check(libc::semop(id, ops.as_ptr().cast_mut().cast(), ops.len())).map(nothing)
            }
            Call::TimedOp(ref ops) => check(syscall(
                libc::SYS_semtimedop,
                id,
                ops.as_ptr(),
                ops.len(),
                &[0i64; 2],
            ))
            .map(nothing),
            Call::State(number) => {
                let [value, pid, ncnt, zcnt] = [GETVAL, GETPID, GETNCNT, GETZCNT]
                    .map(|command| check(syscall(libc::SYS_semctl, id, number, command, 0usize)));
                Ok(vec![value?, (pid? != 0).into(), ncnt?, zcnt?])
            }
            Call::GetAll => control(kind, id, GETALL, values.as_mut_ptr().cast())
                .map(|_| values[..4].iter().map(|&value| value.into()).collect()),
            Call::SetValue(number, value) => check(syscall(
                libc::SYS_semctl,
                id,
                number,
                SETVAL,
                i64::from(value),
            ))
            .map(nothing),
            Call::SetAll(ref given) => {
                values[..given.len()].copy_from_slice(given);
                control(kind, id, SETALL, values.as_mut_ptr().cast()).map(nothing)
            }
            Call::Send(mtype, length, flags) => {
                message[0] = mtype;
                ptr::copy_nonoverlapping(
                    script::text(mtype, length).as_ptr(),
                    message[1..].as_mut_ptr().cast(),
                    length,
                );
                check(libc::msgsnd(id, message.as_ptr().cast(), length, flags)).map(nothing)
            }
            Call::Receive(mtype, length, flags) => {
                let length =
                    check(
                        libc::msgrcv(id, message.as_mut_ptr().cast(), length, mtype, flags) as i64,
                    )?;
                Ok(script::received(
                    message[0],
                    std::slice::from_raw_parts(message[1..].as_ptr().cast(), length as usize),
                ))
            }
            Call::Attach(address, flags) => {
                attachments.push(
                    check(libc::shmat(id, address as *const c_void, flags) as i64)?
                        as *const c_void,
                );
                Ok(Vec::new())
            }
            Call::Detach => {
                check(libc::shmdt(attachments.pop().unwrap_or(ptr::null()))).map(nothing)
            }
            Call::Lock(is_on) => control(
                kind,
                id,
                if is_on {
                    libc::SHM_LOCK
                } else {
                    libc::SHM_UNLOCK
                },
                ptr::null_mut(),
            )
            .map(nothing),
            Call::Exit => {
                attachments
                    .drain(..)
                    .for_each(|address| _ = libc::shmdt(address));
                check(libc::unshare(libc::CLONE_SYSVSEM)).map(nothing)
            }
            Call::Interrupt => unreachable!("the driver sends the signal"),
        }
    }
}

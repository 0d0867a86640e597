//! `msgget`, `msgsnd`, `msgrcv` and `msgctl`.
//!
//! The unsafe functions here require what the man pages do: each pointer is valid for its command,
//! or else fails [`check_pointer`].

use std::ffi::{c_int, c_long, c_void};
use std::slice;

use throng_sysv::Member;
use throng_sysv::ipc::{Error, Id, Key, Kind, Limits};

use crate::arguments::*;
use crate::thread::Thread;

const MSG_STAT: c_int = 11;
const MSG_INFO: c_int = 12;
const MSG_STAT_ANY: c_int = 13;

/// The most that any namespace's `msgmax` can be. A Rust slice of the program's buffer is never
/// made longer than this, whatever length the program passes.
const MAX_MESSAGE_BYTES: usize = Limits::MAX.msgmax as usize;

/// Reports an interruption by `pthread_cancel` as `ECANCELED`. The C half then unwinds the thread,
/// or repeats the call if cancellation is disabled or the call came through `syscall()`.
#[cold]
fn to_errno(thread: &Thread, error: Error) -> Errno {
    match error {
        Error::Interrupted if thread.is_cancelled() && !thread.is_signalled() => {
            Errno(libc::ECANCELED)
        }
        error => error.into(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn throng_msgget(thread: &Thread, key: c_int, flags: c_int) -> c_long {
    thread.call(|member| Ok(member.ipc().msgget(Key(key), flags)?.0.into()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn throng_msgsnd(
    thread: &Thread,
    id: c_int,
    message: *const c_long,
    length: usize,
    flags: c_int,
) -> c_long {
    thread.call(|member| {
        // SAFETY: a `struct msgbuf` starts with its `long` type.
        let mtype = unsafe { copy_from_user(message) }?;
        if length > MAX_MESSAGE_BYTES {
            return Err(INVALID);
        }
        // SAFETY: the caller's `struct msgbuf` has `length` bytes of text after the type.
        let text = unsafe { slice::from_raw_parts(message.add(1).cast(), length) };
        let is_interrupted = || thread.is_signalled() || thread.is_cancelled();
        member
            .msgsnd_interruptible(Id(id), mtype, text, flags, &is_interrupted)
            .map_err(|error| to_errno(thread, error))?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn throng_msgrcv(
    thread: &Thread,
    id: c_int,
    message: *mut c_long,
    length: usize,
    wanted: c_long,
    flags: c_int,
) -> c_long {
    thread.call(|member| {
        if length > isize::MAX as usize {
            return Err(INVALID);
        }
        // With a bad pointer, Linux still waits for a message and consumes it, and only then fails
        // with `EFAULT`.
        let mut discard;
        let buffer = match check_pointer(message) {
            // SAFETY: the caller's `struct msgbuf` has room for `length` bytes after the type.
            Ok(()) => unsafe {
                slice::from_raw_parts_mut(message.add(1).cast(), length.min(MAX_MESSAGE_BYTES))
            },
            Err(_) => {
                discard = try_vec(length.min(member.ipc().limits().msgmax as usize), 0)?;
                &mut discard[..]
            }
        };
        let is_interrupted = || thread.is_signalled() || thread.is_cancelled();
        let (mtype, length) = member
            .msgrcv_interruptible(Id(id), wanted, buffer, flags, &is_interrupted)
            .map_err(|error| to_errno(thread, error))?;
        // SAFETY: a `struct msgbuf` starts with its `long` type.
        unsafe { copy_to_user(message, |slot| *slot = mtype) }?;
        Ok(length as c_long)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn throng_msgctl(
    thread: &Thread,
    id: c_int,
    command: c_int,
    buffer: *mut c_void,
) -> c_long {
    thread.call(|member| match command {
        _ if id < 0 => Err(INVALID),
        libc::IPC_RMID => remove(member, Kind::Queue, id),
        libc::IPC_SET => {
            // SAFETY: for this command, the argument points to a `msqid_ds`.
            let ds: libc::msqid_ds = unsafe { copy_from_user(buffer.cast()) }?;
            member
                .ipc()
                .msg_set(Id(id), ownership(ds.msg_perm), ds.msg_qbytes)?;
            Ok(0)
        }
        // SAFETY: for this command, the argument points to a `msginfo`.
        libc::IPC_INFO | MSG_INFO => unsafe { info(member, command, buffer.cast()) },
        _ => {
            let target = stat_target(id, command, [MSG_STAT, MSG_STAT_ANY]).ok_or(INVALID)?;
            let queue = member.ipc().msg_stat(target)?;
            // SAFETY: for this command, the argument points to a `msqid_ds`.
            unsafe {
                copy_to_user(buffer.cast(), |ds: &mut libc::msqid_ds| {
                    fill_ipc_perm(&mut ds.msg_perm, queue.perm);
                    (ds.msg_stime, ds.msg_rtime, ds.msg_ctime) =
                        (queue.stime, queue.rtime, queue.perm.ctime);
                    (ds.__msg_cbytes, ds.msg_qnum, ds.msg_qbytes) =
                        (queue.cbytes, queue.qnum, queue.qbytes);
                    (ds.msg_lspid, ds.msg_lrpid) = (queue.lspid as _, queue.lrpid as _);
                })
            }?;
            Ok(stat_result(target, queue.perm))
        }
    })
}

/// `IPC_INFO` and `MSG_INFO`, as Linux's `msgctl_info`. The literal numbers are Linux's `MSGPOOL`,
/// `MSGMAP`, `MSGTQL`, `MSGSSZ` and `MSGSEG`, which it reports but does not enforce.
///
/// # Safety
/// As for [`copy_to_user`].
unsafe fn info(member: &mut Member, command: c_int, info: *mut libc::msginfo) -> CallResult {
    let (limits, usage) = (member.ipc().limits(), member.ipc().usage(Kind::Queue));
    // `MSG_INFO` reuses three fields for the numbers of queues, messages and bytes.
    let varying = if command == MSG_INFO {
        [usage.objects, usage.units, usage.bytes]
    } else {
        [512_000, 16_384, 16_384]
    };
    // SAFETY: this function has the same requirement on the pointer.
    unsafe {
        copy_to_user(info, |info| {
            [info.msgpool, info.msgmap, info.msgtql] = varying.map(clamp);
            [info.msgmax, info.msgmnb, info.msgmni] =
                [limits.msgmax, limits.msgmnb, limits.msgmni].map(clamp);
            (info.msgssz, info.msgseg) = (16, u16::MAX);
        })
    }?;
    Ok(usage.highest_index.into())
}

//! `semget`, `semtimedop` and `semctl`. The C half passes `semop` on as `semtimedop` with no
//! timeout.
//!
//! The unsafe functions here require what the man pages do: each pointer is valid for its command,
//! or else fails [`check_pointer`].

use std::ffi::{c_int, c_long, c_void};
use std::ptr;
use std::time::Duration;

use throng_sysv::Member;
use throng_sysv::ipc::{Error, Id, Key, Kind, Link, SemOp, StatTarget};

use crate::arguments::*;
use crate::thread::Thread;

const GETPID: c_int = 11;
const GETVAL: c_int = 12;
const GETALL: c_int = 13;
const GETNCNT: c_int = 14;
const GETZCNT: c_int = 15;
const SETVAL: c_int = 16;
const SETALL: c_int = 17;
const SEM_STAT: c_int = 18;
const SEM_INFO: c_int = 19;
const SEM_STAT_ANY: c_int = 20;

#[unsafe(no_mangle)]
extern "C" fn throng_semget(thread: &Thread, key: c_int, nsems: c_int, flags: c_int) -> c_long {
    thread.call(|member| Ok(member.semget(Key(key), nsems, flags)?.0.into()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn throng_semtimedop(
    thread: &Thread,
    id: c_int,
    ops: *const SemOp,
    count: usize,
    timeout: *const libc::timespec,
) -> c_long {
    thread.call(
        #[inline(always)]
        |member| {
            if count != 1 || !timeout.is_null() || !ops.is_aligned() {
                // SAFETY: the pointers are the caller's, and `semtimedop_slow` requires the same of
                // them as this function does.
                return unsafe { semtimedop_slow(thread, member, Id(id), ops, count, timeout) };
            }
            // SAFETY: `ops` points to one operation, as `count` is 1.
            let op = unsafe { copy_from_user(ops) }?;
            member.semop_interruptible(Id(id), &[op], None, &|| thread.is_signalled())?;
            Ok(0)
        },
    )
}

/// Handles any call but a single aligned operation with no timeout. The checks come in the order of
/// Linux's `ksys_semtimedop`.
///
/// # Safety
/// `ops` and `timeout` must be as `semtimedop` requires, or fail [`check_pointer`].
#[inline(never)]
unsafe fn semtimedop_slow(
    thread: &Thread,
    member: &mut Member,
    id: Id,
    ops: *const SemOp,
    count: usize,
    timeout: *const libc::timespec,
) -> CallResult {
    let timeout = match timeout.is_null() {
        true => None,
        // SAFETY: a `timeout` that is not null points to a `timespec`.
        false => Some(unsafe { copy_from_user(timeout) }?),
    };
    let timeout = timeout.map(|time| {
        let nanoseconds = u32::try_from(time.tv_nsec)
            .ok()
            .filter(|&nanoseconds| nanoseconds < 1_000_000_000);
        u64::try_from(time.tv_sec)
            .ok()
            .zip(nanoseconds)
            .map(|(seconds, nanoseconds)| Duration::new(seconds, nanoseconds))
            .ok_or(INVALID)
    });
    // The kernel takes an `unsigned int`.
    let count = count as u32 as usize;
    let mut few = [SemOp::new(0, 0, 0); 32];
    // More than `semopm` operations is `E2BIG`, and `throng-ipc` checks that too. Check it here
    // only if this function would otherwise allocate, or fail for a bad pointer or timeout, since
    // `E2BIG` must come first.
    if (count > few.len() || check_pointer(ops).is_err() || matches!(timeout, Some(Err(_))))
        && count as u64 > member.ipc().limits().semopm
    {
        return Err(Error::TooBig.into());
    }
    if count == 0 {
        return Err(INVALID);
    }
    check_pointer(ops)?;
    // Copy the operations, since they may be unaligned, and another thread could change them during
    // the call.
    let mut many;
    let copy = match few.get_mut(..count) {
        Some(few) => few,
        None => {
            many = try_vec(count, SemOp::new(0, 0, 0))?;
            &mut many[..]
        }
    };
    // SAFETY: `ops` points to `count` operations, and `copy` has that length.
    unsafe {
        ptr::copy_nonoverlapping(
            ops.cast::<u8>(),
            copy.as_mut_ptr().cast(),
            size_of_val(copy),
        )
    };
    member.semop_interruptible(id, copy, timeout.transpose()?, &|| thread.is_signalled())?;
    Ok(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn throng_semctl(
    thread: &Thread,
    id: c_int,
    number: c_int,
    command: c_int,
    argument: *mut c_void,
) -> c_long {
    let is_undo = |link| matches!(link, Link::Undo { .. });
    let is_undo_on_semaphore =
        |link| matches!(link, Link::Undo { number: of, .. } if c_int::from(of) == number);
    thread.call(|member| match command {
        _ if id < 0 => Err(INVALID),
        GETVAL | GETPID => {
            member.reap_linked(Kind::Set, Id(id), is_undo_on_semaphore);
            let (value, pid) = member.ipc().sem_value(Id(id), number)?;
            Ok(if command == GETVAL {
                value.into()
            } else {
                pid.into()
            })
        }
        GETNCNT | GETZCNT => {
            // Dead waiters must not be counted, and a dead member's adjustments could unblock
            // living ones. Only `Link::Even`, an undo entry whose adjustments are all zero, cannot
            // matter.
            member.reap_linked(Kind::Set, Id(id), |link| link != Link::Even);
            let state = member.ipc().sem_state(Id(id), number)?;
            Ok(if command == GETNCNT {
                state.ncnt
            } else {
                state.zcnt
            }
            .into())
        }
        SETVAL => {
            member.reap_linked(Kind::Set, Id(id), is_undo_on_semaphore);
            // The `val` member of `union semun`, which is passed in one register.
            let value = if cfg!(target_endian = "big") {
                argument.addr() >> 32
            } else {
                argument.addr()
            };
            member.ipc().sem_set_value(Id(id), number, value as c_int)?;
            Ok(0)
        }
        GETALL | SETALL => {
            member.reap_linked(Kind::Set, Id(id), is_undo);
            // SAFETY: for this command, the argument points to a value for each semaphore.
            unsafe { transfer_all(member, Id(id), command, argument.cast()) }.map(|()| 0)
        }
        libc::IPC_RMID => remove(member, Kind::Set, id),
        libc::IPC_SET => {
            // SAFETY: a `semid_ds` starts with its permissions.
            let perm = unsafe { copy_from_user(argument.cast()) }?;
            member.ipc().sem_set(Id(id), ownership(perm))?;
            Ok(0)
        }
        // SAFETY: for this command, the argument points to a `seminfo`.
        libc::IPC_INFO | SEM_INFO => unsafe { info(member, command, argument.cast()) },
        _ => {
            let target = stat_target(id, command, [SEM_STAT, SEM_STAT_ANY]).ok_or(INVALID)?;
            let mut set = member.ipc().sem_stat(target)?;
            // Applying a dead member's undo entry sets `sem_otime`. Reaping costs system calls, so
            // reap only when `sem_otime` is 0, which programs take to mean that the set is not yet
            // initialized. Any other value may be out of date.
            if set.otime == 0 {
                set = member
                    .ipc_after_reaping(Kind::Set, set.perm.id)
                    .sem_stat(target)?;
            }
            // SAFETY: for this command, the argument points to a `semid_ds`.
            unsafe {
                copy_to_user(argument.cast(), |ds: &mut libc::semid_ds| {
                    fill_ipc_perm(&mut ds.sem_perm, set.perm);
                    (ds.sem_otime, ds.sem_ctime, ds.sem_nsems) =
                        (set.otime, set.perm.ctime, set.nsems as _);
                })
            }?;
            Ok(stat_result(target, set.perm))
        }
    })
}

/// `GETALL` or `SETALL`.
///
/// # Safety
/// `given` must point to an `unsigned short` for each semaphore, or fail [`check_pointer`].
unsafe fn transfer_all(
    member: &mut Member,
    id: Id,
    command: c_int,
    given: *mut u8,
) -> Result<(), Errno> {
    let mut ipc = member.ipc();
    let count = if command == SETALL {
        ipc.sem_size_to_set(id)?
    } else {
        ipc.sem_stat(StatTarget::Id(id))?.nsems as usize
    };
    check_pointer(given)?;
    let (mut few, mut many) = ([0; 256], Vec::new());
    if count > few.len() {
        many = try_vec(count, 0)?;
    }
    let values = few.get_mut(..count).unwrap_or(&mut many);
    // The program's array may be unaligned, read-only for `SETALL`, or uninitialized for `GETALL`.
    // So it is copied as bytes, and no reference to it is made.
    if command == SETALL {
        // SAFETY: both arrays have `count` values, and `values` is this function's own.
        unsafe { given.copy_to_nonoverlapping(values.as_mut_ptr().cast(), size_of_val(values)) };
        ipc.sem_set_values(id, values)?;
    } else {
        ipc.sem_values(id, values)?;
        // SAFETY: both arrays have `count` values, and `values` is this function's own.
        unsafe { given.copy_from_nonoverlapping(values.as_ptr().cast(), size_of_val(values)) };
    }
    Ok(())
}

/// `IPC_INFO` and `SEM_INFO`, as Linux's `semctl_info`. The array is a `struct seminfo`, and the
/// literal numbers are Linux's compile-time constants.
///
/// # Safety
/// As for [`copy_to_user`].
unsafe fn info(member: &mut Member, command: c_int, info: *mut [c_int; 10]) -> CallResult {
    let (limits, usage) = (member.ipc().limits(), member.ipc().usage(Kind::Set));
    // `SEM_INFO` reuses `semusz` and `semaem` for the numbers of sets and semaphores.
    let [sets, semaphores] = if command == SEM_INFO {
        [usage.objects, usage.units]
    } else {
        [20, 32_767]
    };
    // `semmap`, `semmni`, `semmns`, `semmnu`, `semmsl`, `semopm`, `semume`, `semusz`, `semvmx`,
    // `semaem`.
    let fields = [
        1_024_000_000,
        limits.semmni,
        limits.semmns,
        1_024_000_000,
        limits.semmsl,
        limits.semopm,
        500,
        sets,
        32_767,
        semaphores,
    ];
    // SAFETY: this function has the same requirement on the pointer.
    unsafe { copy_to_user(info, |info| *info = fields.map(clamp)) }?;
    Ok(usage.highest_index.into())
}

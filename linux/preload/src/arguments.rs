//! Converts between C's arguments and results and `throng-ipc`'s types.

use std::ffi::{c_int, c_long};

use throng_ipc::{Error, Id, Kind, Ownership, Permissions, StatTarget};
use throng_sysv::{Member, ipc as throng_ipc};

/// A positive errno value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub const INVALID: Errno = Errno(libc::EINVAL);

impl From<Error> for Errno {
    #[inline(always)]
    fn from(error: Error) -> Self {
        Self(error.errno())
    }
}

pub type CallResult = Result<c_long, Errno>;

/// The result, or a negated errno, as a system call returns it.
#[inline(always)]
pub fn to_c(result: CallResult) -> c_long {
    result.unwrap_or_else(|Errno(number)| (-number).into())
}

/// Gives `EFAULT` for addresses that no process can have mapped: the first page, and the upper half
/// of the address space, which is the kernel's.
#[inline(always)]
pub fn check_pointer<T>(pointer: *const T) -> Result<(), Errno> {
    if pointer.addr() as isize >= 4_096 {
        Ok(())
    } else {
        Err(Errno(libc::EFAULT))
    }
}

/// Reads a value, which need not be aligned.
///
/// # Safety
/// If the pointer passes [`check_pointer`], it must be valid for reading a `T`.
#[inline(always)]
pub unsafe fn copy_from_user<T>(pointer: *const T) -> Result<T, Errno> {
    // SAFETY: the caller guarantees that a pointer which passes the check can be read.
    check_pointer(pointer).map(|()| unsafe { pointer.read_unaligned() })
}

/// Writes a C structure, with zeros wherever `fill` sets nothing.
///
/// # Safety
/// `T` must consist of integers. If the pointer passes [`check_pointer`], it must be valid for
/// writing a `T`.
pub unsafe fn copy_to_user<T>(pointer: *mut T, fill: impl FnOnce(&mut T)) -> Result<(), Errno> {
    check_pointer(pointer)?;
    let mut value = std::mem::MaybeUninit::<T>::zeroed();
    // SAFETY: zeros are a valid `T`, and the caller guarantees that the pointer can be written.
    // Copying bytes keeps the padding zero.
    unsafe {
        fill(value.assume_init_mut());
        pointer
            .cast::<u8>()
            .copy_from_nonoverlapping(value.as_ptr().cast(), size_of::<T>());
    }
    Ok(())
}

pub fn fill_ipc_perm(perm: &mut libc::ipc_perm, ours: Permissions) {
    (perm.__key, perm.__seq, perm.mode) = (ours.key.0, ours.seq as _, ours.mode as _);
    (perm.uid, perm.gid, perm.cuid, perm.cgid) = (ours.uid, ours.gid, ours.cuid, ours.cgid);
}

/// The fields that `IPC_SET` changes.
pub fn ownership(perm: libc::ipc_perm) -> Ownership {
    Ownership {
        uid: perm.uid,
        gid: perm.gid,
        mode: perm.mode as _,
    }
}

/// A count as an `int`, saturating.
pub fn clamp(count: u64) -> c_int {
    count.try_into().unwrap_or(c_int::MAX)
}

/// The object that `command` asks about, or `None` if it is not a stat command. The array has the
/// numbers of `*_STAT` and `*_STAT_ANY` for this kind of object, which take `id` as an index into
/// the table of such objects, as on Linux.
pub fn stat_target(
    id: c_int,
    command: c_int,
    [by_index, by_any_index]: [c_int; 2],
) -> Option<StatTarget> {
    match command {
        libc::IPC_STAT => Some(StatTarget::Id(Id(id))),
        _ if command == by_index => Some(StatTarget::Index(id)),
        _ => (command == by_any_index).then_some(StatTarget::AnyIndex(id)),
    }
}

/// What a `*_STAT` command returns: 0 for `IPC_STAT`, and otherwise the object's id.
pub fn stat_result(target: StatTarget, perm: Permissions) -> c_long {
    if let StatTarget::Id(_) = target {
        0
    } else {
        perm.id.0.into()
    }
}

/// `IPC_RMID`.
pub fn remove(member: &mut Member, kind: Kind, id: c_int) -> CallResult {
    // A dead member's attachment would keep the segment from being destroyed.
    if kind == Kind::Segment {
        member.reap_linked(kind, Id(id), |_| true);
    }
    member.ipc().remove(kind, Id(id))?;
    Ok(0)
}

/// `vec![value; count]`, with `ENOMEM` in place of an abort.
pub fn try_vec<T: Clone>(count: usize, value: T) -> Result<Vec<T>, Errno> {
    let mut values = Vec::new();
    values
        .try_reserve_exact(count)
        .map_err(|_| Error::OutOfMemory)?;
    values.resize(count, value);
    Ok(values)
}

//! Between C's arguments and results, and the rules'.

use std::ffi::{c_int, c_long};

use throng_ipc::{Error, Id, Kind, Ownership, Permissions, Pick};
use throng_sysv::{Member, ipc as throng_ipc};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Errno(pub c_int);

pub const INVALID: Errno = Errno(libc::EINVAL);

impl From<Error> for Errno {
    #[inline(always)]
    fn from(error: Error) -> Self {
        Self(error.errno())
    }
}

pub type Answer = Result<c_long, Errno>;

#[inline(always)]
pub fn to_c(answer: Answer) -> c_long {
    answer.unwrap_or_else(|Errno(number)| (-number).into())
}

/// It refuses what no process can have mapped: the first page, and the kernel's half.
#[inline(always)]
pub fn check<T>(pointer: *const T) -> Result<(), Errno> {
    if pointer.addr() as isize >= 4_096 {
        Ok(())
    } else {
        Err(Errno(libc::EFAULT))
    }
}

/// # Safety
/// If the pointer passes [`check`], it can be read.
#[inline(always)]
pub unsafe fn fetch<T>(pointer: *const T) -> Result<T, Errno> {
    // SAFETY: as the caller says.
    check(pointer).map(|()| unsafe { pointer.read_unaligned() })
}

/// Writes a C structure, with zeros wherever `fill` leaves it.
///
/// # Safety
/// `T` is plain integers. If the pointer passes [`check`], it can be written.
pub unsafe fn report<T>(pointer: *mut T, fill: impl FnOnce(&mut T)) -> Result<(), Errno> {
    check(pointer)?;
    let mut value = std::mem::MaybeUninit::<T>::zeroed();
    // SAFETY: as the caller says. Bytes are copied, so that the padding stays zero.
    unsafe {
        fill(value.assume_init_mut());
        pointer
            .cast::<u8>()
            .copy_from_nonoverlapping(value.as_ptr().cast(), size_of::<T>());
    }
    Ok(())
}

pub fn describe(perm: &mut libc::ipc_perm, ours: Permissions) {
    (perm.__key, perm.__seq, perm.mode) = (ours.key.0, ours.seq as _, ours.mode as _);
    (perm.uid, perm.gid, perm.cuid, perm.cgid) = (ours.uid, ours.gid, ours.cuid, ours.cgid);
}

pub fn ownership(perm: libc::ipc_perm) -> Ownership {
    Ownership {
        uid: perm.uid,
        gid: perm.gid,
        mode: perm.mode as _,
    }
}

/// A count, as far as an `int` goes.
pub fn clamp(count: u64) -> c_int {
    count.try_into().unwrap_or(c_int::MAX)
}

/// Which object `command` describes, if it is `IPC_STAT` or one of this kind's `*_STAT` and `*_STAT_ANY`.
pub fn pick(id: c_int, command: c_int, [by_index, by_any_index]: [c_int; 2]) -> Option<Pick> {
    match command {
        libc::IPC_STAT => Some(Pick::Id(Id(id))),
        _ if command == by_index => Some(Pick::Index(id)),
        _ => (command == by_any_index).then_some(Pick::AnyIndex(id)),
    }
}

/// What those commands return.
pub fn picked(pick: Pick, perm: Permissions) -> c_long {
    if let Pick::Id(_) = pick {
        0
    } else {
        perm.id.0.into()
    }
}

/// `IPC_RMID`.
pub fn remove(member: &mut Member, kind: Kind, id: c_int) -> Answer {
    if kind == Kind::Segment {
        member.settle(kind, Id(id), |_| true);
    }
    member.ipc().remove(kind, Id(id))?;
    Ok(0)
}

pub fn filled<T: Clone>(count: usize, value: T) -> Result<Vec<T>, Errno> {
    let mut values = Vec::new();
    values
        .try_reserve_exact(count)
        .map_err(|_| Error::OutOfMemory)?;
    values.resize(count, value);
    Ok(values)
}

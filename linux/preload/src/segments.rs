//! `shmget`, `shmat`, `shmdt` and `shmctl`.
//!
//! The unsafe functions here require what the man pages do: each pointer is valid for its command,
//! or else fails [`check_pointer`].

use std::ffi::{c_int, c_long, c_void};

use throng_sysv::ipc::{Error, Id, Key, Kind};
use throng_sysv::{Attachments, Member};

use crate::arguments::*;
use crate::process::Process;
use crate::thread::Thread;

const SHM_STAT: c_int = 13;
const SHM_INFO: c_int = 14;
const SHM_STAT_ANY: c_int = 15;

/// Runs `call`. If it hits a limit or runs out of space, reaps the dead members, and tries once
/// more if there were any. A removed segment whose last users were killed takes up room until they
/// are reaped.
fn retry_after_reaping<T>(
    member: &mut Member,
    mut call: impl FnMut(&mut Member) -> Result<T, Error>,
) -> Result<T, Error> {
    match call(member) {
        Err(Error::Limit | Error::OutOfMemory) if member.reap_dead() > 0 => call(member),
        result => result,
    }
}

#[unsafe(no_mangle)]
extern "C" fn throng_shmget(thread: &Thread, key: c_int, size: u64, flags: c_int) -> c_long {
    thread.call(|member| {
        Ok(
            retry_after_reaping(member, |member| member.shmget(Key(key), size, flags))?
                .0
                .into(),
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn throng_shmat(
    thread: &Thread,
    id: c_int,
    address: usize,
    flags: c_int,
) -> c_long {
    thread.call(|member| {
        // SAFETY: a program that passes `SHM_REMAP` gives up whatever was mapped there.
        let attach = |all: &mut Attachments, member: &mut Member| unsafe {
            all.attach(member, Id(id), address, flags)
        };
        let start = Process::with(thread, |process| {
            process
                .change_attachments(|all| retry_after_reaping(member, |member| attach(all, member)))
        })?;
        Ok(start.as_ptr().expose_provenance() as c_long)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn throng_shmdt(thread: &Thread, address: usize) -> c_long {
    thread.call(|member| {
        // SAFETY: a program that calls `shmdt` no longer uses the segment.
        let detach = |all: &mut Attachments| unsafe { all.detach(member, address) };
        Process::with(thread, |process| process.change_attachments(detach))?;
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn throng_shmctl(
    thread: &Thread,
    id: c_int,
    command: c_int,
    buffer: *mut c_void,
) -> c_long {
    thread.call(|member| {
        // Each command on a segment reaps first. If the segment is marked for removal and all its
        // attachers have died, Linux would already have destroyed it.
        match command {
            _ if id < 0 => return Err(INVALID),
            libc::IPC_RMID => return remove(member, Kind::Segment, id),
            libc::IPC_SET => {
                // SAFETY: a `shmid_ds` starts with its permissions.
                let ownership = ownership(unsafe { copy_from_user(buffer.cast()) }?);
                member
                    .ipc_after_reaping(Kind::Segment, Id(id))
                    .shm_set(Id(id), ownership)?;
            }
            libc::SHM_LOCK => member
                .ipc_after_reaping(Kind::Segment, Id(id))
                .shm_lock(Id(id))?,
            libc::SHM_UNLOCK => member
                .ipc_after_reaping(Kind::Segment, Id(id))
                .shm_unlock(Id(id))?,
            // SAFETY: the argument points to the structure that the command writes.
            libc::IPC_INFO | SHM_INFO => return unsafe { info(member, command, buffer) },
            // SAFETY: for this command, the argument points to a `shmid_ds`.
            _ => return unsafe { stat(member, id, command, buffer.cast()) },
        }
        Ok(0)
    })
}

/// `IPC_STAT`, `SHM_STAT` and `SHM_STAT_ANY`.
///
/// # Safety
/// As for [`copy_to_user`].
unsafe fn stat(
    member: &mut Member,
    id: c_int,
    command: c_int,
    ds: *mut libc::shmid_ds,
) -> CallResult {
    let target = stat_target(id, command, [SHM_STAT, SHM_STAT_ANY]).ok_or(INVALID)?;
    let id = if command == libc::IPC_STAT {
        Id(id)
    } else {
        member.ipc().shm_stat(target)?.perm.id
    };
    let segment = member
        .ipc_after_reaping(Kind::Segment, id)
        .shm_stat(target)?;
    // SAFETY: this function has the same requirement on the pointer.
    unsafe {
        copy_to_user(ds, |ds| {
            fill_ipc_perm(&mut ds.shm_perm, segment.perm);
            (ds.shm_atime, ds.shm_dtime, ds.shm_ctime) =
                (segment.atime, segment.dtime, segment.perm.ctime);
            (ds.shm_segsz, ds.shm_nattch) = (segment.segsz as _, segment.nattch as _);
            (ds.shm_cpid, ds.shm_lpid) = (segment.cpid as _, segment.lpid as _);
        })
    }?;
    Ok(stat_result(target, segment.perm))
}

/// `struct shm_info`.
#[repr(C)]
struct ShmInfo {
    used_ids: c_int,
    /// The total size of the segments, in pages.
    shm_tot: u64,
    /// The counts of resident and swapped pages, and two unused fields. All are reported as 0.
    unknown: [u64; 4],
}

/// `IPC_INFO` and `SHM_INFO`, as Linux's `shmctl_ipc_info` and `shmctl_shm_info`.
///
/// # Safety
/// As for [`copy_to_user`], with the structure that the command writes.
unsafe fn info(member: &mut Member, command: c_int, buffer: *mut c_void) -> CallResult {
    // A removed segment whose last users were killed is counted until they are reaped.
    member.reap_dead();
    let (limits, usage) = (member.ipc().limits(), member.ipc().usage(Kind::Segment));
    // SAFETY: this function has the same requirement on the pointer.
    unsafe {
        match command {
            SHM_INFO => copy_to_user(buffer.cast(), |info: &mut ShmInfo| {
                (info.used_ids, info.shm_tot) = (clamp(usage.objects), usage.units)
            }),
            // `struct shminfo`: `shmmax`, `shmmin`, `shmmni`, `shmseg`, `shmall`, and four unused
            // words.
            _ => copy_to_user(buffer.cast(), |info| {
                *info = [
                    limits.shmmax,
                    1,
                    limits.shmmni,
                    limits.shmmni,
                    limits.shmall,
                    0,
                    0,
                    0,
                    0,
                ]
            }),
        }
    }?;
    Ok(usage.highest_index.into())
}

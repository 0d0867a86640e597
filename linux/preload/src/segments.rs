//! `shmget`, `shmat`, `shmdt` and `shmctl`, and the `mmap`, `munmap` and `mremap` calls that can
//! unmap a segment.
//!
//! The unsafe functions here require what the man pages do: each pointer is valid for its command,
//! or else fails [`check_pointer`].

use std::ffi::{c_int, c_long, c_void};
use std::ops::Range;

use throng_sysv::ipc::{Error, Id, Key, Kind};
use throng_sysv::{Attachments, Member, page_bytes};

use crate::arguments::*;
use crate::process::{Process, test_attachments};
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

/// The range of `length` bytes from `start`, with its end rounded up to a page boundary.
fn pages(start: usize, length: usize) -> Range<usize> {
    start
        ..start
            .saturating_add(length)
            .checked_next_multiple_of(page_bytes())
            .unwrap_or(usize::MAX)
}

/// Whether this `mmap`, `munmap` or `mremap` could unmap or move part of an attached segment.
/// `number` is the system call number. The arguments are named as for `mremap`. `mmap` has its
/// address, length and flags in the same positions.
#[unsafe(no_mangle)]
extern "C" fn throng_affects_attachments(
    number: c_long,
    &[address, length, new_length, flags, target, _]: &[usize; 6],
) -> bool {
    (number != libc::SYS_mmap || flags as c_int & libc::MAP_FIXED != 0)
        && test_attachments(|all| {
            let touches = |other: Range<usize>| {
                all.ranges()
                    .any(|vma| vma.start < other.end && other.start < vma.end)
            };
            // An `mremap` with an old length of 0 makes a second mapping of what is at `address`.
            touches(pages(address, length.max(1)))
                || (number == libc::SYS_mremap
                    && flags as c_int & libc::MREMAP_FIXED != 0
                    && touches(pages(target, new_length)))
        })
}

/// Makes an `mmap`, `munmap` or `mremap` call through `system_call`, and updates the attachments
/// that it affected. `system_call` returns a result or a negated errno, and so does this.
#[unsafe(no_mangle)]
extern "C" fn throng_mapping_call(
    thread: &Thread,
    number: c_long,
    arguments: &[usize; 6],
    system_call: extern "C" fn(c_long, &[usize; 6]) -> c_long,
) -> c_long {
    let ([address, length, new_length, flags, ..], mut result) = (*arguments, None);
    thread.call(|member| {
        Process::with(thread, |process| {
            process.change_attachments(|all| {
                match (number, *result.insert(system_call(number, arguments))) {
                    // The system call failed.
                    (_, -4_095..0) => {}
                    (libc::SYS_mremap, start) => {
                        let unmapped = if flags as c_int & libc::MREMAP_DONTUNMAP == 0 {
                            length
                        } else {
                            0
                        };
                        // SAFETY: `mremap` has just succeeded with these arguments.
                        unsafe {
                            all.note_remapped(
                                member,
                                pages(address, unmapped),
                                pages(start as usize, new_length),
                            )
                        };
                    }
                    // `munmap`, or `mmap` with `MAP_FIXED`, which replaces what was there.
                    _ => all.note_unmapped(member, pages(address, length)),
                }
            })
        });
        Ok(0)
    });
    // Make the call even if this thread could not join the namespace.
    result.unwrap_or_else(|| system_call(number, arguments))
}

//! `shmget`, `shmat`, `shmdt` and `shmctl`, and the other calls that can unmap a segment. Their pointers are
//! as the man pages say, or fail [`check`].

use std::ffi::{c_int, c_long, c_void};
use std::ops::Range;

use throng_sysv::ipc::{Error, Id, Key, Kind};
use throng_sysv::{Attachments, Member, page_bytes};

use crate::arguments::*;
use crate::process::{Process, attachments_are};
use crate::thread::Thread;

const SHM_STAT: c_int = 13;
const SHM_INFO: c_int = 14;
const SHM_STAT_ANY: c_int = 15;

/// Removed segments whose last users were killed still take room, until someone looks.
fn with_room<T>(
    member: &mut Member,
    mut call: impl FnMut(&mut Member) -> Result<T, Error>,
) -> Result<T, Error> {
    match call(member) {
        Err(Error::Limit | Error::OutOfMemory) if member.bury_the_dead() > 0 => call(member),
        result => result,
    }
}

#[unsafe(no_mangle)]
extern "C" fn throng_shmget(thread: &Thread, key: c_int, size: u64, flags: c_int) -> c_long {
    thread.call(|member| {
        Ok(
            with_room(member, |member| member.shmget(Key(key), size, flags))?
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
        // SAFETY: what `SHM_REMAP` replaces is the program's concern.
        let attach = |all: &mut Attachments, member: &mut Member| unsafe {
            all.attach(member, Id(id), address, flags)
        };
        let start = Process::with(thread, |process| {
            process.change_attachments(|all| with_room(member, |member| attach(all, member)))
        })?;
        Ok(start.as_ptr().expose_provenance() as c_long)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn throng_shmdt(thread: &Thread, address: usize) -> c_long {
    thread.call(|member| {
        // SAFETY: the program has done with the segment.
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
        match command {
            _ if id < 0 => return Err(INVALID),
            libc::IPC_RMID => return remove(member, Kind::Segment, id),
            libc::IPC_SET => {
                // SAFETY: a `shmid_ds` starts with its permissions.
                let ownership = ownership(unsafe { fetch(buffer.cast()) }?);
                member
                    .settled(Kind::Segment, Id(id))
                    .shm_set(Id(id), ownership)?;
            }
            libc::SHM_LOCK => member.settled(Kind::Segment, Id(id)).shm_lock(Id(id))?,
            libc::SHM_UNLOCK => member.settled(Kind::Segment, Id(id)).shm_unlock(Id(id))?,
            // SAFETY: it points to what the command writes.
            libc::IPC_INFO | SHM_INFO => return unsafe { info(member, command, buffer) },
            // SAFETY: it points to a `shmid_ds`.
            _ => return unsafe { stat(member, id, command, buffer.cast()) },
        }
        Ok(0)
    })
}

unsafe fn stat(member: &mut Member, id: c_int, command: c_int, ds: *mut libc::shmid_ds) -> Answer {
    let pick = pick(id, command, [SHM_STAT, SHM_STAT_ANY]).ok_or(INVALID)?;
    let id = if command == libc::IPC_STAT {
        Id(id)
    } else {
        member.ipc().shm_stat(pick)?.perm.id
    };
    let segment = member.settled(Kind::Segment, id).shm_stat(pick)?;
    // SAFETY: as the caller says.
    unsafe {
        report(ds, |ds| {
            describe(&mut ds.shm_perm, segment.perm);
            (ds.shm_atime, ds.shm_dtime, ds.shm_ctime) =
                (segment.atime, segment.dtime, segment.perm.ctime);
            (ds.shm_segsz, ds.shm_nattch) = (segment.segsz as _, segment.nattch as _);
            (ds.shm_cpid, ds.shm_lpid) = (segment.cpid as _, segment.lpid as _);
        })
    }?;
    Ok(picked(pick, segment.perm))
}

/// `struct shm_info`.
#[repr(C)]
struct Totals {
    segments: c_int,
    pages: u64,
    /// Resident and swapped pages, and two that Linux does not use.
    unknown: [u64; 4],
}

unsafe fn info(member: &mut Member, command: c_int, buffer: *mut c_void) -> Answer {
    member.bury_the_dead();
    let (limits, usage) = (member.ipc().limits(), member.ipc().usage(Kind::Segment));
    // SAFETY: as the caller says.
    unsafe {
        match command {
            SHM_INFO => report(buffer.cast(), |totals: &mut Totals| {
                (totals.segments, totals.pages) = (clamp(usage.objects), usage.units)
            }),
            // `struct shminfo`.
            _ => report(buffer.cast(), |info| {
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

fn pages(start: usize, length: usize) -> Range<usize> {
    start
        ..start
            .saturating_add(length)
            .checked_next_multiple_of(page_bytes())
            .unwrap_or(usize::MAX)
}

/// Whether this `mmap`, `munmap` or `mremap` could touch a segment.
#[unsafe(no_mangle)]
extern "C" fn throng_affects_attachments(
    number: c_long,
    &[address, length, new_length, flags, target, _]: &[usize; 6],
) -> bool {
    (number != libc::SYS_mmap || flags as c_int & libc::MAP_FIXED != 0)
        && attachments_are(|all| {
            let touches = |other: Range<usize>| {
                all.ranges()
                    .any(|piece| piece.start < other.end && other.start < piece.end)
            };
            touches(pages(address, length.max(1)))
                || (number == libc::SYS_mremap
                    && flags as c_int & libc::MREMAP_FIXED != 0
                    && touches(pages(target, new_length)))
        })
}

/// Makes such a call with `make`, and counts what is left.
#[unsafe(no_mangle)]
extern "C" fn throng_remap(
    thread: &Thread,
    number: c_long,
    arguments: &[usize; 6],
    make: extern "C" fn(c_long, &[usize; 6]) -> c_long,
) -> c_long {
    let ([address, length, new_length, flags, ..], mut result) = (*arguments, None);
    thread.call(|member| {
        Process::with(thread, |process| {
            process.change_attachments(|all| {
                match (number, *result.insert(make(number, arguments))) {
                    (_, -4_095..0) => {}
                    (libc::SYS_mremap, start) => {
                        let unmapped = if flags as c_int & libc::MREMAP_DONTUNMAP == 0 {
                            length
                        } else {
                            0
                        };
                        all.note_remapped(
                            member,
                            pages(address, unmapped),
                            pages(start as usize, new_length),
                        );
                    }
                    _ => all.note_unmapped(member, pages(address, length)),
                }
            })
        });
        Ok(0)
    });
    // The program's memory does not depend on the namespace.
    result.unwrap_or_else(|| make(number, arguments))
}

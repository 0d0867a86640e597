//! Maps shared memory segments, and keeps track of this process's mappings. Each segment is a file,
//! created at its first attach.

use std::ops::Range;
use std::ptr::{self, NonNull};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};
use throng_ipc::flags::IPC_CREAT;
use throng_ipc::{Attach, Error, Id, Ipc, Key};

use crate::directory::{Descriptor, Name};
use crate::{Member, Process, SharedStore};

/// If the file system has this much free beyond a segment's size, the segment's file is sparse: its
/// pages are allocated as they are touched, as on Linux. Otherwise they are all allocated at once,
/// since touching a page that cannot be allocated raises `SIGBUS`.
const MIN_FREE_BYTES_FOR_SPARSE: u64 = 1 << 30;

/// A segment smaller than this is not checked against the file system's size, so creating it makes
/// no system call.
const MIN_CHECKED_BYTES: u64 = 1 << 20;

/// One contiguous mapping of a segment. Unmapping the middle of an attachment leaves two mappings,
/// and as on Linux each counts in `shm_nattch`.
#[derive(Clone)]
struct Vma {
    id: Id,
    /// The address that the segment's first byte has, or would have if it were mapped. `shmdt`
    /// takes this address.
    base: usize,
    range: Range<usize>,
}

/// The mappings of segments in one address space.
#[derive(Default)]
pub struct Attachments(Vec<Vma>);

impl Member<'_> {
    /// `shmat`. A full disk is [`Error::OutOfMemory`]. The mapping stays if the member is dropped,
    /// but no longer counts as an attachment.
    ///
    /// # Safety
    /// With `SHM_REMAP`, nothing may still use what was mapped there.
    pub unsafe fn shmat(
        &mut self,
        id: Id,
        address: usize,
        flags: i32,
    ) -> Result<NonNull<u8>, Error> {
        // SAFETY: this function has the same requirements as the one that it calls.
        self.with_own_attachments(|own, member| unsafe { own.attach(member, id, address, flags) })
    }

    /// `shmdt`.
    ///
    /// # Safety
    /// If this member attached a segment at `address`, nothing may still use it, and nothing but
    /// [`shmat`](Self::shmat) may have replaced any of it.
    pub unsafe fn shmdt(&mut self, address: *const u8) -> Result<(), Error> {
        // SAFETY: this function has the same requirements as the one that it calls.
        self.with_own_attachments(|own, member| unsafe { own.detach(member, address.addr()) })
    }

    /// `shmget`. It refuses a new segment that is larger than the file system, just as Linux
    /// refuses one that is larger than the machine's memory. `SHM_NORESERVE` turns the check off.
    pub fn shmget(&mut self, key: Key, size: u64, flags: i32) -> Result<Id, Error> {
        const SHM_NORESERVE: i32 = 0o10000;
        let root = &self.process.namespace.directory.root;
        let is_too_large = || {
            let system = rustix::fs::statvfs(root);
            system.is_ok_and(|system| {
                system.f_blocks != 0 && system.f_blocks.saturating_mul(system.f_frsize) < size
            })
        };
        // Check only a call that would create a segment, and whose size `throng-ipc` would not
        // refuse with `EINVAL`.
        if (MIN_CHECKED_BYTES..1 << 63).contains(&size)
            && flags & SHM_NORESERVE == 0
            && (key == Key::PRIVATE
                || (flags & IPC_CREAT != 0 && self.ipc().shmget(key, 0, 0) == Err(Error::NoKey)))
            && size <= self.ipc().limits().shmmax
            && is_too_large()
        {
            return Err(Error::OutOfMemory);
        }
        self.ipc().shmget(key, size, flags)
    }

    /// Moves `self.attachments` out while `work` runs, so that `work` can borrow both it and the
    /// member.
    fn with_own_attachments<T>(
        &mut self,
        work: impl FnOnce(&mut Attachments, &mut Self) -> T,
    ) -> T {
        let mut own = std::mem::take(&mut self.attachments);
        let result = work(&mut own, self);
        self.attachments = own;
        result
    }

    /// Runs `call` with the thread group's attachments account, if there is one, in place of the
    /// member's own. `throng-ipc` records an attachment in whichever account `Caller::account`
    /// returns.
    fn with_attachments_account<T>(
        &mut self,
        call: impl FnOnce(&mut Ipc<SharedStore, Process>) -> T,
    ) -> T {
        let own = self.process.account;
        self.process.account = self.process.attachments_account.or(own);
        let result = call(&mut self.ipc());
        self.process.account = own;
        result
    }

    /// Maps a segment, creating its file if need be.
    ///
    /// # Safety
    /// As for [`shmat`](Self::shmat).
    unsafe fn map(&self, attach: &Attach) -> Result<NonNull<u8>, Errno> {
        let directory = &self.process.namespace.directory;
        let mut file = directory.open_or_create_by_rename(
            Name::Segment(attach.id),
            Name::NewSegment(self.process.slot),
        )?;
        if file.length()? < attach.bytes {
            extend_file(&file, attach.bytes)?;
        }
        if !attach.is_writable {
            // Reopen the file read-only, so that `mprotect` cannot make the mapping writable.
            file = directory.with_path(Name::Segment(attach.id), |path| {
                Descriptor::open(path, OFlags::RDONLY, Mode::empty())
            })?;
        }
        let mut protection = ProtFlags::READ;
        protection.set(ProtFlags::WRITE, attach.is_writable);
        protection.set(ProtFlags::EXEC, attach.is_executable);
        let placement = match attach.address {
            None => MapFlags::empty(),
            // `SHM_RND` has rounded an address in the first page down to null.
            Some(0) => return Err(Errno::INVAL),
            Some(_) if attach.may_replace => MapFlags::FIXED,
            Some(_) => MapFlags::FIXED_NOREPLACE,
        };
        let address = ptr::without_provenance_mut(attach.address.unwrap_or(0) as usize);
        // SAFETY: this replaces a mapping only under `SHM_REMAP`, and then the caller guarantees
        // that it is unused.
        let start = unsafe {
            mm::mmap(
                address,
                attach.bytes as usize,
                protection,
                MapFlags::SHARED | placement,
                &file,
                0,
            )
        }?;
        NonNull::new(start.cast()).ok_or(Errno::INVAL)
    }
}

/// Extends a segment's file to `bytes`, as a sparse file if there is plenty of free space.
fn extend_file(file: &Descriptor, bytes: u64) -> Result<(), Errno> {
    let system = rustix::fs::fstatvfs(file)?;
    match system
        .f_bavail
        .saturating_mul(system.f_frsize)
        .checked_sub(bytes)
    {
        Some(MIN_FREE_BYTES_FOR_SPARSE..) => file.set_length(bytes),
        // There is too little room, and `fallocate` would fill the file system before it failed.
        // But if the file already has disk blocks, the missing room may be what another member has
        // just allocated to this file, so try anyway. A file system with no size limit reports
        // `f_blocks` as 0.
        None if system.f_blocks != 0 && rustix::fs::fstat(file)?.st_blocks == 0 => {
            Err(Errno::NOSPC)
        }
        _ => file.allocate(0, bytes),
    }
}

impl Attachments {
    /// An empty list.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// The address range of each mapping.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().map(|vma| vma.range.clone())
    }

    /// `shmat`, recorded in this list.
    ///
    /// # Safety
    /// As for [`Member::shmat`].
    pub unsafe fn attach(
        &mut self,
        member: &mut Member,
        id: Id,
        address: usize,
        flags: i32,
    ) -> Result<NonNull<u8>, Error> {
        // Make room for two entries: one for the new mapping, and one in case `SHM_REMAP` splits an
        // old mapping in two.
        self.0.try_reserve(2).map_err(|_| Error::OutOfMemory)?;
        member.reap_attachers(id);
        let attach =
            member.with_attachments_account(|ipc| ipc.begin_attach(id, address as u64, flags))?;
        // SAFETY: this function has the same requirements as the one that it calls.
        match unsafe { member.map(&attach) } {
            Ok(start) => {
                let base = start.addr().get();
                let range = base..base + attach.bytes as usize;
                member.ipc().commit_attach(attach)?;
                // Under `SHM_REMAP`, the new mapping may have replaced earlier attachments.
                self.note_unmapped(member, range.clone());
                self.0.push(Vma { id, base, range });
                Ok(start)
            }
            Err(errno) => {
                member.with_attachments_account(|ipc| ipc.abort_attach(attach))?;
                Err(match errno {
                    Errno::EXIST | Errno::INVAL => Error::Invalid,
                    Errno::ACCESS | Errno::PERM => Error::Denied,
                    _ => Error::OutOfMemory,
                })
            }
        }
    }

    /// `shmdt`, as Linux's `ksys_shmdt`: unmaps every part of the segment that was attached at
    /// `base`.
    ///
    /// # Safety
    /// Nothing may still use that segment, and every change to its mappings must have been recorded
    /// in this list, with `note_unmapped` or `note_remapped`.
    pub unsafe fn detach(&mut self, member: &mut Member, base: usize) -> Result<(), Error> {
        // Parts of several segments can have this base. Linux picks the one that is mapped lowest.
        let based_here = self.0.iter().filter(|vma| vma.base == base);
        let id = based_here
            .min_by_key(|vma| vma.range.start)
            .ok_or(Error::Invalid)?
            .id;
        member.reap_attachers(id);
        for Vma { range, .. } in self
            .0
            .extract_if(.., |vma| (vma.base, vma.id) == (base, id))
        {
            // SAFETY: the range is a mapping of this segment, which the caller guarantees is
            // unused.
            let _ = unsafe { mm::munmap(ptr::without_provenance_mut(range.start), range.len()) };
            let _ = member.with_attachments_account(|ipc| ipc.mapping_closed(id));
        }
        Ok(())
    }

    /// Records that this page-aligned range has been unmapped, and updates the attach counts.
    pub fn note_unmapped(&mut self, member: &mut Member, unmapped: Range<usize>) {
        let mut split_off = None;
        self.0.retain_mut(|vma| {
            let Range { start, end } = vma.range;
            // Whether the mapping extends below the unmapped range, and whether it extends above.
            match (start < unmapped.start, unmapped.end < end) {
                _ if unmapped.is_empty() || end <= unmapped.start || unmapped.end <= start => {}
                (true, true) => {
                    let _ = member.with_attachments_account(|ipc| ipc.mapping_opened(vma.id));
                    split_off = Some(Vma {
                        range: unmapped.end..end,
                        ..*vma
                    });
                    vma.range.end = unmapped.start;
                }
                (true, false) => vma.range.end = unmapped.start,
                (false, true) => vma.range.start = unmapped.end,
                (false, false) => {
                    member.reap_attachers(vma.id);
                    let _ = member.with_attachments_account(|ipc| ipc.mapping_closed(vma.id));
                    return false;
                }
            }
            true
        });
        self.0.extend(split_off);
    }

    /// Records an `mremap`: the memory that began at `old.start` is now mapped at `new`, and `old`
    /// has been unmapped. `old` is empty if the call left the original mapping in place.
    ///
    /// # Safety
    /// The ranges must describe a real `mremap`, because [`detach`](Self::detach) will unmap `new`.
    pub unsafe fn note_remapped(
        &mut self,
        member: &mut Member,
        old: Range<usize>,
        new: Range<usize>,
    ) {
        let source = self.0.iter().find(|vma| vma.range.contains(&old.start));
        let moved = source.map(|vma| Vma {
            id: vma.id,
            base: new.start.wrapping_sub(old.start.wrapping_sub(vma.base)),
            range: new.clone(),
        });
        // Count the new mapping first. Otherwise a segment that is marked for removal could lose
        // its last attachment below, and be destroyed.
        if let Some(vma) = &moved {
            let _ = member.with_attachments_account(|ipc| ipc.mapping_opened(vma.id));
        }
        self.note_unmapped(member, old);
        self.note_unmapped(member, new);
        self.0.extend(moved);
    }

    /// Adds each mapping to its segment's `shm_nattch`, in `member`'s account. This is for the
    /// child of a `fork`, which inherits the mappings.
    pub(crate) fn count_for(&self, member: &mut Member) {
        for vma in &self.0 {
            let _ = member.with_attachments_account(|ipc| ipc.mapping_opened(vma.id));
        }
    }
}

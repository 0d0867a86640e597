//! Keeps track of a process's mappings of segments, so that `shmdt` and `shm_nattch` follow
//! `munmap`, `mremap`, `madvise` and `fork`.

use std::ops::Range;
use std::ptr::{self, NonNull};

use rustix::io::Errno;
use rustix::mm;
use throng_ipc::{AttachCounts, Error, Id, Vma, Vmas};

use crate::Member;

/// The most mappings that one call can add: one of its own, and one at each end of a range.
const MAX_NEW_VMAS: usize = 3;

/// The mappings of segments in one address space.
#[derive(Default)]
pub struct Attachments(Vmas<Id>);

/// Counts attachments in a member's account.
struct Counts<'a, 'n>(&'a mut Member<'n>);

impl AttachCounts<Id> for Counts<'_, '_> {
    fn open(&mut self, &id: &Id) -> Id {
        let _ = (self.0).with_attachments_account(|ipc| ipc.mapping_opened(id));
        id
    }

    fn close(&mut self, id: Id) {
        self.0.reap_attachers(id);
        let _ = (self.0).with_attachments_account(|ipc| ipc.mapping_closed(id));
    }
}

fn wide(range: Range<usize>) -> Range<u64> {
    range.start as u64..range.end as u64
}

impl Attachments {
    /// An empty list.
    pub const fn new() -> Self {
        Self(Vmas::new())
    }

    /// Whether no segment is mapped.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a segment is mapped anywhere in this range.
    pub fn overlaps(&self, range: Range<usize>) -> bool {
        self.0.overlapping(wide(range)).next().is_some()
    }

    /// Makes room for what one call of a `note_` method can add. Call it before the system call, so
    /// that the call can still be refused, and so that no allocation takes the addresses it frees.
    pub fn reserve(&mut self) -> Result<(), Error> {
        self.0.reserve(MAX_NEW_VMAS)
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
        self.reserve()?;
        member.reap_attachers(id);
        let attach =
            member.with_attachments_account(|ipc| ipc.begin_attach(id, address as u64, flags))?;
        // SAFETY: this function has the same requirements as the one that it calls.
        match unsafe { member.map(&attach) } {
            Ok(start) => {
                let base = start.addr().get() as u64;
                let range = base..base + attach.bytes;
                member.ipc().commit_attach(attach)?;
                // Under `SHM_REMAP`, the new mapping may have replaced earlier attachments.
                self.0.unmap(&range, &mut Counts(member));
                self.0.insert(Vma::new(id, range));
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

    /// `shmdt`: unmaps every part of the segment that was attached at `base`.
    ///
    /// # Safety
    /// Nothing may still use that segment, and every change to its mappings must have been recorded
    /// in this list.
    pub unsafe fn detach(&mut self, member: &mut Member, base: usize) -> Result<(), Error> {
        let mut next = Some(self.0.detach(base as u64, None).ok_or(Error::Invalid)?);
        while let Some(vma) = next {
            let (start, end) = (vma.range.start as usize, vma.range.end as usize);
            // SAFETY: the range is a mapping of this segment, which the caller guarantees is
            // unused.
            let _ = unsafe { mm::munmap(ptr::without_provenance_mut(start), end - start) };
            Counts(member).close(vma.segment);
            next = self.0.detach(base as u64, Some(&vma));
        }
        Ok(())
    }

    /// Records that this page-aligned range has been unmapped, and updates the attach counts.
    pub fn note_unmapped(&mut self, member: &mut Member, unmapped: Range<usize>) {
        if !unmapped.is_empty() {
            self.0.unmap(&wide(unmapped), &mut Counts(member));
        }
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
        self.0.remap(&wide(old), &wide(new), &mut Counts(member));
    }

    /// Records that this page-aligned range has been given `MADV_DONTFORK`, or else `MADV_DOFORK`.
    pub fn note_dont_fork(&mut self, member: &mut Member, range: Range<usize>, dont_fork: bool) {
        if !range.is_empty() {
            (self.0).set_dont_fork(&wide(range), dont_fork, &mut Counts(member));
        }
    }

    /// In the child of a `fork`, forgets the mappings that it did not inherit.
    pub(crate) fn forget_uninherited(&mut self) {
        self.0.remove_dont_fork();
    }

    /// Adds each mapping that a child of `fork` inherits to its segment's `shm_nattch`, in
    /// `member`'s account.
    pub(crate) fn count_for(&self, member: &mut Member) {
        for vma in self.0.iter().filter(|vma| !vma.dont_fork) {
            Counts(member).open(&vma.segment);
        }
    }
}

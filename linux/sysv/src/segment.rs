//! Mapping segments. Each is a file, made at its first attach.

use std::ops::Range;
use std::ptr::{self, NonNull};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};
use throng_ipc::flags::IPC_CREAT;
use throng_ipc::{Attach, Error, Id, Ipc, Key};

use crate::directory::{Descriptor, Name};
use crate::{Member, Process, SharedStore};

/// With so much room to spare, a segment's pages come as they are touched, as the kernel's do. With less,
/// they are all taken at once, since a page that cannot be had raises `SIGBUS`.
const AMPLE_BYTES: u64 = 1 << 30;

/// Creating a smaller segment makes no system call.
const LARGE_BYTES: u64 = 1 << 20;

/// What is left of an attachment. As on Linux, each piece counts as one.
#[derive(Clone)]
struct Piece {
    id: Id,
    /// Where the segment's first byte is, or would be.
    base: usize,
    range: Range<usize>,
}

/// The segments in an address space.
#[derive(Default)]
pub struct Attachments(Vec<Piece>);

impl Member<'_> {
    /// `shmat`. A full disk is [`Error::OutOfMemory`]. The mapping stays if the member is dropped, but no
    /// longer counts as an attachment.
    ///
    /// # Safety
    /// With `SHM_REMAP`, nothing may still use what was mapped there.
    pub unsafe fn shmat(
        &mut self,
        id: Id,
        address: usize,
        flags: i32,
    ) -> Result<NonNull<u8>, Error> {
        // SAFETY: the caller's conditions are the same.
        self.with_own_attachments(|own, member| unsafe { own.attach(member, id, address, flags) })
    }

    /// `shmdt`.
    ///
    /// # Safety
    /// If this member attached a segment at `address`, nothing may still use it, and nothing but
    /// [`shmat`](Self::shmat) may have replaced any of it.
    pub unsafe fn shmdt(&mut self, address: *const u8) -> Result<(), Error> {
        // SAFETY: the caller's conditions are the same.
        self.with_own_attachments(|own, member| unsafe { own.detach(member, address.addr()) })
    }

    /// `shmget`. As Linux refuses a new segment that is larger than its memory, this refuses one that is larger
    /// than the file system.
    pub fn shmget(&mut self, key: Key, size: u64, flags: i32) -> Result<Id, Error> {
        const SHM_NORESERVE: i32 = 0o10000;
        let root = &self.process.namespace.directory.root;
        let is_too_large = || {
            let system = rustix::fs::statvfs(root);
            system.is_ok_and(|system| {
                system.f_blocks != 0 && system.f_blocks.saturating_mul(system.f_frsize) < size
            })
        };
        if (LARGE_BYTES..1 << 63).contains(&size)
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

    fn with_own_attachments<T>(
        &mut self,
        work: impl FnOnce(&mut Attachments, &mut Self) -> T,
    ) -> T {
        let mut own = std::mem::take(&mut self.attachments);
        let result = work(&mut own, self);
        self.attachments = own;
        result
    }

    /// Makes a call with the account that attachments are in.
    fn attaching<T>(&mut self, call: impl FnOnce(&mut Ipc<SharedStore, Process>) -> T) -> T {
        let own = self.process.account;
        self.process.account = self.process.attachments_account.or(own);
        let result = call(&mut self.ipc());
        self.process.account = own;
        result
    }

    /// # Safety
    /// As for `shmat`.
    unsafe fn map(&self, attach: &Attach) -> Result<NonNull<u8>, Errno> {
        let directory = &self.process.namespace.directory;
        let mut file = directory.open_or_publish(
            Name::Segment(attach.id),
            Name::NewSegment(self.process.seat),
        )?;
        if file.length()? < attach.bytes {
            make_room(&file, attach.bytes)?;
        }
        if !attach.is_writable {
            // So that `mprotect` cannot make it writable.
            file = directory.with_path(Name::Segment(attach.id), |path| {
                Descriptor::open(path, OFlags::RDONLY, Mode::empty())
            })?;
        }
        let mut protection = ProtFlags::READ;
        protection.set(ProtFlags::WRITE, attach.is_writable);
        protection.set(ProtFlags::EXEC, attach.is_executable);
        let placing = match attach.address {
            None => MapFlags::empty(),
            Some(0) => return Err(Errno::INVAL),
            Some(_) if attach.may_replace => MapFlags::FIXED,
            Some(_) => MapFlags::FIXED_NOREPLACE,
        };
        let address = ptr::without_provenance_mut(attach.address.unwrap_or(0) as usize);
        // SAFETY: it replaces a mapping only under `SHM_REMAP`.
        let start = unsafe {
            mm::mmap(
                address,
                attach.bytes as usize,
                protection,
                MapFlags::SHARED | placing,
                &file,
                0,
            )
        }?;
        NonNull::new(start.cast()).ok_or(Errno::INVAL)
    }
}

fn make_room(file: &Descriptor, bytes: u64) -> Result<(), Errno> {
    let system = rustix::fs::fstatvfs(file)?;
    match system
        .f_bavail
        .saturating_mul(system.f_frsize)
        .checked_sub(bytes)
    {
        Some(AMPLE_BYTES..) => file.lengthen(bytes),
        // It would fill the file system before it failed. Another member may be taking the room for it.
        None if system.f_blocks != 0 && rustix::fs::fstat(file)?.st_blocks == 0 => {
            Err(Errno::NOSPC)
        }
        _ => file.back(0, bytes),
    }
}

impl Attachments {
    /// None yet.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// The addresses that each piece takes.
    pub fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().map(|piece| piece.range.clone())
    }

    /// # Safety
    /// As for [`Member::shmat`].
    pub unsafe fn attach(
        &mut self,
        member: &mut Member,
        id: Id,
        address: usize,
        flags: i32,
    ) -> Result<NonNull<u8>, Error> {
        self.0.try_reserve(2).map_err(|_| Error::OutOfMemory)?;
        member.settle_segment(id);
        let attach = member.attaching(|ipc| ipc.begin_attach(id, address as u64, flags))?;
        // SAFETY: the caller's conditions are the same.
        match unsafe { member.map(&attach) } {
            Ok(start) => {
                let base = start.addr().get();
                let range = base..base + attach.bytes as usize;
                member.ipc().commit_attach(attach)?;
                self.note_unmapped(member, range.clone());
                self.0.push(Piece { id, base, range });
                Ok(start)
            }
            Err(errno) => {
                member.attaching(|ipc| ipc.abort_attach(attach))?;
                Err(match errno {
                    Errno::EXIST | Errno::INVAL => Error::Invalid,
                    Errno::ACCESS | Errno::PERM => Error::Denied,
                    _ => Error::OutOfMemory,
                })
            }
        }
    }

    /// # Safety
    /// As for [`Member::shmdt`].
    pub unsafe fn detach(&mut self, member: &mut Member, base: usize) -> Result<(), Error> {
        let based_here = self.0.iter().filter(|piece| piece.base == base);
        let id = based_here
            .min_by_key(|piece| piece.range.start)
            .ok_or(Error::Invalid)?
            .id;
        member.settle_segment(id);
        for Piece { range, .. } in self
            .0
            .extract_if(.., |piece| (piece.base, piece.id) == (base, id))
        {
            // SAFETY: as the caller says.
            let _ = unsafe { mm::munmap(ptr::without_provenance_mut(range.start), range.len()) };
            let _ = member.attaching(|ipc| ipc.mapping_closed(id));
        }
        Ok(())
    }

    /// Whatever was in these whole pages has gone.
    pub fn note_unmapped(&mut self, member: &mut Member, gone: Range<usize>) {
        let mut split_off = None;
        self.0.retain_mut(|piece| {
            let Range { start, end } = piece.range;
            match (start < gone.start, gone.end < end) {
                _ if gone.is_empty() || end <= gone.start || gone.end <= start => {}
                (true, true) => {
                    let _ = member.attaching(|ipc| ipc.mapping_opened(piece.id));
                    split_off = Some(Piece {
                        range: gone.end..end,
                        ..*piece
                    });
                    piece.range.end = gone.start;
                }
                (true, false) => piece.range.end = gone.start,
                (false, true) => piece.range.start = gone.end,
                (false, false) => {
                    member.settle_segment(piece.id);
                    let _ = member.attaching(|ipc| ipc.mapping_closed(piece.id));
                    return false;
                }
            }
            true
        });
        self.0.extend(split_off);
    }

    /// `mremap` has mapped at `new` what begins at `old`, and unmapped `old`, which may be empty.
    pub fn note_remapped(&mut self, member: &mut Member, old: Range<usize>, new: Range<usize>) {
        let source = self.0.iter().find(|piece| piece.range.contains(&old.start));
        let moved = source.map(|piece| Piece {
            id: piece.id,
            base: new.start.wrapping_sub(old.start.wrapping_sub(piece.base)),
            range: new.clone(),
        });
        if let Some(piece) = &moved {
            let _ = member.attaching(|ipc| ipc.mapping_opened(piece.id));
        }
        self.note_unmapped(member, old);
        self.note_unmapped(member, new);
        self.0.extend(moved);
    }

    /// Counts every piece once more, in the name of a process that has inherited them.
    pub(crate) fn count_for(&self, member: &mut Member) {
        for piece in &self.0 {
            let _ = member.attaching(|ipc| ipc.mapping_opened(piece.id));
        }
    }
}

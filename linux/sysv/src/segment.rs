//! Creates and maps shared memory segments. Each is a file, created at its first attach.

use std::ptr::{self, NonNull};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};
use throng_ipc::flags::IPC_CREAT;
use throng_ipc::{Attach, Error, Id, Ipc, Key};

use crate::directory::{Descriptor, Name};
use crate::{Attachments, Member, Process, SharedStore};

/// If the file system has this much free beyond a segment's size, the segment's file is sparse: its
/// pages are allocated as they are touched, as on Linux. Otherwise they are all allocated at once,
/// since touching a page that cannot be allocated raises `SIGBUS`.
const MIN_FREE_BYTES_FOR_SPARSE: u64 = 1 << 30;

/// A segment smaller than this is not checked against the file system's size, so creating it makes
/// no system call.
const MIN_CHECKED_BYTES: u64 = 1 << 20;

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
    pub(crate) fn with_attachments_account<T>(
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
    pub(crate) unsafe fn map(&self, attach: &Attach) -> Result<NonNull<u8>, Errno> {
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

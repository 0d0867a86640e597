//! Mapping segments. Each is a file, made in full at its first attach.

use std::io;
use std::ptr::NonNull;

use rustix::io::Errno;
use rustix::mm::{self, MapFlags, ProtFlags};
use throng_ipc::{Attach, Error, Id, Kind};

use crate::Member;
use crate::directory::back;

pub fn file_name(Id(id): Id) -> String {
    format!("segment-{id}")
}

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
        let attach = self
            .settled(Kind::Segment, id)
            .begin_attach(id, address as u64, flags)?;
        let length = attach.bytes as usize;
        // SAFETY: the caller's conditions are the same.
        match unsafe { self.map(&attach) } {
            Ok(start) => {
                self.ipc().commit_attach(attach)?;
                let first = start.addr().get();
                let covered = self
                    .attachments
                    .extract_if(first..first + length, |at, (_, old)| {
                        at + *old <= first + length
                    });
                for (_, (replaced, _)) in covered.collect::<Vec<_>>() {
                    let _ = self.ipc().mapping_closed(replaced);
                }
                // What is left of a longer one that started here can no longer be named.
                self.attachments.insert(first, (id, length));
                Ok(start)
            }
            Err(error) => {
                self.ipc().abort_attach(attach)?;
                Err(match Errno::from_io_error(&error) {
                    Some(Errno::EXIST | Errno::INVAL) => Error::Invalid,
                    Some(Errno::ACCESS | Errno::PERM) => Error::Denied,
                    _ => Error::OutOfMemory,
                })
            }
        }
    }

    /// `shmdt`.
    ///
    /// # Safety
    /// If this member attached a segment at `address`, nothing may still use that range, even where part of
    /// it has since been replaced.
    pub unsafe fn shmdt(&mut self, address: *const u8) -> Result<(), Error> {
        let (id, length) = self
            .attachments
            .remove(&address.addr())
            .ok_or(Error::Invalid)?;
        // SAFETY: as the caller says.
        let _ = unsafe { mm::munmap(address.cast_mut().cast(), length) };
        self.settled(Kind::Segment, id).mapping_closed(id)
    }

    /// # Safety
    /// As for `shmat`.
    unsafe fn map(&self, attach: &Attach) -> io::Result<NonNull<u8>> {
        let file = self
            .process
            .namespace
            .directory
            .open_or_make(&file_name(attach.id))?;
        if file.metadata()?.len() < attach.bytes {
            back(&file, 0, attach.bytes)?;
        }
        let mut protection = ProtFlags::READ;
        protection.set(ProtFlags::WRITE, attach.is_writable);
        protection.set(ProtFlags::EXEC, attach.is_executable);
        let placing = match attach.address {
            None => MapFlags::empty(),
            Some(0) => return Err(Errno::INVAL.into()),
            Some(_) if attach.may_replace => MapFlags::FIXED,
            Some(_) => MapFlags::FIXED_NOREPLACE,
        };
        let address = std::ptr::without_provenance_mut(attach.address.unwrap_or(0) as usize);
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
        NonNull::new(start.cast()).ok_or(Errno::INVAL.into())
    }
}

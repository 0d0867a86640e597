//! A process's table of descriptors, and the calls that only change it.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::*;

use super::file::File;
use crate::errno::*;
use crate::process::Current;

#[derive(Clone, Default)]
pub struct Descriptors {
    /// Each file, and its `FD_CLOEXEC`.
    pub slots: Vec<Option<(Arc<File>, bool)>>,
    /// No slot below this is free.
    next_free: usize,
}

impl Descriptors {
    fn slot(&mut self, fd: u64) -> Result<&mut (Arc<File>, bool)> {
        self.slots
            .get_mut(fd as u32 as usize)
            .and_then(Option::as_mut)
            .ok_or(EBADF)
    }

    fn set(&mut self, fd: usize, file: Arc<File>, flags: u32) -> u64 {
        if self.slots.len() <= fd {
            self.slots.resize(fd + 1, None);
        }
        self.slots[fd] = Some((file, flags & O_CLOEXEC != 0));
        self.next_free += usize::from(fd == self.next_free);
        fd as u64
    }

    pub fn close(&mut self, fd: u64) -> Result {
        self.slot(fd)?;
        self.slots[fd as u32 as usize] = None;
        self.next_free = self.next_free.min(fd as u32 as usize);
        Ok(0)
    }

    pub fn close_on_exec(&mut self) {
        self.slots
            .iter_mut()
            .for_each(|slot| _ = slot.take_if(|(_, closes)| *closes));
        self.next_free = 0;
    }
}

impl Current<'_> {
    pub fn descriptor(&self, fd: u64) -> Result<Arc<File>> {
        Ok(self.process.descriptors.lock().slot(fd)?.0.clone())
    }

    /// Gives a file the lowest free descriptor from `lowest` on. `flags` may have `O_CLOEXEC`.
    pub fn install(&self, file: Arc<File>, lowest: usize, flags: u32) -> Result {
        let limit = self.process.limit(RLIMIT_NOFILE) as usize;
        let table = &mut *self.process.descriptors.lock();
        let is_free = |&fd: &usize| table.slots.get(fd).is_none_or(Option::is_none);
        let fd = (lowest.max(table.next_free)..limit)
            .find(is_free)
            .ok_or(EMFILE)?;
        Ok(table.set(fd, file, flags))
    }

    pub fn dup3(&mut self, old: u64, new: u32, flags: u32) -> Result {
        let file = self.descriptor(old)?;
        ensure(old as u32 != new, EINVAL)?;
        ensure(u64::from(new) < self.process.limit(RLIMIT_NOFILE), EBADF)?;
        Ok(self
            .process
            .descriptors
            .lock()
            .set(new as usize, file, flags))
    }

    pub fn fcntl(&mut self, fd: u64, command: u32, argument: u32) -> Result {
        let (file, table) = (self.descriptor(fd)?, &self.process.descriptors);
        match command {
            F_DUPFD => return self.install(file, argument as usize, 0),
            F_DUPFD_CLOEXEC => return self.install(file, argument as usize, O_CLOEXEC),
            F_GETFD => return Ok(table.lock().slot(fd)?.1.into()),
            F_GETFL => return Ok(file.flags.load(Relaxed).into()),
            F_SETFD => table.lock().slot(fd)?.1 = argument & FD_CLOEXEC != 0,
            F_SETFL => {
                let access = file.flags.load(Relaxed) & O_ACCMODE;
                file.flags
                    .store(access | argument & (O_APPEND | O_NONBLOCK), Relaxed);
            }
            _ => return Err(EINVAL),
        }
        Ok(0)
    }
}

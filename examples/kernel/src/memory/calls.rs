//! `mmap` and its relatives. Those that can change an attached segment go through throng.

use alloc::sync::Arc;
use core::ops::Range;

use linux_raw_sys::general::*;

use super::space::{AddressSpace, Vma};
use super::{PAGE, USER_END};
use crate::errno::*;
use crate::glue::KERNEL;
use crate::process::Current;

/// The whole pages from an aligned address.
pub fn pages(start: u64, length: u64) -> Result<Range<u64>> {
    let end = (length.checked_next_multiple_of(PAGE)).and_then(|it| start.checked_add(it));
    ensure(start.is_multiple_of(PAGE), EINVAL)?;
    Ok(start..end.filter(|&end| end <= USER_END).ok_or(ENOMEM)?)
}

impl Current<'_> {
    pub fn mmap(&mut self, [address, length, protection, flags, fd, offset]: [u64; 6]) -> Result {
        let (has, mut vma) = (
            |flag| flags as u32 & flag != 0,
            Vma::private(protection as u32),
        );
        ensure(length > 0 && offset.is_multiple_of(PAGE), EINVAL)?;
        vma.is_shared = has(MAP_SHARED);
        let source = if has(MAP_ANONYMOUS) {
            vma.is_shared.then(Arc::default)
        } else {
            let file = self.descriptor(fd)?;
            vma.is_read_only = vma.is_shared && !file.is_writable();
            ensure(
                !vma.is_read_only || vma.protection & PROT_WRITE == 0,
                EACCES,
            )?;
            Some(file.page_cache().ok_or(ENODEV)?)
        };
        let space = &mut *self.memory()?.lock();
        let range = match has(MAP_FIXED | MAP_FIXED_NOREPLACE) {
            true => pages(address, length)?,
            false => space.find_room(pages(0, length)?.end)?,
        };
        ensure(
            !has(MAP_FIXED_NOREPLACE) || !space.vmas.overlaps(&range),
            EEXIST,
        )?;
        vma.source = source.map(|it| (it, range.start.wrapping_sub(offset)));
        KERNEL.munmap(self.task, range.clone(), || {
            space.map(&range, vma);
            Ok(())
        })?;
        Ok(range.start)
    }

    pub fn munmap(&mut self, address: u64, length: u64) -> Result {
        let range = pages(address, length)
            .ok()
            .filter(|it| !it.is_empty())
            .ok_or(EINVAL)?;
        self.unmap_locked(&mut self.memory()?.lock(), range)
            .map(|()| 0)
    }

    fn unmap_locked(&self, space: &mut AddressSpace, range: Range<u64>) -> Result<()> {
        Ok(KERNEL.munmap(self.task, range.clone(), || {
            space.unmap(&range);
            Ok(())
        })?)
    }

    /// A mapping grows only by moving.
    pub fn mremap(&mut self, [address, old_length, length, flags, target, _]: [u64; 6]) -> Result {
        let (old, is_fixed) = (
            pages(address, old_length)?,
            flags as u32 & MREMAP_FIXED != 0,
        );
        ensure(
            old_length > 0 && length > 0 && matches!(flags, 0 | 1 | 3),
            EINVAL,
        )?;
        let (space, bytes) = (&mut *self.memory()?.lock(), pages(0, length)?.end);
        let found = space
            .vmas
            .get_key_value(&address)
            .filter(|(it, _)| old.end <= it.end);
        let vma = found.ok_or(EFAULT)?.1.clone();
        let kept = address..old.end.min(address + bytes);
        let new = match is_fixed {
            true => pages(target, bytes)?,
            false if address + bytes <= old.end => kept.clone(),
            false => ensure(flags != 0, ENOMEM).and_then(|()| space.find_room(bytes))?,
        };
        ensure(
            !is_fixed || new.end <= old.start || old.end <= new.start,
            EINVAL,
        )?;
        let remapped = KERNEL.mremap(self.task, old.clone(), || {
            if new != kept {
                space
                    .move_mapping(&kept, &new, vma)
                    .map_err(|Errno(it)| it)?;
            }
            space.unmap(&(kept.end..old.end));
            Ok(new)
        });
        Ok(remapped?.start)
    }

    pub fn mprotect(&mut self, address: u64, length: u64, protection: u32) -> Result {
        let (range, space) = (pages(address, length)?, &mut *self.memory()?.lock());
        let changes = |at| {
            space
                .vmas
                .get(&at)
                .is_some_and(|it| it.protection != protection)
        };
        let splits =
            [range.start, range.end].map(|at| (!range.is_empty() && changes(at)).then_some(at));
        space.change(&range, |vma| {
            vma.protection = protection;
            ensure(!vma.is_read_only || protection & PROT_WRITE == 0, EACCES)
        })?;
        (splits.into_iter().flatten()).try_for_each(|at| KERNEL.split_mapping(self.task, at))?;
        Ok(0)
    }

    pub fn madvise(&mut self, address: u64, length: u64, advice: u32) -> Result {
        let (range, space) = (pages(address, length)?, &mut *self.memory()?.lock());
        match advice {
            MADV_DONTNEED => drop(space.take_frames(&range)),
            MADV_DONTFORK | MADV_DOFORK => {
                space.change(&range, |vma| {
                    vma.dont_fork = advice == MADV_DONTFORK;
                    Ok(())
                })?;
                KERNEL.set_dont_fork(self.task, range, advice == MADV_DONTFORK)?;
            }
            // These are only hints.
            MADV_NORMAL..=MADV_WILLNEED | MADV_FREE => {}
            _ => return Err(EINVAL),
        }
        Ok(0)
    }

    pub fn brk(&mut self, end: u64) -> Result {
        let space = &mut *self.memory()?.lock();
        if (space.heap.start..USER_END).contains(&end) {
            let [old, new] = [space.heap.end, end].map(|it| it.next_multiple_of(PAGE));
            if new < old {
                self.unmap_locked(space, new..old)?;
            } else if space.vmas.overlaps(&(old..new)) {
                return Ok(space.heap.end);
            }
            space.map(&(old..new), Vma::private(PROT_READ | PROT_WRITE));
            space.heap.end = end;
        }
        Ok(space.heap.end)
    }
}

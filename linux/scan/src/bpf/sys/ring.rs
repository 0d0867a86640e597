//! A BPF ring buffer, as its one consumer sees it. The layout is that of the kernel's
//! `Documentation/bpf/ringbuf.rst`.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use rustix::mm::{MapFlags, ProtFlags};

use super::{MAP_CREATE, Mapping, MmapArray, Unsupported, create, failed};

const MAP_TYPE_RINGBUF: u32 = 27;
/// A record starts with a header of this size, and is padded to a multiple of it.
const HEADER_BYTES: usize = 8;
/// Flags in the header's first word, whose other bits are the record's length.
const BUSY: u32 = 1 << 31;
const DISCARDED: u32 = 1 << 30;
/// No program reserves more. It is a multiple of any page size.
pub(in crate::bpf) const MAX_RECORD_BYTES: usize = 64 << 10;

pub(in crate::bpf) struct Ring {
    map: OwnedFd,
    /// A page that starts with the consumer's position.
    consumer: Mapping,
    /// A page that starts with the producers' position, and then the data. The start of the data is
    /// mapped again after its end, so that a record which wraps around is contiguous.
    producer: Mapping,
    data_bytes: usize,
    /// One word, in which programs count the records that did not fit.
    dropped: MmapArray,
}

impl Ring {
    /// `data_bytes` must be a power of two, and at least a page.
    pub fn new(data_bytes: usize) -> Result<Self, Unsupported> {
        // SAFETY: these words are the type, the sizes of a key and a value, and `max_entries`.
        let map = unsafe { create(MAP_CREATE, &mut [MAP_TYPE_RINGBUF, 0, 0, data_bytes as u32]) }
            .map_err(failed("create a ring buffer"))?;
        let (page, shared) = (rustix::param::page_size(), MapFlags::SHARED);
        let consumer = Mapping::new(
            map.as_fd(),
            page,
            ProtFlags::READ | ProtFlags::WRITE,
            shared,
        )
        .map_err(failed("share a ring buffer"))?;
        let len = page + data_bytes + MAX_RECORD_BYTES.min(data_bytes);
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe {
            rustix::mm::mmap(null_mut(), len, ProtFlags::READ, shared, &map, page as u64)
        }
        .map_err(|errno| failed("share a ring buffer")(errno.into()))?;
        Ok(Self {
            producer: Mapping {
                start: start.cast(),
                len,
            },
            map,
            consumer,
            data_bytes,
            dropped: MmapArray::new(8)?,
        })
    }

    /// Passes each complete record to `take`, in order, and frees its space.
    pub fn drain(&mut self, mut take: impl FnMut(&[u8])) {
        // SAFETY: each mapping starts with an aligned word, which the kernel accesses atomically.
        let (consumed, produced) = unsafe {
            (
                AtomicU64::from_ptr(self.consumer.start.cast()),
                AtomicU64::from_ptr(self.producer.start.cast()),
            )
        };
        // Only relaxed loads are allowed on read-only memory, so a fence follows each.
        let (mut position, end) = (consumed.load(Relaxed), produced.load(Relaxed));
        std::sync::atomic::fence(Acquire);
        while position < end {
            let offset = self.consumer.len + (position as usize & (self.data_bytes - 1));
            // SAFETY: the offset is aligned, and within the first copy of the data.
            let header = unsafe { AtomicU32::from_ptr(self.producer.start.add(offset).cast()) };
            let word = header.load(Relaxed);
            std::sync::atomic::fence(Acquire);
            if word & BUSY != 0 {
                break;
            }
            let len = (word & !DISCARDED) as usize;
            if word & DISCARDED == 0 {
                // SAFETY: no record is longer than the data or `MAX_RECORD_BYTES`, so it ends within the
                // mapping. It is complete, and nothing overwrites it until the position moves past it.
                take(unsafe {
                    std::slice::from_raw_parts(self.producer.start.add(offset + HEADER_BYTES), len)
                });
            }
            position += (HEADER_BYTES + len.next_multiple_of(HEADER_BYTES)) as u64;
            consumed.store(position, Release);
        }
    }

    pub fn data_bytes(&self) -> usize {
        self.data_bytes
    }

    /// The array whose first word a program must add 1 to, atomically, when the buffer is full.
    pub fn drop_counter(&self) -> BorrowedFd<'_> {
        self.dropped.as_fd()
    }

    /// The value of that word.
    pub fn dropped(&self) -> u64 {
        // SAFETY: the array starts at a page boundary, and all access to its word is atomic.
        unsafe { AtomicU64::from_ptr(self.dropped.memory.1.start.cast()) }.load(Relaxed)
    }
}

impl AsFd for Ring {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.map.as_fd()
    }
}

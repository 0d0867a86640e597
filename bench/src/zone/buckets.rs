//! The two designs in Andriy Tkachuk's experiment, for one thread and with no synchronization.
//!
//! A *bucket* is FreeBSD's name for a stack of free objects. Both designs cache two buckets, and
//! exchange full and empty ones with a *depot*. With *split* buckets, objects are allocated from one
//! bucket and freed into the other. With *LIFO* buckets, they are freed into the bucket that they are
//! allocated from. In both, the two buckets are swapped if that avoids going to the depot.

use std::cell::UnsafeCell;
use std::mem::{self, ManuallyDrop};

use super::allocators::{Allocator, OBJECT_BYTES};

/// How many objects a bucket holds.
const CAPACITY: usize = 64;

type Bucket = Vec<*mut u8>;

struct Cache {
    /// The bucket that objects are allocated from.
    from: Bucket,
    /// With split buckets, the one that objects are freed into. With LIFO buckets, a spare.
    other: Bucket,
    /// The depot's full and empty buckets.
    full: Vec<Bucket>,
    empty: Vec<Bucket>,
}

impl Cache {
    #[inline(always)]
    fn alloc(&mut self) -> *mut u8 {
        self.from.pop().unwrap_or_else(|| self.refill())
    }

    #[cold]
    fn refill(&mut self) -> *mut u8 {
        if self.other.is_empty() {
            let fresh = || {
                let slab = Vec::leak(vec![[0u64; OBJECT_BYTES / 8]; CAPACITY]);
                slab.iter_mut()
                    .map(|object| object.as_mut_ptr().cast())
                    .collect()
            };
            let full = self.full.pop().unwrap_or_else(fresh);
            self.empty.push(mem::replace(&mut self.from, full));
        } else {
            mem::swap(&mut self.from, &mut self.other);
        }
        self.alloc()
    }

    #[inline(always)]
    fn free_split(&mut self, object: *mut u8) {
        if self.other.len() == CAPACITY {
            self.make_room_in_other();
        }
        self.other.push(object);
    }

    #[inline(always)]
    fn free_lifo(&mut self, object: *mut u8) {
        if self.from.len() == CAPACITY {
            self.swap_for_room();
        }
        self.from.push(object);
    }

    #[cold]
    fn make_room_in_other(&mut self) {
        if self.from.len() < CAPACITY {
            return mem::swap(&mut self.from, &mut self.other);
        }
        self.retire_other();
    }

    #[cold]
    fn swap_for_room(&mut self) {
        if self.other.len() == CAPACITY {
            self.retire_other();
        }
        mem::swap(&mut self.from, &mut self.other);
    }

    /// Gives `other`, which is full, to the depot in exchange for an empty bucket.
    fn retire_other(&mut self) {
        let empty = self.empty.pop().unwrap_or_default();
        self.full.push(mem::replace(&mut self.other, empty));
    }
}

#[inline(always)]
fn with_cache<R>(work: impl FnOnce(&mut Cache) -> R) -> R {
    thread_local! {
        static CACHE: UnsafeCell<ManuallyDrop<Cache>> = const {
            let cache = Cache { from: Vec::new(), other: Vec::new(), full: Vec::new(), empty: Vec::new() };
            UnsafeCell::new(ManuallyDrop::new(cache))
        };
    }
    // SAFETY: the cache is this thread's, and no `work` calls this function again.
    CACHE.with(|cache| work(unsafe { &mut *cache.get() }))
}

pub type Split = Buckets<false>;
pub type Lifo = Buckets<true>;

pub struct Buckets<const IS_LIFO: bool>;

impl<const IS_LIFO: bool> Allocator for Buckets<IS_LIFO> {
    #[inline(always)]
    fn alloc(_: usize) -> *mut u8 {
        with_cache(Cache::alloc)
    }

    #[inline(always)]
    unsafe fn free(block: *mut u8, _: usize) {
        with_cache(|cache| {
            if IS_LIFO {
                cache.free_lifo(block)
            } else {
                cache.free_split(block)
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    /// How many distinct objects are used when one object is allocated and freed 1,000 times. It also
    /// checks that two large batches in a row get the same objects.
    fn working_set<A: Allocator>() -> usize {
        let cycle = |count| {
            let objects: HashSet<_> = (0..count).map(|_| A::alloc(OBJECT_BYTES)).collect();
            assert_eq!(objects.len(), count);
            // SAFETY: they have just been allocated.
            objects
                .iter()
                .for_each(|&object| unsafe { A::free(object, OBJECT_BYTES) });
            objects
        };
        let used: HashSet<_> = (0..1_000).flat_map(|_| cycle(1)).collect();
        assert_eq!(cycle(1_024), cycle(1_024));
        used.len()
    }

    #[test]
    fn split_buckets_cycle_through_many_objects_and_lifo_reuses_one() {
        assert_eq!(working_set::<Split>(), CAPACITY);
        assert_eq!(working_set::<Lifo>(), 1);
    }
}

//! The two designs in Andriy Tkachuk's experiment, for one thread and with no synchronization.
//!
//! Both have two buckets and a depot of full ones. *Split* buckets allocate from one and free into the
//! other, and swap when the first is empty and the second is fuller. *LIFO* buckets use one for both.

use std::cell::UnsafeCell;
use std::mem::{self, ManuallyDrop};

use super::allocators::{Allocator, OBJECT_BYTES};

const CAPACITY: usize = 64;

type Bucket = Vec<*mut u8>;

struct Cache {
    /// The bucket that objects are allocated from.
    from: Bucket,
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

    /// How many distinct objects are used by batches of one. It also checks that large batches reuse theirs.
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

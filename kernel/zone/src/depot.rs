//! The depot: the magazines that no CPU holds, and everything else that the zone's lock guards.
//!
//! Nothing here calls the page allocator or a constructor, since the lock is held. An allocation
//! that needs a new slab, or a drain of the CPUs, returns a [`Shortage`]. The zone deals with the
//! shortage after unlocking, and calls again.

use core::ptr::NonNull;

use crate::Stats;
use crate::cpu::magazine::MagazinePtr;
use crate::cpu::{CpuCaches, Magazine, PerCpu};
use crate::debug::SlabTree;
use crate::geometry::{Geometry, RedZones, max, min};
use crate::list::List;
use crate::slab_lists::SlabLists;

/// A magazine holds about this many bytes of objects, so a CPU caches about twice that for each
/// zone.
const MAGAZINE_BYTES: usize = 64 << 10;
/// With its header, a magazine of this many rounds takes 1 KiB on a 64-bit machine.
const MAX_ROUNDS: usize = 122;
/// The bounds of [`Depot::max_full`].
const MIN_FULL_MAGAZINES: usize = 4;
const MAX_FULL_MAGAZINES: usize = 64;

/// Why the depot could not allocate an object.
pub enum Shortage {
    /// No slab has a free object, so the zone must add a slab.
    Slab,
    /// The limit is reached, but CPU caches may hold free objects that count towards it, so the
    /// zone must drain the CPUs.
    Drain,
    /// The limit is reached, and no CPU holds a magazine.
    Limit,
}

pub struct Depot {
    /// The slabs that the zone's objects come from.
    pub objects: SlabLists,
    /// The slabs that magazines come from. The depot keeps no list of empty magazines: an empty
    /// magazine is freed to these slabs.
    pub magazine_slabs: SlabLists,
    /// In debug mode, the slabs of `objects` by address.
    pub slab_tree: SlabTree,
    /// The depot's magazines, the newest first. Despite the name, not all are full, but each has at
    /// least one round.
    full: List<Magazine>,
    /// How long `full` may get before its oldest magazine is flushed to the slabs. It grows by one
    /// each time that a flush is followed by a *refill*, the filling of a new magazine from the
    /// slabs, which shows that the flushed objects were still needed. So a single burst of
    /// allocations and frees leaves little cached, and a repeated burst is soon served from the
    /// depot.
    max_full: usize,
    /// How many flushes no refill has followed yet. Each lets one later refill raise `max_full`.
    unmatched_flushes: usize,
    /// How many magazines the CPU caches hold: loaded, previous, or waiting on a cache's drained
    /// list (see `CpuCache`).
    on_cpus: usize,
    /// How many rounds fit in a magazine.
    capacity: usize,
    /// The most objects that may be out of their slabs, in use or in magazines.
    limit: usize,
    /// Set when an allocation finds the limit reached, and cleared by a free that leaves more than
    /// a quarter of the limit unused. No CPU gets a magazine meanwhile.
    is_near_limit: bool,
    /// How many allocations are draining the CPUs as a last try before they fail. No CPU gets a
    /// magazine meanwhile.
    pub draining_allocs: usize,
    /// Successful allocations. Those made from a magazine are counted in the magazine itself, and
    /// are added here only when it comes back to the depot.
    pub allocations: u64,
    /// Allocations that failed.
    pub failures: u64,
    /// Allocations and frees that the depot or the slabs served, instead of a CPU's cache.
    pub depot_trips: u64,
}

// SAFETY: the depot owns the slabs and magazines that it points to, and none is tied to a thread.
unsafe impl Send for Depot {}

impl Depot {
    pub const fn new(geometry: Geometry, limit: usize, page_bytes: usize) -> Self {
        // A magazine holds at most an eighth of the limit (but at least one object), so that one
        // CPU's cache cannot use up much of the limit.
        let capacity = max(
            1,
            min(min(MAGAZINE_BYTES / geometry.stride, MAX_ROUNDS), limit / 8),
        );
        let magazine_geometry = Geometry::new(
            Magazine::layout(capacity),
            page_bytes,
            usize::MAX,
            RedZones::Without,
        );
        Self {
            objects: SlabLists::new(geometry),
            magazine_slabs: SlabLists::new(magazine_geometry),
            slab_tree: SlabTree::new(),
            full: List::new(),
            max_full: MIN_FULL_MAGAZINES,
            unmatched_flushes: 0,
            on_cpus: 0,
            capacity,
            limit,
            is_near_limit: false,
            draining_allocs: 0,
            allocations: 0,
            failures: 0,
            depot_trips: 0,
        }
    }

    /// Allocates one object from the newest magazine, or from a refill, and loads that magazine
    /// into the current CPU's cache.
    pub fn alloc<C: PerCpu>(&mut self, caches: &CpuCaches) -> Result<NonNull<u8>, Shortage> {
        let Some(magazine) = self
            .full
            .pop_front()
            .map(MagazinePtr)
            .or_else(|| self.refill(caches))
        else {
            return self.alloc_from_slabs();
        };
        let object = magazine.pop().expect("the depot keeps no empty magazine");
        self.load::<C>(magazine, caches);
        self.depot_trips += 1;
        Ok(object)
    }

    /// Allocates one object straight from the slabs.
    pub fn alloc_from_slabs(&mut self) -> Result<NonNull<u8>, Shortage> {
        if self.objects.taken() >= self.limit {
            self.is_near_limit = true;
            return Err(if self.on_cpus > 0 {
                Shortage::Drain
            } else {
                Shortage::Limit
            });
        }
        let object = self.objects.take_one().ok_or(Shortage::Slab)?;
        self.allocations += 1;
        self.depot_trips += 1;
        Ok(object)
    }

    /// Frees one object into a new magazine, and loads that magazine into the current CPU's cache.
    /// If no magazine can be had, the object goes back to its slab.
    ///
    /// # Safety
    /// `object` is this zone's, and in use until now.
    pub unsafe fn free<C: PerCpu>(&mut self, object: NonNull<u8>, caches: &CpuCaches) {
        self.depot_trips += 1;
        // A free must not allocate pages. If there is no memory for a new magazine, it gets some by
        // flushing an old one.
        if self.magazine_slabs.free_count() == 0 {
            self.flush_oldest();
        }
        match self.new_magazine(caches) {
            Some(magazine) => {
                magazine.push(object);
                self.load::<C>(magazine, caches);
            }
            // SAFETY: the object came from these slabs.
            None => unsafe { self.objects.put(object) },
        }
        self.is_near_limit &= self.objects.taken() >= self.limit - self.limit / 4;
    }

    /// Whether to allocate memory for more magazines now. Later frees will need them, and must not
    /// allocate pages.
    pub fn needs_magazines(&self) -> bool {
        // Enough magazines to hold every object that is out of its slab, but no more than the depot
        // would keep, plus two for one CPU's cache.
        let wanted = (self.objects.taken() / self.capacity).min(self.max_full) + 2;
        !self.is_near_limit && self.magazine_slabs.free_count() + self.full.len() < wanted
    }

    /// Moves the magazines on each CPU cache's drained list to the depot.
    pub fn collect(&mut self, caches: &CpuCaches) {
        for cache in caches.all() {
            cache.collect(|magazine| self.take_back(magazine));
        }
    }

    /// Flushes every magazine in the depot to the slabs, and resets `max_full`.
    pub fn clear(&mut self) {
        while self.full.len() > 0 {
            self.flush_oldest();
        }
        (self.max_full, self.unmatched_flushes) = (MIN_FULL_MAGAZINES, 0);
    }

    /// The zone's statistics. `bytes` does not include the array of CPU caches, which the caller
    /// adds.
    pub fn stats(&mut self, caches: &CpuCaches) -> Stats {
        self.collect(caches);
        let mut allocations = self.allocations;
        let mut cached: usize = self
            .full
            .iter()
            .map(|magazine| MagazinePtr(magazine).rounds())
            .sum();
        // CPUs may be using these magazines. Reading them is safe, since a magazine is freed only
        // under the lock that we hold.
        for loaded in caches.all().iter().map(|cache| cache.loaded()) {
            for magazine in [loaded, loaded.previous()] {
                allocations += magazine.pops();
                cached += magazine.rounds();
            }
        }
        let in_use = self.objects.taken().saturating_sub(cached);
        Stats {
            allocations,
            frees: allocations.saturating_sub(in_use as u64),
            failures: self.failures,
            depot_trips: self.depot_trips,
            in_use,
            cached,
            slabs: self.objects.count(),
            objects_per_slab: self.objects.geometry.objects,
            slab_bytes: self.objects.geometry.slab_bytes,
            bytes: self.objects.bytes() + self.magazine_slabs.bytes(),
        }
    }

    fn is_caching_suspended(&self) -> bool {
        self.is_near_limit || self.draining_allocs > 0
    }

    /// An empty magazine, or `None` if there is no memory for one or no CPU may cache objects.
    fn new_magazine(&mut self, caches: &CpuCaches) -> Option<MagazinePtr> {
        if self.is_caching_suspended() || caches.all().is_empty() {
            return None;
        }
        // SAFETY: the objects of these slabs have a magazine's layout.
        self.magazine_slabs
            .take_one()
            .map(|memory| unsafe { MagazinePtr::new(memory, self.capacity) })
    }

    /// Fills a new magazine from the slabs, with at least one round. Within a slab, the objects
    /// will be popped in order of rising address.
    ///
    /// It takes only enough to round `objects.taken()`, the number of objects that are out of their
    /// slabs, up to the next multiple of the capacity. With a capacity of 122, a first refill that
    /// finds only 100 free objects is followed by one of 22. A program that never needs more
    /// objects than the capacity can then free them all into one magazine, and need not swap
    /// between two.
    fn refill(&mut self, caches: &CpuCaches) -> Option<MagazinePtr> {
        let rounds = (self.capacity - self.objects.taken() % self.capacity)
            .min(self.objects.free_count())
            .min(self.limit - self.objects.taken());
        if rounds == 0 {
            return None;
        }
        let magazine = self.new_magazine(caches)?;
        let mut index = rounds;
        self.objects.take(rounds, |object| {
            index -= 1;
            // SAFETY: the index is within the capacity.
            unsafe { magazine.slot(index).write(object) };
        });
        magazine.reset(rounds);
        if self.unmatched_flushes > 0 {
            self.unmatched_flushes -= 1;
            self.max_full = (self.max_full + 1).min(MAX_FULL_MAGAZINES);
        }
        Some(magazine)
    }

    /// Loads `magazine` into the current CPU's cache, and takes back the CPU's previous magazine in
    /// exchange. If the CPU has no cache or caching is suspended, the depot takes back `magazine`
    /// itself.
    fn load<C: PerCpu>(&mut self, magazine: MagazinePtr, caches: &CpuCaches) {
        self.on_cpus += 1;
        let returned = match self.is_caching_suspended() {
            true => magazine,
            // SAFETY: the magazine is ours, and so is the lock.
            false => MagazinePtr(unsafe { C::exchange(caches, magazine.0) }),
        };
        self.take_back(returned);
    }

    /// Takes a magazine back from a CPU, ignoring `Magazine::sentinel`. After a miss the magazine
    /// is normally empty or full. It can be partly full if the thread has moved to another CPU
    /// since the miss, or if the magazine comes from a drain.
    fn take_back(&mut self, magazine: MagazinePtr) {
        if magazine.capacity() == 0 {
            return;
        }
        self.on_cpus -= 1;
        self.allocations += magazine.pops();
        magazine.reset(magazine.rounds());
        if self.is_caching_suspended() || magazine.rounds() == 0 {
            return self.flush(magazine);
        }
        // SAFETY: no CPU cache has the magazine now, and it is in no list.
        unsafe { self.full.push_front(magazine.0) };
        if self.full.len() > self.max_full {
            self.flush_oldest();
        }
    }

    fn flush_oldest(&mut self) {
        if let Some(magazine) = self.full.pop_back() {
            self.unmatched_flushes = (self.unmatched_flushes + 1).min(MAX_FULL_MAGAZINES);
            self.flush(MagazinePtr(magazine));
        }
    }

    /// Returns each round to its slab, and frees the magazine.
    fn flush(&mut self, magazine: MagazinePtr) {
        // SAFETY: we own the magazine. It came from `magazine_slabs`, and its rounds from
        // `objects`.
        unsafe {
            for index in 0..magazine.rounds() {
                self.objects.put(magazine.slot(index).read());
            }
            self.magazine_slabs.put(magazine.0.cast());
        }
    }
}

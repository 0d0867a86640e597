//! The depot: all that a zone's lock guards, and each step taken under it.
//!
//! Nothing here calls the page source or a constructor. A step that needs one says so, and the zone
//! comes back with it.

use core::ptr::NonNull;

use crate::Stats;
use crate::cpu::magazine::Handle;
use crate::cpu::{Magazine, PerCpu, Racks};
use crate::debug::Index;
use crate::geometry::{Fences, Geometry, max, min};
use crate::list::List;
use crate::slabs::Slabs;

/// A magazine holds about this much, so that a CPU keeps twice that of a zone at most.
const MAGAZINE_BYTES: usize = 64 << 10;
/// With its header, a magazine is then 1 KiB.
const MOST_ROUNDS: usize = 122;
/// The bounds of [`Depot::allowance`].
const LEAST_STOCK: usize = 4;
const MOST_STOCK: usize = 64;

/// Why the depot has no object to give.
pub enum Lack {
    /// Every slab is full.
    Slab,
    /// The limit is reached, but CPUs may hold free objects.
    Drain,
    /// The limit is reached.
    Limit,
}

pub struct Depot {
    pub objects: Slabs,
    /// The memory of magazines. An empty magazine that is not on loan is a free object here.
    pub shells: Slabs,
    pub index: Index,
    /// Magazines with rounds in them, the newest first.
    stock: List<Magazine>,
    /// How many may be in stock before the oldest spills into the slabs. It grows by one for each
    /// spill that proves a mistake, so a burst leaves little behind and a steady cycle stays cached.
    allowance: usize,
    /// Spills not yet regretted.
    spills: usize,
    /// Magazines in racks, loaded, previous or parked.
    on_loan: usize,
    capacity: usize,
    limit: usize,
    /// Whether the limit was reached lately. No magazine is lent meanwhile.
    is_tight: bool,
    /// Allocations that are draining the CPUs before they fail. No magazine is lent meanwhile either.
    pub scavengers: usize,
    /// Without the pops that magazines on loan have counted.
    pub allocations: u64,
    pub failures: u64,
    pub trips: u64,
}

// SAFETY: it owns the slabs and magazines that it points to, and none is tied to a thread.
unsafe impl Send for Depot {}

impl Depot {
    pub const fn new(geometry: Geometry, limit: usize, page_bytes: usize) -> Self {
        let capacity = max(
            1,
            min(
                min(MAGAZINE_BYTES / geometry.stride, MOST_ROUNDS),
                limit / 8,
            ),
        );
        let shell = Geometry::new(
            Magazine::layout(capacity),
            page_bytes,
            usize::MAX,
            Fences::Without,
        );
        Self {
            objects: Slabs::new(geometry),
            shells: Slabs::new(shell),
            index: Index::new(),
            stock: List::new(),
            allowance: LEAST_STOCK,
            spills: 0,
            on_loan: 0,
            capacity,
            limit,
            is_tight: false,
            scavengers: 0,
            allocations: 0,
            failures: 0,
            trips: 0,
        }
    }

    /// Allocates one object, and loads the caller's CPU with more.
    pub fn withdraw<C: PerCpu>(&mut self, racks: &Racks) -> Result<NonNull<u8>, Lack> {
        let Some(magazine) = self
            .stock
            .pop_front()
            .map(Handle)
            .or_else(|| self.fill(racks))
        else {
            return self.withdraw_one();
        };
        let object = magazine.pop().expect("the depot keeps no empty magazine");
        self.lend::<C>(magazine, racks);
        self.trips += 1;
        Ok(object)
    }

    /// Allocates one object straight from the slabs.
    pub fn withdraw_one(&mut self) -> Result<NonNull<u8>, Lack> {
        if self.objects.out() >= self.limit {
            self.is_tight = true;
            return Err(if self.on_loan > 0 {
                Lack::Drain
            } else {
                Lack::Limit
            });
        }
        let object = self.objects.take_one().ok_or(Lack::Slab)?;
        self.allocations += 1;
        self.trips += 1;
        Ok(object)
    }

    /// Frees one object, and gives the caller's CPU room for more.
    ///
    /// # Safety
    /// `object` is this zone's, and in use until now.
    pub unsafe fn deposit<C: PerCpu>(&mut self, object: NonNull<u8>, racks: &Racks) {
        self.trips += 1;
        if self.shells.free() == 0 {
            self.spill_oldest();
        }
        match self.new_magazine(racks) {
            Some(magazine) => {
                magazine.push(object);
                self.lend::<C>(magazine, racks);
            }
            // SAFETY: it came from these slabs.
            None => unsafe { self.objects.put(object) },
        }
        self.is_tight &= self.objects.out() >= self.limit - self.limit / 4;
    }

    /// Whether to get magazines now, so that the frees to come find some. A free cannot get any.
    pub fn wants_shells(&self) -> bool {
        let wanted = (self.objects.out() / self.capacity).min(self.allowance) + 2;
        !self.is_tight && self.shells.free() + self.stock.len() < wanted
    }

    /// Takes back the magazines that were drained from the CPUs.
    pub fn collect(&mut self, racks: &Racks) {
        for rack in racks.all() {
            rack.collect(|magazine| self.take_back(magazine));
        }
    }

    /// Returns every round in stock to its slab, and forgets how much stock was wanted.
    pub fn clear(&mut self) {
        while self.stock.len() > 0 {
            self.spill_oldest();
        }
        (self.allowance, self.spills) = (LEAST_STOCK, 0);
    }

    /// Leaves the racks' own bytes to the caller.
    pub fn stats(&mut self, racks: &Racks) -> Stats {
        self.collect(racks);
        let mut allocations = self.allocations;
        let mut cached: usize = self
            .stock
            .iter()
            .map(|magazine| Handle(magazine).rounds())
            .sum();
        // Their CPUs may be using these, but a magazine is unmade only under the lock that we hold.
        for loaded in racks.all().iter().map(|rack| rack.loaded()) {
            for magazine in [loaded, loaded.previous()] {
                allocations += magazine.pops();
                cached += magazine.rounds();
            }
        }
        let in_use = self.objects.out().saturating_sub(cached);
        Stats {
            allocations,
            frees: allocations.saturating_sub(in_use as u64),
            failures: self.failures,
            depot_trips: self.trips,
            in_use,
            cached,
            slabs: self.objects.count(),
            objects_per_slab: self.objects.geometry.objects,
            slab_bytes: self.objects.geometry.slab_bytes,
            bytes: self.objects.bytes() + self.shells.bytes(),
        }
    }

    fn is_withholding(&self) -> bool {
        self.is_tight || self.scavengers > 0
    }

    fn new_magazine(&mut self, racks: &Racks) -> Option<Handle> {
        if self.is_withholding() || racks.all().is_empty() {
            return None;
        }
        // SAFETY: a shell has a magazine's layout.
        self.shells
            .take_one()
            .map(|shell| unsafe { Handle::new(shell, self.capacity) })
    }

    /// A magazine of at least one round from the slabs, to be popped in rising order of address.
    /// It brings those out to whole magazines, so that a working set that fits in one does not straddle two.
    fn fill(&mut self, racks: &Racks) -> Option<Handle> {
        let rounds = (self.capacity - self.objects.out() % self.capacity)
            .min(self.objects.free())
            .min(self.limit - self.objects.out());
        if rounds == 0 {
            return None;
        }
        let magazine = self.new_magazine(racks)?;
        let mut index = rounds;
        self.objects.take(rounds, |object| {
            index -= 1;
            // SAFETY: the index is within the capacity.
            unsafe { magazine.slot(index).write(object) };
        });
        magazine.reset(rounds);
        if self.spills > 0 {
            self.spills -= 1;
            self.allowance = (self.allowance + 1).min(MOST_STOCK);
        }
        Some(magazine)
    }

    fn lend<C: PerCpu>(&mut self, magazine: Handle, racks: &Racks) {
        self.on_loan += 1;
        let returned = match self.is_withholding() {
            true => magazine,
            // SAFETY: the magazine is ours, and so is the lock.
            false => Handle(unsafe { C::exchange(racks, magazine.0) }),
        };
        self.take_back(returned);
    }

    /// It may have any number of rounds: its holder can have moved to another CPU since it missed.
    fn take_back(&mut self, magazine: Handle) {
        if magazine.capacity() == 0 {
            return;
        }
        self.on_loan -= 1;
        self.allocations += magazine.pops();
        magazine.reset(magazine.rounds());
        if self.is_withholding() || magazine.rounds() == 0 {
            return self.unmake(magazine);
        }
        // SAFETY: no rack has it now, and it is in no list.
        unsafe { self.stock.push_front(magazine.0) };
        if self.stock.len() > self.allowance {
            self.spill_oldest();
        }
    }

    fn spill_oldest(&mut self) {
        if let Some(magazine) = self.stock.pop_back() {
            self.spills = (self.spills + 1).min(MOST_STOCK);
            self.unmake(Handle(magazine));
        }
    }

    fn unmake(&mut self, magazine: Handle) {
        // SAFETY: the magazine is ours. It came from the shells, and its rounds from the objects.
        unsafe {
            for index in 0..magazine.rounds() {
                self.objects.put(magazine.slot(index).read());
            }
            self.shells.put(magazine.0.cast());
        }
    }
}

//! A zone of one type, whose objects stay constructed while they are free.

use core::alloc::Layout;
use core::cell::Cell;
use core::fmt;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use crate::typed::impl_deref;
use crate::{Error, Host, Lifecycle, Options, Stats, Zone};

/// An object pool. Each `T` is constructed when its slab is made and dropped when the slab is
/// released. In between it is reused as it is, through a [`Lease`].
pub struct Pool<T, H: Host> {
    zone: Zone<H, Constructor<T>>,
}

/// A pool's [`Lifecycle`]: it constructs with `make`, and destroys by dropping.
struct Constructor<T> {
    make: fn() -> Result<T, Error>,
    /// The zone owns `T`s. `Cell` makes the pool invariant in `T`, as it must be, since a user can
    /// store a new `T` through a shared reference to the pool.
    objects: PhantomData<Cell<T>>,
}

// SAFETY: a shared pool passes each `T` from thread to thread, and never shares one.
unsafe impl<T: Send> Sync for Constructor<T> {}

impl<T> Lifecycle for Constructor<T> {
    unsafe fn construct(&self, object: NonNull<u8>) -> Result<(), Error> {
        // SAFETY: the zone has the layout of `T`.
        (self.make)().map(|value| unsafe { object.cast().write(value) })
    }

    unsafe fn destroy(&self, object: NonNull<u8>) {
        // SAFETY: the object holds a `T` that no one uses.
        unsafe { object.cast::<T>().drop_in_place() }
    }
}

impl<T, H: Host> Pool<T, H> {
    /// `make` is the constructor, and `T`'s own `Drop` the destructor.
    pub const fn new(host: H, options: Options, make: fn() -> Result<T, Error>) -> Self {
        let constructor = Constructor {
            make,
            objects: PhantomData,
        };
        Self {
            zone: Zone::with_lifecycle(host, Layout::new::<T>(), options, constructor),
        }
    }

    /// Takes a `T`, either new or as its last user left it. It costs the same as [`Zone::alloc`].
    #[inline]
    pub fn alloc(&self) -> Result<Lease<'_, T, H>, Error> {
        Ok(Lease {
            object: self.zone.alloc()?.cast(),
            pool: self,
        })
    }

    /// See [`Zone::reclaim`].
    pub fn reclaim(&self) -> usize {
        self.zone.reclaim()
    }

    /// See [`Zone::stats`].
    pub fn stats(&self) -> Stats {
        self.zone.stats()
    }
}

impl<T, H: Host> fmt::Debug for Pool<T, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.zone.fmt(f)
    }
}

/// A `T` from a [`Pool`]. Dropping the lease returns the value to the pool, without dropping or
/// resetting it.
pub struct Lease<'p, T, H: Host> {
    object: NonNull<T>,
    pool: &'p Pool<T, H>,
}

// SAFETY: a lease amounts to an owned `T` and a reference to the pool.
unsafe impl<T: Send, H: Host> Send for Lease<'_, T, H> where Zone<H>: Sync {}
// SAFETY: sharing a lease shares only the `T`.
unsafe impl<T: Sync, H: Host> Sync for Lease<'_, T, H> {}

impl<T, H: Host> Drop for Lease<'_, T, H> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the object came from this pool, and still holds a `T`.
        unsafe { self.pool.zone.free(self.object.cast()) }
    }
}

impl_deref!(Lease);

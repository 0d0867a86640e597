//! A zone of one type, whose values are moved in by the caller.

use core::alloc::Layout;
use core::fmt;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use crate::{Error, Host, Options, Stats, Zone};

/// A zone of `T`. Allocating from it gives an [`Owned`], which works like a `Box`.
pub struct TypedZone<T, H: Host> {
    zone: Zone<H>,
    /// The zone holds only memory, never a `T`, so it is `Send` and `Sync` whatever `T` is.
    objects: PhantomData<fn(T) -> T>,
}

impl<T, H: Host> TypedZone<T, H> {
    /// Creates a zone, which takes no memory until its first allocation.
    pub const fn new(host: H, options: Options) -> Self {
        Self {
            zone: Zone::new(host, Layout::new::<T>(), options),
            objects: PhantomData,
        }
    }

    /// Moves `value` into a new object. It costs the same as [`Zone::alloc`]. On failure, the error
    /// holds the value.
    #[inline]
    pub fn alloc(&self, value: T) -> Result<Owned<'_, T, H>, AllocError<T>> {
        match self.zone.alloc().map(NonNull::cast) {
            // SAFETY: the object is new, and has the layout of `T`.
            Ok(object) => unsafe {
                object.write(value);
                Ok(Owned::from_raw(object, self))
            },
            Err(error) => Err(AllocError { error, value }),
        }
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

impl<T, H: Host> fmt::Debug for TypedZone<T, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.zone.fmt(f)
    }
}

/// A `T` in a [`TypedZone`]. Dropping it drops the value and frees the object.
pub struct Owned<'z, T, H: Host> {
    object: NonNull<T>,
    zone: &'z TypedZone<T, H>,
    value: PhantomData<T>,
}

// SAFETY: an `Owned` amounts to a `T` and a reference to the zone.
unsafe impl<T: Send, H: Host> Send for Owned<'_, T, H> where Zone<H>: Sync {}
// SAFETY: sharing an `Owned` shares only the `T`.
unsafe impl<T: Sync, H: Host> Sync for Owned<'_, T, H> {}

impl<'z, T, H: Host> Owned<'z, T, H> {
    /// Moves the value out, and frees the object.
    pub fn into_inner(this: Self) -> T {
        let this = ManuallyDrop::new(this);
        let _memory = FreeOnDrop(&this.zone.zone, this.object.cast());
        // SAFETY: the value is valid, and is not dropped in place.
        unsafe { this.object.read() }
    }

    /// Consumes the handle without dropping the value or freeing the object, as `Box::into_raw`.
    pub fn into_raw(this: Self) -> NonNull<T> {
        ManuallyDrop::new(this).object
    }

    /// Undoes [`into_raw`](Self::into_raw).
    ///
    /// # Safety
    /// `object` holds a `T`, came from `zone`, and has no other owner.
    pub unsafe fn from_raw(object: NonNull<T>, zone: &'z TypedZone<T, H>) -> Self {
        Self {
            object,
            zone,
            value: PhantomData,
        }
    }
}

impl<T, H: Host> Drop for Owned<'_, T, H> {
    #[inline]
    fn drop(&mut self) {
        let _memory = FreeOnDrop(&self.zone.zone, self.object.cast());
        // SAFETY: the value is valid, and ours.
        unsafe { self.object.drop_in_place() }
    }
}

/// Frees an object, even if its value panics while being dropped.
struct FreeOnDrop<'z, H: Host>(&'z Zone<H>, NonNull<u8>);

impl<H: Host> Drop for FreeOnDrop<'_, H> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: a `FreeOnDrop` is made only from an `Owned` that is being dropped or consumed.
        unsafe { self.0.free(self.1) }
    }
}

/// Implements `Deref`, `DerefMut` and `Debug` for a handle whose field `object` points to a `T`.
macro_rules! impl_deref {
    ($handle:ident) => {
        impl<T, H: Host> Deref for $handle<'_, T, H> {
            type Target = T;

            #[inline]
            fn deref(&self) -> &T {
                // SAFETY: the handle owns a valid `T`.
                unsafe { self.object.as_ref() }
            }
        }

        impl<T, H: Host> DerefMut for $handle<'_, T, H> {
            #[inline]
            fn deref_mut(&mut self) -> &mut T {
                // SAFETY: the handle owns a valid `T`.
                unsafe { self.object.as_mut() }
            }
        }

        impl<T: fmt::Debug, H: Host> fmt::Debug for $handle<'_, T, H> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                T::fmt(self, f)
            }
        }
    };
}
pub(crate) use impl_deref;

impl_deref!(Owned);

/// The error of [`TypedZone::alloc`], with the value that could not be stored. `?` converts it to
/// an [`Error`].
#[non_exhaustive]
pub struct AllocError<T> {
    /// The cause.
    pub error: Error,
    /// The value, to be used again or dropped.
    pub value: T,
}

impl<T> From<AllocError<T>> for Error {
    fn from(failure: AllocError<T>) -> Self {
        failure.error
    }
}

impl<T> fmt::Debug for AllocError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AllocError")
            .field("error", &self.error)
            .finish_non_exhaustive()
    }
}

impl<T> fmt::Display for AllocError<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> core::error::Error for AllocError<T> {}

//! The cells that records are made of. Each is only loaded and stored, so it costs what a plain field
//! does.

use core::marker::PhantomData;

#[cfg(test)]
use checked::Word;
#[cfg(not(test))]
use plain::Word;

/// A value that fits a [`Field`]. Its default must pack to 0.
pub(crate) trait Pack: Copy {
    fn pack(self) -> u32;
    fn unpack(bits: u32) -> Self;
}

macro_rules! numbers {
    ($($type:ty)*) => {$(
        impl Pack for $type {
            #[inline(always)]
            fn pack(self) -> u32 {
                self.into()
            }
            #[inline(always)]
            fn unpack(bits: u32) -> Self {
                bits as Self
            }
        }
    )*};
}

numbers!(u8 u16 u32);

impl Pack for bool {
    #[inline(always)]
    fn pack(self) -> u32 {
        self.into()
    }
    #[inline(always)]
    fn unpack(bits: u32) -> Self {
        bits != 0
    }
}

/// A field that is written only under its lock. Unless it is [`Published`], it is also read only so.
pub(crate) struct Field<T, const IS_PUBLISHED: bool = false>(
    Word<IS_PUBLISHED>,
    PhantomData<fn() -> T>,
);

/// A field that may be read with no lock. Whoever reads a value also sees all that its writer did before.
pub(crate) type Published<T> = Field<T, true>;

impl<T, const P: bool> Default for Field<T, P> {
    fn default() -> Self {
        Self(Word::default(), PhantomData)
    }
}

impl<T: Pack, const P: bool> Field<T, P> {
    #[inline(always)]
    pub fn get(&self) -> T {
        T::unpack(self.0.load())
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        self.0.store(value.pack());
    }

    #[inline(always)]
    pub fn replace(&self, value: T) -> T {
        let old = self.get();
        self.set(value);
        old
    }
}

impl<const P: bool> Field<u32, P> {
    /// Adds, with wrapping, and returns the sum.
    #[inline(always)]
    pub fn add(&self, amount: i32) -> u32 {
        let sum = self.get().wrapping_add_signed(amount);
        self.set(sum);
        sum
    }
}

/// A [`Field`] of 64 bits.
#[derive(Default)]
pub(crate) struct Wide(
    #[cfg(all(target_has_atomic = "64", not(test)))] core::sync::atomic::AtomicU64,
    #[cfg(not(all(target_has_atomic = "64", not(test))))] [Field<u32>; 2],
);

#[cfg(all(target_has_atomic = "64", not(test)))]
impl Wide {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(core::sync::atomic::Ordering::Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, core::sync::atomic::Ordering::Relaxed);
    }
}

#[cfg(not(all(target_has_atomic = "64", not(test))))]
impl Wide {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        u64::from(self.0[1].get()) << 32 | u64::from(self.0[0].get())
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0[0].set(value as u32);
        self.0[1].set((value >> 32) as u32);
    }
}

impl Wide {
    /// Adds, with wrapping, and returns the sum.
    #[inline(always)]
    pub fn add(&self, amount: u64) -> u64 {
        let sum = self.get().wrapping_add(amount);
        self.set(sum);
        sum
    }
}

mod plain {
    use core::sync::atomic::AtomicU32;
    use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

    #[derive(Default)]
    pub struct Word<const IS_PUBLISHED: bool>(AtomicU32);

    impl<const IS_PUBLISHED: bool> Word<IS_PUBLISHED> {
        #[inline(always)]
        pub fn load(&self) -> u32 {
            self.0.load(if IS_PUBLISHED { Acquire } else { Relaxed })
        }

        #[inline(always)]
        pub fn store(&self, bits: u32) {
            (self.0).store(bits, if IS_PUBLISHED { Release } else { Relaxed });
        }
    }
}

/// Within a model, the words are loom's. A field that is not published is then a cell, so a test fails
/// if two threads use it and no lock orders them.
#[cfg(test)]
pub(super) mod checked {
    use core::cell::Cell;
    use core::sync::atomic::Ordering::{Acquire, Release};

    use super::plain;

    std::thread_local! {
        /// The threads of a model all run on the test's own.
        static IS_IN_MODEL: Cell<bool> = const { Cell::new(false) };
    }

    pub fn in_model(run: impl FnOnce()) {
        IS_IN_MODEL.set(true);
        run();
        IS_IN_MODEL.set(false);
    }

    pub enum Word<const IS_PUBLISHED: bool> {
        Plain(plain::Word<IS_PUBLISHED>),
        Guarded(loom::cell::Cell<u32>),
        Published(loom::sync::atomic::AtomicU32),
    }

    impl<const IS_PUBLISHED: bool> Default for Word<IS_PUBLISHED> {
        fn default() -> Self {
            match (IS_IN_MODEL.get(), IS_PUBLISHED) {
                (false, _) => Self::Plain(plain::Word::default()),
                (true, false) => Self::Guarded(loom::cell::Cell::new(0)),
                (true, true) => Self::Published(loom::sync::atomic::AtomicU32::new(0)),
            }
        }
    }

    impl<const IS_PUBLISHED: bool> Word<IS_PUBLISHED> {
        #[track_caller]
        pub fn load(&self) -> u32 {
            match self {
                Self::Plain(word) => word.load(),
                Self::Guarded(word) => word.get(),
                Self::Published(word) => word.load(Acquire),
            }
        }

        #[track_caller]
        pub fn store(&self, bits: u32) {
            match self {
                Self::Plain(word) => word.store(bits),
                Self::Guarded(word) => word.set(bits),
                Self::Published(word) => word.store(bits, Release),
            }
        }
    }
}

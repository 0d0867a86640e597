//! The atomic types of CPU caches and magazines. In this crate's unit tests they are those of loom,
//! a model checker that tries each interleaving of threads.

#[cfg(not(test))]
pub use core::sync::atomic::{AtomicPtr, AtomicUsize, AtomicUsize as ConstAtomicUsize};

#[cfg(test)]
pub use loom::sync::atomic::{AtomicPtr, AtomicUsize};

/// An `AtomicUsize` that a `const fn` can create. loom's has no `const` constructor, so this
/// wrapper keeps the initial value and creates the atomic on first use.
#[cfg(test)]
pub struct ConstAtomicUsize(usize, std::sync::OnceLock<AtomicUsize>);

#[cfg(test)]
impl ConstAtomicUsize {
    pub const fn new(value: usize) -> Self {
        Self(value, std::sync::OnceLock::new())
    }
}

#[cfg(test)]
impl core::ops::Deref for ConstAtomicUsize {
    type Target = AtomicUsize;

    fn deref(&self) -> &AtomicUsize {
        self.1.get_or_init(|| AtomicUsize::new(self.0))
    }
}

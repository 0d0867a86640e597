//! The atomics of racks and magazines. This crate's own tests are loom models, and get loom's.

#[cfg(not(test))]
pub use core::sync::atomic::{AtomicPtr, AtomicUsize, AtomicUsize as ConstAtomicUsize};

#[cfg(test)]
pub use loom::sync::atomic::{AtomicPtr, AtomicUsize};

/// loom's cannot be made in a constant, so this one is made at its first use.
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

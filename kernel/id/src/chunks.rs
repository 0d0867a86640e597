//! An array that grows by a chunk of 32 elements at a time, and never moves an element.
//!
//! It is public for throng's other crates only, and may change in any release.

use alloc::boxed::Box;
use alloc::collections::TryReserveError;
use alloc::vec::Vec;
use core::ops::{Index, IndexMut};

/// The number of elements in a chunk.
pub const CHUNK: usize = 32;
/// The number of chunks in a directory.
const DIRECTORY: usize = 256;

/// `Box::new`, but running out of memory is an error.
pub(crate) fn try_box<T: Default, const N: usize>() -> Result<Box<[T; N]>, TryReserveError> {
    let mut elements = Vec::new();
    elements.try_reserve_exact(N)?;
    elements.resize_with(N, T::default);
    Ok(elements.try_into().unwrap_or_else(|_| unreachable!()))
}

type Directory<T> = [Option<Box<[T; CHUNK]>>; DIRECTORY];

/// A three-level array, like a page table: a vector of directories, each of which points to chunks
/// of elements. Indexing past its capacity panics.
pub struct Chunks<T> {
    #[expect(clippy::vec_box, reason = "growing must not move the directories")]
    directories: Vec<Box<Directory<T>>>,
    len: u32,
}

impl<T> Default for Chunks<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Chunks<T> {
    /// Creates an empty array, which holds no memory.
    pub const fn new() -> Self {
        Self {
            directories: Vec::new(),
            len: 0,
        }
    }

    /// How many elements there are, which is a multiple of [`CHUNK`].
    pub fn capacity(&self) -> u32 {
        self.len
    }

    /// Adds one chunk of default elements. It fails if there is no memory, or if the capacity would
    /// overflow a `u32`.
    #[cold]
    pub fn grow(&mut self) -> Result<(), TryReserveError>
    where
        T: Default,
    {
        let Some(len) = self.len.checked_add(CHUNK as u32) else {
            // Stable Rust has no other way to construct a capacity overflow error.
            return Vec::<u8>::new().try_reserve(usize::MAX);
        };
        let (directory, chunk, _) = split_index(self.len);
        if directory == self.directories.len() {
            self.directories.try_reserve(1)?;
            self.directories.push(try_box()?);
        }
        self.directories[directory][chunk] = Some(try_box()?);
        self.len = len;
        Ok(())
    }

    /// The element at `index`, if there is one.
    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<&T> {
        let (directory, chunk, element) = split_index(index);
        Some(&self.directories.get(directory)?[chunk].as_ref()?[element])
    }
}

/// Splits an index into a directory index, a chunk index and an element index.
#[inline(always)]
fn split_index(index: u32) -> (usize, usize, usize) {
    let index = index as usize;
    (
        index / CHUNK / DIRECTORY,
        index / CHUNK % DIRECTORY,
        index % CHUNK,
    )
}

impl<T> Index<u32> for Chunks<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, index: u32) -> &T {
        self.get(index).expect("an index within the array")
    }
}

impl<T> IndexMut<u32> for Chunks<T> {
    #[inline(always)]
    fn index_mut(&mut self, index: u32) -> &mut T {
        let (directory, chunk, element) = split_index(index);
        let chunk = self
            .directories
            .get_mut(directory)
            .and_then(|directory| directory[chunk].as_mut());
        &mut chunk.expect("an index within the array")[element]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growing_past_the_last_index_is_an_error() {
        let mut chunks = Chunks::<u8>::new();
        chunks.len = u32::MAX - (CHUNK as u32 - 1);
        assert!(chunks.grow().is_err());
        assert_eq!(chunks.capacity(), u32::MAX - (CHUNK as u32 - 1));
    }
}

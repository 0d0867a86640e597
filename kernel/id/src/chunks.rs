//! An array that grows a few kilobytes at a time, and never moves an element.
//!
//! It is public for throng's other crates only, and may change in any release.

use alloc::boxed::Box;
use alloc::collections::TryReserveError;
use alloc::vec::Vec;
use core::ops::{Index, IndexMut};

/// Elements in a chunk, and chunks on a shelf.
pub const CHUNK: usize = 32;
const SHELF: usize = 256;

/// `Box::new`, but running out of memory is an error.
pub(crate) fn try_box<T: Default, const N: usize>() -> Result<Box<[T; N]>, TryReserveError> {
    let mut elements = Vec::new();
    elements.try_reserve_exact(N)?;
    elements.resize_with(N, T::default);
    Ok(elements.try_into().unwrap_or_else(|_| unreachable!()))
}

type Shelf<T> = [Option<Box<[T; CHUNK]>>; SHELF];

/// Indexing past its length panics.
pub struct Chunks<T> {
    #[expect(clippy::vec_box, reason = "growing must not move the shelves")]
    shelves: Vec<Box<Shelf<T>>>,
    len: u32,
}

impl<T> Default for Chunks<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Chunks<T> {
    /// An empty one, which holds no memory.
    pub const fn new() -> Self {
        Self {
            shelves: Vec::new(),
            len: 0,
        }
    }

    /// How many elements there are, which is a multiple of [`CHUNK`].
    pub fn capacity(&self) -> u32 {
        self.len
    }

    /// Adds one chunk of default elements.
    #[cold]
    pub fn grow(&mut self) -> Result<(), TryReserveError>
    where
        T: Default,
    {
        let (shelf, chunk, _) = place(self.len);
        if shelf == self.shelves.len() {
            self.shelves.try_reserve(1)?;
            self.shelves.push(try_box()?);
        }
        self.shelves[shelf][chunk] = Some(try_box()?);
        self.len += CHUNK as u32;
        Ok(())
    }

    /// The element at `index`, if there is one.
    #[inline(always)]
    pub fn get(&self, index: u32) -> Option<&T> {
        let (shelf, chunk, element) = place(index);
        Some(&self.shelves.get(shelf)?[chunk].as_ref()?[element])
    }
}

#[inline(always)]
fn place(index: u32) -> (usize, usize, usize) {
    let index = index as usize;
    (index / CHUNK / SHELF, index / CHUNK % SHELF, index % CHUNK)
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
        let (shelf, chunk, element) = place(index);
        let chunk = self
            .shelves
            .get_mut(shelf)
            .and_then(|shelf| shelf[chunk].as_mut());
        &mut chunk.expect("an index within the array")[element]
    }
}

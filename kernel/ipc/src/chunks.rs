//! A vector stored in chunks, so that growing it never moves more than one chunk.

use alloc::vec::Vec;
use core::ops::{Index, IndexMut};

use crate::error::{Error, Result};

/// The number of items in a full chunk.
const CHUNK: usize = 1_024;

/// A vector for which room is reserved, fallibly, before it is used.
pub struct Chunks<T> {
    chunks: Vec<Vec<T>>,
    length: usize,
}

#[expect(clippy::len_without_is_empty, clippy::new_without_default)]
impl<T> Chunks<T> {
    /// An empty vector.
    pub const fn new() -> Self {
        Self {
            chunks: Vec::new(),
            length: 0,
        }
    }

    /// How many items it has.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Makes sure that `more` pushes will succeed.
    pub fn reserve(&mut self, more: usize) -> Result<()> {
        let end = self.length + more;
        for number in self.length / CHUNK..end.div_ceil(CHUNK) {
            if number == self.chunks.len() {
                self.chunks.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
                self.chunks.push(Vec::new());
            }
            let chunk = &mut self.chunks[number];
            let wanted = (end - number * CHUNK).next_power_of_two().min(CHUNK);
            chunk
                .try_reserve_exact(wanted - chunk.len())
                .map_err(|_| Error::OutOfMemory)?;
        }
        Ok(())
    }

    /// Appends an item. The caller must have reserved room for it.
    pub fn push(&mut self, item: T) {
        self.chunks[self.length / CHUNK].push(item);
        self.length += 1;
    }
}

impl<T> Index<usize> for Chunks<T> {
    type Output = T;

    fn index(&self, index: usize) -> &T {
        &self.chunks[index / CHUNK][index % CHUNK]
    }
}

impl<T> IndexMut<usize> for Chunks<T> {
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.chunks[index / CHUNK][index % CHUNK]
    }
}

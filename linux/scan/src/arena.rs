//! The arena that holds rows: blocks of bytes that never move once written.

/// Small enough to waste little memory, and large enough that a big host needs few blocks.
const BLOCK_BYTES: usize = 64 * 1024;

/// Where a row starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RowId {
    block: u32,
    offset: u32,
}

impl RowId {
    /// The position `bytes` further on in the same block.
    pub fn advance(self, bytes: usize) -> Self {
        Self {
            offset: self.offset + bytes as u32,
            ..self
        }
    }
}

/// Rows, stored end to end. Lengths are not stored here: each row format encodes its own.
#[derive(Debug, Default)]
pub(crate) struct Arena(Vec<Vec<u8>>);

impl Arena {
    /// Appends a row, or several consecutive rows, without splitting them between blocks.
    pub fn push(&mut self, row: &[u8]) -> RowId {
        if self
            .0
            .last()
            .is_none_or(|block| block.capacity() - block.len() < row.len())
        {
            self.0.push(Vec::with_capacity(BLOCK_BYTES.max(row.len())));
        }
        let block = self.0.len() - 1;
        let offset = self.0[block].len();
        self.0[block].extend_from_slice(row);
        RowId {
            block: block as u32,
            offset: offset as u32,
        }
    }

    /// The row, and whatever follows it in its block.
    pub fn get(&self, row: RowId) -> &[u8] {
        &self.0[row.block as usize][row.offset as usize..]
    }

    pub fn get_mut(&mut self, row: RowId) -> &mut [u8] {
        &mut self.0[row.block as usize][row.offset as usize..]
    }

    /// Takes over another arena's blocks without copying them. Returns a function that converts
    /// that arena's row IDs into this one's.
    pub fn adopt(&mut self, other: Arena) -> impl Fn(RowId) -> RowId + use<> {
        let first = self.0.len() as u32;
        self.0.extend(other.0);
        move |row| RowId {
            block: row.block + first,
            ..row
        }
    }
}

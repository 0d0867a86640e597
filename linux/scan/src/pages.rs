//! Where rows are kept: blocks of bytes that never move once written.

/// Small enough to waste little, large enough that a crowd needs few.
const PAGE_BYTES: usize = 64 * 1024;

/// Where a row starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RowId {
    page: u32,
    offset: u32,
}

impl RowId {
    /// The place `bytes` further on in the same page.
    pub fn advance(self, bytes: usize) -> Self {
        Self {
            offset: self.offset + bytes as u32,
            ..self
        }
    }
}

/// Rows, end to end. Each kind of row knows its own length.
#[derive(Debug, Default)]
pub(crate) struct Pages(Vec<Vec<u8>>);

impl Pages {
    /// Copies in a row, or a run of rows, and keeps it within one page.
    pub fn push(&mut self, row: &[u8]) -> RowId {
        if self
            .0
            .last()
            .is_none_or(|page| page.capacity() - page.len() < row.len())
        {
            self.0.push(Vec::with_capacity(PAGE_BYTES.max(row.len())));
        }
        let page = self.0.len() - 1;
        let offset = self.0[page].len();
        self.0[page].extend_from_slice(row);
        RowId {
            page: page as u32,
            offset: offset as u32,
        }
    }

    /// The row, and whatever follows it in its page.
    pub fn get(&self, row: RowId) -> &[u8] {
        &self.0[row.page as usize][row.offset as usize..]
    }

    pub fn get_mut(&mut self, row: RowId) -> &mut [u8] {
        &mut self.0[row.page as usize][row.offset as usize..]
    }

    /// Takes over a worker's pages without copying them, and returns what renumbers its rows.
    pub fn adopt(&mut self, other: Pages) -> impl Fn(RowId) -> RowId + use<> {
        let first = self.0.len() as u32;
        self.0.extend(other.0);
        move |row| RowId {
            page: row.page + first,
            ..row
        }
    }
}

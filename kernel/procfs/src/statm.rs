//! `/proc/PID/statm`.

use crate::text::Words;
use crate::{Fields, ParseError, Task};

impl Fields {
    /// What [`Task::parse_statm`] fills.
    pub const STATM: Self = Self::VIRTUAL_SIZE.union(Self::RESIDENT).union(Self::SHARED);
}

impl Task<'_> {
    /// Fills [`Fields::STATM`] from the text of a `statm` file, which counts in pages of
    /// `page_bytes`, in time linear in its length.
    ///
    /// # Errors
    /// One of the first three values is missing or malformed.
    pub fn parse_statm(&mut self, text: &[u8], page_bytes: usize) -> Result<(), ParseError> {
        let mut words = Words(text);
        let mut kib = |name| {
            let pages: u64 = words.number(name)?;
            pages
                .checked_mul(page_bytes as u64 / 1024)
                .ok_or(ParseError::at(name))
        };
        let sizes = (kib("size")?, kib("resident")?, kib("shared")?);

        let memory = &mut self.memory;
        (memory.virtual_kib, memory.resident_kib, memory.shared_kib) = sizes;
        self.fields |= Fields::STATM;
        Ok(())
    }
}

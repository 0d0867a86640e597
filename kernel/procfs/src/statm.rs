//! Parsing and printing `/proc/PID/statm`.

use crate::format::{pages, put_all};
use crate::table::File;
use crate::text::Words;
use crate::{Addresses, Fields, ParseError, Sink, Task, TaskInfo};

impl Fields {
    /// What [`Task::parse_statm`] fills.
    pub const STATM: Self = File::Statm.fields();
}

impl Task<'_> {
    /// Fills [`Fields::STATM`] from the text of a `statm` file, in time linear in its length. The
    /// file counts in pages, and `page_bytes` is their size.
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

impl TaskInfo<'_> {
    /// Writes `statm`, as `proc_pid_statm` does.
    pub fn write_statm(&self, page_bytes: usize, out: &mut dyn Sink) {
        let memory = self.task.memory;
        write!(out, "{}", pages(memory.virtual_kib, page_bytes));
        // For `text`, Linux counts every page between the start and the end of the code, even those
        // that are no longer mapped as code. If the addresses are unknown, use `VmExe`.
        let (
            Addresses {
                code_start,
                code_end,
                ..
            },
            page,
        ) = (self.task.addresses, (page_bytes as u64).max(1));
        let text_kib = match code_end > code_start {
            true => (code_end.div_ceil(page) - code_start / page).saturating_mul(page / 1024),
            false => memory.text_kib,
        };
        let data_kib = memory.data_kib.saturating_add(memory.stack_kib);
        // The zeros are `lib` and `dt`, which Linux too always prints as 0.
        put_all(
            out,
            &[
                memory.resident_kib,
                memory.shared_kib,
                text_kib,
                0,
                data_kib,
                0,
            ]
            .map(|kib| pages(kib, page_bytes)),
        );
        out.put(b"\n");
    }
}

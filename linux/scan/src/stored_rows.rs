//! The rows of stored records, in which a long value is kept once however many records have it.
//!
//! A row is a count of its *shared* fields in one byte, a 32-bit index for each, and then a
//! [`packed`] row with its other fields. Each index leads to a packed row that holds one field.

use std::collections::HashMap;
use std::hash::BuildHasher;

use throng_procfs::{Fields, Task};

use crate::arena::{Arena, RowId};
use crate::packed;

/// A row of up to this size shares nothing, so that most rows cost no hashing.
const MAX_UNSHARED_ROW_BYTES: usize = 1024;
/// In a longer row, each field of more than this size is shared.
const MAX_UNSHARED_FIELD_BYTES: usize = 128;

#[derive(Default)]
pub(crate) struct Rows {
    arena: Arena,
    shared: Vec<RowId>,
}

impl Rows {
    /// Sets the members of `task` that the row holds.
    pub fn unpack<'a>(&'a self, row: RowId, task: &mut Task<'a>) {
        let row = self.arena.get(row);
        let (indices, rest) = row[1..].split_at(usize::from(row[0]) * size_of::<u32>());
        for &index in indices.as_chunks().0 {
            let shared = self.shared[u32::from_ne_bytes(index) as usize];
            packed::unpack(self.arena.get(shared), task);
        }
        packed::unpack(rest, task);
    }
}

#[derive(Default)]
pub(crate) struct RowsBuilder {
    pub rows: Rows,
    /// The total size of the rows.
    pub bytes: usize,
    /// The indices in `rows.shared`, by the hash of each row.
    by_hash: HashMap<u64, u32>,
    /// A buffer in which each row is packed.
    row: Vec<u8>,
}

impl RowsBuilder {
    /// Adds a row with `fields` of `task`.
    pub fn push(&mut self, task: &Task<'_>, fields: Fields) -> RowId {
        self.pack(&[0], task, fields);
        if self.row.len() > MAX_UNSHARED_ROW_BYTES {
            self.pack_with_shared(task, fields);
        }
        self.store()
    }

    fn pack(&mut self, start: &[u8], task: &Task<'_>, fields: Fields) {
        self.row.clear();
        self.row.extend_from_slice(start);
        packed::pack(task, fields, &mut self.row);
        packed::finish(&mut self.row);
    }

    fn store(&mut self) -> RowId {
        self.bytes += self.row.len();
        self.rows.arena.push(&self.row)
    }

    fn pack_with_shared(&mut self, task: &Task<'_>, fields: Fields) {
        let (mut start, mut others) = (vec![0], fields);
        for field in fields {
            self.pack(&[], task, field);
            if self.row.len() > MAX_UNSHARED_FIELD_BYTES {
                start[0] += 1;
                start.extend(self.share().to_ne_bytes());
                others -= field;
            }
        }
        self.pack(&start, task, others);
    }

    /// The index of the shared row that equals the buffer. It is added if there is none.
    fn share(&mut self) -> u32 {
        let hash = self.by_hash.hasher().hash_one(&self.row);
        // A packed row encodes its own length, so no row starts with a different one.
        if let Some(&index) = self.by_hash.get(&hash)
            && (self.rows.arena.get(self.rows.shared[index as usize])).starts_with(&self.row)
        {
            return index;
        }
        let (index, row) = (self.rows.shared.len() as u32, self.store());
        self.rows.shared.push(row);
        self.by_hash.insert(hash, index);
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_value_is_stored_once_and_each_record_gets_its_own_back() {
        let values = [b'a', b'b'].map(|byte| vec![byte; 10_000]);
        let tasks = (0..100).map(|number: usize| {
            let mut task = Task::default();
            (task.cmdline, task.cgroup) = (&values[number % 2], &values[number / 50]);
            (task.exe, task.threads) = (&values[0][..number], number as u32);
            task.fields = Fields::CMDLINE | Fields::CGROUP | Fields::EXE | Fields::THREAD_COUNT;
            task
        });
        let mut builder = RowsBuilder::default();
        let pushed: Vec<_> = (tasks.map(|task| (builder.push(&task, task.fields), task))).collect();
        assert!(builder.bytes < 5 * 10_000, "{}", builder.bytes);
        for (row, task) in pushed {
            let mut unpacked = Task::default();
            builder.rows.unpack(row, &mut unpacked);
            assert_eq!(unpacked, task);
        }
    }
}

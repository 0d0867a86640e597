//! The result of a scan.

use std::fmt;
use std::sync::Arc;

use throng_procfs::{Fields, Pid, State, Subject, Task, Tid};

use crate::arena::{Arena, RowId};
use crate::idle::IdleHistory;
use crate::{Host, Reader, bpf, packed, stored_rows};

/// The tasks that a [`Scan`](crate::Scan) found: processes in ascending order of PID, and the
/// threads of each in the order they were created. In a directory of files copied from `/proc`,
/// that order is unknown, so the leader comes first and the others follow by TID.
pub struct Snapshot {
    pub(crate) table: Table,
    pub(crate) host: Host,
    pub(crate) reader: Reader,
    pub(crate) fields: Fields,
}

impl Snapshot {
    /// How many records there are.
    pub fn len(&self) -> usize {
        self.table.entries.len()
    }

    /// Whether there are no records.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Builds the record at `index`, in constant time and without allocating. Its
    /// [`fields`](Task::fields) lack any that the caller was not permitted to read, and may include
    /// some that were not asked for.
    #[inline]
    pub fn get(&self, index: usize) -> Option<Task<'_>> {
        (index < self.len()).then(|| self.table.task(index))
    }

    /// Whether the record at `index` describes a process or a thread. It does not build the record.
    pub fn subject(&self, index: usize) -> Option<Subject> {
        self.table.entries.get(index).map(|entry| entry.key.subject)
    }

    /// The PID of the record at `index`. It does not build the record.
    #[doc(hidden)]
    pub fn pid(&self, index: usize) -> Option<Pid> {
        self.table.entries.get(index).map(|entry| entry.key.pid)
    }

    /// The records, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Task<'_>> + DoubleEndedIterator {
        (0..self.len()).map(|index| self.table.task(index))
    }

    /// As [`iter`](Self::iter), for a caller who needs only `fields`. It may leave out the others,
    /// which is quicker.
    #[doc(hidden)]
    pub fn iter_with(&self, fields: Fields) -> impl ExactSizeIterator<Item = Task<'_>> {
        (0..self.len()).map(move |index| self.table.task_with(index, fields))
    }

    /// The host's clocks and limits.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The reader that found the tasks.
    pub fn reader(&self) -> Reader {
        self.reader
    }

    /// The fields that the scan has read for every record that has them and may be read.
    #[doc(hidden)]
    pub fn fields(&self) -> Fields {
        self.fields
    }

    /// The processes for which a read hung for a second, in ascending order of PID. Their records
    /// lack the fields that those reads would have given. If so many reads hang that no more helper
    /// threads can be started, the processes left unread are included too.
    pub fn stuck(&self) -> &[Pid] {
        &self.table.stuck
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// Identifies a record: its task, and whether it describes the process or the thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TaskKey {
    pub pid: Pid,
    pub tid: Tid,
    pub subject: Subject,
}

impl TaskKey {
    pub fn process(pid: Pid) -> Self {
        Self {
            pid,
            tid: Tid(pid.0),
            subject: Subject::Process,
        }
    }

    pub fn thread(pid: Pid, tid: Tid) -> Self {
        Self {
            pid,
            tid,
            subject: Subject::Thread,
        }
    }
}

/// One record, as the first pass found it.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub key: TaskKey,
    /// Its row from the first pass.
    pub row: RowId,
    /// The row that holds the values shared by the process's threads. It may be `row` itself.
    /// Unused with [`RowFormat::Packed`].
    pub process_row: RowId,
    /// Whether the task has an address space, which kernel threads and zombies do not. It is
    /// meaningful only if the virtual size was read.
    pub has_mm: bool,
}

/// For each process whose leader has exited, the index of its first living thread. They ascend. A field
/// that is read only once for each process must be read for this thread too, since a zombie has no
/// address space, descriptors or namespaces.
pub(crate) fn first_survivors(entries: &[Entry]) -> Vec<usize> {
    let (mut found, mut start) = (Vec::new(), 0);
    for process in entries.chunk_by(|a, b| a.key.pid == b.key.pid) {
        let leader = &process[0];
        if leader.key.tid.0 == leader.key.pid.0 && !leader.has_mm {
            let first = process.iter().position(|thread| thread.has_mm);
            found.extend(first.map(|index| start + index));
        }
        start += process.len();
    }
    found
}

/// The calling thread and its process, as they were before the scan started any helper thread.
pub(crate) struct Caller {
    pub pid: Pid,
    pub tid: Tid,
    /// The TIDs of all its threads, sorted.
    pub threads: Vec<Tid>,
}

/// The format of the entries' rows.
#[derive(Default)]
pub(crate) enum RowFormat {
    /// Rows in the format of [`packed`], in the table's own arena.
    #[default]
    Packed,
    /// Raw rows from the BPF program, in the table's own arena.
    Bpf(Box<bpf::Layout>),
    /// The rows of stored records, which are not in the table's own arena.
    Stored(Arc<stored_rows::Rows>),
}

/// The contents of a snapshot: the rows, and which of them make up each record.
#[derive(Default)]
pub(crate) struct Table {
    pub arena: Arena,
    /// One for each record, in order.
    pub entries: Vec<Entry>,
    pub row_format: RowFormat,
    /// Packed rows from later reads, which add to or replace the values of the first pass. Each
    /// layer has one element for each entry.
    pub layers: Vec<Vec<Option<RowId>>>,
    /// The address-space fields that the second pass was asked for. They are not read for a task
    /// without an address space, whose record has them set in `Task::fields`, with zero or empty
    /// values.
    pub address_space_fields: Fields,
    /// `None` if the caller does not appear in this procfs.
    pub caller: Option<Caller>,
    /// The processes for which a read hung.
    pub stuck: Vec<Pid>,
    pub idle_history: IdleHistory,
    /// In a series of scans, the loaded BPF state that the next scan can reuse.
    pub kernel: Option<Arc<bpf::Kernel>>,
}

impl Table {
    /// Builds a record from its rows.
    #[inline(always)]
    pub fn task(&self, index: usize) -> Task<'_> {
        self.task_with(index, Fields::all())
    }

    /// As [`task`](Self::task), but it may leave out the fields that are not in `fields`.
    #[inline(always)]
    pub fn task_with(&self, index: usize, fields: Fields) -> Task<'_> {
        let entry = &self.entries[index];
        let mut task = Task::default();
        TaskKey {
            pid: task.pid,
            tid: task.tid,
            subject: task.subject,
        } = entry.key;

        match &self.row_format {
            RowFormat::Bpf(layout) => layout.decode(
                fields,
                [entry.row, entry.process_row].map(|row| self.arena.get(row)),
                &mut task,
            ),
            RowFormat::Packed => packed::unpack(self.arena.get(entry.row), &mut task),
            RowFormat::Stored(rows) => {
                rows.unpack(entry.process_row, &mut task);
                rows.unpack(entry.row, &mut task);
            }
        }
        for row in self.layers.iter().filter_map(|layer| layer[index]) {
            packed::unpack(self.arena.get(row), &mut task);
        }
        if !entry.has_mm {
            task.fields |= self.address_space_fields;
        }
        if let Some(caller) = self.caller.as_ref().filter(|caller| caller.pid == task.pid) {
            // Hide the scan's effect on its own process: the helper threads, and that the caller
            // slept while they worked.
            if task.fields.contains(Fields::THREAD_COUNT) {
                task.threads = caller.threads.len() as u32;
            }
            if task.fields.contains(Fields::STATE) && task.tid == caller.tid {
                task.state = State::RUNNING;
            }
        }
        task
    }

    pub fn sort_stuck(&mut self) {
        self.stuck.sort_unstable();
        self.stuck.dedup();
    }

    /// Drops the records that `keep` rejects. `keep` is called for each record, in order.
    pub fn filter(&mut self, keep: &mut dyn FnMut(&Task<'_>) -> bool) {
        let kept: Vec<_> = (0..self.entries.len())
            .map(|index| keep(&self.task(index)))
            .collect();
        self.retain(&kept);
    }

    /// Drops the records with these indices.
    pub fn remove(&mut self, indices: &[u32]) {
        if !indices.is_empty() {
            let mut keep = vec![true; self.entries.len()];
            for &index in indices {
                keep[index as usize] = false;
            }
            self.retain(&keep);
        }
    }

    /// Drops the records whose element of `keep` is false.
    pub fn retain(&mut self, keep: &[bool]) {
        fn retain_by_mask<T>(items: &mut Vec<T>, keep: &[bool]) {
            let mut keep = keep.iter();
            items.retain(|_| keep.next() == Some(&true));
        }
        retain_by_mask(&mut self.entries, keep);
        for layer in &mut self.layers {
            retain_by_mask(layer, keep);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_exited_leader_has_a_first_survivor() {
        let row = Arena::default().push(&[0]);
        let entry = |(pid, tid, has_mm)| Entry {
            key: TaskKey::thread(Pid(pid), Tid(tid)),
            row,
            process_row: row,
            has_mm,
        };
        let kernel_thread = [(2, 2, false)];
        let exiting_thread = [(10, 10, true), (10, 11, false), (10, 12, true)];
        let exited_leader = [
            (20, 20, false),
            (20, 21, false),
            (20, 22, true),
            (20, 23, true),
        ];
        let all = [&kernel_thread[..], &exiting_thread, &exited_leader].concat();
        assert_eq!(
            first_survivors(&Vec::from_iter(all.into_iter().map(entry))),
            [6]
        );
    }
}

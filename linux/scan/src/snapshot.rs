//! The result of a scan.

use std::fmt;
use std::sync::Arc;

use throng_procfs::{Fields, Pid, State, Subject, Task, Tid};

use crate::idle::Memo;
use crate::pages::{Pages, RowId};
use crate::{Host, Reader, bpf, packed};

/// The tasks that a [`Scan`](crate::Scan) found: processes by rising PID, and the threads of each
/// in the order they were created.
pub struct Snapshot {
    pub(crate) table: Table,
    pub(crate) host: Host,
    pub(crate) reader: Reader,
}

impl Snapshot {
    /// How many records there are.
    pub fn len(&self) -> usize {
        self.table.entries.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Builds the record at `index`, in constant time and without allocating. Its
    /// [`fields`](Task::fields) lack any that the kernel kept from the caller, and may include
    /// some that were not asked for.
    #[inline]
    pub fn get(&self, index: usize) -> Option<Task<'_>> {
        (index < self.len()).then(|| self.table.task(index))
    }

    /// What the record at `index` describes, without building it.
    pub fn subject(&self, index: usize) -> Option<Subject> {
        self.table
            .entries
            .get(index)
            .map(|entry| entry.place.subject)
    }

    /// The records, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Task<'_>> + DoubleEndedIterator {
        (0..self.len()).map(|index| self.table.task(index))
    }

    /// The host's clocks and sizes.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The reader that found the tasks.
    pub fn reader(&self) -> Reader {
        self.reader
    }

    /// The processes that blocked a read for a second, by rising PID. Their records lack the
    /// fields that needed it.
    pub fn stuck(&self) -> &[Pid] {
        &self.table.stuck
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// Which task a record is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Place {
    pub pid: Pid,
    pub tid: Tid,
    pub subject: Subject,
}

impl Place {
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

/// One task, as the census found it.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub place: Place,
    pub row: RowId,
    /// Unless rows are simply packed, the one that holds what the process's threads share.
    pub process_row: RowId,
    /// False for kernel threads and zombies. Only known when the virtual size was read.
    pub has_memory: bool,
}

/// The scanning process, as it was before it started helpers.
pub(crate) struct Caller {
    pub pid: Pid,
    pub tid: Tid,
    pub threads: Vec<Tid>,
}

/// How to read the entries' rows.
#[derive(Default)]
pub(crate) enum Rows {
    #[default]
    Packed,
    Bpf(Box<bpf::Layout>),
    /// They are packed, and in these pages.
    Stored(Arc<Pages>),
}

/// Rows, and which belong to each record.
#[derive(Default)]
pub(crate) struct Table {
    pub pages: Pages,
    pub entries: Vec<Entry>,
    pub rows: Rows,
    /// Packed rows that add to or correct the census. Each layer is as long as `entries`.
    pub layers: Vec<Vec<Option<RowId>>>,
    /// What is known to be zero or empty for a task without memory.
    pub memory_fields: Fields,
    pub caller: Option<Caller>,
    pub stuck: Vec<Pid>,
    pub memo: Memo,
    /// In a series, what the next scan need not load again.
    pub kernel: Option<Arc<bpf::Kernel>>,
}

impl Table {
    #[inline(always)]
    pub fn task(&self, index: usize) -> Task<'_> {
        let entry = &self.entries[index];
        let mut task = Task::default();
        Place {
            pid: task.pid,
            tid: task.tid,
            subject: task.subject,
        } = entry.place;

        match &self.rows {
            Rows::Bpf(layout) => layout.decode(
                self.pages.get(entry.row),
                self.pages.get(entry.process_row),
                &mut task,
            ),
            Rows::Packed => packed::unpack(self.pages.get(entry.row), &mut task),
            Rows::Stored(pages) => {
                packed::unpack(pages.get(entry.process_row), &mut task);
                packed::unpack(pages.get(entry.row), &mut task);
            }
        }
        for row in self.layers.iter().filter_map(|layer| layer[index]) {
            packed::unpack(self.pages.get(row), &mut task);
        }
        if !entry.has_memory {
            task.fields |= self.memory_fields;
        }
        if let Some(caller) = self.caller.as_ref().filter(|caller| caller.pid == task.pid) {
            // The caller may have been asleep, waiting for helpers that it does not count.
            if task.fields.contains(Fields::THREAD_COUNT) {
                task.threads = caller.threads.len() as u32;
            }
            if task.fields.contains(Fields::STATE) && task.tid == caller.tid {
                task.state = State::RUNNING;
            }
        }
        task
    }

    pub fn settle_stuck(&mut self) {
        self.stuck.sort_unstable();
        self.stuck.dedup();
    }

    /// Drops the records that `keep` refuses. It is asked about each in order.
    pub fn filter(&mut self, keep: &mut dyn FnMut(&Task<'_>) -> bool) {
        let kept: Vec<_> = (0..self.entries.len())
            .map(|index| keep(&self.task(index)))
            .collect();
        self.retain(&kept);
    }

    /// Drops the records whose place in `keep` is false.
    pub fn retain(&mut self, keep: &[bool]) {
        fn sift<T>(items: &mut Vec<T>, keep: &[bool]) {
            let mut keep = keep.iter();
            items.retain(|_| keep.next() == Some(&true));
        }
        sift(&mut self.entries, keep);
        for layer in &mut self.layers {
            sift(layer, keep);
        }
    }
}

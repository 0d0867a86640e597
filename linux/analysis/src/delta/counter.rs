//! The values of a task, other than its CPU time, whose rates a [`Delta`](super::Delta) can give.

use throng_scan::{Fields, Task, Ticks};

/// A value of a task that changes over time. [`Delta::rate`](super::Delta::rate) gives its change
/// per second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Counter {
    /// CPU time in user mode, in nanoseconds. It advances in clock ticks.
    UserTime,
    /// CPU time in the kernel, likewise.
    SystemTime,
    /// Bytes fetched from storage. A process's I/O includes that of the children it has reaped.
    ReadBytes,
    /// Bytes sent to storage, or dirtied in the page cache.
    WrittenBytes,
    /// Bytes returned by `read` and similar calls, from any kind of file.
    ReadChars,
    /// Bytes passed to `write` and similar calls, for any kind of file.
    WrittenChars,
    /// Page faults that needed no I/O.
    MinorFaults,
    /// Page faults that had to read a page from storage.
    MajorFaults,
    /// The times that it gave up the CPU to wait for something.
    VoluntarySwitches,
    /// The times that it left the CPU while still runnable.
    InvoluntarySwitches,
    /// Nanoseconds spent waiting on a run queue. A wait is counted when it ends.
    RunDelay,
    /// The resident set size of its process, in KiB. It can fall.
    Resident,
    /// The number of open file descriptors. It can fall.
    Descriptors,
}

impl Counter {
    /// Every counter.
    pub const ALL: &[Self] = &[
        Self::UserTime,
        Self::SystemTime,
        Self::ReadBytes,
        Self::WrittenBytes,
        Self::ReadChars,
        Self::WrittenChars,
        Self::MinorFaults,
        Self::MajorFaults,
        Self::VoluntarySwitches,
        Self::InvoluntarySwitches,
        Self::RunDelay,
        Self::Resident,
        Self::Descriptors,
    ];

    /// The fields that both snapshots need for it.
    pub const fn fields(self) -> Fields {
        match self {
            Self::UserTime | Self::SystemTime => Fields::CPU_TIME,
            Self::ReadBytes | Self::WrittenBytes | Self::ReadChars | Self::WrittenChars => {
                Fields::IO
            }
            Self::MinorFaults | Self::MajorFaults => Fields::FAULTS,
            Self::VoluntarySwitches | Self::InvoluntarySwitches => Fields::CONTEXT_SWITCHES,
            Self::RunDelay => Fields::RUN_DELAY,
            Self::Resident => Fields::RESIDENT,
            Self::Descriptors => Fields::DESCRIPTORS,
        }
    }

    /// Whether Linux keeps no total of it for a process. The rate of a multithreaded process is then
    /// the sum of its present threads' rates, and is known only if both snapshots have threads.
    pub const fn is_per_thread(self) -> bool {
        matches!(
            self,
            Self::VoluntarySwitches | Self::InvoluntarySwitches | Self::RunDelay
        )
    }

    /// Whether it starts at 0 and never falls.
    pub(super) const fn is_cumulative(self) -> bool {
        !matches!(self, Self::Resident | Self::Descriptors)
    }

    /// Its value for a task, if that was read.
    pub(crate) fn of(self, task: &Task<'_>) -> Option<u64> {
        let nanoseconds = |time: Ticks| time.0.saturating_mul(1_000_000_000 / Ticks::PER_SECOND);
        task.fields.contains(self.fields()).then(|| match self {
            Self::UserTime => nanoseconds(task.cpu.user),
            Self::SystemTime => nanoseconds(task.cpu.system),
            Self::ReadBytes => task.io.read_bytes,
            Self::WrittenBytes => task.io.written_bytes,
            Self::ReadChars => task.io.read_chars,
            Self::WrittenChars => task.io.written_chars,
            Self::MinorFaults => task.faults.minor,
            Self::MajorFaults => task.faults.major,
            Self::VoluntarySwitches => task.context_switches.voluntary,
            Self::InvoluntarySwitches => task.context_switches.involuntary,
            Self::RunDelay => task.run_delay_ns,
            Self::Resident => task.memory.resident_kib,
            Self::Descriptors => task.descriptors.into(),
        })
    }
}

/// A number for each of some counters, for each record of a snapshot.
#[derive(Clone, Debug, Default)]
pub(super) struct CounterTable<T> {
    pub counters: Vec<Counter>,
    /// The first record's numbers, then the second's, and so on.
    pub cells: Vec<Option<T>>,
}

impl<T: Copy> CounterTable<T> {
    fn position(&self, record: usize, counter: Counter) -> Option<usize> {
        let column = self.counters.iter().position(|&own| own == counter)?;
        record.checked_mul(self.counters.len())?.checked_add(column)
    }

    pub fn get(&self, record: usize, counter: Counter) -> Option<T> {
        *self.cells.get(self.position(record, counter)?)?
    }

    /// # Panics
    /// The table lacks the record or the counter.
    pub fn cell(&mut self, record: u32, counter: Counter) -> &mut Option<T> {
        let position = self.position(record as usize, counter);
        &mut self.cells[position.expect("the table has the counter")]
    }

    pub fn has_all(&self, counters: &[Counter]) -> bool {
        counters.iter().all(|one| self.counters.contains(one))
    }
}

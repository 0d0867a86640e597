//! The part of a snapshot that rates are computed from.

use std::sync::Arc;
use std::time::{Duration, Instant};

use throng_scan::{Scope, Snapshot, State, Subject, Task, Ticks, Tid};

use super::counter::{Counter, CounterTable};

/// What a [`Delta`](super::Delta) needs of a snapshot: each task's ID, start time and CPU time, in
/// 32 bytes a task, and any other [`Counter`]s that were asked for. It also counts the tasks in each state.
#[derive(Clone, Debug)]
pub struct Sample {
    /// How many records the snapshot has.
    pub(super) records: usize,
    pub(super) processes: Counters,
    /// It is `None` if the scan had no threads.
    pub(super) threads: Option<Counters>,
    process_states: StateCounts,
    thread_states: StateCounts,
}

/// How many tasks are in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StateCounts {
    /// In any state.
    pub total: u32,
    /// In state R.
    pub running: u32,
    /// In state D.
    pub uninterruptible: u32,
    /// In state T or t.
    pub stopped: u32,
    /// In state Z.
    pub zombie: u32,
}

/// The counters of all processes, or of all threads.
#[derive(Clone, Debug)]
pub(super) struct Counters {
    pub time: ScanTime,
    /// Sorted by TID.
    pub tasks: Vec<TaskCounters>,
    /// The other counters, of every record of the snapshot.
    pub values: Arc<CounterTable<u64>>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct TaskCounters {
    pub tid: Tid,
    /// The index of its record in the snapshot.
    pub index: u32,
    /// For a thread, the index of its process's record if there is one. Otherwise `index`.
    pub process_index: u32,
    pub started: Ticks,
    pub cpu_time: Ticks,
    /// A process's number of threads, or 1 for a thread.
    pub threads: u32,
}

/// When a scan ran.
#[derive(Clone, Copy, Debug)]
pub(super) struct ScanTime {
    /// The host's uptime when the scan ended.
    pub uptime: Duration,
    /// When the scan began and how long it took, if the caller timed it.
    pub timed: Option<(Instant, Duration)>,
}

impl Sample {
    /// Makes a sample from a snapshot. `scope` is that of the scan that took it. The snapshot needs
    /// [`Delta::FIELDS`](super::Delta::FIELDS), and for the counts of states `Fields::STATE`.
    pub fn new(snapshot: &Snapshot, scope: Scope) -> Self {
        Self::with_counters(snapshot, scope, &[])
    }

    /// As [`new`](Self::new), and it also keeps `counters`, for [`Delta::rate`](super::Delta::rate).
    pub fn with_counters(snapshot: &Snapshot, scope: Scope, counters: &[Counter]) -> Self {
        let has_threads = scope != Scope::Processes;
        let (mut process_states, mut thread_states) = <(StateCounts, StateCounts)>::default();
        let (mut processes, mut threads) = (Vec::new(), Vec::new());
        let mut cells = Vec::with_capacity(snapshot.len() * counters.len());
        let mut process = None;
        for (index, task) in snapshot.iter().enumerate() {
            cells.extend(counters.iter().map(|counter| counter.of(&task)));
            if task.subject == Subject::Process {
                process = Some((task.pid, index as u32));
                process_states.add(task.state);
                processes.push(TaskCounters::new(&task, index, task.threads));
                if !has_threads {
                    thread_states.total = thread_states.total.saturating_add(task.threads);
                }
            }
            if has_threads && crate::is_thread(snapshot, index) {
                thread_states.add(task.state);
                let mut thread = TaskCounters::new(&task, index, 1);
                if let Some((_, index)) = process.filter(|process| process.0 == task.pid) {
                    thread.process_index = index;
                }
                threads.push(thread);
            }
        }
        let values = Arc::new(CounterTable {
            counters: counters.into(),
            cells,
        });
        let counters = |mut tasks: Vec<TaskCounters>| {
            tasks.sort_by_key(|task| task.tid);
            let (uptime, timed) = (snapshot.host().uptime, None);
            Counters {
                time: ScanTime { uptime, timed },
                tasks,
                values: values.clone(),
            }
        };
        Self {
            records: snapshot.len(),
            processes: counters(processes),
            threads: has_threads.then(|| counters(threads)),
            process_states,
            thread_states,
        }
    }

    /// Records when the scan began and how long it took. The interval between two timed samples
    /// runs from the middle of one scan to the middle of the other, which is more exact than their
    /// uptimes if scans are slow.
    pub fn timed(mut self, began: Instant, took: Duration) -> Self {
        for counters in std::iter::once(&mut self.processes).chain(&mut self.threads) {
            counters.time.timed = Some((began, took));
        }
        self
    }

    /// The processes, by the state of their main threads.
    pub fn process_states(&self) -> StateCounts {
        self.process_states
    }

    /// The threads, by state. With [`Scope::Processes`] only their total is known, and the other
    /// counts are 0.
    pub fn thread_states(&self) -> StateCounts {
        self.thread_states
    }
}

impl StateCounts {
    fn add(&mut self, state: State) {
        self.total += 1;
        match state {
            State::RUNNING => self.running += 1,
            State::UNINTERRUPTIBLE => self.uninterruptible += 1,
            State::STOPPED | State::TRACED => self.stopped += 1,
            State::ZOMBIE => self.zombie += 1,
            _ => {}
        }
    }

    /// How many tasks are not running, stopped or zombies. As in `top`, that includes state D.
    pub fn sleeping(&self) -> u32 {
        self.total
            .saturating_sub(self.running + self.stopped + self.zombie)
    }
}

impl TaskCounters {
    pub fn new(task: &Task<'_>, index: usize, threads: u32) -> Self {
        Self {
            tid: task.tid,
            index: index as u32,
            process_index: index as u32,
            started: task.started,
            cpu_time: task.cpu.total(),
            threads,
        }
    }
}

impl ScanTime {
    pub fn since(self, earlier: Self) -> Duration {
        let middle = |(began, took): (Instant, Duration)| began + took / 2;
        match (self.timed, earlier.timed) {
            (Some(now), Some(then)) => middle(now) - middle(then),
            _ => self.uptime.saturating_sub(earlier.uptime),
        }
    }

    /// The uptime when the scan began, or when it ended if it was not timed. It is in ticks, as
    /// tasks' start times are.
    pub fn scan_began(self) -> Ticks {
        let took = self.timed.map_or(Duration::ZERO, |(_, took)| took);
        let uptime = self.uptime.saturating_sub(took);
        Ticks((uptime.as_millis() * u128::from(Ticks::PER_SECOND) / 1000) as u64)
    }
}

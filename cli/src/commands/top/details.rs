//! Reading much about one task, for the screen's pane of details. The table's scan reads none of it.

use std::time::{Duration, Instant};

use throng_analysis::Delta;
use throng_analysis::delta::{Counter, Sample, Series};
use throng_analysis::wait::Wait;
use throng_scan::{DataSource, Fields, Pid, Reader, Scope, Snapshot, Subject, Task, Ticks, Tid};

use super::cgroups::{CgroupHistory, CgroupUsage};
use crate::view::origin::Origin;

/// Identifies a task from one scan to another. A reused ID comes with another start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskId {
    pub pid: Pid,
    pub tid: Tid,
    pub started: Ticks,
    pub subject: Subject,
}

impl TaskId {
    pub fn of(task: &Task<'_>) -> Self {
        Self {
            pid: task.pid,
            tid: task.tid,
            started: task.started,
            subject: task.subject,
        }
    }
}

/// One reading of a task.
pub struct Details {
    pub id: TaskId,
    /// It has that task's record, or none if the task has ended.
    snapshot: Snapshot,
    delta: Delta,
    pub cgroup: Option<CgroupUsage>,
}

impl Details {
    pub fn task(&self) -> Option<Task<'_>> {
        self.snapshot.get(0)
    }

    /// A rate since the previous reading, if that was of the same task.
    pub fn rate(&self, counter: Counter) -> Option<f64> {
        self.delta.rate(0, counter)
    }
}

/// Reads one task after another, and keeps what is needed for the rates of the last.
#[derive(Default)]
pub struct DetailsSampler {
    series: Option<(TaskId, Series)>,
    cgroups: CgroupHistory,
}

impl DetailsSampler {
    /// `min_interval` is as for [`Series::new`].
    pub fn take(
        &mut self,
        origin: &Origin,
        id: TaskId,
        min_interval: Duration,
    ) -> Result<Details, throng_scan::Error> {
        let fields = Counter::ALL
            .iter()
            .map(|counter| counter.fields())
            .collect::<Fields>()
            | Delta::FIELDS
            | Wait::FIELDS
            | Fields::NAME
            | Fields::CMDLINE
            | Fields::PARENT
            | Fields::EFFECTIVE_USER
            | Fields::SCHEDULING
            | Fields::SEGMENTS
            | Fields::CGROUP
            | Fields::KERNEL_STACK;
        let scope = match id.subject {
            Subject::Process => Scope::Processes,
            Subject::Thread => Scope::Threads,
        };
        // BPF would visit every task of the host.
        let scan = origin.scan(fields).reader(Reader::Proc).cores(1);
        let (scan, began) = (scan.pids([id.pid]).scope(scope), Instant::now());
        let mut snapshot = scan.run_where(Fields::empty(), |task| task.tid == id.tid)?;
        if snapshot
            .get(0)
            .is_some_and(|task| task.started != id.started)
        {
            snapshot = scan.pids([]).run()?;
        }

        if self.series.take_if(|last| last.0 != id).is_some() {
            self.cgroups.forget();
        }
        let (_, series) = (self.series).get_or_insert_with(|| (id, Series::new(min_interval)));
        let counters = if origin.lone_snapshot().is_none() {
            Counter::ALL
        } else {
            &[]
        };
        let mut sample = Sample::with_counters(&snapshot, scope, counters);
        if origin.recorded().is_none() {
            sample = sample.timed(began, began.elapsed());
        }
        Ok(Details {
            id,
            delta: series.push(sample),
            cgroup: self.cgroups.read(origin, &snapshot).into_values().next(),
            snapshot,
        })
    }
}

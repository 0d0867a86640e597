//! A snapshot file as the data source of a procfs: the [`Tasks`] and [`SystemInfo`] traits of
//! `throng-procfs`.
//!
//! A snapshot's records are sorted by PID. Each process has one record for the process as a whole.
//! If it has several threads, one for each thread follows, the leader's first. A snapshot may lack
//! a process's thread group leader, and then has only the records of that process's other threads.
//!
//! An "extra" is `throng-procfs`'s term for an entry that the data source adds to the standard
//! ones.

use std::ops::Range;
use std::time::SystemTime;

use throng_archive::{Metadata, SnapshotFile};
use throng_mount::procfs::{
    Cpu, Directory, Error, Extra, Machine, Sink, SystemInfo, TaskId, TaskInfo, Tasks,
};
use throng_scan::{Fields, Pid, Snapshot, State, Subject, Task, Ticks, Tid};

use super::host_files::HostFiles;
use super::live_tasks::LiveTasks;
use super::task_files;

/// A snapshot file, indexed so that `throng-procfs` can look its tasks up by PID and TID.
pub struct SnapshotView {
    pub metadata: &'static Metadata,
    pub tasks: Snapshot,
    /// Each process with the range of its records in `tasks`, sorted by PID.
    thread_groups: Vec<(Pid, Range<u32>)>,
    /// Each thread that is not a thread group leader with the index of its record, sorted by TID.
    non_leaders: Vec<(Tid, u32)>,
    host_files: HostFiles,
    /// `None` under `--mount`, or if no real procfs could be mounted.
    live_tasks: Option<LiveTasks>,
}

/// The ID of a task in the snapshot. The serial number tells apart tasks that have had the same
/// TID. No two tasks in a snapshot share a TID, so the serial number is always 0.
fn task_id(pid: Pid, tid: Tid) -> TaskId {
    TaskId {
        pid,
        tid,
        serial: 0,
    }
}

impl SnapshotView {
    pub fn new(file: &'static SnapshotFile) -> Self {
        let tasks = file.snapshot();
        let (mut thread_groups, mut non_leaders) = (Vec::<(Pid, Range<u32>)>::new(), Vec::new());
        for (task, index) in tasks.iter().zip(0..) {
            match thread_groups.last_mut() {
                Some((pid, records)) if *pid == task.pid => records.end += 1,
                _ => thread_groups.push((task.pid, index..index + 1)),
            }
            non_leaders.extend((task.tid.0 != task.pid.0).then_some((task.tid, index)));
        }
        non_leaders.sort_unstable();
        Self {
            metadata: file.metadata(),
            tasks,
            thread_groups,
            non_leaders,
            host_files: HostFiles::new(&file.metadata().files),
            live_tasks: None,
        }
    }

    /// Adds directories for the live tasks, which are the processes that really run in the sandbox.
    pub fn add_live_tasks(&mut self, live_tasks: LiveTasks) {
        self.live_tasks = Some(live_tasks);
        self.host_files.add_real_proc();
    }

    fn task(&self, index: u32) -> Task<'_> {
        self.tasks
            .get(index as usize)
            .expect("the indices are made from the snapshot")
    }

    /// The range of a process's records.
    fn records_of(&self, pid: Pid) -> Option<Range<u32>> {
        let index = self
            .thread_groups
            .binary_search_by_key(&pid, |group| group.0)
            .ok()?;
        Some(self.thread_groups[index].1.clone())
    }

    /// The record of a thread that is not a thread group leader.
    fn non_leader(&self, tid: Tid) -> Option<Task<'_>> {
        let index = self
            .non_leaders
            .binary_search_by_key(&tid, |thread| thread.0)
            .ok()?;
        Some(self.task(self.non_leaders[index].1))
    }

    /// Whether the snapshot has the leader of the process with these records.
    fn has_leader(&self, records: &Range<u32>) -> bool {
        self.tasks.subject(records.start as usize) == Some(Subject::Process)
    }

    /// The record behind `/proc/ID` if `subject` is the process, or behind `/proc/PID/task/ID` if
    /// it is the thread.
    pub(super) fn record(&self, id: TaskId, subject: Subject) -> Option<Task<'_>> {
        let records = self.records_of(id.pid)?;
        let first = self.task(records.start);
        if !id.is_leader() {
            let mut task = self.non_leader(id.tid)?;
            // As on Linux, `/proc/TID` shows the whole process's CPU times and page faults.
            if subject == Subject::Process {
                (task.cpu, task.faults) = (first.cpu, first.faults);
            }
            if !self.has_leader(&records) {
                task.threads = records.len() as u32 + 1;
            }
            Some(task)
        } else if !self.has_leader(&records) {
            // Tools find threads only through their leader's directory, so make up a dead leader.
            let mut dead = first;
            (dead.tid, dead.state, dead.cpu, dead.threads) = (
                id.tid,
                State::DEAD,
                Default::default(),
                records.len() as u32 + 1,
            );
            Some(dead)
        } else if subject == Subject::Thread && records.len() > 1 {
            Some(self.task(records.start + 1))
        } else {
            Some(first)
        }
    }

    /// If `task` is a live task and not from the snapshot, returns it with the [`LiveTasks`] that
    /// can read it.
    fn as_live(&self, task: Option<TaskId>) -> Option<(&LiveTasks, TaskId)> {
        self.live_tasks
            .as_ref()
            .zip(task.filter(|&task| LiveTasks::is_live(task)))
    }
}

impl Tasks for SnapshotView {
    fn find(&self, tid: Tid) -> Option<TaskId> {
        let pid = self
            .records_of(Pid(tid.0))
            .map(|_| Pid(tid.0))
            .or_else(|| Some(self.non_leader(tid)?.pid));
        pid.map(|pid| task_id(pid, tid))
            .or_else(|| self.live_tasks.as_ref()?.find(tid))
    }

    fn processes(&self, from: Pid, visit: &mut dyn FnMut(TaskId) -> bool) {
        let later =
            &self.thread_groups[self.thread_groups.partition_point(|group| group.0 < from)..];
        later
            .iter()
            .all(|&(pid, _)| visit(task_id(pid, Tid(pid.0))));
    }

    fn threads(
        &self,
        member: TaskId,
        from_sequence: u64,
        visit: &mut dyn FnMut(u64, TaskId) -> bool,
    ) {
        if from_sequence == 0
            && !visit(
                0,
                TaskId {
                    tid: Tid(member.pid.0),
                    ..member
                },
            )
        {
            return;
        }
        let Some(records) = self.records_of(member.pid) else {
            return;
        };
        // A sequence number is a thread's position in `/proc/PID/task`, from which a listing can
        // resume. The leader has 0 and was visited above, so skip the process's record and the
        // leader's.
        let non_leaders = records
            .clone()
            .skip(if self.has_leader(&records) { 2 } else { 0 });
        (1..)
            .zip(non_leaders)
            .skip(from_sequence.saturating_sub(1) as usize)
            .all(|(sequence, index)| visit(sequence, task_id(member.pid, self.task(index).tid)));
    }

    fn describe(
        &self,
        task: TaskId,
        subject: Subject,
        _: Fields,
        show: &mut dyn FnMut(&TaskInfo<'_>),
    ) {
        match self.as_live(Some(task)) {
            Some((live_tasks, task)) => live_tasks.with_status(task.tid, |task| show(&task.into())),
            None => self.record(task, subject).map(|task| show(&task.into())),
        };
    }
}

impl SystemInfo for SnapshotView {
    fn page_bytes(&self) -> usize {
        self.metadata.page_bytes as usize
    }

    /// The values from which `throng-procfs` generates system-wide files. They are only a fallback:
    /// where the snapshot has a copy of a file such as `meminfo`, that is served instead.
    fn machine(&self) -> Machine<'_> {
        let (host, mut machine) = (&self.metadata.host, Machine::default());
        let booted = host
            .booted
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        (machine.activity.boot_time, machine.activity.uptime) =
            (booted.as_secs() as i64, host.age(Ticks(0)));
        machine.memory.total_kib = host.memory_kib.unwrap_or(0);
        machine.settings.host_name = &self.metadata.host_name;
        machine.settings.pid_max = host.pid_max.unwrap_or(machine.settings.pid_max);
        machine
    }

    fn cpus(&self, visit: &mut dyn FnMut(&Cpu<'_>)) {
        let mut cpu = Cpu::default();
        for index in 0..self.metadata.cpus.max(1) {
            cpu.number = index;
            visit(&cpu);
        }
    }

    fn find_extra(&self, directory: Directory, task: Option<TaskId>, name: &[u8]) -> Option<Extra> {
        match task {
            Some(task) if LiveTasks::is_live(task) => LiveTasks::links(directory)
                .into_iter()
                .find(|link| link.0.as_bytes() == name)
                .map(|link| link.1),
            Some(task) => task_files::find(self, directory, task, name),
            None => self.host_files.find(directory, name),
        }
    }

    fn list_extras(
        &self,
        directory: Directory,
        task: Option<TaskId>,
        from: u64,
        visit: &mut dyn FnMut(u64, &[u8], Extra) -> bool,
    ) {
        let entries = match task {
            Some(task) if LiveTasks::is_live(task) => LiveTasks::links(directory),
            Some(task) => task_files::list(self, directory, task),
            None => self.host_files.list(directory),
        };
        (0..)
            .zip(entries)
            .skip(from as usize)
            .all(|(position, (name, extra))| visit(position, name.as_bytes(), extra));
    }

    fn read_extra(&self, id: u64, task: Option<TaskId>, out: &mut dyn Sink) -> Result<(), Error> {
        match (self.as_live(task), task) {
            (Some((live_tasks, task)), _) => live_tasks.read_link(id, task, out),
            (None, Some(task)) => task_files::read(self, id, task, out),
            (None, None) => self.host_files.read(id, out),
        }
    }
}

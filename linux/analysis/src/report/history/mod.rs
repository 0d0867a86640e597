//! What every task did over a stretch of time: the input of the detectors.
//!
//! Samples are folded in one at a time, and only changes are kept, so a task that sleeps costs the
//! same however many samples there are.

mod births;
mod locks;
mod place;
mod process;
mod samples;
mod series;
mod thread;
mod unseen;
mod usage;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use foldhash::HashMap;
use throng_scan::{CgroupFs, Fields, Pid, State, Subject, Task, Tid};

pub use births::{Births, Churn, Program};
pub use locks::{FullPipe, Lock, Object, Sighting};
pub use place::Place;
pub use process::{OpenFile, Process};
pub use series::{Growth, Series};
pub use thread::Thread;
pub use usage::{Life, Usage};

use super::host::Reading;
use crate::cgroup::{Figures, Reader};
use crate::delta::CpuUsage;
use crate::limits::Limit;

#[derive(Default)]
pub struct History {
    /// The host's, as [`std::env::consts::ARCH`] names it.
    architecture: String,
    /// The processes that are left out: those that did the watching.
    observers: Vec<Pid>,
    /// When each sample was taken, counted from boot.
    pub times: Vec<Duration>,
    /// Every process that a sample showed.
    pub processes: Vec<Process>,
    /// Every thread that a sample showed.
    pub threads: Vec<Thread>,
    /// The index of the latest process or thread with each ID.
    by_pid: HashMap<Pid, usize>,
    by_tid: HashMap<Tid, usize>,
    /// How many children each process has that are alive, and how many zombies.
    child_counts: HashMap<Pid, [u64; 2]>,
    /// The processes for which those have changed since the last sample.
    recounted: Vec<Pid>,
    /// The indices of the [active threads](Self::active_threads), and of those of them that are in a
    /// notable place, in ascending order.
    active: Vec<usize>,
    notable: Vec<usize>,
    /// The indices of the processes whose titles say that they wait for a lock.
    waiting_titles: BTreeSet<usize>,
    /// The system-wide files, at the start and at the end.
    pub host: [Reading; 2],
    /// For each text of `/proc/PID/cgroup`, the first and the last figures that were read.
    pub cgroups: BTreeMap<Vec<u8>, [Figures; 2]>,
    /// The limits, at the start and at the end.
    pub limits: [Vec<Limit>; 2],
    /// The locks that had waiters.
    pub locks: BTreeMap<Object, Lock>,
    /// The full pipes, by what a descriptor of each refers to.
    pub full_pipes: BTreeMap<Vec<u8>, FullPipe>,
    /// What fork, exec and exit events told, if there were any to be had.
    pub births: Option<Births>,
    /// Threads that are known, though the samples may not show it, to stay in state D at the end.
    pub hung: Vec<Tid>,
    pub unseen: Vec<(&'static str, String)>,
    /// Whether the samples are a recording's, so that a command can look at any of them.
    pub is_recorded: bool,
}

impl History {
    /// The fields that [`add_sample`](Self::add_sample) uses, of every process and thread.
    pub const FIELDS: Fields = Usage::FIELDS
        .union(Place::FIELDS)
        .union(Fields::NAME)
        .union(Fields::PARENT)
        .union(Fields::START_TIME)
        .union(Fields::THREAD_COUNT)
        .union(Fields::CHILD_CPU_TIME)
        .union(Fields::PROCESSOR)
        .union(Fields::SCHEDULING)
        .union(Fields::INNER_IDS)
        .union(Fields::RESIDENT)
        .union(Fields::SHARED)
        .union(Fields::SEGMENTS);

    pub fn new(architecture: &str, observers: Vec<Pid>) -> Self {
        Self {
            architecture: architecture.into(),
            observers,
            ..Self::default()
        }
    }

    /// Adds what a scan of some tasks read soon after the last sample, such as command lines and
    /// kernel stacks.
    pub fn add_details(&mut self, task: &Task<'_>) {
        let time = self.end();
        if task.subject == Subject::Process {
            let known = self.by_pid.get(&task.pid).copied();
            if let Some(index) = known.filter(|&index| self.processes[index].life.is_of(task)) {
                self.processes[index].add_details(task, time);
                self.check_title(index);
            }
        } else if let Some(thread) = self.thread_mut(task.tid) {
            thread.add_stack(task);
        }
    }

    /// Reads the figures of the cgroups that no process was in before.
    pub fn add_new_cgroups(&mut self, files: &CgroupFs) {
        let mut reader = Reader::new(files);
        for Process { cgroup, .. } in &self.processes {
            if !cgroup.is_empty() && !self.cgroups.contains_key(cgroup) {
                let figures = reader.figures(cgroup);
                (self.cgroups).insert(cgroup.clone(), [figures.clone(), figures]);
            }
        }
    }

    /// Takes the last figures as the first.
    fn restart_cgroups(&mut self) {
        let living = foldhash::HashSet::from_iter(self.processes.iter().map(|one| &*one.cgroup));
        self.cgroups.retain(|cgroup, _| living.contains(&**cgroup));
        (self.cgroups.values_mut()).for_each(|[first, last]| first.clone_from(last));
    }

    /// Reads the last figures of every cgroup.
    pub fn read_cgroups_again(&mut self, files: &CgroupFs) {
        let mut reader = Reader::new(files);
        for (cgroup, [_, last]) in &mut self.cgroups {
            *last = reader.figures(cgroup);
        }
    }

    pub fn samples(&self) -> usize {
        self.times.len()
    }

    pub fn start(&self) -> Duration {
        self.times.first().copied().unwrap_or_default()
    }

    pub fn end(&self) -> Duration {
        self.times.last().copied().unwrap_or_default()
    }

    pub fn interval(&self) -> Duration {
        self.end().saturating_sub(self.start())
    }

    /// An amount over the whole time, for each second.
    pub fn rate(&self, amount: f64) -> f64 {
        amount / self.interval().as_secs_f64().max(0.001)
    }

    /// A count over all samples, for each sample.
    pub fn mean(&self, count: usize) -> f64 {
        count as f64 / self.samples().max(1) as f64
    }

    /// The usage of all CPUs together, and then of each.
    pub fn cpu_usage(&self) -> Vec<CpuUsage> {
        CpuUsage::between(&self.host[0].cpus, &self.host[1].cpus)
    }

    pub fn cpus(&self) -> usize {
        self.host[1].cpus.len().saturating_sub(1).max(1)
    }

    /// Whether the samples lack some of the host's tasks, as in a container.
    pub fn is_partial(&self) -> bool {
        !self.processes.iter().any(|one| one.is_kernel_thread)
    }

    pub fn process(&self, pid: Pid) -> Option<&Process> {
        Some(&self.processes[*self.by_pid.get(&pid)?])
    }

    pub fn process_mut(&mut self, pid: Pid) -> Option<&mut Process> {
        Some(&mut self.processes[*self.by_pid.get(&pid)?])
    }

    pub fn thread(&self, tid: Tid) -> Option<&Thread> {
        Some(&self.threads[*self.by_tid.get(&tid)?])
    }

    pub fn thread_mut(&mut self, tid: Tid) -> Option<&mut Thread> {
        Some(&mut self.threads[*self.by_tid.get(&tid)?])
    }

    /// The processes in the last sample.
    pub fn living(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter().filter(|one| one.life.is_alive())
    }

    /// The threads that have run since the sample before the last, or are in a
    /// [notable place](Place::is_notable).
    pub fn active_threads(&self) -> impl Iterator<Item = &Thread> {
        self.active.iter().map(|&index| &self.threads[index])
    }

    /// The processes that are not short-lived.
    pub fn lasting(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter().filter(|one| !one.life.is_short())
    }

    pub fn owner(&self, thread: &Thread) -> &Process {
        &self.processes[thread.owner]
    }

    pub fn threads_of<'a>(&'a self, process: &'a Process) -> impl Iterator<Item = &'a Thread> {
        process.threads.iter().map(|&index| &self.threads[index])
    }

    /// Whether a thread of the process has been in state D, without running, since before the last
    /// sample. The first sample cannot tell, so there every thread in that state counts.
    pub fn may_be_stuck(&self, process: &Process) -> bool {
        let last = self.samples() - 1;
        self.threads_of(process).any(|thread| {
            thread.life.is_alive()
                && thread.place().state == State::UNINTERRUPTIBLE
                && (thread.last_ran < last || thread.life.first == last)
        })
    }

    /// Whether a signal or a debugger had stopped the process in the last sample.
    pub fn is_stopped(&self, process: &Process) -> bool {
        (self.threads_of(process).next())
            .is_some_and(|one| matches!(one.place().state, State::STOPPED | State::TRACED))
    }

    /// Whether the process is a HotSpot JVM.
    pub fn is_jvm(&self, process: &Process) -> bool {
        self.threads_of(process).any(|one| one.name == b"VM Thread")
    }

    /// The process, its parent, and so on.
    pub fn ancestry<'a>(&'a self, process: &'a Process) -> impl Iterator<Item = &'a Process> {
        // PID reuse, or a damaged file, can make a cycle.
        std::iter::successors(Some(process), |child| self.process(child.parent))
            .take(self.processes.len())
    }

    /// Each process with the first and last figures of its cgroups.
    pub fn with_cgroups(&self) -> impl Iterator<Item = (&Process, &[Figures; 2])> {
        (self.processes.iter()).filter_map(|one| Some((one, self.cgroups.get(&one.cgroup)?)))
    }

    /// Names a thread within its process: `thread gc (tid 9) of java (pid 7)`. The only thread of a
    /// process is named as the process.
    pub fn label(&self, thread: &Thread) -> String {
        match self.owner(thread) {
            owner if owner.threads.len() == 1 => owner.to_string(),
            owner => format!("thread {thread} of {owner}"),
        }
    }
}

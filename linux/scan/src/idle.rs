//! The first pass of a scan that follows another: copying the records of threads that have not run.
//!
//! A thread that has not run since the earlier scan is called *idle*; [`crate::activity`] finds
//! them. An idle thread has changed none of its fields in [`STABLE_WHILE_IDLE`], so those are copied
//! from the earlier scan. Others can still change them:
//!
//! | Change | How it is caught |
//! |---|---|
//! | To the whole process, such as its size or parent | The leader's `stat` is always read, and its [`PROCESS_WIDE`] fields go to every thread |
//! | The thread is woken, and waits for a CPU | Each thread's `stat` is read while the host is [overloaded](Scheduler::is_overloaded) or the process is [delayed](Activity::is_delayed) |
//! | Anything else, such as `renice` | Each record is read in full once in [`FULL_READ_PERIOD`] scans |

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use throng_procfs::table::STABLE_WHILE_IDLE;
use throng_procfs::{Fields, Pid, State, Task, Tid};

use crate::activity::Activity;
use crate::files::{HeldFiles, Root};
use crate::first_pass::PROCESSES_PER_WORKER;
use crate::scheduler::Scheduler;
use crate::second_pass::{self, Request};
use crate::snapshot::{Caller, Entry, Table, TaskKey};
use crate::watchdog::Outcome;
use crate::{Error, Scope, packed, workers};

#[cfg(test)]
mod tests;

const FULL_READ_PERIOD: u32 = 10;

/// The fields that all threads of a process share, so that one thread changes them for the others.
const PROCESS_WIDE: Fields = Fields::PARENT
    .union(Fields::THREAD_COUNT)
    .union(Fields::SESSION)
    .union(Fields::TERMINAL)
    .union(Fields::CHILD_CPU_TIME)
    .union(Fields::VIRTUAL_SIZE)
    .union(Fields::RESIDENT_LIMIT)
    .union(Fields::TASK_LIMIT)
    .union(Fields::DESCRIPTOR_LIMIT);

/// What one scan of a series leaves for the next.
#[derive(Default)]
pub(crate) struct IdleHistory {
    /// Counts scans, modulo [`FULL_READ_PERIOD`]. It chooses which records are read in full.
    scan_number: u32,
    /// The scope of the scan, and the fields that its first pass read.
    scope: Scope,
    fields: Fields,
    began: Option<Instant>,
    /// In ascending order of PID.
    processes: Vec<Activity>,
    /// Keeps the files open for the next scan.
    pub held: Option<Arc<HeldFiles>>,
}

impl IdleHistory {
    /// Whether the scan that left this history followed another.
    pub fn is_of_a_series(&self) -> bool {
        self.began.is_some()
    }
}

/// How to make one record.
struct Step {
    key: TaskKey,
    /// The fields to read.
    reads: Fields,
    /// The index of the earlier record that has the other fields, if there are others.
    earlier: Option<u32>,
}

/// What a first pass will read, and what it will copy.
pub(crate) struct Plan<'a> {
    earlier: &'a Table,
    /// One for each record, in order.
    steps: Vec<Step>,
    history: IdleHistory,
}

impl<'a> Plan<'a> {
    /// Plans a first pass that reads `fields` of these processes.
    pub fn new(
        root: &Root,
        scheduler: &impl Scheduler,
        pids: &[Pid],
        (scope, fields): (Scope, Fields),
        earlier: &'a Table,
    ) -> Result<Self, Error> {
        let previous = &earlier.idle_history;
        let mut plan = Self {
            earlier,
            steps: Vec::with_capacity(earlier.entries.len()),
            history: IdleHistory {
                scan_number: (previous.scan_number + 1) % FULL_READ_PERIOD,
                scope,
                fields,
                began: Some(Instant::now()),
                ..IdleHistory::default()
            },
        };
        // The count of runnable threads is of one instant. Asking twice ignores a brief burst.
        let was_overloaded = scope.has_threads() && scheduler.is_overloaded();
        let processes = plan.find_activity(root, scheduler, pids)?;
        let is_overloaded = was_overloaded && scheduler.is_overloaded();
        for process in &processes {
            plan.add_steps(process, is_overloaded);
        }
        plan.history.processes = processes;
        Ok(plan)
    }

    /// Finds each process's threads, and which of them have run.
    fn find_activity(
        &self,
        root: &Root,
        scheduler: &impl Scheduler,
        pids: &[Pid],
    ) -> Result<Vec<Activity>, Error> {
        let began = self.earlier.idle_history.began;
        let interval = began.map_or(Duration::ZERO, |began| began.elapsed());
        let next = AtomicUsize::new(0);
        let lists = workers::run(root.workers(pids.len(), PROCESSES_PER_WORKER), || {
            let (mut processes, mut tids, mut buffer) = (Vec::new(), Vec::new(), Vec::new());
            let mut text = Vec::new();
            while let Some(&pid) = pids.get(next.fetch_add(1, Relaxed)) {
                let (mut process, all_exist) = match self.earlier_activity(pid) {
                    Some(mut process) => {
                        let all_exist = process.update(scheduler, interval, &mut text);
                        (process, all_exist)
                    }
                    None => (Activity::new(pid, self.first_clock(scheduler, pid)), false),
                };
                // If no thread has exited and there are as many as before, none has started.
                let has_same_threads = || {
                    all_exist
                        && (process.is_idle || root.thread_count(pid) == process.threads.len())
                };
                if self.history.scope.has_threads() && !has_same_threads() {
                    root.threads(pid, &mut buffer, &mut tids)?;
                    process.set_threads(&tids, scheduler, &mut text);
                }
                processes.push(process);
            }
            Ok(processes)
        });
        let mut processes = Vec::with_capacity(pids.len());
        for list in lists {
            processes.extend(list?);
        }
        processes.sort_by_key(|process| process.pid);
        Ok(processes)
    }

    /// The clock of a process that was not watched before. Many series end with their second scan, so
    /// that scan reads it only for a process that had several threads, where it can save the most.
    fn first_clock(&self, scheduler: &impl Scheduler, pid: Pid) -> Option<u64> {
        let entries = &self.earlier.entries;
        let had_threads = || {
            let first = entries.partition_point(|entry| entry.key.pid < pid);
            (entries.get(first + 1)).is_some_and(|second| second.key.pid == pid)
        };
        (self.earlier.idle_history.is_of_a_series() || had_threads())
            .then(|| scheduler.process_clock(pid))?
    }

    /// The activity that the earlier scan left for a process, with each thread's record in that scan.
    /// It is `None` if those records cannot be copied.
    fn earlier_activity(&self, pid: Pid) -> Option<Activity> {
        let (earlier, previous) = (self.earlier, &self.earlier.idle_history);
        let is_caller = earlier.caller.as_ref().is_some_and(|own| own.pid == pid);
        if previous.scope != self.history.scope
            || !previous.fields.contains(self.history.fields)
            || is_caller
            || earlier.stuck.binary_search(&pid).is_ok()
        {
            return None;
        }
        let position = previous
            .processes
            .binary_search_by_key(&pid, |process| process.pid);
        let mut process = previous.processes[position.ok()?].clone();

        // The records are in the order of the threads, but a thread that was exiting has none, and
        // the leader can have two.
        let mut index = earlier.entries.partition_point(|entry| entry.key.pid < pid);
        for thread in &mut process.threads {
            let is_its = |entry: &&Entry| (entry.key.pid, entry.key.tid) == (pid, thread.tid);
            let count = earlier.entries[index..].iter().take_while(is_its).count();
            thread.earlier = (count > 0).then_some(index as u32);
            thread.was_asleep = count > 0 && {
                let task = earlier.task(index);
                task.fields.contains(Fields::STATE) && task.state == State::SLEEPING
            };
            index += count;
        }
        Some(process)
    }

    /// Adds a step for each record of a process.
    fn add_steps(&mut self, process: &Activity, is_overloaded: bool) {
        let (pid, scope) = (process.pid, self.history.scope);
        // The leader's records can describe the whole process, so they are copied only if all of it
        // is idle.
        let leader = Tid(pid.0);
        let has_thread_record = scope.repeats_leader() && process.threads.len() > 1;
        let thread_key = has_thread_record.then(|| TaskKey::thread(pid, leader));
        let entries = &self.earlier.entries;
        let first = entries.partition_point(|entry| entry.key.pid < pid);
        for (key, index) in [scope.key(pid, leader)]
            .into_iter()
            .chain(thread_key)
            .zip(first..)
        {
            let is_same = entries.get(index).is_some_and(|entry| entry.key == key);
            let earlier = (process.is_idle && is_same).then_some(index as u32);
            self.add_step(key, earlier, Fields::STAT);
        }

        let changeable = if is_overloaded || process.is_delayed {
            Fields::STAT
        } else {
            Fields::empty()
        };
        for thread in process.threads.iter().filter(|thread| thread.tid != leader) {
            self.add_step(TaskKey::thread(pid, thread.tid), thread.earlier, changeable);
        }
    }

    /// Adds the step for one record. If the task is idle, `earlier` is its earlier record, and
    /// `changeable` is the stable fields to read nevertheless.
    fn add_step(&mut self, key: TaskKey, earlier: Option<u32>, changeable: Fields) {
        let fields = self.history.fields;
        let copied = (fields & STABLE_WHILE_IDLE) - changeable;
        let earlier = earlier.filter(|_| !self.is_due(key.tid) && !copied.is_empty());
        self.steps.push(Step {
            key,
            reads: earlier.map_or(fields, |_| fields - copied),
            earlier,
        });
    }

    /// Whether it is this task's turn to be read in full.
    fn is_due(&self, tid: Tid) -> bool {
        turn(tid) == self.history.scan_number
    }

    /// Reads and copies. A task that has exited, or that the caller may not see, gets no record.
    pub fn run(self, root: &Arc<Root>, caller: Option<Caller>) -> Result<Table, Error> {
        let mut table = Table {
            caller,
            ..Table::default()
        };
        let requests = self.steps.iter().filter(|step| !step.reads.is_empty());
        let requests = requests.map(|step| Request {
            key: step.key,
            fields: step.reads,
        });
        let mut outcomes = second_pass::read(&mut table, root, requests.collect())?.into_iter();

        table.entries.reserve_exact(self.steps.len());
        // The last process whose leader was read, and a row of its process-wide fields.
        let (mut leader, mut shared) = (None, Vec::new());
        let mut merged = Vec::new();
        for step in &self.steps {
            let is_leader = step.key.tid.0 == step.key.pid.0;
            let fresh = match (!step.reads.is_empty()).then(|| outcomes.next()).flatten() {
                Some(Outcome::Read(row)) => Some(row),
                Some(_) => continue,
                None => None,
            };
            let mut task = Task::default();
            if let Some(index) = step.earlier {
                task = self.earlier.task(index as usize);
                if !is_leader {
                    // Without its leader, the process has exited or is hidden.
                    if leader != Some(step.key.pid) {
                        continue;
                    }
                    packed::unpack(&shared, &mut task);
                }
                task.fields &= self.history.fields - step.reads;
            }
            let copied = std::mem::take(&mut task.fields);
            if let Some(row) = fresh {
                packed::unpack(table.arena.get(row), &mut task);
            }
            if step.reads.intersects(Fields::STAT) && !task.fields.intersects(Fields::STAT) {
                continue;
            }
            task.fields |= copied;

            let has_mm = task.fields.contains(Fields::VIRTUAL_SIZE) && task.memory.virtual_kib != 0;
            let row = match fresh {
                Some(row) if step.earlier.is_none() => row,
                _ => {
                    pack_row(&task, task.fields, &mut merged);
                    table.arena.push(&merged)
                }
            };
            if is_leader {
                leader = Some(step.key.pid);
                pack_process_wide(table.arena.get(row), &mut shared);
            }
            table.entries.push(Entry {
                key: step.key,
                row,
                process_row: row,
                has_mm,
            });
        }
        table.idle_history = self.history;
        Ok(table)
    }
}

/// The number of the scans that read a task in full. It comes from a hash, because related tasks
/// often have IDs a fixed step apart.
fn turn(tid: Tid) -> u32 {
    (tid.0.wrapping_mul(0x9e37_79b1) >> 16) % FULL_READ_PERIOD
}

/// Replaces `shared` with a row of the [`PROCESS_WIDE`] fields in a leader's row.
fn pack_process_wide(leader_row: &[u8], shared: &mut Vec<u8>) {
    let mut leader = Task::default();
    packed::unpack(leader_row, &mut leader);
    let mut fields = leader.fields & PROCESS_WIDE;
    if leader.memory.virtual_kib == 0 {
        // A leader that has exited shows no size, though the other threads have one.
        fields -= Fields::VIRTUAL_SIZE;
    }
    pack_row(&leader, fields, shared);
}

/// Replaces `row` with a whole row that has `fields` of `task`.
fn pack_row(task: &Task<'_>, fields: Fields, row: &mut Vec<u8>) {
    row.clear();
    packed::pack(task, fields, row);
    packed::finish(row);
}

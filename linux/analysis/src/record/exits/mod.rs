//! Turning fork, exec, exit and free events into the records of tasks that ended.
//!
//! An exit event comes before the last of a thread's CPU time is charged. So its record is held until
//! the thread is freed, or else until the second sample after, as for a zombie. A process's record is
//! its main thread's with the totals of all its threads, and follows the last of theirs.

mod totals;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use throng_archive::recording::{self, ExitList, Table};
use throng_scan::changes::Tracker;
use throng_scan::events::{Change, Event, Exit, MAX_ARGUMENT_BYTES};
use throng_scan::{Fields, Pid, State, Subject, Task, Tid};

use crate::cgroup::path_for_controller;
use totals::Totals;

/// Once this many records are complete, they are encoded without waiting for the next scan, which may
/// tell more about their cgroups.
const MAX_COMPLETE: usize = 4096;
/// How often, in samples, the processes whose exits were lost are looked for.
const SWEEP_PERIOD: u64 = 16;

pub struct Collector {
    has_arguments: bool,
    /// How many samples have been taken.
    samples: u64,
    /// The processes that events have been about, each under a number that no other gets.
    processes: HashMap<u64, Process>,
    by_pid: HashMap<Pid, u64>,
    next_number: u64,
    /// The threads that have exited and are yet to be freed, by their addresses.
    exiting: HashMap<u64, Exiting>,
    is_waiting: bool,
    complete: Vec<Ended>,
    list: ExitList,
    /// How many records the list had no room for.
    left_out: u32,
}

#[derive(Default)]
struct Process {
    pid: Pid,
    /// The process that forked it, if that was seen.
    parent: Option<Pid>,
    /// Its command line as of its fork or its last exec, and the number of samples by then.
    cmdline: Option<Arc<[u8]>>,
    cmdline_sample: u64,
    /// The number of samples at its last event.
    last_event: u64,
    /// It is `None` until one of its threads exits.
    ending: Option<Box<Ending>>,
}

#[derive(Default)]
struct Ending {
    /// Of the threads whose records are complete.
    totals: Totals,
    /// As a sample showed them. They include the threads that ended before the recorder started.
    sampled: Totals,
    /// How many threads have exited, and how many of those are yet to be freed.
    threads: u32,
    exiting: u32,
    main: Option<Ended>,
    /// When the last thread exited, and its status.
    end: Option<(Duration, Option<i32>)>,
}

struct Exiting {
    process: u64,
    sample: u64,
    ended: Ended,
}

/// A task that has ended.
#[derive(Clone)]
struct Ended {
    subject: Subject,
    pid: Pid,
    tid: Tid,
    parent: Pid,
    name: Box<[u8]>,
    cmdline: Option<Arc<[u8]>>,
    time: Duration,
    /// Its totals are in `totals`.
    exit: Exit,
    totals: Totals,
    threads: u32,
    /// Its cgroup in the version 2 hierarchy.
    cgroup: Option<Vec<u8>>,
}

/// Each child and thread of a process would otherwise repeat the whole of a long command line.
fn cut(cmdline: Arc<[u8]>) -> Arc<[u8]> {
    cmdline
        .get(..MAX_ARGUMENT_BYTES)
        .map(Arc::from)
        .unwrap_or(cmdline)
}

impl Collector {
    pub fn new(has_arguments: bool) -> Self {
        Self {
            has_arguments,
            samples: 0,
            processes: HashMap::default(),
            by_pid: HashMap::default(),
            next_number: 0,
            exiting: HashMap::default(),
            is_waiting: true,
            complete: Vec::new(),
            list: ExitList::default(),
            left_out: 0,
        }
    }

    pub fn add(&mut self, event: &Event<'_>, table: &Table, tracker: &Tracker) {
        let samples = self.samples;
        match event.change {
            Change::Fork if event.tid.0 != event.pid.0 => {}
            Change::Fork => {
                let cmdline = self.cmdline(event.parent, table).map(cut);
                self.by_pid.remove(&event.pid);
                let process = self.process(event.pid).1;
                (process.parent, process.cmdline, process.cmdline_sample) =
                    (Some(event.parent), cmdline, samples);
            }
            Change::Exec { cmdline } => {
                let cmdline = self.has_arguments.then(|| cmdline.into());
                let process = self.process(event.pid).1;
                (process.cmdline, process.cmdline_sample) = (cmdline, samples);
            }
            Change::Exit(exit) => self.add_exit(event, &exit, table),
            Change::Free { cpu } => {
                if let Some(mut thread) = self.exiting.remove(&event.address) {
                    thread.ended.totals.raise_cpu(cpu);
                    self.complete_thread(thread);
                }
            }
        }
        if self.complete.len() >= MAX_COMPLETE {
            self.encode(tracker);
        }
    }

    fn process(&mut self, pid: Pid) -> (u64, &mut Process) {
        let number = *self.by_pid.entry(pid).or_insert(self.next_number);
        self.next_number += 1;
        let process = self.processes.entry(number).or_default();
        (process.pid, process.last_event) = (pid, self.samples);
        (number, process)
    }

    /// A sample has the whole of a long command line, and any title that a process has given itself. But
    /// the sample after an exec may have been scanned before it.
    fn cmdline(&self, pid: Pid, table: &Table) -> Option<Arc<[u8]>> {
        let process = self
            .by_pid
            .get(&pid)
            .and_then(|number| self.processes.get(number));
        let own = process.and_then(|one| one.cmdline.as_ref());
        let is_newer = process.is_some_and(|one| self.samples <= one.cmdline_sample + 1);
        (own.filter(|_| is_newer).or(table.cmdline(pid)).or(own)).cloned()
    }

    fn add_exit(&mut self, event: &Event<'_>, exit: &Exit, table: &Table) {
        let is_main = event.tid.0 == event.pid.0;
        let cmdline = self.cmdline(event.pid, table);
        let cmdline = if is_main { cmdline } else { cmdline.map(cut) };
        let sample = self.samples;
        let (number, process) = self.process(event.pid);
        let ending = process.ending.get_or_insert_default();
        (ending.threads, ending.exiting) = (ending.threads.saturating_add(1), ending.exiting + 1);
        if exit.is_last {
            ending.end = Some((event.time, exit.status));
        }
        if is_main || exit.is_last {
            let is_same = |task: &Task<'_>| {
                task.started <= totals::ticks(exit.started)
                    && (!is_main || task.started == totals::ticks(exit.started))
            };
            let sampled = table.process(event.pid).filter(is_same);
            sampled.inspect(|task| ending.sampled = Totals::of_process(task));
        }
        let ended = Ended {
            subject: Subject::Thread,
            pid: event.pid,
            tid: event.tid,
            parent: process.parent.unwrap_or(event.parent),
            name: event.name.into(),
            cmdline,
            time: event.time,
            exit: *exit,
            totals: Totals::of_exit(exit),
            threads: 0,
            cgroup: event.cgroup.path(),
        };
        let thread = Exiting {
            process: number,
            sample,
            ended,
        };
        // The earlier one's free event was lost.
        if let Some(earlier) = self.exiting.insert(event.address, thread) {
            self.complete_thread(earlier);
        }
    }

    fn complete_thread(
        &mut self,
        Exiting {
            process: number,
            ended,
            ..
        }: Exiting,
    ) {
        let Some(ending) = self
            .processes
            .get_mut(&number)
            .and_then(|one| one.ending.as_mut())
        else {
            return self.complete.push(ended);
        };
        (ending.totals, ending.exiting) = (ending.totals.plus(ended.totals), ending.exiting - 1);
        if ended.tid.0 != ended.pid.0 {
            self.complete.push(ended);
        } else {
            // When another thread execs, the main thread exits, and the other takes its TID.
            let (earlier, later) = match ending.main.take() {
                Some(other) if other.time > ended.time => (Some(ended), other),
                other => (other, ended),
            };
            self.complete.extend(earlier);
            ending.main = Some(later);
        }
        if ending.exiting == 0 && ending.end.is_some() && ending.main.is_some() {
            self.complete_process(number);
        }
    }

    /// Forgets a process, and completes its record if its main thread's exit was seen.
    fn complete_process(&mut self, number: u64) {
        let Some(process) = self.processes.remove(&number) else {
            return;
        };
        if self.by_pid.get(&process.pid) == Some(&number) {
            self.by_pid.remove(&process.pid);
        }
        let Some(Ending {
            main: Some(mut main),
            totals,
            sampled,
            threads,
            end,
            ..
        }) = process.ending.map(|it| *it)
        else {
            return;
        };
        self.complete.extend((threads > 1).then(|| main.clone()));
        (main.subject, main.threads, main.totals) =
            (Subject::Process, threads, totals.max(sampled));
        if let Some((time, status)) = end {
            (main.time, main.exit.status) = (main.time.max(time), status);
        }
        self.complete.push(main);
    }

    /// Adds the tasks that a scan no longer found, as the last sample showed them. It is for a recorder
    /// that gets no events.
    pub fn add_gone(&mut self, gone: &[Tid], table: &Table, now: Duration) {
        for subject in [Subject::Thread, Subject::Process] {
            let record = |tid: &Tid| match subject {
                Subject::Thread => table.thread(*tid).filter(|task| task.subject == subject),
                Subject::Process => table.process(Pid(tid.0)),
            };
            for mut task in gone.iter().filter_map(record) {
                if let Some(process) = table.process(task.pid) {
                    (task.parent, task.cmdline) = (process.parent, process.cmdline);
                    task.fields |= process.fields & Fields::CMDLINE;
                }
                task.state = State::DEAD;
                task.fields -= Fields::WCHAN | Fields::KERNEL_STACK | Fields::SYSTEM_CALL;
                let exit = recording::Exit {
                    ended: now,
                    lifetime: now.saturating_sub(totals::duration(task.started)),
                    cpu: totals::duration(task.cpu.total()),
                    status: None,
                };
                self.left_out += u32::from(!self.list.push(&task, &exit));
            }
        }
    }

    pub fn stop_waiting(&mut self) {
        self.is_waiting = false;
    }

    /// Ends a sample. Returns its list, and how many records that had no room for.
    pub fn take(&mut self, table: &Table, tracker: &Tracker) -> (ExitList, u32) {
        let is_overdue = |_: &u64, one: &mut Exiting| one.sample < self.samples || !self.is_waiting;
        let mut overdue = Vec::from_iter(self.exiting.extract_if(is_overdue).map(|(_, one)| one));
        overdue.sort_by_key(|one| one.ended.time);
        overdue
            .into_iter()
            .for_each(|one| self.complete_thread(one));
        self.samples += 1;
        if self.samples.is_multiple_of(SWEEP_PERIOD) {
            self.sweep(table);
        }
        self.encode(tracker);
        (
            std::mem::take(&mut self.list),
            std::mem::take(&mut self.left_out),
        )
    }

    /// Forgets the processes whose last events were lost, and the command lines that the table has too.
    fn sweep(&mut self, table: &Table) {
        let mut lost = Vec::new();
        for (&number, process) in &mut self.processes {
            if process.last_event + 3 >= self.samples {
                continue;
            }
            let cmdline = table.cmdline(process.pid);
            if self.by_pid.get(&process.pid) != Some(&number)
                || (cmdline.is_none() && table.process(process.pid).is_none())
            {
                lost.push(number);
            } else if cmdline.is_some() {
                process.cmdline = cmdline.cloned();
            }
        }
        lost.into_iter()
            .for_each(|number| self.complete_process(number));
    }

    fn encode(&mut self, tracker: &Tracker) {
        for ended in self.complete.drain(..) {
            // The address of a `css_set` may have been reused.
            let is_same = |text: &&Arc<[u8]>| {
                (ended.cgroup.as_deref())
                    .is_none_or(|path| path_for_controller(text, "").is_none_or(|own| own == path))
            };
            let unified;
            let cgroup = match tracker.cgroup(ended.exit.css_set).filter(is_same) {
                Some(text) => Some(&**text),
                None => {
                    unified = ended
                        .cgroup
                        .as_ref()
                        .map(|path| [b"0::", &path[..], b"\n"].concat());
                    unified.as_deref()
                }
            };
            let exit = recording::Exit {
                ended: ended.time,
                // Its end is when it began to exit, but one thread lived for at least its CPU time.
                lifetime: (ended.time.saturating_sub(ended.exit.started)).max(
                    if ended.threads > 1 {
                        Duration::ZERO
                    } else {
                        ended.totals.cpu()
                    },
                ),
                cpu: ended.totals.cpu(),
                status: ended.exit.status,
            };
            self.left_out += u32::from(!self.list.push(&ended.task(cgroup), &exit));
        }
    }
}

impl Ended {
    fn task<'a>(&'a self, cgroup: Option<&'a [u8]>) -> Task<'a> {
        const ALWAYS: Fields = Fields::NAME
            .union(Fields::STATE)
            .union(Fields::PARENT)
            .union(Fields::CREDENTIALS)
            .union(Fields::FLAGS)
            .union(Fields::START_TIME)
            .union(Fields::SCHEDULING)
            .union(Fields::SESSION)
            .union(Fields::TERMINAL);
        let (mut task, exit) = (Task::default(), &self.exit);
        (task.fields, task.subject, task.state) = (ALWAYS, self.subject, State::DEAD);
        (task.pid, task.tid, task.parent) = (self.pid, self.tid, self.parent);
        (task.name, task.flags, task.started) =
            (&self.name, exit.flags, totals::ticks(exit.started));
        for (ids, [real, effective]) in
            [(&mut task.user, exit.users), (&mut task.group, exit.groups)]
        {
            (ids.real, ids.effective, ids.saved, ids.filesystem) =
                (real, effective, effective, effective);
        }
        task.scheduling = exit.scheduling;
        ([task.process_group, task.session], task.terminal) = (exit.session, exit.terminal);
        task.threads = self.threads;
        task.fields
            .set(Fields::THREAD_COUNT, self.subject == Subject::Process);
        (task.cmdline, task.cgroup) = (
            self.cmdline.as_deref().unwrap_or_default(),
            cgroup.unwrap_or_default(),
        );
        task.fields.set(Fields::CMDLINE, self.cmdline.is_some());
        task.fields.set(Fields::CGROUP, cgroup.is_some());
        self.totals.store(&mut task, exit.chars.is_some());
        task
    }
}

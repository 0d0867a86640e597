//! Folding samples into a history.

use std::hint::black_box;
use std::time::Duration;

use throng_scan::{Pid, Subject, Task, Tid};

use super::{History, Life, Place, Process, Thread};

/// Nearly all the time goes on cache misses. So the threads of this many records are first touched in a
/// short loop, in which the misses overlap.
const BATCH: usize = 32;

impl History {
    /// Adds a scan with [`Scope::ProcessesAndThreads`](throng_scan::Scope), which ended at `time`.
    pub fn add_sample<'a>(&mut self, time: Duration, tasks: impl Iterator<Item = Task<'a>>) {
        self.times.push(time);
        self.active.clear();
        self.add_records(tasks);
        let sample = self.samples() - 1;
        for index in 0..self.processes.len() {
            if self.processes[index].life.last != sample {
                self.end_process(index);
            }
        }
        let missing = self
            .threads
            .iter_mut()
            .filter(|one| one.life.last != sample);
        missing.for_each(|thread| thread.life.end(sample, time));
        self.finish_sample();
    }

    /// Adds a sample in which all other tasks are as they were. Its cost does not depend on how many
    /// those are, so their `life.last` lags until [`settle`](Self::settle) is called.
    pub fn add_changes<'a>(
        &mut self,
        time: Duration,
        changed: impl Iterator<Item = Task<'a>>,
        gone: impl Iterator<Item = Tid>,
    ) {
        self.times.push(time);
        self.active.clear();
        let sample = self.samples() - 1;
        for tid in gone {
            if let Some(thread) = self.thread_mut(tid) {
                thread.life.end(sample, time);
            }
            if let Some(&index) = self.by_pid.get(&Pid(tid.0)) {
                self.end_process(index);
            }
        }
        self.add_records(changed);
        self.finish_sample();
    }

    /// Adds to the last sample the threads of which only the counters and the CPU have changed. They do not
    /// become [active](Self::active_threads).
    pub fn add_counters<'a>(&mut self, tasks: impl Iterator<Item = &'a Task<'static>>) {
        let sample = self.samples() - 1;
        let known =
            Vec::from_iter(tasks.filter_map(|task| Some((task, *self.by_tid.get(&task.tid)?))));
        for batch in known.chunks(BATCH) {
            for &(task, index) in batch {
                self.threads[index].prefetch();
                black_box((task.cpu, task.faults, task.io, task.run_delay_ns));
            }
            for &(task, index) in batch {
                let thread = &mut self.threads[index];
                thread.processor = task.processor;
                if thread.count_usage(task, sample) {
                    self.processes[thread.owner].last_ran = sample;
                }
            }
        }
    }

    /// Notes that the last sample showed every task that has not gone.
    pub fn settle(&mut self) {
        let sample = self.samples() - 1;
        let lives = (self.processes.iter_mut().map(|process| &mut process.life))
            .chain(self.threads.iter_mut().map(|thread| &mut thread.life));
        lives
            .filter(|life| life.is_alive())
            .for_each(|life| life.last = sample);
    }

    /// Counts the last sample for each process whose title says that it waits for a lock.
    pub fn count_lock_waits(&mut self) {
        for &index in &self.waiting_titles {
            self.processes[index].lock_waits += 1;
        }
    }

    /// Forgets all but the last sample, which becomes the first.
    pub fn restart(&mut self) {
        self.forget_the_gone();
        let time = self.end();
        self.processes.iter_mut().for_each(Process::restart);
        self.threads.iter_mut().for_each(Thread::restart);
        self.times = vec![time];
        self.host[0] = self.host[1].clone();
        self.limits[0] = std::mem::take(&mut self.limits[1]);
        if !self.cgroups.is_empty() {
            self.restart_cgroups();
        }
        self.births = self.births.take().map(|_| Default::default());
        (self.locks, self.full_pipes, self.hung, self.unseen) = Default::default();
    }

    fn forget_the_gone(&mut self) {
        let processes = retain(&mut self.processes, |one| one.life.is_alive());
        let is_kept = |one: &Thread| {
            one.life.is_alive() && processes.get(one.owner).is_none_or(Option::is_some)
        };
        let threads = retain(&mut self.threads, is_kept);
        let renumber =
            |new: &[Option<usize>], index: &mut usize| new[*index].map(|it| *index = it).is_some();
        if !processes.is_empty() {
            self.by_pid.retain(|_, index| renumber(&processes, index));
            self.threads
                .iter_mut()
                .for_each(|one| _ = renumber(&processes, &mut one.owner));
            self.waiting_titles = self
                .waiting_titles
                .iter()
                .filter_map(|&index| processes[index])
                .collect();
        }
        if !threads.is_empty() {
            self.by_tid.retain(|_, index| renumber(&threads, index));
            let lists = self
                .processes
                .iter_mut()
                .map(|one| &mut one.threads)
                .chain([&mut self.active, &mut self.notable]);
            lists.for_each(|list| list.retain_mut(|index| renumber(&threads, index)));
        }
    }

    fn add_records<'a>(&mut self, mut tasks: impl Iterator<Item = Task<'a>>) {
        let (mut batch, mut owner) = (Vec::with_capacity(BATCH), None);
        loop {
            batch.clear();
            batch.extend(tasks.by_ref().take(BATCH));
            if batch.is_empty() {
                return;
            }
            let known: [_; BATCH] = std::array::from_fn(|at| self.thread(batch.get(at)?.tid));
            known.iter().flatten().for_each(|thread| thread.prefetch());
            known
                .iter()
                .flatten()
                .for_each(|thread| _ = black_box((thread.name.first().copied(), thread.place())));
            self.add_batch(&batch, &mut owner);
        }
    }

    /// `owner` is the index of the last record's process.
    fn add_batch(&mut self, tasks: &[Task<'_>], owner: &mut Option<usize>) {
        for task in tasks {
            if task.subject == Subject::Process {
                *owner = (!self.observers.contains(&task.pid)).then(|| self.add_process(task));
            } else if owner.is_none_or(|index| self.processes[index].pid != task.pid) {
                *owner = self.by_pid.get(&task.pid).copied();
            }
            if let Some(owner) =
                owner.filter(|_| task.subject == Subject::Thread || task.threads <= 1)
            {
                self.add_thread(task, owner);
            }
        }
    }

    fn add_process(&mut self, task: &Task<'_>) -> usize {
        let index = match self.by_pid.get(&task.pid).copied() {
            Some(index) if self.processes[index].life.is_of(task) => index,
            other => {
                other.inspect(|&index| self.end_process(index));
                self.by_pid.insert(task.pid, self.processes.len());
                (self.processes).push(Process::new(task, Life::new(task, &self.times)));
                self.recounted.push(task.pid);
                self.processes.len() - 1
            }
        };
        self.processes[index].update(task, &self.times);
        self.recount(index);
        self.check_title(index);
        index
    }

    fn end_process(&mut self, index: usize) {
        let (sample, time) = (self.samples() - 1, self.end());
        self.processes[index].life.end(sample, time);
        self.recount(index);
        self.waiting_titles.remove(&index);
    }

    fn add_thread(&mut self, task: &Task<'_>, owner: usize) {
        let (sample, time) = (self.samples() - 1, self.end());
        let index = match self.by_tid.get(&task.tid).copied() {
            Some(index) if self.threads[index].life.is_of(task) => index,
            other => {
                other.inspect(|&index| self.threads[index].life.end(sample, time));
                self.by_tid.insert(task.tid, self.threads.len());
                self.processes[owner].threads.push(self.threads.len());
                (self.threads).push(Thread::new(task, owner, Life::new(task, &self.times)));
                self.threads.len() - 1
            }
        };
        let (thread, place) = (
            &mut self.threads[index],
            Place::of(task, &self.architecture),
        );
        thread.update(task, place, sample);
        if thread.last_ran == sample {
            self.processes[owner].last_ran = sample;
        }
        self.active
            .extend((thread.last_ran == sample).then_some(index));
        self.notable.extend(place.is_notable().then_some(index));
    }

    /// Counts a process toward its present parent, if it is alive.
    fn recount(&mut self, index: usize) {
        let process = &mut self.processes[index];
        let now = (process.life.is_alive()).then_some((process.parent, process.is_zombie));
        let before = std::mem::replace(&mut process.counted_as, now);
        for (counted, change) in [(before, -1), (now, 1)] {
            if let Some((parent, is_zombie)) = counted.filter(|_| before != now) {
                let counts = self.child_counts.entry(parent).or_default();
                let count = &mut counts[usize::from(is_zombie)];
                *count = count.saturating_add_signed(change);
                if *counts == [0; 2] {
                    self.child_counts.remove(&parent);
                }
                self.recounted.push(parent);
            }
        }
    }

    pub(super) fn check_title(&mut self, index: usize) {
        if (self.processes[index].title()).is_some_and(|title| title.ends_with(b" waiting")) {
            self.waiting_titles.insert(index);
        } else {
            self.waiting_titles.remove(&index);
        }
    }

    fn finish_sample(&mut self) {
        let time = self.end();
        for pid in std::mem::take(&mut self.recounted) {
            let [children, zombies] = self.child_counts.get(&pid).copied().unwrap_or_default();
            if let Some(parent) = self.process_mut(pid).filter(|one| one.life.is_alive()) {
                parent.children.push(time, children);
                parent.zombies.push(time, zombies);
            }
        }
        let mut waiting = std::mem::take(&mut self.notable);
        waiting.sort();
        waiting.dedup();
        waiting.retain(|&index| {
            self.threads[index].life.is_alive() && self.threads[index].place().is_notable()
        });
        self.active.extend(&waiting);
        self.active.sort();
        self.active.dedup();
        self.notable = waiting;
    }
}

/// Keeps some items. Returns the new index for each old one, or nothing if all are kept.
fn retain<T>(items: &mut Vec<T>, is_kept: impl Fn(&T) -> bool) -> Vec<Option<usize>> {
    if items.iter().all(&is_kept) {
        return Vec::new();
    }
    let mut next = 0..;
    let indices = Vec::from_iter(items.iter().map(|item| is_kept(item).then(|| next.next())?));
    items.retain(is_kept);
    indices
}

//! What one thread did.

use std::fmt;
use std::ops::Range;

use throng_scan::{Pid, Scheduling, State, Subject, Task, Tid};

use super::{Life, Place, Usage};
use crate::delta::Counter;
use crate::report::words::text;

pub struct Thread {
    pub pid: Pid,
    pub tid: Tid,
    /// Its TID in its own PID namespace.
    pub inner_tid: Tid,
    /// The index of its process.
    pub owner: usize,
    pub name: Vec<u8>,
    pub life: Life,
    pub usage: Usage,
    /// The last sample before which it had run, or else the first that showed it.
    pub last_ran: usize,
    /// The CPU that it last ran on.
    pub processor: u32,
    pub scheduling: Scheduling,
    /// The CPUs that it may run on. They are looked up only for a thread that was runnable.
    pub allowed_cpus: Option<Vec<u32>>,
    /// Its kernel stack, innermost function first, or else its wait channel, when it was last
    /// looked at in state D.
    pub stack: Vec<String>,
    /// Each place that it was in, from the sample with that index.
    places: Vec<(usize, Place)>,
    /// Whether the last of those is in state D.
    is_in_d: bool,
    /// The most samples in a row that found it in state D, without running, before it ran again.
    pub past_stall: Range<usize>,
    /// Whether its last record was its process's, as for a process with one thread.
    subject: Subject,
}

impl Thread {
    pub(super) fn new(task: &Task<'_>, owner: usize, life: Life) -> Self {
        Self {
            pid: task.pid,
            tid: task.tid,
            inner_tid: task.inner_tid,
            owner,
            name: Vec::new(),
            usage: Usage::new(&life),
            last_ran: life.first,
            life,
            processor: 0,
            scheduling: task.scheduling,
            allowed_cpus: None,
            stack: Vec::new(),
            places: Vec::with_capacity(1),
            is_in_d: false,
            past_stall: 0..0,
            subject: task.subject,
        }
    }

    pub(super) fn update(&mut self, task: &Task<'_>, place: Place, sample: usize) {
        if std::mem::replace(&mut self.subject, task.subject) != task.subject {
            self.usage.change_subject();
        }
        let is_in_d = place.state == State::UNINTERRUPTIBLE;
        if !self.count_usage(task, sample) && !is_in_d {
            self.end_stall(sample);
        }
        self.is_in_d = is_in_d;
        if self.name != task.name {
            self.name = task.name.into();
        }
        if self.places.last().is_none_or(|(_, last)| *last != place) {
            self.places.push((sample, place));
        }
        self.life.show(sample);
        (self.processor, self.scheduling) = (task.processor, task.scheduling);
        self.add_stack(task);
    }

    /// Takes its counters, and returns whether it has run.
    pub(super) fn count_usage(&mut self, task: &Task<'_>, sample: usize) -> bool {
        let has_run = self.usage.update(task);
        if has_run {
            self.end_stall(sample);
            self.last_ran = sample;
        }
        has_run
    }

    fn end_stall(&mut self, sample: usize) {
        if let Some(stall) = self.stall(sample)
            && stall.len() > self.past_stall.len()
        {
            self.past_stall = stall;
        }
    }

    /// If it is in state D, the samples before `end` in which it has been so without running.
    pub fn stall(&self, end: usize) -> Option<Range<usize>> {
        let &(start, _) = self.is_in_d.then(|| self.places.last())??;
        Some(start.max(self.last_ran)..end)
    }

    /// Forgets all but the last sample, which becomes the first.
    pub(super) fn restart(&mut self) {
        let is_new = self.life.first > 0;
        self.life.restart();
        self.usage.restart();
        (self.last_ran, self.allowed_cpus, self.past_stall) = (0, None, 0..0);
        // A thread that was there from the first sample, and never moved, is by far the commonest.
        if self.places.len() > 1 || is_new {
            self.places.drain(..self.places.len() - 1);
            self.places[0].0 = 0;
        }
    }

    /// Loads it into the CPU's cache.
    pub(super) fn prefetch(&self) {
        std::hint::black_box((
            self.life,
            self.usage.clone(),
            self.last_ran,
            self.scheduling,
            self.subject,
            self.name.len(),
            self.places.len(),
        ));
    }

    pub(super) fn add_stack(&mut self, task: &Task<'_>) {
        if task.state != State::UNINTERRUPTIBLE {
            return;
        }
        if !task.kernel_stack.is_empty() {
            self.stack = crate::wait::stack(task);
        } else if !task.wchan.is_empty() {
            self.stack = vec![text(task.wchan).into()];
        }
    }

    /// Where the last sample that showed it found it.
    pub fn place(&self) -> Place {
        self.places.last().map(|last| last.1).unwrap_or_default()
    }

    /// Each place that it was in, with the samples that found it there.
    pub fn stays(&self) -> impl Iterator<Item = (Range<usize>, &Place)> {
        let ends = self.places.iter().skip(1).map(|next| next.0);
        (self.places.iter().zip(ends.chain([self.life.last + 1])))
            .map(|((start, place), end)| (*start..end, place))
    }

    /// How many samples found it in such a place.
    pub fn count(&self, is_such: impl Fn(&Place) -> bool) -> usize {
        let stays = self.stays().filter(|(_, place)| is_such(place));
        stays.map(|(samples, _)| samples.len()).sum()
    }

    pub fn count_in(&self, state: State) -> usize {
        self.count(|place| place.state == state)
    }

    /// Where it mostly was, among such places.
    pub fn usual_place(&self, is_such: impl Fn(&Place) -> bool) -> Option<Place> {
        let mut totals: Vec<(Place, usize)> = Vec::new();
        for (samples, place) in self.stays().filter(|(_, place)| is_such(place)) {
            let is_alike = |other: &Place| (other.state, other.call) == (place.state, place.call);
            match totals.iter_mut().find(|(other, _)| is_alike(other)) {
                Some((_, total)) => *total += samples.len(),
                None => totals.push((*place, samples.len())),
            }
        }
        Some(totals.into_iter().max_by_key(|&(_, total)| total)?.0)
    }

    /// Whether it has been asleep in a write since the first sample.
    pub fn is_blocked_writing(&self) -> bool {
        self.life.is_alive() && self.last_ran == 0 && self.place().is_writing()
    }

    /// How often it went to sleep, and so how often it woke.
    pub fn wakeups(&self) -> f64 {
        self.usage.of(Counter::VoluntarySwitches)
    }
}

impl fmt::Display for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (tid {})", text(&self.name), self.tid)
    }
}

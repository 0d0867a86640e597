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
            subject: task.subject,
        }
    }

    pub(super) fn update(&mut self, task: &Task<'_>, place: Place, sample: usize) {
        if std::mem::replace(&mut self.subject, task.subject) != task.subject {
            self.usage.restart();
        }
        if self.usage.update(task) {
            self.last_ran = sample;
        }
        if self.name != task.name {
            self.name = task.name.into();
        }
        if self.places.last().is_none_or(|(_, last)| *last != place) {
            self.places.push((sample, place));
        }
        (self.life.last, self.processor) = (sample, task.processor);
        self.scheduling = task.scheduling;
        self.add_stack(task);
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

//! Who uses the most of something.

use std::cmp::Reverse;
use std::collections::HashMap;

use throng_scan::{Pid, Task};

/// How many are named.
pub const MOST: usize = 5;

/// The processes of one name, or a user.
#[derive(Clone, Debug, Default)]
pub struct Consumer {
    pub name: Vec<u8>,
    pub amount: u64,
    pub processes: u64,
    /// The process with the largest part, and that part.
    pub largest: Option<(Pid, u64)>,
}

impl Consumer {
    pub fn process(task: &Task<'_>, amount: u64) -> Self {
        Self {
            name: task.name.into(),
            amount,
            processes: 1,
            largest: Some((task.pid, amount)),
        }
    }
}

/// Keeps the largest few, in order.
pub fn largest(all: impl IntoIterator<Item = Consumer>) -> Vec<Consumer> {
    let mut all: Vec<_> = all.into_iter().collect();
    all.sort_by(|a, b| {
        (Reverse(a.amount), &a.name, a.largest).cmp(&(Reverse(b.amount), &b.name, b.largest))
    });
    all.truncate(MOST);
    all
}

/// Tasks, by the name of their process. Thousands of small processes are then as plain as one large one.
#[derive(Default)]
pub struct Tally<'a> {
    by_name: HashMap<&'a [u8], Consumer>,
    pub tasks: u64,
}

impl<'a> Tally<'a> {
    pub fn add(&mut self, process: &Task<'a>) {
        let tasks = u64::from(process.threads);
        self.tasks += tasks;
        let consumer = self.by_name.entry(process.name).or_default();
        consumer.amount += tasks;
        consumer.processes += 1;
        if consumer.largest.is_none_or(|(_, most)| tasks > most) {
            consumer.largest = Some((process.pid, tasks));
        }
    }

    pub fn largest(&self) -> Vec<Consumer> {
        largest(self.by_name.iter().map(|(&name, consumer)| Consumer {
            name: name.into(),
            ..*consumer
        }))
    }
}

//! Who uses the most of something.

use std::cmp::Reverse;
use std::collections::HashMap;

use throng_scan::{Pid, Task};

/// How many consumers a limit lists, at most.
pub const MAX_CONSUMERS: usize = 5;

/// Something that uses part of a limit: all the processes with the same name, one process, or a
/// user.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Consumer {
    /// The name of the processes, or of the user.
    pub name: Vec<u8>,
    /// How much it uses, in the limit's unit. In
    /// [`Report::zombie_parents`](super::Report::zombie_parents), how many zombie children it has.
    pub amount: u64,
    /// How many processes it stands for. It is 0 for a user.
    pub processes: u64,
    /// The PID of whichever of its processes uses the most, and that process's amount. It is `None`
    /// for a user.
    pub largest: Option<(Pid, u64)>,
}

impl Consumer {
    pub(super) fn process(task: &Task<'_>, amount: u64) -> Self {
        Self {
            name: task.name.into(),
            amount,
            processes: 1,
            largest: Some((task.pid, amount)),
        }
    }
}

/// Keeps the [`MAX_CONSUMERS`] largest, in descending order.
pub fn largest(all: impl IntoIterator<Item = Consumer>) -> Vec<Consumer> {
    let mut all: Vec<_> = all.into_iter().collect();
    all.sort_by(|a, b| {
        (Reverse(a.amount), &a.name, a.largest).cmp(&(Reverse(b.amount), &b.name, b.largest))
    });
    all.truncate(MAX_CONSUMERS);
    all
}

/// Sums what processes use by their name, so that thousands of small processes with one name stand
/// out as much as one large process does.
#[derive(Default)]
pub struct Usage<'a> {
    by_name: HashMap<&'a [u8], Consumer>,
    /// The total over all names.
    pub total: u64,
}

impl<'a> Usage<'a> {
    pub fn add(&mut self, process: &Task<'a>, amount: u64) {
        self.total = self.total.saturating_add(amount);
        let consumer = self.by_name.entry(process.name).or_default();
        consumer.amount = consumer.amount.saturating_add(amount);
        consumer.processes += 1;
        if consumer.largest.is_none_or(|(_, max)| amount > max) {
            consumer.largest = Some((process.pid, amount));
        }
    }

    pub fn add_tasks(&mut self, process: &Task<'a>) {
        self.add(process, process.threads.into());
    }

    pub fn largest(&self) -> Vec<Consumer> {
        largest(self.by_name.iter().map(|(&name, consumer)| Consumer {
            name: name.into(),
            ..*consumer
        }))
    }
}

//! Counting a snapshot's threads by key.

use std::collections::HashMap;

use throng_scan::{Pid, Snapshot, Task};

use super::key::{By, KeyValue, Origin, Rule};
use super::names::{self, Radix};

/// When patterns are merged, each is compared with only this many of its process's patterns: those
/// with the most threads. That keeps the cost linear.
const MAX_CANDIDATES: usize = 32;

/// The threads with one key, while they are being counted.
#[derive(Default)]
pub struct Members<'a> {
    /// Each thread's age, in ticks.
    pub ages: Vec<u64>,
    /// The name of one of the threads, which stands for them all when patterns are merged.
    pub name: &'a [u8],
    /// Whether any thread has a name other than `name`.
    pub has_other_names: bool,
    /// The digits that the numbers in their names use.
    pub radix: Radix,
    pub is_truncated: bool,
    pub cgroup_file: &'a [u8],
    /// The part of the process that is being counted, and the largest part so far.
    current: Part<'a>,
    pub largest: Part<'a>,
    /// Of the other parts as large, how many more have its process's name than have another.
    lead: usize,
    pub processes: usize,
    pub cpu_percent: f32,
    pub resident_kib: u64,
    /// How many threads had this key in the [`Grouper`](super::Grouper)'s first snapshot.
    pub first_count: usize,
}

/// The members that belong to one process.
#[derive(Clone, Copy, Default)]
pub struct Part<'a> {
    pub process: Process<'a>,
    pub count: usize,
    /// The name of the last of them.
    pub name: &'a [u8],
    pub has_other_names: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Process<'a> {
    pub pid: Pid,
    pub name: &'a [u8],
    pub cmdline: &'a [u8],
    /// In ticks.
    pub age: u64,
}

impl<'a> Members<'a> {
    /// Counts a thread. The threads of a process must come together.
    fn add(&mut self, task: &Task<'a>, process: Process<'a>, age: u64, cpu_percent: f32) {
        if self.ages.is_empty() || self.current.process.pid != task.pid {
            self.current = Part {
                process,
                name: task.name,
                ..Part::default()
            };
            self.processes += 1;
            self.resident_kib = self.resident_kib.saturating_add(task.memory.resident_kib);
        }
        self.current.count += 1;
        self.current.has_other_names |= task.name != self.current.name;
        self.current.name = task.name;
        // Among processes with as many, prefer the name that most have: a majority vote in one pass.
        if self.current.count == self.largest.count {
            match (self.largest.process.name == process.name, self.lead) {
                (true, _) => self.lead += 1,
                (false, 0) => self.largest = self.current,
                (false, _) => self.lead -= 1,
            }
        } else if self.current.count > self.largest.count {
            self.lead = 0;
            self.largest = self.current;
        }
        self.ages.push(age);
        self.has_other_names |= task.name != self.name;
        self.cpu_percent += cpu_percent;
    }

    fn merge(&mut self, other: Members<'a>) {
        self.ages.extend(other.ages);
        self.has_other_names = true;
        self.radix = self.radix.max(other.radix);
        self.is_truncated |= other.is_truncated;
        if self.largest.process.pid == other.largest.process.pid {
            self.largest.count += other.largest.count;
            self.largest.has_other_names = true;
        }
        self.processes += other.processes;
        self.cpu_percent += other.cpu_percent;
        self.resident_kib = self.resident_kib.saturating_add(other.resident_kib);
        self.first_count += other.first_count;
    }
}

/// Counts the selected threads by key. Patterns are not merged yet.
pub fn gather<'a>(
    snapshot: &'a Snapshot,
    cpu_percents: &[f32],
    rule: &Rule,
    selects: impl Fn(&Task<'_>) -> bool,
) -> HashMap<KeyValue, Members<'a>> {
    let mut indices: HashMap<KeyValue, usize> = HashMap::new();
    let mut all: Vec<Members<'a>> = Vec::new();
    let (mut process, mut last) = (Process::default(), None);
    for (index, task) in snapshot.iter().enumerate() {
        let age = snapshot.host().age(task.started).0;
        if index == 0 || process.pid != task.pid {
            process = Process {
                pid: task.pid,
                name: task.name,
                cmdline: task.cmdline,
                age,
            };
        }
        if !crate::is_thread(snapshot, index) || !selects(&task) {
            continue;
        }
        // Consecutive threads usually have the same key, and then their names need not be turned
        // into patterns, or hashed.
        let attributes = rule.attributes(&task);
        let member_index = match last {
            Some((same, member_index)) if same == attributes => member_index,
            _ => {
                let key = attributes.key();
                let is_hexadecimal = matches!(&key, KeyValue::Name(_, pattern)
                    if !names::matches(task.name, pattern, Radix::Ten));
                let member_index = *indices.entry(key).or_insert_with(|| {
                    all.push(Members {
                        name: task.name,
                        cgroup_file: if rule.by == By::Cgroup {
                            task.cgroup
                        } else {
                            b""
                        },
                        ..Members::default()
                    });
                    all.len() - 1
                });
                if is_hexadecimal {
                    all[member_index].radix = Radix::Sixteen;
                }
                member_index
            }
        };
        last = Some((attributes, member_index));

        let members = &mut all[member_index];
        let cpu_percent = cpu_percents.get(index).copied().unwrap_or(f32::NAN);
        members.add(&task, process, age, cpu_percent);
        members.is_truncated |= rule.by == By::Name && names::may_be_truncated(task.name);
    }
    indices
        .into_iter()
        .map(|(key, member_index)| (key, std::mem::take(&mut all[member_index])))
        .collect()
}

/// Among the threads of each [`Origin`], merges pattern A into pattern B if A's sample name (`Members::name`)
/// matches B.
pub fn merge_patterns(mut all: Vec<(KeyValue, Members<'_>)>) -> Vec<(KeyValue, Members<'_>)> {
    fn parts(key: &KeyValue) -> (Option<&Origin<Vec<u8>>>, &[u8]) {
        match key {
            KeyValue::Name(origin, pattern) => (Some(origin), pattern),
            _ => (None, &[]),
        }
    }
    all.sort_by(|(a, of_a), (b, of_b)| {
        (parts(a).0, of_b.ages.len(), a).cmp(&(parts(b).0, of_a.ages.len(), b))
    });
    // `first` is the index in `merged` of the current origin's first pattern.
    let (mut merged, mut first): (Vec<(KeyValue, Members<'_>)>, _) = (Vec::new(), 0);
    for (key, members) in all {
        let (origin, pattern) = parts(&key);
        if merged.last().is_some_and(|last| parts(&last.0).0 != origin) {
            first = merged.len();
        }
        let mut candidates = merged[first..].iter_mut().take(MAX_CANDIDATES);
        let is_same_pool = |(other, others): &&mut (KeyValue, Members<'_>)| {
            names::matches(members.name, parts(other).1, others.radix)
                || names::matches(others.name, pattern, members.radix)
        };
        match candidates.find(is_same_pool) {
            Some((other, others)) => {
                // Only the new pattern matches both names, so it becomes the group's.
                if !names::matches(members.name, parts(other).1, others.radix) {
                    (*other, others.name) = (key, members.name);
                }
                others.merge(members);
            }
            None => merged.push((key, members)),
        }
    }
    merged
}

//! Threads grouped by name, user or cgroup, and how fast each group grows.
//!
//! The threads that a leak has made are still there, and their start times say when it made them.
//! So one snapshot is enough to give a group's rate of new threads and its history. Later snapshots
//! confirm that it really grows.
//!
//! To group by name, each name is reduced to a *pattern*, which has a wildcard for each number:
//! `pool-9-thread-1` becomes `pool-*-thread-*`.

pub(crate) mod names;

use std::cmp::Reverse;
use std::collections::HashMap;

use throng_scan::{Fields, Pid, Snapshot, Subject, Task, Ticks};

use crate::cgroup;
use names::{NUMBER, Radix};

/// How many points a group's history has.
pub const HISTORY_POINTS: usize = 8;
/// A smaller group is not called growing, whatever its rate.
const MIN_GROWING_THREADS: usize = 20;
/// In ticks. A group whose threads are younger than this, apart from the oldest tenth, is a single
/// burst of threads, and has no rate yet.
const MIN_AGE: u64 = Ticks::PER_SECOND;
/// When patterns are merged, each is compared with only this many of its process's patterns: those
/// with the most threads. That keeps the cost linear.
const MAX_CANDIDATES: usize = 32;

/// What threads are grouped by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum By {
    /// Their names, with numbers ignored, within each process. Single-threaded processes are
    /// grouped with each other.
    Name,
    /// Their effective users.
    User,
    /// Their cgroups, as [`cgroup::main_path`] chooses them.
    Cgroup,
}

impl By {
    /// The fields that grouping needs. [`Group::resident_kib`] also needs `Fields::RESIDENT`.
    pub fn fields(self) -> Fields {
        let own = match self {
            Self::Name => Fields::THREAD_COUNT,
            Self::User => Fields::EFFECTIVE_USER,
            Self::Cgroup => Fields::CGROUP,
        };
        own | Fields::NAME | Fields::START_TIME
    }
}

/// What a group's threads have in common. It identifies the group from one snapshot to the next.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(KeyValue);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum KeyValue {
    /// The threads' process, or `None` for single-threaded processes, and their pattern, in which
    /// the wildcard is a NUL.
    Name(Option<Pid>, Vec<u8>),
    /// An effective user ID.
    User(u32),
    /// A cgroup's path, or `?` if it could not be read.
    Cgroup(Vec<u8>),
}

/// The threads that have one [`Key`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Group {
    /// What its threads have in common.
    pub key: Key,
    /// The digits that its pattern's wildcards match.
    radix: Radix,
    /// The key as text: a name, a pattern such as `pool-*-thread-*`, a user ID or a cgroup's path.
    pub label: Vec<u8>,
    /// The name of the process that [`pid`](Self::pid) gives, or else empty.
    pub process: Vec<u8>,
    /// Whether the kernel may have truncated some of its threads' names. It is false unless the
    /// group is by name.
    pub is_truncated: bool,
    /// How many threads it has.
    pub count: usize,
    /// How many processes its threads belong to.
    pub processes: usize,
    /// The sum of its threads' %CPU.
    pub cpu_percent: f32,
    /// The total RSS of the processes that its threads belong to. It is `None` if
    /// [`pid`](Self::pid) is `Some`, since the group then shares its process's memory with other
    /// groups.
    pub resident_kib: Option<u64>,
    /// The change in `count` since the [`Grouper`]'s first snapshot. A key that has been missing
    /// from any snapshot counts from 0.
    pub growth: i64,
    /// How many of its threads started per minute, over the last T/2, where T is the age of its
    /// oldest thread once the oldest tenth is left out. Threads that have exited are not counted.
    /// It is 0 if T is less than a second.
    pub new_per_minute: f64,
    /// For each of [`HISTORY_POINTS`] evenly spaced times, how many of the group's present threads
    /// had already started. The times are the ends of equal intervals. The first interval begins
    /// when the group's oldest thread started, or its process if [`pid`](Self::pid) is `Some`, and
    /// the last ends at the time of the snapshot.
    pub history: [usize; HISTORY_POINTS],
    /// Whether it looks like a leak: it is large, and has grown steadily until now.
    pub is_growing: bool,
}

impl Group {
    /// The process whose threads these are, for a group by name within one process.
    pub fn pid(&self) -> Option<Pid> {
        match self.key.0 {
            KeyValue::Name(pid, _) => pid,
            _ => None,
        }
    }

    /// The effective user ID, for a group by user.
    pub fn user(&self) -> Option<u32> {
        match self.key.0 {
            KeyValue::User(user) => Some(user),
            _ => None,
        }
    }

    /// Whether a task, of this snapshot or a later one, belongs in the group.
    pub fn contains(&self, task: &Task<'_>) -> bool {
        match &self.key.0 {
            KeyValue::User(user) => task.user.effective == *user,
            KeyValue::Cgroup(path) => cgroup_path(task) == path,
            KeyValue::Name(pid, pattern) => {
                let has_same_pattern = || {
                    let mut own = Vec::new();
                    names::to_pattern(task.name, &mut own);
                    own == *pattern
                };
                pid.map_or(task.threads <= 1, |pid| pid == task.pid)
                    && (names::matches(task.name, pattern, self.radix) || has_same_pattern())
            }
        }
    }
}

/// The path in a task's [`KeyValue::Cgroup`].
fn cgroup_path<'a>(task: &Task<'a>) -> &'a [u8] {
    cgroup::main_path(task.cgroup).unwrap_or(b"?")
}

/// The threads with one key, while they are being counted.
#[derive(Default)]
struct Members<'a> {
    /// Each thread's age, in ticks.
    ages: Vec<u64>,
    /// The name of one of the threads, which stands for them all when patterns are merged.
    name: &'a [u8],
    /// Whether any thread has a name other than `name`.
    has_other_names: bool,
    /// The digits that the numbers in their names use.
    radix: Radix,
    is_truncated: bool,
    /// The name and age of the process of the group's first thread.
    process: (&'a [u8], u64),
    /// The process of the thread that was counted last, so that each process is counted once.
    last_pid: Option<Pid>,
    processes: usize,
    cpu_percent: f32,
    resident_kib: u64,
    /// How many threads had this key in the [`Grouper`]'s first snapshot.
    first_count: usize,
}

impl<'a> Members<'a> {
    fn merge(&mut self, other: Members<'a>) {
        self.ages.extend(other.ages);
        self.has_other_names = true;
        self.radix = self.radix.max(other.radix);
        self.is_truncated |= other.is_truncated;
        self.processes += other.processes;
        self.cpu_percent += other.cpu_percent;
        self.resident_kib = self.resident_kib.saturating_add(other.resident_kib);
        self.first_count += other.first_count;
    }
}

/// Groups the threads of one snapshot after another, and remembers each group's size in the first
/// snapshot.
#[derive(Debug, Default)]
pub struct Grouper {
    /// What the first snapshot was grouped by, its uptime in seconds, and its count for each key
    /// that has been in every snapshot since.
    first: Option<(By, f64, HashMap<KeyValue, usize>)>,
}

impl Grouper {
    /// Groups the threads that `selects` accepts, and returns the groups in no particular order.
    /// Growth starts again from 0 if `by` is not what it was the last time.
    ///
    /// The snapshot needs [`By::fields`] and `Scope::ProcessesAndThreads`. `cpu_percents` is as
    /// [`Delta::cpu_percents`](crate::Delta::cpu_percents) gives it; if it is empty, %CPU is NaN.
    pub fn group(
        &mut self,
        snapshot: &Snapshot,
        cpu_percents: &[f32],
        by: By,
        selects: impl Fn(&Task<'_>) -> bool,
    ) -> Vec<Group> {
        let mut members = gather(snapshot, cpu_percents, by, selects);
        let now = snapshot.host().uptime.as_secs_f64();
        self.first.take_if(|first| first.0 != by);
        let counts = || {
            members
                .iter()
                .map(|(key, members)| (key.clone(), members.ages.len()))
                .collect()
        };
        let (_, since, first_counts) = self.first.get_or_insert_with(|| (by, now, counts()));
        first_counts.retain(|key, &mut count| {
            members
                .get_mut(key)
                .map(|members| members.first_count = count)
                .is_some()
        });

        let mut members: Vec<_> = members.into_iter().collect();
        if by == By::Name {
            members = merge_patterns(members);
        }
        members
            .into_iter()
            .map(|(key, members)| summarize(key, members, now - *since))
            .collect()
    }
}

/// Counts the selected threads by key. Patterns are not merged yet.
fn gather<'a>(
    snapshot: &'a Snapshot,
    cpu_percents: &[f32],
    by: By,
    selects: impl Fn(&Task<'_>) -> bool,
) -> HashMap<KeyValue, Members<'a>> {
    let mut indices: HashMap<KeyValue, usize> = HashMap::new();
    let mut all: Vec<Members<'a>> = Vec::new();
    let (mut process, mut last_pid, mut last) = ((&b""[..], 0), None, None);
    let mut key = match by {
        By::Name => KeyValue::Name(None, Vec::new()),
        By::User => KeyValue::User(0),
        By::Cgroup => KeyValue::Cgroup(Vec::new()),
    };
    for (index, task) in snapshot.iter().enumerate() {
        let age = snapshot.host().age(task.started).0;
        if last_pid.replace(task.pid) != Some(task.pid) {
            process = (task.name, age);
        }
        if !crate::is_thread(snapshot, index) || !selects(&task) {
            continue;
        }
        // Consecutive threads usually have the same key, and then their names need not be turned
        // into patterns, or hashed.
        let multithreaded_pid = (task.subject == Subject::Thread).then_some(task.pid);
        let attributes = Some((
            multithreaded_pid,
            task.name,
            task.user.effective,
            task.cgroup,
        ));
        let member_index = match last {
            Some((same, member_index)) if same == attributes => member_index,
            _ => {
                match &mut key {
                    KeyValue::Name(pid, pattern) => {
                        *pid = multithreaded_pid;
                        names::to_pattern(task.name, pattern);
                    }
                    KeyValue::User(user) => *user = task.user.effective,
                    KeyValue::Cgroup(path) => cgroup_path(&task).clone_into(path),
                }
                let member_index = indices.get(&key).copied().unwrap_or_else(|| {
                    all.push(Members {
                        name: task.name,
                        process,
                        ..Members::default()
                    });
                    *indices.entry(key.clone()).or_insert(all.len() - 1)
                });
                if matches!(&key, KeyValue::Name(_, pattern) if !names::matches(task.name, pattern, Radix::Ten))
                {
                    all[member_index].radix = Radix::Sixteen;
                }
                member_index
            }
        };
        last = Some((attributes, member_index));

        let members = &mut all[member_index];
        members.ages.push(age);
        members.has_other_names |= task.name != members.name;
        members.is_truncated |= by == By::Name && names::may_be_truncated(task.name);
        members.cpu_percent += cpu_percents.get(index).copied().unwrap_or(f32::NAN);
        if members.last_pid.replace(task.pid) != Some(task.pid) {
            members.processes += 1;
            members.resident_kib = members
                .resident_kib
                .saturating_add(task.memory.resident_kib);
        }
    }
    indices
        .into_iter()
        .map(|(key, member_index)| (key, std::mem::take(&mut all[member_index])))
        .collect()
}

/// Within each process, merges pattern A into pattern B if A's sample name (`Members::name`)
/// matches B.
fn merge_patterns(mut all: Vec<(KeyValue, Members<'_>)>) -> Vec<(KeyValue, Members<'_>)> {
    fn parts(key: &KeyValue) -> (Option<Pid>, &[u8]) {
        match key {
            KeyValue::Name(pid, pattern) => (*pid, pattern),
            _ => (None, &[]),
        }
    }
    all.sort_by_cached_key(|(key, members)| {
        (parts(key).0, Reverse(members.ages.len()), key.clone())
    });
    // `first` is the index in `merged` of the current process's first pattern.
    let (mut merged, mut first): (Vec<(KeyValue, Members<'_>)>, _) = (Vec::new(), 0);
    for (key, members) in all {
        let (pid, pattern) = parts(&key);
        if merged.last().is_some_and(|last| parts(&last.0).0 != pid) {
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

/// Computes a group's rate and history. `seconds_since_first` is the time since the [`Grouper`]'s
/// first snapshot.
fn summarize(key: KeyValue, mut members: Members<'_>, seconds_since_first: f64) -> Group {
    let ages = &mut members.ages;
    ages.sort_unstable();
    let (count, oldest) = (ages.len(), ages[ages.len() - 1]);
    let younger_than = |age| ages.partition_point(|&own| own < age);

    // `period` is the age of the oldest thread once the oldest tenth is left out, so that a few
    // threads from the process's startup do not hide a leak that began later.
    let period = ages[(count - 1) - count / 10];
    let recent = younger_than(period / 2);
    let minutes = (period / 2) as f64 / (60 * Ticks::PER_SECOND) as f64;
    let rate = if period < MIN_AGE {
        0.0
    } else {
        recent as f64 / minutes
    };
    let growth = count as i64 - members.first_count as i64;
    // In a leak, at least a quarter of the threads started in the last half of the period, and the
    // newest in the last quarter. A pool that keeps replacing its threads looks the same in one
    // snapshot, but over time it grows less than its rate predicts. So once the rate predicts 4 new
    // threads, the group must have grown by at least a quarter of the prediction.
    let is_steady = rate > 0.0 && recent * 4 >= count && ages[0] < period / 4;
    let predicted = rate * seconds_since_first / 60.0;
    let is_growing = count >= MIN_GROWING_THREADS
        && is_steady
        && (predicted < 4.0 || growth as f64 >= predicted / 4.0);

    let is_per_process = matches!(key, KeyValue::Name(Some(_), _));
    let span = if is_per_process {
        oldest.max(members.process.1)
    } else {
        oldest
    };
    let history = std::array::from_fn(|step| {
        count - younger_than(span / HISTORY_POINTS as u64 * (HISTORY_POINTS - 1 - step) as u64)
    });
    Group {
        label: match &key {
            KeyValue::Name(..) if !members.has_other_names => members.name.into(),
            KeyValue::Name(_, pattern) => pattern
                .iter()
                .map(|&byte| if byte == NUMBER { b'*' } else { byte })
                .collect(),
            KeyValue::User(user) => user.to_string().into_bytes(),
            KeyValue::Cgroup(path) => path.clone(),
        },
        key: Key(key),
        radix: members.radix,
        process: if is_per_process {
            members.process.0.into()
        } else {
            Vec::new()
        },
        is_truncated: members.is_truncated,
        count,
        processes: if is_per_process { 1 } else { members.processes },
        cpu_percent: members.cpu_percent,
        resident_kib: (!is_per_process).then_some(members.resident_kib),
        growth,
        new_per_minute: rate,
        history,
        is_growing,
    }
}

#[cfg(test)]
mod tests {
    use throng_scan::{Scan, Scope};

    use super::*;

    #[test]
    fn a_group_contains_the_threads_that_it_counts_even_if_their_cgroup_is_unknown() {
        for by in [By::Name, By::User, By::Cgroup] {
            let scan = Scan::new(by.fields() - Fields::CGROUP).pids([Pid(std::process::id())]);
            let snapshot = scan.scope(Scope::Threads).run().unwrap();
            let groups = Grouper::default().group(&snapshot, &[], by, |_| true);
            assert!(!groups.is_empty());
            for group in groups {
                let contained = snapshot.iter().filter(|task| group.contains(task)).count();
                assert!(contained >= group.count, "{group:?} contains {contained}");
            }
        }
    }
}

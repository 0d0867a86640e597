//! Threads grouped by name, user or cgroup, and how fast each group grows.
//!
//! The threads that a leak has made are still there, and their start times say when it made them.
//! So one snapshot is enough to give a group's rate of new threads and its history. Later snapshots
//! confirm that it really grows.

mod names;

use std::cmp::Reverse;
use std::collections::HashMap;

use throng_scan::{Fields, Pid, Snapshot, Subject, Task, Ticks};

use crate::cgroup;
use names::{NUMBER, Radix};

/// How many points a group's history has.
pub const HISTORY_POINTS: usize = 8;
/// A smaller group is not called growing, whatever its rate.
const MIN_GROWING: usize = 20;
/// A group that is younger than this is a single burst of threads, and has no rate yet.
const MIN_AGE: u64 = Ticks::PER_SECOND;
/// Each pattern is compared with at most this many of its process's largest, which keeps merging linear.
const MAX_CANDIDATES: usize = 32;

/// What threads are grouped by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum By {
    /// Their names, with numbers ignored, within each process. Single-threaded processes are grouped
    /// with each other.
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
#[non_exhaustive]
pub enum Key {
    /// A process, or `None` for single-threaded processes, and a name with a NUL for each number in it.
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
    /// What they have in common.
    pub key: Key,
    radix: Radix,
    /// The key as text: a name, a pattern such as `pool-*-thread-*`, a user ID or a cgroup's path.
    pub label: Vec<u8>,
    /// The name of the process that [`pid`](Self::pid) gives, or else empty.
    pub process: Vec<u8>,
    /// Whether the kernel may have truncated some of their names.
    pub is_truncated: bool,
    /// How many threads it has.
    pub count: usize,
    /// How many processes they belong to.
    pub processes: usize,
    /// The sum of their %CPU.
    pub cpu_percent: f32,
    /// The sum of those processes' RSS. It is `None` for a group within one process.
    pub resident_kib: Option<u64>,
    /// The change in `count` since the [`Grouper`]'s first snapshot.
    pub growth: i64,
    /// How many of its threads started each minute, over the second half of the group's life.
    pub new_per_minute: f64,
    /// How many of today's threads existed at equal steps in time, from the start of its process or
    /// its oldest thread until now.
    pub history: [usize; HISTORY_POINTS],
    /// Whether it looks like a leak: it is large, and has grown steadily until now.
    pub is_growing: bool,
}

impl Group {
    /// The process whose threads these are, for a group by name within one process.
    pub fn pid(&self) -> Option<Pid> {
        match self.key {
            Key::Name(pid, _) => pid,
            _ => None,
        }
    }

    /// Whether a task, of this snapshot or a later one, belongs in the group.
    pub fn contains(&self, task: &Task<'_>) -> bool {
        match &self.key {
            Key::User(user) => task.user.effective == *user,
            Key::Cgroup(path) => cgroup_path(task) == path,
            Key::Name(pid, pattern) => {
                let folds_to_pattern = || {
                    let mut own = Vec::new();
                    names::fold(task.name, &mut own);
                    own == *pattern
                };
                pid.map_or(task.threads <= 1, |pid| pid == task.pid)
                    && (names::matches(task.name, pattern, self.radix) || folds_to_pattern())
            }
        }
    }
}

/// The path in a task's [`Key::Cgroup`].
fn cgroup_path<'a>(task: &Task<'a>) -> &'a [u8] {
    cgroup::main_path(task.cgroup).unwrap_or(b"?")
}

/// The threads with one key, while they are being counted.
#[derive(Default)]
struct Members<'a> {
    /// In ticks.
    ages: Vec<u64>,
    /// One of their names, and whether any differs from it.
    name: &'a [u8],
    has_other_names: bool,
    /// The digits that the numbers in their names use.
    radix: Radix,
    is_truncated: bool,
    /// The name and the age of the first one's process.
    process: (&'a [u8], u64),
    last_pid: Option<Pid>,
    processes: usize,
    percent: f32,
    resident_kib: u64,
    /// How many there were at first.
    first_count: usize,
}

impl<'a> Members<'a> {
    fn merge(&mut self, other: Members<'a>) {
        self.ages.extend(other.ages);
        self.has_other_names = true;
        self.radix = self.radix.max(other.radix);
        self.is_truncated |= other.is_truncated;
        self.processes += other.processes;
        self.percent += other.percent;
        self.resident_kib = self.resident_kib.saturating_add(other.resident_kib);
        self.first_count += other.first_count;
    }
}

/// Groups the threads of one snapshot after another, and remembers how large each group was at first.
#[derive(Debug, Default)]
pub struct Grouper {
    /// What the first snapshot was grouped by, its uptime in seconds, and its count for each key that
    /// has been in every snapshot since.
    first: Option<(By, f64, HashMap<Key, usize>)>,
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

fn gather<'a>(
    snapshot: &'a Snapshot,
    cpu_percents: &[f32],
    by: By,
    selects: impl Fn(&Task<'_>) -> bool,
) -> HashMap<Key, Members<'a>> {
    let mut indices: HashMap<Key, usize> = HashMap::new();
    let mut all: Vec<Members<'a>> = Vec::new();
    let (mut process, mut last_pid, mut last) = ((&b""[..], 0), None, None);
    let mut key = match by {
        By::Name => Key::Name(None, Vec::new()),
        By::User => Key::User(0),
        By::Cgroup => Key::Cgroup(Vec::new()),
    };
    for (index, task) in snapshot.iter().enumerate() {
        let age = snapshot.host().age(task.started).0;
        if last_pid.replace(task.pid) != Some(task.pid) {
            process = (task.name, age);
        }
        if !crate::is_thread(snapshot, index) || !selects(&task) {
            continue;
        }
        // Consecutive threads usually have the same key, and then need no folding or hashing.
        let within = (task.subject == Subject::Thread).then_some(task.pid);
        let attributes = Some((within, task.name, task.user.effective, task.cgroup));
        let member_index = match last {
            Some((same, member_index)) if same == attributes => member_index,
            _ => {
                match &mut key {
                    Key::Name(pid, pattern) => {
                        *pid = within;
                        names::fold(task.name, pattern);
                    }
                    Key::User(user) => *user = task.user.effective,
                    Key::Cgroup(path) => cgroup_path(&task).clone_into(path),
                }
                let member_index = indices.get(&key).copied().unwrap_or_else(|| {
                    all.push(Members {
                        name: task.name,
                        process,
                        ..Members::default()
                    });
                    *indices.entry(key.clone()).or_insert(all.len() - 1)
                });
                if matches!(&key, Key::Name(_, pattern) if !names::matches(task.name, pattern, Radix::Ten))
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
        members.percent += cpu_percents.get(index).copied().unwrap_or(f32::NAN);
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

/// Within each process, merges two patterns if the names of one match the other, and keeps the other.
fn merge_patterns(mut all: Vec<(Key, Members<'_>)>) -> Vec<(Key, Members<'_>)> {
    fn parts(key: &Key) -> (Option<Pid>, &[u8]) {
        match key {
            Key::Name(pid, pattern) => (*pid, pattern),
            _ => (None, &[]),
        }
    }
    all.sort_by_cached_key(|(key, members)| {
        (parts(key).0, Reverse(members.ages.len()), key.clone())
    });
    let (mut merged, mut first): (Vec<(Key, Members<'_>)>, _) = (Vec::new(), 0);
    for (key, members) in all {
        let (pid, pattern) = parts(&key);
        if merged.last().is_some_and(|last| parts(&last.0).0 != pid) {
            first = merged.len();
        }
        let mut candidates = merged[first..].iter_mut().take(MAX_CANDIDATES);
        let is_same_pool = |(other, others): &&mut (Key, Members<'_>)| {
            names::matches(members.name, parts(other).1, others.radix)
                || names::matches(others.name, pattern, members.radix)
        };
        match candidates.find(is_same_pool) {
            Some((other, others)) => {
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

fn summarize(key: Key, mut members: Members<'_>, watched_seconds: f64) -> Group {
    let ages = &mut members.ages;
    ages.sort_unstable();
    let (count, oldest) = (ages.len(), ages[ages.len() - 1]);
    let younger_than = |age| ages.partition_point(|&own| own < age);

    // The group's life is counted without its oldest tenth, so that a few threads from the process's
    // startup do not hide a leak that began later.
    let life = ages[(count - 1) - count / 10];
    let recent = younger_than(life / 2);
    let minutes = (life / 2) as f64 / (60 * Ticks::PER_SECOND) as f64;
    let rate = if life < MIN_AGE {
        0.0
    } else {
        recent as f64 / minutes
    };
    let growth = count as i64 - members.first_count as i64;
    // In a leak, a quarter of the threads are recent and the newest is very recent. A pool that keeps
    // replacing its threads looks the same in one snapshot, but over time it grows less than its rate predicts.
    let is_steady = rate > 0.0 && recent * 4 >= count && ages[0] < life / 4;
    let predicted = rate * watched_seconds / 60.0;
    let is_growing =
        count >= MIN_GROWING && is_steady && (predicted < 4.0 || growth as f64 >= predicted / 4.0);

    let is_within = matches!(key, Key::Name(Some(_), _));
    let span = if is_within {
        oldest.max(members.process.1)
    } else {
        oldest
    };
    let history = std::array::from_fn(|step| {
        count - younger_than(span / HISTORY_POINTS as u64 * (HISTORY_POINTS - 1 - step) as u64)
    });
    Group {
        label: match &key {
            Key::Name(..) if !members.has_other_names => members.name.into(),
            Key::Name(_, pattern) => pattern
                .iter()
                .map(|&byte| if byte == NUMBER { b'*' } else { byte })
                .collect(),
            Key::User(user) => user.to_string().into_bytes(),
            Key::Cgroup(path) => path.clone(),
        },
        key,
        radix: members.radix,
        process: if is_within {
            members.process.0.into()
        } else {
            Vec::new()
        },
        is_truncated: members.is_truncated,
        count,
        processes: if is_within { 1 } else { members.processes },
        cpu_percent: members.percent,
        resident_kib: (!is_within).then_some(members.resident_kib),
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

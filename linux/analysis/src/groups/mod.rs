//! Threads grouped by name, user, cgroup or what they wait on, and how fast each group grows.
//!
//! The threads that a leak has made are still there, and their start times say when it made them.
//! So one snapshot is enough to give a group's rate of new threads and its history. Later snapshots
//! confirm that it really grows.
//!
//! To group by name, each name is reduced to a *pattern*, which has a wildcard for each number:
//! `pool-9-thread-1` becomes `pool-*-thread-*`.

mod key;
mod members;
pub(crate) mod names;
mod scripts;
mod trend;

use std::collections::HashMap;
use std::sync::Arc;

use throng_scan::{Pid, Snapshot, Task};

use crate::wait::Wait;
pub use key::{By, Key};
use key::{KeyValue, Origin, Rule};
use members::Members;
use names::Radix;
use trend::Trend;

/// How many points a group's history has.
pub const HISTORY_POINTS: usize = 8;

/// The threads that have one [`Key`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Group {
    /// What its threads have in common.
    pub key: Key,
    /// The digits that its pattern's wildcards match.
    radix: Radix,
    rule: Arc<Rule>,
    /// The key as text: a name or a pattern such as `pool-*-thread-*`, followed by any script or
    /// `<defunct>`; a user ID; a cgroup's path; or the known parts of a wait, such as
    /// `S read pipe_read`.
    pub label: Vec<u8>,
    /// The name of the process that [`pid`](Self::pid) gives, or else empty.
    pub process: Vec<u8>,
    /// The process that has the most of its threads.
    #[doc(hidden)]
    pub largest: Part,
    /// The contents of its threads' `/proc/PID/cgroup`, for [`cgroup::Reader`](crate::cgroup::Reader).
    /// It is empty unless the group is by cgroup.
    #[doc(hidden)]
    pub cgroup_file: Vec<u8>,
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
    /// It is 0 if T is less than a second. If its youngest threads started at an even pace on top
    /// of an older pool, this is computed from those alone.
    pub new_per_minute: f64,
    /// For each of [`HISTORY_POINTS`] evenly spaced times, how many of the group's present threads
    /// had already started. The times are the ends of equal intervals. The first interval begins
    /// when the group's oldest thread started, or its process if [`pid`](Self::pid) is `Some`, and
    /// the last ends at the time of the snapshot.
    pub history: [usize; HISTORY_POINTS],
    /// Whether it looks like a leak: at least 20 of its threads have started steadily, until now.
    pub is_growing: bool,
}

/// The threads that one process has in a [`Group`].
#[derive(Clone, Debug)]
#[non_exhaustive]
#[doc(hidden)]
pub struct Part {
    /// The process.
    pub pid: Pid,
    /// Its name.
    pub process: Vec<u8>,
    /// What it runs, if it is an interpreter and the snapshot has command lines. Otherwise empty.
    pub script: Vec<u8>,
    /// The name of the last of those threads, or its pattern if their names differ.
    pub name: Vec<u8>,
    /// How many they are.
    pub count: usize,
}

impl Group {
    /// The process whose threads these are, for a group by name within one process, and for the
    /// waiters on one futex.
    pub fn pid(&self) -> Option<Pid> {
        self.key.0.pid()
    }

    /// What its threads wait on, for a group by wait.
    #[doc(hidden)]
    pub fn wait(&self) -> Option<Wait<'_>> {
        let KeyValue::Wait(wait, wchan) = &self.key.0 else {
            return None;
        };
        Some(Wait {
            wchan: Some(&wchan[..]).filter(|name| !name.is_empty()),
            ..*wait
        })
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
        let KeyValue::Name(origin, pattern) = &self.key.0 else {
            return self.rule.attributes(task).key() == self.key.0;
        };
        let is_multithreaded = origin.pid.is_some() || task.threads > 1;
        Origin::of(task, is_multithreaded).to_owned() == *origin
            && (names::matches(task.name, pattern, self.radix)
                || names::pattern(task.name) == *pattern)
    }
}

/// Groups the threads of one snapshot after another, and remembers each group's size in the first
/// snapshot.
#[derive(Debug, Default)]
pub struct Grouper {
    /// What the first snapshot was grouped by, its uptime in seconds, and its count for each key
    /// that has been in every snapshot since.
    first: Option<(By, f64, HashMap<KeyValue, usize>)>,
    architecture: Option<String>,
}

impl Grouper {
    /// Says what system call numbers mean, if the snapshots are of another kind of machine than this
    /// one. The names are those of [`std::env::consts::ARCH`].
    #[doc(hidden)]
    pub fn set_architecture(&mut self, architecture: &str) {
        self.architecture = Some(architecture.into());
    }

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
        let threads = (snapshot.iter().enumerate())
            .filter(|(index, task)| crate::is_thread(snapshot, *index) && selects(task));
        let architecture = self
            .architecture
            .as_deref()
            .unwrap_or(std::env::consts::ARCH);
        let rule = Arc::new(Rule::new(by, architecture, threads.map(|(_, task)| task)));
        let mut members = members::gather(snapshot, cpu_percents, &rule, selects);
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
            members = members::merge_patterns(members);
        }
        members
            .into_iter()
            .map(|(key, members)| summarize(key, members, &rule, now - *since))
            .collect()
    }
}

/// Computes a group's rate and history. `seconds_since_first` is the time since the [`Grouper`]'s
/// first snapshot.
fn summarize(
    key: KeyValue,
    mut members: Members<'_>,
    rule: &Arc<Rule>,
    seconds_since_first: f64,
) -> Group {
    members.ages.sort_unstable();
    let (ages, largest) = (&members.ages, members.largest);
    let (count, oldest) = (ages.len(), ages[ages.len() - 1]);
    let growth = count as i64 - members.first_count as i64;
    let trend = Trend::of(ages);

    // The process, if the group is only some of its threads.
    let process = Some(largest.process).filter(|_| key.pid().is_some());
    let span = process.map_or(oldest, |process| oldest.max(process.age));
    Group {
        label: label(&key, &members),
        radix: members.radix,
        rule: rule.clone(),
        process: process
            .map(|process| process.name.into())
            .unwrap_or_default(),
        largest: Part {
            pid: largest.process.pid,
            process: largest.process.name.into(),
            script: scripts::find(largest.process.name, largest.process.cmdline).into(),
            name: match largest.has_other_names {
                true => names::display(&names::pattern(largest.name)),
                false => largest.name.into(),
            },
            count: largest.count,
        },
        cgroup_file: members.cgroup_file.into(),
        is_truncated: members.is_truncated,
        count,
        processes: if process.is_some() {
            1
        } else {
            members.processes
        },
        cpu_percent: members.cpu_percent,
        resident_kib: process.is_none().then_some(members.resident_kib),
        growth,
        new_per_minute: trend.new_per_minute,
        history: trend::history(ages, span),
        is_growing: trend.is_leak(growth, seconds_since_first),
        key: Key(key),
    }
}

/// The text of [`Group::label`].
fn label(key: &KeyValue, members: &Members<'_>) -> Vec<u8> {
    let words = match key {
        KeyValue::Name(origin, pattern) => vec![
            match members.has_other_names {
                true => names::display(pattern),
                false => members.name.into(),
            },
            match origin.is_zombie {
                true => b"<defunct>".into(),
                false => origin.script.clone(),
            },
        ],
        KeyValue::User(user) => vec![user.to_string().into_bytes()],
        KeyValue::Cgroup([path, ..]) => vec![path.clone()],
        KeyValue::Wait(wait, wchan) => vec![
            vec![wait.state.0],
            (wait.system_call.map(|call| call.to_string().into_bytes())).unwrap_or_default(),
            wchan.clone(),
            (wait.futex.map(|futex| futex.to_string().into_bytes())).unwrap_or_default(),
        ],
    };
    let words: Vec<_> = words.into_iter().filter(|word| !word.is_empty()).collect();
    words.join(&b' ')
}

#[cfg(test)]
mod tests {
    use throng_scan::{Fields, Scan, Scope};

    use super::*;

    #[test]
    fn a_group_contains_the_threads_that_it_counts_even_if_their_cgroup_is_unknown() {
        for by in [By::Name, By::User, By::Cgroup, By::Wait] {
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

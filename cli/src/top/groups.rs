//! Tasks in groups, and how fast each grows.
//!
//! The threads that a leak has left behind are still there, and their start times say when it made them. So one
//! scan gives a group's rate and its history, and later scans its growth.

use std::cmp::{Ordering, Reverse};
use std::collections::HashMap;

use throng_scan::{Fields, Pid, Task, Ticks};

use super::names::{self, NUMBER, Radix};
use super::sample::Frame;
use super::view;
use crate::columns::cgroup;
use crate::locale::{Accounts, Charset};
use crate::select::{self, Rule};
use crate::text::clean;

/// The points in a group's history.
pub const STEPS: usize = 8;
/// A smaller group is not called growing, whatever its rate.
const FEWEST_GROWING: usize = 20;
/// Tasks that started within this of each other and of now are a burst, which has no rate yet.
const SHORTEST_LIFE: u64 = Ticks::PER_SECOND;
/// How many of a process's largest patterns the others are held against.
const MOST_CANDIDATES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum By {
    /// Threads by name within their process, and processes of one thread by name
    Name,
    User,
    Cgroup,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    /// A pattern, within a process or among those of one thread.
    Name(Option<Pid>, Vec<u8>),
    User(u32),
    Cgroup(Vec<u8>),
}

impl Group {
    /// The rule that selects its tasks.
    pub fn rule(&self) -> Rule {
        let radix = self.radix;
        match self.key.clone() {
            Key::User(user) => Rule::among(select::Key::EffectiveUser, vec![user]),
            Key::Cgroup(path) => Rule::such(Fields::CGROUP, move |task| {
                cgroup::main_path(task.cgroup) == Some(&path)
            }),
            Key::Name(pid, pattern) => {
                Rule::such(Fields::NAME | Fields::THREAD_COUNT, move |task| {
                    let folds = || {
                        let mut own = Vec::new();
                        names::fold(task.name, &mut own);
                        own == pattern
                    };
                    pid.map_or(task.threads <= 1, |pid| pid == task.pid)
                        && (names::fits(task.name, &pattern, radix) || folds())
                })
            }
        }
    }
}

pub struct Group {
    pub key: Key,
    radix: Radix,
    pub label: Vec<u8>,
    /// The name of the process that it lies within.
    pub process: Vec<u8>,
    /// Whether some of its names may have been cut.
    pub is_cut: bool,
    pub count: usize,
    pub processes: usize,
    /// NaN before there is an interval.
    pub percent: f32,
    /// Of its processes, unless it is only a part of one.
    pub resident_kib: Option<u64>,
    /// The change in `count` since groups of this kind were first shown.
    pub growth: i64,
    /// How many of its tasks started each minute, over the later half of its life.
    pub rate: f64,
    /// How many of them there were at each step from its process's start, or its own, until now.
    pub history: [usize; STEPS],
    pub is_growing: bool,
}

/// The tasks with one key.
#[derive(Default)]
struct Members<'a> {
    ages: Vec<u64>,
    /// One of their names, and whether any differs from it.
    name: &'a [u8],
    has_other_names: bool,
    /// What the numbers in their names need.
    radix: Radix,
    is_cut: bool,
    process: (&'a [u8], u64),
    last_pid: Option<Pid>,
    processes: usize,
    percent: f32,
    resident_kib: u64,
    /// How many there were at first.
    first_count: usize,
}

impl<'a> Members<'a> {
    fn absorb(&mut self, other: Members<'a>) {
        self.ages.extend(other.ages);
        self.has_other_names = true;
        self.radix = self.radix.max(other.radix);
        self.is_cut |= other.is_cut;
        self.processes += other.processes;
        self.percent += other.percent;
        self.resident_kib = self.resident_kib.saturating_add(other.resident_kib);
        self.first_count += other.first_count;
    }
}

/// Remembers how large each key was at first.
#[derive(Default)]
pub struct Grouper {
    /// The kind, its first frame's uptime in seconds, and the counts then of the keys that have lasted.
    first: Option<(By, f64, HashMap<Key, usize>)>,
}

impl Grouper {
    pub fn group(
        &mut self,
        frame: &Frame,
        by: By,
        selects: impl Fn(&Task<'_>) -> bool,
    ) -> Vec<Group> {
        let mut members = gather(frame, by, selects);
        let now = frame.snapshot.host().uptime.as_secs_f64();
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
    frame: &'a Frame,
    by: By,
    selects: impl Fn(&Task<'_>) -> bool,
) -> HashMap<Key, Members<'a>> {
    let mut places: HashMap<Key, usize> = HashMap::new();
    let mut all: Vec<Members<'a>> = Vec::new();
    let (mut process, mut last_pid, mut last) = ((&b""[..], 0), None, None);
    let mut key = match by {
        By::Name => Key::Name(None, Vec::new()),
        By::User => Key::User(0),
        By::Cgroup => Key::Cgroup(Vec::new()),
    };
    for (task, index) in frame.snapshot.iter().zip(0..) {
        let age = frame.snapshot.host().age(task.started).0;
        if last_pid.replace(task.pid) != Some(task.pid) {
            process = (task.name, age);
        }
        if !frame.is_thread(index) || !selects(&task) {
            continue;
        }
        // Neighbours are mostly alike, and are then spared the folding and the hashing.
        let within = (!frame.is_process(index)).then_some(task.pid);
        let traits = Some((within, task.name, task.user.effective, task.cgroup));
        let place = match last {
            Some((same, place)) if same == traits => place,
            _ => {
                match &mut key {
                    Key::Name(pid, pattern) => {
                        *pid = within;
                        names::fold(task.name, pattern);
                    }
                    Key::User(user) => *user = task.user.effective,
                    Key::Cgroup(path) => cgroup::main_path(task.cgroup)
                        .unwrap_or(b"?")
                        .clone_into(path),
                }
                let place = places.get(&key).copied().unwrap_or_else(|| {
                    all.push(Members {
                        name: task.name,
                        process,
                        ..Members::default()
                    });
                    *places.entry(key.clone()).or_insert(all.len() - 1)
                });
                if matches!(&key, Key::Name(_, pattern) if !names::fits(task.name, pattern, Radix::Ten))
                {
                    all[place].radix = Radix::Sixteen;
                }
                place
            }
        };
        last = Some((traits, place));

        let members = &mut all[place];
        members.ages.push(age);
        members.has_other_names |= task.name != members.name;
        members.is_cut |= by == By::Name && names::is_full(task.name);
        members.percent += frame.percents[index as usize];
        if members.last_pid.replace(task.pid) != Some(task.pid) {
            members.processes += 1;
            members.resident_kib = members
                .resident_kib
                .saturating_add(task.memory.resident_kib);
        }
    }
    places
        .into_iter()
        .map(|(key, place)| (key, std::mem::take(&mut all[place])))
        .collect()
}

/// Joins the patterns of each process whose names fit another's, under the one that says more.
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
        let mut candidates = merged[first..].iter_mut().take(MOST_CANDIDATES);
        let is_kin = |(other, others): &&mut (Key, Members<'_>)| {
            names::fits(members.name, parts(other).1, others.radix)
                || names::fits(others.name, pattern, members.radix)
        };
        match candidates.find(is_kin) {
            Some((other, others)) => {
                if !names::fits(members.name, parts(other).1, others.radix) {
                    (*other, others.name) = (key, members.name);
                }
                others.absorb(members);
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

    // The oldest tenth is left out of its life, so that a few founders do not hide a leak that began later.
    let life = ages[(count - 1) - count / 10];
    let recent = younger_than(life / 2);
    let minutes = (life / 2) as f64 / (60 * Ticks::PER_SECOND) as f64;
    let rate = if life < SHORTEST_LIFE {
        0.0
    } else {
        recent as f64 / minutes
    };
    let growth = count as i64 - members.first_count as i64;
    // A leak has added a good part lately, and has gone on until now. A pool that replaces its threads looks the
    // same in one scan, but then fails to grow as its rate foretells.
    let is_steady = rate > 0.0 && recent * 4 >= count && ages[0] < life / 4;
    let foretold = rate * watched_seconds / 60.0;
    let is_growing =
        count >= FEWEST_GROWING && is_steady && (foretold < 4.0 || growth as f64 >= foretold / 4.0);

    let is_within = matches!(key, Key::Name(Some(_), _));
    let span = if is_within {
        oldest.max(members.process.1)
    } else {
        oldest
    };
    let history = std::array::from_fn(|step| {
        count - younger_than(span / STEPS as u64 * (STEPS - 1 - step) as u64)
    });
    Group {
        label: match &key {
            Key::Name(..) if !members.has_other_names => members.name.into(),
            Key::Name(_, pattern) => pattern
                .iter()
                .map(|&byte| if byte == NUMBER { b'*' } else { byte })
                .collect(),
            Key::User(user) => Accounts::Users.label_of(*user),
            Key::Cgroup(path) => path.clone(),
        },
        key,
        radix: members.radix,
        process: if is_within {
            members.process.0.into()
        } else {
            Vec::new()
        },
        is_cut: members.is_cut,
        count,
        processes: if is_within { 1 } else { members.processes },
        percent: members.percent,
        resident_kib: (!is_within).then_some(members.resident_kib),
        growth,
        rate,
        history,
        is_growing,
    }
}

impl Group {
    /// The process that it lies within.
    pub fn pid(&self) -> Option<Pid> {
        match self.key {
            Key::Name(pid, _) => pid,
            _ => None,
        }
    }

    /// Whether its title holds `text`, which is in small letters.
    pub fn holds(&self, text: &str) -> bool {
        text.is_empty() || view::contains(&mut self.title(Charset::Utf8).into_bytes(), text)
    }

    /// Such as `pool-*-thread-*… in java (812)`.
    pub fn title(&self, charset: Charset) -> String {
        let mark = match (self.is_cut, charset) {
            (false, _) => "",
            (true, Charset::Utf8) => "…",
            (true, Charset::Ascii) => "...",
        };
        let label = clean(&self.label, charset);
        match self.pid() {
            Some(pid) => format!("{label}{mark} in {} ({pid})", clean(&self.process, charset)),
            None => format!("{label}{mark}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Count,
    Processes,
    Cpu,
    Resident,
    Growth,
    Rate,
    History,
    Title,
}

/// Each with its header and its width. The last takes what is left.
pub const COLUMNS: [(Column, &str, usize); 8] = [
    (Column::Count, "COUNT", 7),
    (Column::Processes, "PROCS", 5),
    (Column::Cpu, "%CPU", 5),
    (Column::Resident, "RES", 5),
    (Column::Growth, "GROWTH", 6),
    (Column::Rate, "NEW/MIN", 7),
    (Column::History, "HISTORY", STEPS + 1),
    (Column::Title, "GROUP", 0),
];

impl Column {
    pub fn named(name: &str) -> Result<Self, String> {
        let found = COLUMNS
            .iter()
            .find(|column| column.1.eq_ignore_ascii_case(name));
        found.map(|column| column.0).ok_or_else(|| {
            format!(
                "cannot sort groups by {name:?} (use one of {})",
                COLUMNS.map(|column| column.1).join(", ")
            )
        })
    }

    pub fn aligned(self, text: &str, width: usize) -> String {
        match self {
            Self::History | Self::Title => format!("{text:width$}"),
            _ => format!("{text:>width$}"),
        }
    }

    pub fn text(self, group: &Group, charset: Charset) -> String {
        match self {
            Self::Count => group.count.to_string(),
            Self::Processes => group.processes.to_string(),
            Self::Cpu => super::cells::percent(group.percent),
            Self::Resident => group
                .resident_kib
                .map_or("-".into(), super::cells::brief_size),
            Self::Growth if group.growth == 0 => "0".into(),
            Self::Growth => format!("{:+}", group.growth),
            Self::Rate => format!(
                "{:.*}",
                usize::from(group.rate > 0.0 && group.rate < 99.95),
                group.rate
            ),
            Self::History => {
                let bars = if charset == Charset::Utf8 {
                    "_▁▂▃▄▅▆▇█"
                } else {
                    "_..:-=+*#"
                };
                let bar = |count: usize| bars.chars().nth((count * 8).div_ceil(group.count));
                let mark = if group.is_growing { '!' } else { ' ' };
                group
                    .history
                    .into_iter()
                    .filter_map(bar)
                    .chain([mark])
                    .collect()
            }
            Self::Title => group.title(charset),
        }
    }
}

/// Ties go to the larger group.
pub fn sort(groups: &mut [Group], (column, is_rising): (Column, bool)) {
    groups.sort_by(|a, b| {
        let ordering: Ordering = match column {
            Column::Count => a.count.cmp(&b.count),
            Column::Processes => a.processes.cmp(&b.processes),
            Column::Cpu => a.percent.total_cmp(&b.percent),
            Column::Resident => a.resident_kib.cmp(&b.resident_kib),
            Column::Growth => a.growth.cmp(&b.growth),
            Column::Rate => a.rate.total_cmp(&b.rate),
            Column::History => a.is_growing.cmp(&b.is_growing),
            Column::Title => a.label.cmp(&b.label),
        };
        (if is_rising {
            ordering
        } else {
            ordering.reverse()
        })
        .then_with(|| (b.count, &a.key).cmp(&(a.count, &b.key)))
    });
}

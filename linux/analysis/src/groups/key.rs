//! What the threads of a group have in common.

use std::collections::{HashMap, HashSet};

use throng_scan::{Fields, Pid, State, Subject, Task};

use super::{names, scripts};
use crate::cgroup;
use crate::wait::{Futex, Wait};

/// What threads are grouped by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum By {
    /// Their names, with numbers ignored, within each process. Single-threaded processes are
    /// grouped with each other, but an interpreter such as `python3` only with those that run the
    /// same script. Zombies are apart from the living.
    Name,
    /// Their effective users.
    User,
    /// Their cgroups, as [`cgroup::main_path`] chooses them. Under version 1 they must also share
    /// their cgroups of the `cpu` and `memory` controllers, so that the same limits apply to all.
    Cgroup,
    /// What they wait on. A futex has a group only if several threads wait on it. Threads that
    /// each have their own, as in many idle pools, are grouped as if its address were unknown.
    Wait,
}

impl By {
    /// The fields that grouping needs. [`Group::resident_kib`](super::Group::resident_kib) also
    /// needs `Fields::RESIDENT`.
    pub fn fields(self) -> Fields {
        let own = match self {
            Self::Name => Fields::THREAD_COUNT | Fields::STATE | Fields::CMDLINE,
            Self::User => Fields::EFFECTIVE_USER,
            Self::Cgroup => Fields::CGROUP,
            Self::Wait => Wait::FIELDS,
        };
        own | Fields::NAME | Fields::START_TIME
    }
}

/// What a group's threads have in common. It identifies the group from one snapshot to the next.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(pub(super) KeyValue);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum KeyValue {
    /// The threads' origin, and their pattern, in which the wildcard is a NUL.
    Name(Origin<Vec<u8>>, Vec<u8>),
    /// An effective user ID.
    User(u32),
    /// The main cgroup's path, or `?` if it could not be read, and then the paths under version 1's
    /// `cpu` and `memory` controllers.
    Cgroup([Vec<u8>; 3]),
    /// A wait without its wait channel, and then that channel.
    Wait(Wait<'static>, Vec<u8>),
}

impl KeyValue {
    /// The process that all the threads must belong to, if the key says so.
    pub fn pid(&self) -> Option<Pid> {
        match self {
            Self::Name(origin, _) => origin.pid,
            Self::Wait(wait, _) => wait.futex.map(|futex| futex.pid),
            Self::User(_) | Self::Cgroup(_) => None,
        }
    }
}

/// What threads must share for their names to be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Origin<Text> {
    /// Their process, or `None` for single-threaded processes.
    pub pid: Option<Pid>,
    pub is_zombie: bool,
    /// The script of single-threaded processes, or else empty.
    pub script: Text,
}

impl<'a> Origin<&'a [u8]> {
    pub fn of(task: &Task<'a>, is_multithreaded: bool) -> Self {
        Self {
            pid: is_multithreaded.then_some(task.pid),
            is_zombie: task.state == State::ZOMBIE,
            script: match is_multithreaded {
                true => b"",
                false => scripts::find(task.name, task.cmdline),
            },
        }
    }

    pub fn to_owned(self) -> Origin<Vec<u8>> {
        Origin {
            pid: self.pid,
            is_zombie: self.is_zombie,
            script: self.script.into(),
        }
    }
}

/// The values of a thread that its key is made from. They are cheaper to compare than keys.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Attributes<'a> {
    Name(Origin<&'a [u8]>, &'a [u8]),
    User(u32),
    Cgroup(&'a [u8]),
    Wait(Wait<'a>),
}

impl Attributes<'_> {
    pub fn key(self) -> KeyValue {
        match self {
            Self::Name(origin, name) => KeyValue::Name(origin.to_owned(), names::pattern(name)),
            Self::User(user) => KeyValue::User(user),
            Self::Cgroup(file) => {
                let under = |controller| cgroup::path_for_controller(file, controller);
                let main = cgroup::main_path(file).or(Some(b"?"));
                let paths = [main, under("cpu"), under("memory")];
                KeyValue::Cgroup(paths.map(|path| path.unwrap_or_default().into()))
            }
            Self::Wait(wait) => {
                let rest = Wait {
                    state: wait.state,
                    system_call: wait.system_call,
                    wchan: None,
                    futex: wait.futex,
                };
                KeyValue::Wait(rest, wait.wchan.unwrap_or_default().into())
            }
        }
    }
}

/// How the threads of one snapshot are told apart.
#[derive(Debug)]
pub(super) struct Rule {
    pub by: By,
    architecture: String,
    /// The futexes that several threads wait on.
    shared_futexes: HashSet<Futex>,
}

impl Rule {
    pub fn new<'a>(by: By, architecture: &str, threads: impl Iterator<Item = Task<'a>>) -> Self {
        let mut waiters: HashMap<Futex, usize> = HashMap::new();
        if by == By::Wait {
            for futex in threads.filter_map(|task| Wait::of(&task, architecture).futex) {
                *waiters.entry(futex).or_default() += 1;
            }
        }
        waiters.retain(|_, count| *count > 1);
        Self {
            by,
            architecture: architecture.into(),
            shared_futexes: waiters.into_keys().collect(),
        }
    }

    pub fn attributes<'a>(&self, task: &Task<'a>) -> Attributes<'a> {
        match self.by {
            By::Name => {
                Attributes::Name(Origin::of(task, task.subject == Subject::Thread), task.name)
            }
            By::User => Attributes::User(task.user.effective),
            By::Cgroup => Attributes::Cgroup(task.cgroup),
            By::Wait => {
                let mut wait = Wait::of(task, &self.architecture);
                (wait.futex).take_if(|futex| !self.shared_futexes.contains(futex));
                Attributes::Wait(wait)
            }
        }
    }
}

//! Which tasks to show.

use std::sync::Arc;

use throng_analysis::{MAX_NAME_BYTES, cgroup};
use throng_scan::{Device, Fields, Pid, State, Task};

/// A number that a task can be selected by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Pid,
    Parent,
    ProcessGroup,
    Session,
    Terminal,
    RealUser,
    EffectiveUser,
    SavedUser,
    FilesystemUser,
    RealGroup,
    EffectiveGroup,
}

impl Key {
    fn field(self) -> Fields {
        match self {
            Self::Pid => Fields::empty(),
            Self::Parent => Fields::PARENT,
            Self::ProcessGroup | Self::Session => Fields::SESSION,
            Self::Terminal => Fields::TERMINAL,
            Self::EffectiveUser => Fields::EFFECTIVE_USER,
            Self::RealUser
            | Self::SavedUser
            | Self::FilesystemUser
            | Self::RealGroup
            | Self::EffectiveGroup => Fields::CREDENTIALS,
        }
    }

    pub fn of(self, task: &Task<'_>) -> u32 {
        match self {
            Self::Pid => task.pid.0,
            Self::Parent => task.parent.0,
            Self::ProcessGroup => task.process_group.0,
            Self::Session => task.session.0,
            Self::Terminal => task.terminal.0,
            Self::RealUser => task.user.real,
            Self::EffectiveUser => task.user.effective,
            Self::SavedUser => task.user.saved,
            Self::FilesystemUser => task.user.filesystem,
            Self::RealGroup => task.group.real,
            Self::EffectiveGroup => task.group.effective,
        }
    }
}

/// One reason to show a task.
#[derive(Clone)]
pub enum Rule {
    /// The numbers are sorted.
    OneOf(Key, Vec<u32>),
    Named(Vec<u8>),
    /// Some cgroup's path starts so.
    InCgroup(Vec<u8>),
    /// It is this user's, on this terminal.
    Beside(u32, Device),
    /// It is this user's, on any terminal.
    OwnOnTerminal(u32),
    OnTerminal,
    OnTerminalAndNotLeader,
    OnTerminalOrNotLeader,
    /// It does not lead its session.
    NotLeader,
    /// Any other test, of these fields.
    Predicate(Fields, Arc<dyn Fn(&Task<'_>) -> bool + Send + Sync>),
}

impl Rule {
    pub fn one_of(key: Key, mut numbers: Vec<u32>) -> Self {
        numbers.sort_unstable();
        Self::OneOf(key, numbers)
    }

    pub fn predicate(
        fields: Fields,
        test: impl Fn(&Task<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self::Predicate(fields, Arc::new(test))
    }

    pub fn needs(&self) -> Fields {
        match self {
            Self::Predicate(fields, _) => *fields,
            Self::OneOf(key, _) => key.field(),
            Self::Named(_) => Fields::NAME,
            Self::InCgroup(_) => Fields::CGROUP,
            Self::Beside(..) | Self::OwnOnTerminal(_) => Fields::EFFECTIVE_USER | Fields::TERMINAL,
            Self::OnTerminal => Fields::TERMINAL,
            Self::OnTerminalAndNotLeader | Self::OnTerminalOrNotLeader | Self::NotLeader => {
                Fields::TERMINAL | Fields::SESSION
            }
        }
    }

    pub fn matches(&self, task: &Task<'_>) -> bool {
        let (on_terminal, leads) = (task.terminal != Device(0), task.session == task.pid);
        match self {
            Self::OneOf(key, numbers) => numbers.binary_search(&key.of(task)).is_ok(),
            Self::Named(name) if task.name.len() == MAX_NAME_BYTES => name.starts_with(task.name),
            Self::Named(name) => name == task.name,
            Self::InCgroup(prefix) => {
                cgroup::paths(task.cgroup).any(|path| path.starts_with(prefix))
            }
            Self::Beside(user, terminal) => {
                task.user.effective == *user && task.terminal == *terminal
            }
            Self::OwnOnTerminal(user) => task.user.effective == *user && on_terminal,
            Self::OnTerminal => on_terminal,
            Self::OnTerminalAndNotLeader => on_terminal && !leads,
            Self::OnTerminalOrNotLeader => on_terminal || !leads,
            Self::NotLeader => !leads,
            Self::Predicate(_, test) => test(task),
        }
    }
}

/// The tasks that match any rule, perhaps narrowed to the running and then turned inside out.
#[derive(Clone, Default)]
pub struct Selection {
    pub everything: bool,
    pub rules: Vec<Rule>,
    /// Running, or in an uninterruptible wait.
    pub only_running: bool,
    pub negated: bool,
}

impl Selection {
    /// The only processes that can match, if they are known by number.
    pub fn pids(&self) -> Option<Vec<Pid>> {
        let lists = self.rules.iter().map(|rule| match rule {
            Rule::OneOf(Key::Pid, pids) => Some(pids.iter().copied().map(Pid)),
            _ => None,
        });
        let lists: Vec<_> = lists.collect::<Option<_>>()?;
        (!self.everything && !self.negated).then(|| lists.into_iter().flatten().collect())
    }

    /// What [`matches`](Self::matches) looks at, or `None` if it accepts all there is to scan.
    pub fn needs(&self) -> Option<Fields> {
        let state = if self.only_running {
            Fields::STATE
        } else {
            Fields::empty()
        };
        if self.everything || self.pids().is_some() {
            return (self.only_running || self.negated).then_some(state);
        }
        Some(
            self.rules
                .iter()
                .fold(state, |fields, rule| fields | rule.needs()),
        )
    }

    pub fn matches(&self, task: &Task<'_>) -> bool {
        let is_listed = self.everything || self.rules.iter().any(|rule| rule.matches(task));
        let is_running = matches!(task.state, State::RUNNING | State::UNINTERRUPTIBLE);
        (is_listed && (is_running || !self.only_running)) != self.negated
    }
}

//! Selecting the tasks to show.

use std::sync::Arc;

use throng_analysis::{MAX_NAME_BYTES, cgroup};
use throng_scan::{Device, Fields, Pid, State, Task};

/// A numeric attribute that tasks can be selected by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribute {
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

impl Attribute {
    /// The fields that a scan must read to know this attribute.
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

    /// Returns this attribute of `task`.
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

/// A condition on a task.
#[derive(Clone)]
pub enum Rule {
    /// The attribute has one of these values, which are sorted.
    OneOf(Attribute, Vec<u32>),
    /// The task has this name (`comm`). A `comm` of the maximum length, 15 bytes, may have been
    /// truncated by the kernel, so it matches any name that starts with it.
    Named(Vec<u8>),
    /// The path of one of the task's cgroups starts with this prefix.
    InCgroup(Vec<u8>),
    /// The task has this effective user and this controlling terminal. This is the default of `ps`.
    UserAndTerminal(u32, Device),
    /// The task has this effective user, and has a controlling terminal.
    UserWithTerminal(u32),
    /// The task has a controlling terminal (`ps a`).
    OnTerminal,
    /// The task has a controlling terminal and is not a session leader (`ps -a`).
    OnTerminalAndNotLeader,
    /// The task has a controlling terminal or is not a session leader (`ps -ad`).
    OnTerminalOrNotLeader,
    /// The task is not a session leader (`ps -d`).
    NotLeader,
    /// Any other test, with the fields that it reads.
    Predicate(Fields, Arc<dyn Fn(&Task<'_>) -> bool + Send + Sync>),
}

impl Rule {
    /// A [`OneOf`](Self::OneOf) rule. `numbers` may be in any order.
    pub fn one_of(attribute: Attribute, mut numbers: Vec<u32>) -> Self {
        numbers.sort_unstable();
        Self::OneOf(attribute, numbers)
    }

    pub fn predicate(
        fields: Fields,
        test: impl Fn(&Task<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        Self::Predicate(fields, Arc::new(test))
    }

    /// The fields that [`matches`](Self::matches) reads.
    pub fn needs(&self) -> Fields {
        match self {
            Self::Predicate(fields, _) => *fields,
            Self::OneOf(attribute, _) => attribute.field(),
            Self::Named(_) => Fields::NAME,
            Self::InCgroup(_) => Fields::CGROUP,
            Self::UserAndTerminal(..) | Self::UserWithTerminal(_) => {
                Fields::EFFECTIVE_USER | Fields::TERMINAL
            }
            Self::OnTerminal => Fields::TERMINAL,
            Self::OnTerminalAndNotLeader | Self::OnTerminalOrNotLeader | Self::NotLeader => {
                Fields::TERMINAL | Fields::SESSION
            }
        }
    }

    pub fn matches(&self, task: &Task<'_>) -> bool {
        let (on_terminal, is_leader) = (task.terminal != Device(0), task.session == task.pid);
        match self {
            Self::OneOf(attribute, numbers) => numbers.binary_search(&attribute.of(task)).is_ok(),
            Self::Named(name) if task.name.len() == MAX_NAME_BYTES => name.starts_with(task.name),
            Self::Named(name) => name == task.name,
            Self::InCgroup(prefix) => {
                cgroup::paths(task.cgroup).any(|path| path.starts_with(prefix))
            }
            Self::UserAndTerminal(user, terminal) => {
                task.user.effective == *user && task.terminal == *terminal
            }
            Self::UserWithTerminal(user) => task.user.effective == *user && on_terminal,
            Self::OnTerminal => on_terminal,
            Self::OnTerminalAndNotLeader => on_terminal && !is_leader,
            Self::OnTerminalOrNotLeader => on_terminal || !is_leader,
            Self::NotLeader => !is_leader,
            Self::Predicate(_, test) => test(task),
        }
    }
}

/// A set of tasks: those that match any of the rules, then narrowed by `only_running`, and then
/// inverted if `negated` is set.
#[derive(Clone, Default)]
pub struct Selection {
    /// Whether every task counts as matching, whatever the rules.
    pub everything: bool,
    pub rules: Vec<Rule>,
    /// Whether to keep only the tasks in state R or D (`ps r`).
    pub only_running: bool,
    /// Whether to select the other tasks instead (`ps -N`).
    pub negated: bool,
}

impl Selection {
    /// If the selection only lists PIDs, returns them, so that a scan can skip all other processes.
    pub fn pids(&self) -> Option<Vec<Pid>> {
        let lists = self.rules.iter().map(|rule| match rule {
            Rule::OneOf(Attribute::Pid, pids) => Some(pids.iter().copied().map(Pid)),
            _ => None,
        });
        let lists: Vec<_> = lists.collect::<Option<_>>()?;
        (!self.everything && !self.negated).then(|| lists.into_iter().flatten().collect())
    }

    /// The fields that [`matches`](Self::matches) reads. `None` means that there is no need to call
    /// `matches`, because it would accept every task of a scan that is limited to
    /// [`pids`](Self::pids).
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

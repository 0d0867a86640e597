//! The criteria that a task must meet to match, and the scan that finds the matching tasks.

use std::ffi::OsString;

use clap::ValueEnum;
use throng_analysis::{MAX_NAME_BYTES, cgroup};
use throng_scan::{DataSource, Fields, Host, Namespaces, Pid, Scope, Snapshot, Task, Ticks};

use super::options::{Filter, Namespace};
use super::pattern::{Case, Pattern};
use super::pidfile::{self, Lock};
use super::{FATAL, NO_MATCH, USAGE_ERROR, fields_for};
use crate::view::Failure;
use crate::view::columns::Command;
use crate::view::locale::Charset;
use crate::view::origin::{Origin, as_libproc};
use crate::view::select::{Attribute, Rule};
use crate::view::text::{self, quote};

/// The selection options of `pgrep`, `pkill` or `pidwait`, parsed and ready to test tasks against.
pub struct Criteria<'a> {
    filter: &'a Filter,
    origin: &'a Origin,
    charset: Charset,
    /// Whether to match threads instead of processes (`-w`).
    pub matches_threads: bool,
    /// A task must satisfy all of these.
    rules: Vec<Rule>,
    pattern: Option<Pattern>,
    /// If the options name PIDs, the only processes that need scanning. It stays `None` with
    /// `--inverse`, which wants all the other processes.
    pids: Option<Vec<u32>>,
    /// This process first and then, with `-A`, its ancestors. They never match, even with
    /// `--inverse`. For a snapshot file, the process that took it stands in for this one. The list
    /// is empty if [`Origin::own_pid`] is `None`.
    excluded: Vec<Pid>,
}

/// A scan's result, and which of its records matched.
pub struct Matches {
    pub snapshot: Snapshot,
    indices: Vec<usize>,
}

impl Matches {
    pub fn len(&self) -> usize {
        self.indices.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Task<'_>> {
        self.indices
            .iter()
            .filter_map(|&index| self.snapshot.get(index))
    }
}

/// The items of a comma-separated list.
fn items(list: &OsString) -> impl Iterator<Item = &[u8]> {
    list.as_encoded_bytes().split(|&byte| byte == b',')
}

/// Parses a comma-separated list of IDs. `resolve_name` gives the ID for an item that is not a
/// number. A number that no task can have, such as a negative one, is dropped.
fn parse_ids(
    list: &OsString,
    resolve_name: impl Fn(&[u8]) -> Result<u32, String>,
) -> Result<Vec<u32>, String> {
    if list.is_empty() {
        return Err("a list has no items".into());
    }
    let parse_item = |item: &[u8]| match str::from_utf8(item).map(str::parse::<i64>) {
        Ok(Ok(id)) => u32::try_from(id).ok().map(Ok),
        _ => Some(resolve_name(item)),
    };
    items(list)
        .filter(|item| !item.is_empty())
        .filter_map(parse_item)
        .collect()
}

/// The `resolve_name` for a list that may contain only numbers.
fn reject_name(item: &[u8]) -> Result<u32, String> {
    Err(format!("{} is not a number", quote(item)))
}

/// The inode number that identifies a task's namespace of this kind.
fn inode(kind: Namespace, all: &Namespaces) -> u64 {
    match kind {
        Namespace::Ipc => all.ipc,
        Namespace::Mnt => all.mount,
        Namespace::Net => all.network,
        Namespace::Pid => all.pid,
        Namespace::User => all.user,
        Namespace::Uts => all.uts,
    }
}

impl<'a> Criteria<'a> {
    /// Parses the options. It fails if one is invalid, or if none of them selects anything.
    pub fn new(filter: &'a Filter, origin: &'a Origin, charset: Charset) -> Result<Self, Failure> {
        let mut criteria = Self {
            filter,
            origin,
            charset,
            matches_threads: false,
            rules: Vec::new(),
            pattern: None,
            pids: None,
            excluded: origin.own_pid().into_iter().collect(),
        };
        if let Some(path) = &filter.pidfile {
            let lock = if filter.logpidfile {
                Lock::Required
            } else {
                Lock::Optional
            };
            let pid =
                pidfile::read(path, lock).map_err(|cause| Failure::Status(NO_MATCH, cause))?;
            criteria.add_id_rule(Attribute::Pid, vec![pid]);
        }
        let usage_error = |cause| Failure::Status(USAGE_ERROR, cause);
        criteria.add_id_rules().map_err(usage_error)?;
        criteria.add_attribute_rules();
        criteria.pattern = criteria.compile_pattern().map_err(usage_error)?;
        let selects_by_age = filter.newest || filter.oldest || filter.older.is_some();
        if criteria.rules.is_empty() && criteria.pattern.is_none() && !selects_by_age {
            return Err(usage_error(
                "no pattern or other criterion is given (see --help)".into(),
            ));
        }
        while filter.ignore_ancestors
            && let Some(parent) = criteria
                .excluded
                .last()
                .and_then(|&pid| criteria.read_process(pid, Fields::PARENT, |task| task.parent))
            && !criteria.excluded.contains(&parent)
        {
            criteria.excluded.push(parent);
        }
        Ok(criteria)
    }

    /// Scans a single process and applies `read` to it. Returns `None` if it does not exist or
    /// `fields` cannot be read.
    fn read_process<T>(
        &self,
        pid: Pid,
        fields: Fields,
        read: impl Fn(&Task<'_>) -> T,
    ) -> Option<T> {
        let snapshot = self.origin.scan(fields).pids([pid]).run().ok()?;
        snapshot
            .get(0)
            .filter(|task| task.fields.contains(fields))
            .as_ref()
            .map(read)
    }

    /// Adds a rule that a task must pass `test`, which reads `fields`.
    fn add_rule(
        &mut self,
        fields: Fields,
        test: impl Fn(&Task<'_>) -> bool + Send + Sync + 'static,
    ) {
        self.rules.push(Rule::predicate(fields, test));
    }

    /// Adds a rule that the task's `attribute` must be one of `ids`.
    fn add_id_rule(&mut self, attribute: Attribute, ids: Vec<u32>) {
        if attribute == Attribute::Pid && !self.filter.inverse {
            self.pids = Some(ids.clone());
        }
        self.rules.push(Rule::one_of(attribute, ids));
    }

    /// Adds the rules for the options that list IDs: of processes, process groups, sessions, users,
    /// groups and terminals.
    fn add_id_rules(&mut self) -> Result<(), String> {
        let (filter, origin) = (self.filter, self.origin);
        for (attribute, list) in [
            (Attribute::Pid, &filter.pid),
            (Attribute::Parent, &filter.parent),
        ] {
            if let Some(list) = list {
                self.add_id_rule(attribute, parse_ids(list, reject_name)?);
            }
        }
        for (attribute, list) in [
            (Attribute::ProcessGroup, &filter.pgroup),
            (Attribute::Session, &filter.session),
        ] {
            let Some(list) = list else { continue };
            // 0 stands for this process's own process group or session.
            let own = || {
                self.read_process(*self.excluded.first()?, Fields::SESSION, |task| {
                    attribute.of(task)
                })
            };
            let ids = parse_ids(list, reject_name)?.into_iter();
            let ids = ids.filter_map(|id| if id == 0 { own() } else { Some(id) });
            self.add_id_rule(attribute, ids.collect());
        }
        for (attribute, accounts, list) in [
            (Attribute::EffectiveUser, origin.users(), &filter.euid),
            (Attribute::RealUser, origin.users(), &filter.uid),
            (Attribute::RealGroup, origin.groups(), &filter.group),
        ] {
            if let Some(list) = list {
                self.add_id_rule(attribute, parse_ids(list, |name| accounts.find(name))?);
            }
        }
        if let Some(list) = &filter.terminal {
            let devices = origin.devices();
            // Unlike `ps`, `pgrep` takes only a terminal's full name, such as `tty1` and not `1`.
            let find = |name| {
                let device = devices.find(name)?;
                (devices.name(device).as_deref().unwrap_or("?").as_bytes() == name)
                    .then_some(device.0)
            };
            self.add_id_rule(Attribute::Terminal, items(list).filter_map(find).collect());
        }
        Ok(())
    }

    /// Adds the rules for state, signal handler, cgroup, environment and namespaces.
    fn add_attribute_rules(&mut self) {
        let filter = self.filter;
        if let Some(states) = filter.runstates.clone() {
            self.add_rule(Fields::STATE, move |task| {
                states.as_bytes().contains(&task.state.0)
            });
        }
        if filter.require_handler {
            // The signal's bit in the mask of caught signals. Signal 0 has none, so nothing
            // matches.
            let bit = if filter.signal.0 > 0 {
                1 << (filter.signal.0 - 1)
            } else {
                0
            };
            self.add_rule(Fields::SIGNALS, move |task| task.signals.caught & bit != 0);
        }
        if let Some(list) = filter.cgroup.clone() {
            self.add_rule(Fields::CGROUP, move |task| {
                // The empty controller name selects the cgroup v2 hierarchy.
                cgroup::path_for_controller(task.cgroup, "")
                    .is_some_and(|own| items(&list).any(|path| path == own))
            });
        }
        if let Some(list) = filter.env.clone() {
            self.add_rule(Fields::ENVIRON, move |task| {
                let is_wanted = |entry: &[u8]| {
                    let name = entry.split(|&byte| byte == b'=').next();
                    !entry.is_empty()
                        && items(&list).any(|item| item == entry || Some(item) == name)
                };
                task.environ.split(|&byte| byte == 0).any(is_wanted)
            });
        }
        if let Some(pid) = filter.ns {
            let kinds = match &filter.nslist[..] {
                [] => Namespace::value_variants(),
                kinds => kinds,
            }
            .to_vec();
            let reference = self.read_process(Pid(pid), Fields::NAMESPACES, |task| task.namespaces);
            self.add_rule(Fields::NAMESPACES, move |task| {
                reference.is_some_and(|reference| {
                    kinds
                        .iter()
                        .all(|&kind| inode(kind, &reference) == inode(kind, &task.namespaces))
                })
            });
        }
    }

    /// Compiles the pattern, if there is one.
    fn compile_pattern(&self) -> Result<Option<Pattern>, String> {
        let Some(expression) = &self.filter.pattern else {
            return Ok(None);
        };
        let expression = expression.as_encoded_bytes();
        let case = if self.filter.ignore_case {
            Case::Insensitive
        } else {
            Case::Sensitive
        };
        if self.filter.exact {
            Pattern::new(&[b"^(", expression, b")$"].concat(), case).map(Some)
        } else {
            Pattern::new(expression, case).map(Some)
        }
    }

    /// Whether the pattern is matched against process names, but seems too long for one. A pattern
    /// with alternatives, brackets, groups, optional parts or escapes does not count. This is only
    /// a guess, for a warning when nothing has matched.
    pub fn is_pattern_too_long(&self) -> bool {
        let pattern = self
            .filter
            .pattern
            .as_ref()
            .map(|pattern| pattern.as_encoded_bytes());
        !self.filter.full
            && pattern.is_some_and(|pattern| {
                pattern.len() > MAX_NAME_BYTES
                    && !pattern.iter().any(|byte| b"|[(*?{\\".contains(byte))
            })
    }

    /// Whether a task's cgroups decide if it matches.
    pub fn tests_cgroups(&self) -> bool {
        self.rules
            .iter()
            .any(|rule| rule.needs().contains(Fields::CGROUP))
    }

    /// Scans every process, or just the process `only` if that is given, and returns the matches.
    /// Their records have at least the `wanted` fields.
    pub fn find(&self, wanted: Fields, only: Option<Pid>) -> Result<Matches, Failure> {
        let filter = self.filter;
        let searched = if filter.full {
            Command::Arguments
        } else {
            Command::Name
        };
        // `filter_fields` are read for every task, and `fields` only for the tasks that pass the
        // tests on `filter_fields`. A name is cheap to read and goes in the first set; a command
        // line (`-f`) goes in the second.
        let mut filter_fields = self
            .rules
            .iter()
            .fold(Fields::empty(), |all, rule| all | rule.needs());
        let mut fields = wanted;
        if self.pattern.is_some() {
            *(if filter.full {
                &mut fields
            } else {
                &mut filter_fields
            }) |= fields_for(searched);
        }
        if filter.newest || filter.oldest || filter.older.is_some() {
            fields |= Fields::START_TIME;
        }

        let mut buffer = Vec::new();
        let mut matches_pattern = |task: &Task<'_>| {
            self.pattern.as_ref().is_none_or(|pattern| {
                buffer.clear();
                searched.push_display(task, &mut buffer);
                text::replace_control_bytes(&mut buffer, self.charset);
                pattern.is_match(&mut buffer)
            })
        };
        let passes_rules = |task: &Task<'_>| self.rules.iter().all(|rule| rule.matches(task));

        let scope = if self.matches_threads {
            Scope::Threads
        } else {
            Scope::Processes
        };
        let available = match self.origin.snapshot_file() {
            Some(file)
                if filter.full && self.pattern.is_some() && !file.metadata().has_arguments =>
            {
                Err(format!(
                    "{} lacks command lines, which -f searches",
                    file.name()
                ))
            }
            _ => self.origin.check_fields(fields | filter_fields, scope),
        };
        available.map_err(|cause| Failure::Status(FATAL, cause))?;
        let mut scan = as_libproc(self.origin.scan(fields | filter_fields).scope(scope));
        if let Some(pids) = only.map(|pid| vec![pid.0]).or(self.pids.clone()) {
            scan = scan.pids(pids.into_iter().map(Pid));
        }
        // Command lines are expensive to read, so filter on the cheap fields during the scan. That
        // is impossible with `--inverse`, which wants the tasks that fail.
        let is_prefiltered = !filter.inverse && !filter_fields.is_empty();
        let snapshot = if is_prefiltered {
            scan.run_where(filter_fields, |task| {
                passes_rules(task) && (filter.full || matches_pattern(task))
            })
        } else {
            scan.run()
        };
        let snapshot = snapshot.map_err(|error| Failure::from(error).with_status(FATAL))?;

        let mut is_match = |task: &Task<'_>| {
            let is_already_tested = is_prefiltered && !filter.full;
            let meets_all = self.is_old_enough(task, snapshot.host())
                && (is_already_tested || (passes_rules(task) && matches_pattern(task)));
            meets_all != filter.inverse && !self.excluded.contains(&task.pid)
        };
        let matches = snapshot
            .iter()
            .enumerate()
            .filter(|(_, task)| is_match(task));
        // Orders tasks from oldest to newest, and by TID if they started in the same clock tick.
        let start_order = |(_, task): &(usize, Task<'_>)| {
            (
                std::cmp::Reverse(snapshot.host().age(task.started)),
                task.tid,
            )
        };
        let indices = match (filter.newest, filter.oldest) {
            (true, _) => matches
                .max_by_key(start_order)
                .iter()
                .map(|found| found.0)
                .collect(),
            (_, true) => matches
                .min_by_key(start_order)
                .iter()
                .map(|found| found.0)
                .collect(),
            _ => matches.map(|found| found.0).collect(),
        };
        Ok(Matches { snapshot, indices })
    }

    /// Whether the task satisfies `--older`.
    fn is_old_enough(&self, task: &Task<'_>, host: &Host) -> bool {
        let age = || (host.age(task.started).0 / Ticks::PER_SECOND).cast_signed();
        self.filter.older.is_none_or(|seconds| age() >= seconds)
    }
}

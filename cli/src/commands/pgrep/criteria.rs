//! What a task must be to match, and the scan that finds those which do.

use std::ffi::OsString;

use clap::ValueEnum;
use throng_analysis::{MAX_NAME_BYTES, cgroup};
use throng_scan::{DataSource, Fields, Host, Namespaces, Pid, Scope, Snapshot, Task, Ticks};

use super::options::{Filter, Namespace};
use super::pattern::{Case, Pattern};
use super::pidfile::{self, Lock};
use super::{FATAL, MISTAKE, NO_MATCH, needs};
use crate::view::Failure;
use crate::view::columns::Command;
use crate::view::locale::Charset;
use crate::view::origin::Origin;
use crate::view::select::{Key, Rule};
use crate::view::text::{self, quote};

pub struct Criteria<'a> {
    filter: &'a Filter,
    origin: &'a Origin,
    charset: Charset,
    pub of_threads: bool,
    /// A match obeys them all.
    rules: Vec<Rule>,
    pattern: Option<Pattern>,
    /// The only processes that can obey the rules, if they are known by number.
    pids: Option<Vec<u32>>,
    /// This command, and perhaps its ancestors. They never match, even inversely.
    exempt: Vec<Pid>,
}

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

fn items(list: &OsString) -> impl Iterator<Item = &[u8]> {
    list.as_encoded_bytes().split(|&byte| byte == b',')
}

/// A list of numbers. Those that no task can have are dropped.
fn numbers(
    list: &OsString,
    read: impl Fn(&[u8]) -> Result<u32, String>,
) -> Result<Vec<u32>, String> {
    if list.is_empty() {
        return Err("a list has no items".into());
    }
    let number = |item: &[u8]| match str::from_utf8(item).map(str::parse::<i64>) {
        Ok(Ok(number)) => u32::try_from(number).ok().map(Ok),
        _ => Some(read(item)),
    };
    items(list)
        .filter(|item| !item.is_empty())
        .filter_map(number)
        .collect()
}

fn no_name(item: &[u8]) -> Result<u32, String> {
    Err(format!("{} is not a number", quote(item)))
}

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
    pub fn new(filter: &'a Filter, origin: &'a Origin, charset: Charset) -> Result<Self, Failure> {
        let mut criteria = Self {
            filter,
            origin,
            charset,
            of_threads: false,
            rules: Vec::new(),
            pattern: None,
            pids: None,
            exempt: origin.own_pid().into_iter().collect(),
        };
        if let Some(path) = &filter.pidfile {
            let lock = if filter.logpidfile {
                Lock::Required
            } else {
                Lock::Optional
            };
            let pid =
                pidfile::read(path, lock).map_err(|cause| Failure::Status(NO_MATCH, cause))?;
            criteria.among(Key::Pid, vec![pid]);
        }
        let mistake = |cause| Failure::Status(MISTAKE, cause);
        criteria.add_numbers().map_err(mistake)?;
        criteria.add_attributes();
        criteria.pattern = criteria.compile().map_err(mistake)?;
        let picks = filter.newest || filter.oldest || filter.older.is_some();
        if criteria.rules.is_empty() && criteria.pattern.is_none() && !picks {
            return Err(mistake(
                "no pattern or other criterion is given (see --help)".into(),
            ));
        }
        while filter.ignore_ancestors
            && let Some(parent) = criteria
                .exempt
                .last()
                .and_then(|&pid| criteria.look_at(pid, Fields::PARENT, |task| task.parent))
            && !criteria.exempt.contains(&parent)
        {
            criteria.exempt.push(parent);
        }
        Ok(criteria)
    }

    fn look_at<T>(&self, pid: Pid, fields: Fields, read: impl Fn(&Task<'_>) -> T) -> Option<T> {
        let snapshot = self.origin.scan(fields).pids([pid]).run().ok()?;
        snapshot
            .get(0)
            .filter(|task| task.fields.contains(fields))
            .as_ref()
            .map(read)
    }

    fn add(&mut self, fields: Fields, test: impl Fn(&Task<'_>) -> bool + Send + Sync + 'static) {
        self.rules.push(Rule::predicate(fields, test));
    }

    fn among(&mut self, key: Key, numbers: Vec<u32>) {
        if key == Key::Pid && !self.filter.inverse {
            self.pids = Some(numbers.clone());
        }
        self.rules.push(Rule::one_of(key, numbers));
    }

    fn add_numbers(&mut self) -> Result<(), String> {
        let (filter, origin) = (self.filter, self.origin);
        for (key, list) in [(Key::Pid, &filter.pid), (Key::Parent, &filter.parent)] {
            if let Some(list) = list {
                self.among(key, numbers(list, no_name)?);
            }
        }
        for (key, list) in [
            (Key::ProcessGroup, &filter.pgroup),
            (Key::Session, &filter.session),
        ] {
            let Some(list) = list else { continue };
            let own = || self.look_at(*self.exempt.first()?, Fields::SESSION, |task| key.of(task));
            let numbers = numbers(list, no_name)?.into_iter();
            let numbers =
                numbers.filter_map(|number| if number == 0 { own() } else { Some(number) });
            self.among(key, numbers.collect());
        }
        for (key, accounts, list) in [
            (Key::EffectiveUser, origin.users(), &filter.euid),
            (Key::RealUser, origin.users(), &filter.uid),
            (Key::RealGroup, origin.groups(), &filter.group),
        ] {
            if let Some(list) = list {
                self.among(key, numbers(list, |name| accounts.find(name))?);
            }
        }
        if let Some(list) = &filter.terminal {
            let devices = origin.devices();
            // Unlike `ps`, it takes only a terminal's whole name.
            let find = |name| {
                let device = devices.find(name)?;
                (devices.name(device).as_deref().unwrap_or("?").as_bytes() == name)
                    .then_some(device.0)
            };
            self.among(Key::Terminal, items(list).filter_map(find).collect());
        }
        Ok(())
    }

    fn add_attributes(&mut self) {
        let filter = self.filter;
        if let Some(states) = filter.runstates.clone() {
            self.add(Fields::STATE, move |task| {
                states.as_bytes().contains(&task.state.0)
            });
        }
        if filter.require_handler {
            let bit = if filter.signal.0 > 0 {
                1 << (filter.signal.0 - 1)
            } else {
                0
            };
            self.add(Fields::SIGNALS, move |task| task.signals.caught & bit != 0);
        }
        if let Some(list) = filter.cgroup.clone() {
            self.add(Fields::CGROUP, move |task| {
                cgroup::path_under(task.cgroup, "")
                    .is_some_and(|own| items(&list).any(|path| path == own))
            });
        }
        if let Some(list) = filter.env.clone() {
            self.add(Fields::ENVIRON, move |task| {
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
            let model = self.look_at(Pid(pid), Fields::NAMESPACES, |task| task.namespaces);
            self.add(Fields::NAMESPACES, move |task| {
                model.is_some_and(|model| {
                    kinds
                        .iter()
                        .all(|&kind| inode(kind, &model) == inode(kind, &task.namespaces))
                })
            });
        }
    }

    fn compile(&self) -> Result<Option<Pattern>, String> {
        let Some(expression) = &self.filter.pattern else {
            return Ok(None);
        };
        let expression = expression.as_encoded_bytes();
        let case = if self.filter.ignore_case {
            Case::Ignored
        } else {
            Case::Heeded
        };
        if self.filter.exact {
            Pattern::new(&[b"^(", expression, b")$"].concat(), case).map(Some)
        } else {
            Pattern::new(expression, case).map(Some)
        }
    }

    /// Whether the pattern is a plain text that no ordinary name could hold.
    pub fn outgrows_names(&self) -> bool {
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

    /// Finds the matches, among all processes or `only` one, with at least the `wanted` fields.
    pub fn find(&self, wanted: Fields, only: Option<Pid>) -> Result<Matches, Failure> {
        let filter = self.filter;
        let searched = if filter.full {
            Command::Arguments
        } else {
            Command::Name
        };
        let mut early = self
            .rules
            .iter()
            .fold(Fields::empty(), |all, rule| all | rule.needs());
        let mut fields = wanted;
        if self.pattern.is_some() {
            *(if filter.full { &mut fields } else { &mut early }) |= needs(searched);
        }
        if filter.newest || filter.oldest || filter.older.is_some() {
            fields |= Fields::START_TIME;
        }

        let mut buffer = Vec::new();
        let mut holds_pattern = |task: &Task<'_>| {
            self.pattern.as_ref().is_none_or(|pattern| {
                buffer.clear();
                searched.push_display(task, &mut buffer);
                text::mask(&mut buffer, self.charset);
                pattern.is_in(&mut buffer)
            })
        };
        let passes = |task: &Task<'_>| self.rules.iter().all(|rule| rule.matches(task));

        let scope = if self.of_threads {
            Scope::Threads
        } else {
            Scope::Processes
        };
        let lacking = match self.origin.snapshot_file() {
            Some(file)
                if filter.full && self.pattern.is_some() && !file.metadata().has_arguments =>
            {
                Err(format!(
                    "{} lacks command lines, which -f searches",
                    file.name()
                ))
            }
            _ => self.origin.require(fields | early, scope),
        };
        lacking.map_err(|cause| Failure::Status(FATAL, cause))?;
        let mut scan = self.origin.scan(fields | early).scope(scope);
        if let Some(pids) = only.map(|pid| vec![pid.0]).or(self.pids.clone()) {
            scan = scan.pids(pids.into_iter().map(Pid));
        }
        // Command lines are dear, so they are read only of the tasks that are still in question.
        let is_sifted = !filter.inverse && !early.is_empty();
        let snapshot = if is_sifted {
            scan.run_where(early, |task| {
                passes(task) && (filter.full || holds_pattern(task))
            })
        } else {
            scan.run()
        };
        let snapshot = snapshot.map_err(|error| Failure::from(error).with_status(FATAL))?;

        let mut is_match = |task: &Task<'_>| {
            let is_known = is_sifted && !filter.full;
            let meets_all = self.is_old_enough(task, snapshot.host())
                && (is_known || (passes(task) && holds_pattern(task)));
            meets_all != filter.inverse && !self.exempt.contains(&task.pid)
        };
        let matches = snapshot
            .iter()
            .enumerate()
            .filter(|(_, task)| is_match(task));
        let birth = |(_, task): &(usize, Task<'_>)| {
            (
                std::cmp::Reverse(snapshot.host().age(task.started)),
                task.tid,
            )
        };
        let indices = match (filter.newest, filter.oldest) {
            (true, _) => matches
                .max_by_key(birth)
                .iter()
                .map(|found| found.0)
                .collect(),
            (_, true) => matches
                .min_by_key(birth)
                .iter()
                .map(|found| found.0)
                .collect(),
            _ => matches.map(|found| found.0).collect(),
        };
        Ok(Matches { snapshot, indices })
    }

    fn is_old_enough(&self, task: &Task<'_>, host: &Host) -> bool {
        let age = || (host.age(task.started).0 / Ticks::PER_SECOND).cast_signed();
        self.filter.older.is_none_or(|seconds| age() >= seconds)
    }
}

//! How close a host is to each limit that makes `fork`, `clone`, `mmap` or a System V call fail.
//!
//! ```
//! use throng_analysis::limits::Query;
//! use throng_scan::ProcDir;
//!
//! let report = Query::new(&ProcDir::default()).run()?;
//! for limit in &report.limits {
//!     println!("{}: {} of {}", limit.kind.name(), limit.used, limit.max);
//! }
//! assert!(report.limits.iter().any(|limit| limit.kind.name() == "pid_max"));
//! # Ok::<(), throng_analysis::limits::Error>(())
//! ```
//!
//! A setting that cannot be read is not an error. It is listed in [`Report::unseen`] instead.

mod cgroups;
mod consumers;
mod ipc;
mod limit;
mod tasks;

use std::fmt;

use throng_scan::{Cgroups, DataSource, Fields, Pid, Snapshot, Task};

use consumers::TaskCounts;
pub use consumers::{Consumer, MAX_CONSUMERS};
pub use ipc::ipc_owners;
pub use limit::{Kind, Limit};

/// The fields that counting tasks against their limits needs.
const TASK_FIELDS: Fields = Fields::THREAD_COUNT
    .union(Fields::CREDENTIALS)
    .union(Fields::TASK_LIMIT)
    .union(Fields::SESSION)
    .union(Fields::FLAGS)
    .union(Fields::NAME);

/// A request for a [`Report`].
#[must_use]
pub struct Query<'a> {
    source: &'a dyn DataSource,
    pid: Option<Pid>,
    cgroups: Option<Cgroups>,
    user_name: &'a dyn Fn(u32) -> Vec<u8>,
}

/// A host's limits, and how much of each is used.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The limits, the closest to being reached first.
    pub limits: Vec<Limit>,
    /// How many processes have exited and wait to be reaped. Each counts toward every limit on
    /// tasks.
    pub zombies: u64,
    /// The processes that have the most zombie children.
    pub zombie_parents: Vec<Consumer>,
    /// Warnings that the report may be incomplete. Each is a pair of a keyword, for programs to
    /// match, and a sentence to show to a person. The keywords are:
    ///
    /// - `settings`: a file of `/proc` cannot be read.
    /// - `processes`: other users' processes are hidden.
    /// - `namespace`: this is a nested PID namespace, so the tasks outside it are not seen.
    /// - `rlimits`: some processes' `RLIMIT_NPROC` cannot be read.
    /// - `mappings`: some processes' mappings cannot be counted.
    /// - `cgroups`: part of the cgroup hierarchy cannot be read.
    pub unseen: Vec<(&'static str, String)>,
    /// The processes for which a read of a file in `/proc/PID` hung, so that some of their values
    /// are missing. They come from [`Snapshot::stuck`], which is unrelated to this crate's `stuck`
    /// module.
    pub blocked: Vec<Pid>,
}

/// Why there is no report.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The tasks cannot be listed.
    Scan(throng_scan::Error),
    /// The process that [`Query::pid`] named does not exist, or is hidden from the caller.
    NoProcess(Pid),
}

/// What each kind of limit is computed from.
#[derive(Clone, Copy)]
struct Input<'a> {
    source: &'a dyn DataSource,
    processes: &'a Snapshot,
    /// The process that [`Query::pid`] named, if any. Only the limits that apply to it are then
    /// wanted.
    target: Option<&'a Task<'a>>,
    user_name: &'a dyn Fn(u32) -> Vec<u8>,
}

impl<'a> Query<'a> {
    /// Asks for all the limits of a live or saved host.
    pub fn new(source: &'a dyn DataSource) -> Self {
        Self {
            source,
            pid: None,
            cgroups: None,
            user_name: &|user| user.to_string().into_bytes(),
        }
    }

    /// Asks for only the limits that apply to this process.
    pub fn pid(mut self, pid: Pid) -> Self {
        self.pid = Some(pid);
        self
    }

    /// Uses these cgroups instead of the source's.
    pub fn cgroups(mut self, cgroups: Cgroups) -> Self {
        self.cgroups = Some(cgroups);
        self
    }

    /// Names users with this function. By default a user's name is its ID in decimal.
    pub fn user_names(mut self, user_name: &'a dyn Fn(u32) -> Vec<u8>) -> Self {
        self.user_name = user_name;
        self
    }

    /// Scans the host, and sorts its limits by how much of each is used.
    ///
    /// # Errors
    /// The scan fails, or does not find the process that was asked for.
    pub fn run(mut self) -> Result<Report, Error> {
        let cgroups = self.take_cgroups();
        let mut fields = TASK_FIELDS | Fields::STATE | Fields::PARENT | Fields::MAPPINGS;
        fields.set(Fields::CGROUP, !cgroups.limited.is_empty());
        let processes = self.source.scan(fields).run()?;
        let target = self.find_target(&processes)?;
        let input = self.input(&processes, target.as_ref());

        let mut report = Report::of_tasks(input, &cgroups)?;
        tasks::add_mappings(&mut report, input);
        tasks::add_zombies(&mut report, input);
        ipc::add(&mut report, input);
        report.rank();
        Ok(report)
    }

    /// Finds only the limit on tasks that is closest to being reached. It costs much less than
    /// [`run`](Self::run), and its scan of processes uses one core, so it suits a program like
    /// `top` that calls it often. Unless [`pid`](Self::pid) was called, a cgroup's limit has no
    /// `consumers`.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn nearest_task_limit(mut self) -> Result<Option<Limit>, Error> {
        let mut fields = TASK_FIELDS;
        fields.set(Fields::CGROUP, self.pid.is_some());
        let processes = self.source.scan(fields).cores(1).run()?;
        let (cgroups, target) = (self.take_cgroups(), self.find_target(&processes)?);
        let mut report = Report::of_tasks(self.input(&processes, target.as_ref()), &cgroups)?;
        report.rank();
        Ok(report.limits.into_iter().next())
    }

    fn take_cgroups(&mut self) -> Cgroups {
        self.cgroups.take().unwrap_or_else(|| self.source.cgroups())
    }

    fn find_target<'s>(&self, processes: &'s Snapshot) -> Result<Option<Task<'s>>, Error> {
        let find = |pid| {
            processes
                .iter()
                .find(|task| task.pid == pid)
                .ok_or(Error::NoProcess(pid))
        };
        self.pid.map(find).transpose()
    }

    fn input<'s>(&'s self, processes: &'s Snapshot, target: Option<&'s Task<'s>>) -> Input<'s> {
        Input {
            source: self.source,
            processes,
            target,
            user_name: self.user_name,
        }
    }
}

impl Report {
    /// A report of only the limits on the number of tasks.
    fn of_tasks(input: Input<'_>, cgroups: &Cgroups) -> Result<Self, Error> {
        let mut report = Self {
            blocked: input.processes.stuck().into(),
            ..Self::default()
        };
        tasks::add_host(&mut report, input)?;
        tasks::add_users(&mut report, input);
        cgroups::add(&mut report, cgroups, input);
        Ok(report)
    }

    fn rank(&mut self) {
        self.limits.sort_by(|a, b| b.ratio().total_cmp(&a.ratio()));
    }

    /// The number at `index` among the whitespace-separated values of a file in `/proc`. If there
    /// is none, the file is added to `unseen`.
    fn setting(&mut self, source: &dyn DataSource, path: &str, index: usize) -> Option<u64> {
        let word = |text: String| text.split_whitespace().nth(index)?.parse().ok();
        let value = source.text(path).and_then(word);
        if value.is_none() {
            self.note_unreadable(source, path);
        }
        value
    }

    fn note_unreadable(&mut self, source: &dyn DataSource, path: &str) {
        let note = (
            "settings",
            format!("{:?} cannot be read", source.proc_dir().join(path)),
        );
        if !self.unseen.contains(&note) {
            self.unseen.push(note);
        }
    }
}

impl From<throng_scan::Error> for Error {
    fn from(error: throng_scan::Error) -> Self {
        Self::Scan(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scan(error) => error.fmt(f),
            Self::NoProcess(pid) => write!(f, "there is no process {pid} that you may see"),
        }
    }
}

impl std::error::Error for Error {}

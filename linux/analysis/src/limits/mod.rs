//! How close a host is to each limit that makes `fork`, `clone`, `mmap`, `open` or a System V call
//! fail, and how close each cgroup is to its limits on memory and CPU time.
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
mod descriptors;
mod ipc;
mod limit;
mod tasks;
mod users;

use std::fmt;
use std::time::Duration;

use throng_scan::namespaces::NamespaceTree;
use throng_scan::{CgroupFs, Cgroups, DataSource, Fields, Pid, Scan, Snapshot, Task};

use crate::cgroup::Reader;
pub use consumers::{Consumer, MAX_CONSUMERS};
pub use ipc::ipc_owners;
pub use limit::{Kind, Limit};

/// The fields that counting tasks against their limits needs.
const TASK_FIELDS: Fields = Fields::THREAD_COUNT
    .union(Fields::CREDENTIALS)
    .union(Fields::TASK_LIMIT)
    .union(Fields::SESSION)
    .union(Fields::FLAGS)
    .union(Fields::CAPABILITIES)
    .union(Fields::START_TIME)
    .union(Fields::PARENT)
    .union(Fields::NAME);

/// A request for a [`Report`].
#[must_use]
pub struct Query<'a> {
    source: &'a dyn DataSource,
    pid: Option<Pid>,
    observer: Option<Pid>,
    cgroups: Option<Cgroups>,
    cgroup_fs: Option<CgroupFs>,
    cpu_interval: Option<Duration>,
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
    /// - `pid_max`: the procfs is of another PID namespace, whose `pid_max` cannot be read.
    /// - `user_namespaces`: `RLIMIT_NPROC` also depends on something about a user namespace that
    ///   cannot be read.
    /// - `descriptors`: some processes' descriptors cannot be counted.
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
    /// The first two numbers of the kernel's release.
    release: [u32; 2],
    processes: &'a Snapshot,
    namespaces: &'a NamespaceTree,
    cgroup_fs: &'a CgroupFs,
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
            observer: None,
            cgroups: None,
            cgroup_fs: None,
            cpu_interval: None,
            user_name: &|user| user.to_string().into_bytes(),
        }
    }

    /// Asks for only the limits that apply to this process.
    pub fn pid(mut self, pid: Pid) -> Self {
        self.pid = Some(pid);
        self
    }

    /// Leaves out this process's `RLIMIT_NOFILE`. It is for the program that asks, whose scans open
    /// many files.
    #[doc(hidden)]
    pub fn observer(mut self, pid: Option<Pid>) -> Self {
        self.observer = pid;
        self
    }

    /// Measures the use of CPU quotas over this interval, so that [`run`](Self::run) takes that long
    /// if a cgroup has a quota. It is for a live host. Without it, a quota's use is its average over
    /// all the periods in which its cgroup has had work.
    pub fn cpu_interval(mut self, interval: Duration) -> Self {
        self.cpu_interval = Some(interval);
        self
    }

    /// Reads the limits on memory and CPU time from these cgroup file systems instead of the
    /// source's.
    #[doc(hidden)]
    pub fn cgroup_fs(mut self, cgroup_fs: CgroupFs) -> Self {
        self.cgroup_fs = Some(cgroup_fs);
        self
    }

    /// Uses these limits on tasks instead of the source's cgroups'.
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
        let (cgroups, cgroup_fs) = self.take_cgroups();
        let memory = Reader::new(&cgroup_fs).all_memory_limits();
        let quotas = cgroups::Quotas::read(&cgroup_fs);
        let is_any_limited =
            !(cgroups.limited.is_empty() && memory.is_empty() && quotas.is_empty());
        let mut fields = TASK_FIELDS | Fields::STATE | Fields::MAPPINGS | descriptors::FIELDS;
        fields.set(Fields::CPU_TIME, !quotas.is_empty());
        fields.set(Fields::RESIDENT, !memory.is_empty());
        fields.set(Fields::CGROUP, is_any_limited || self.pid.is_some());
        self.report(
            self.source.scan(fields),
            &cgroups,
            &cgroup_fs,
            |report, input| {
                tasks::add_mappings(report, input);
                tasks::add_zombies(report, input);
                ipc::add(report, input);
                descriptors::add(report, input, self.observer);
                cgroups::add_memory(report, &memory, input);
                cgroups::add_cpu(report, &quotas, self.cpu_interval, input)
            },
        )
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
        let (cgroups, cgroup_fs) = self.take_cgroups();
        let scan = self.source.scan(fields).cores(1);
        let report = self.report(scan, &cgroups, &cgroup_fs, |_, _| Ok(()))?;
        Ok(report.limits.into_iter().next())
    }

    /// Runs the scan, and ranks the limits on the number of tasks and those that `add_others` adds.
    fn report(
        &self,
        scan: Scan,
        cgroups: &Cgroups,
        cgroup_fs: &CgroupFs,
        add_others: impl FnOnce(&mut Report, Input<'_>) -> Result<(), Error>,
    ) -> Result<Report, Error> {
        let processes = scan.if_cheap(Fields::NAMESPACES).run()?;
        let target = self.find_target(&processes)?;
        let input = Input {
            source: self.source,
            release: release(self.source),
            processes: &processes,
            namespaces: &self.source.namespaces(&processes),
            cgroup_fs,
            target: target.as_ref(),
            user_name: self.user_name,
        };
        let mut report = Report {
            blocked: processes.stuck().into(),
            ..Report::default()
        };
        tasks::add_host(&mut report, input)?;
        users::add(&mut report, input);
        cgroups::add_tasks(&mut report, cgroups, input);
        add_others(&mut report, input)?;
        report
            .limits
            .sort_by(|a, b| b.ratio().total_cmp(&a.ratio()));
        Ok(report)
    }

    fn take_cgroups(&mut self) -> (Cgroups, CgroupFs) {
        let fs = self.cgroup_fs.take();
        match self.cgroups.take() {
            // They may come from anywhere, so the source's mounts say nothing about them.
            Some(cgroups) => (cgroups, fs.unwrap_or_default()),
            None => (
                self.source.cgroups(),
                fs.unwrap_or_else(|| self.source.cgroup_fs()),
            ),
        }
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
}

fn release(source: &dyn DataSource) -> [u32; 2] {
    let text = source.text("sys/kernel/osrelease").unwrap_or_default();
    let mut numbers = text.split(|c: char| !c.is_ascii_digit());
    [(); 2].map(|()| {
        numbers
            .next()
            .and_then(|number| number.parse().ok())
            .unwrap_or(0)
    })
}

/// "1 process", or "2 processes".
fn count_processes(count: usize) -> String {
    format!("{count} process{}", if count == 1 { "" } else { "es" })
}

impl Report {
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

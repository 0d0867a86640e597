//! `throng limits`: how near the host is to each limit on tasks, mappings and System V objects.
//!
//! A [`Survey`] is a list of [`Limit`]s, nearest first. [`tasks`], [`cgroups`] and [`ipc`] each add those
//! that they know, or say what they could not see. [`report`] and [`prometheus`] print it.

mod cgroups;
mod consumers;
mod ipc;
mod prometheus;
mod report;
mod tasks;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use throng_scan::{Fields, Pid, Snapshot, Task};

use crate::origin::{self, Choice, Origin};
use crate::recording::Cgroups;
use crate::{Failure, arguments, locale, output};
pub use cgroups::find as cgroups;
use consumers::{Consumer, Tally};
pub use ipc::owners_in;

/// What counting tasks against their limits takes.
const COUNTED: Fields = Fields::THREAD_COUNT
    .union(Fields::CREDENTIALS)
    .union(Fields::TASK_LIMIT)
    .union(Fields::SESSION)
    .union(Fields::FLAGS)
    .union(Fields::NAME);

/// Ranks the limits that make fork, clone, mmap and System V calls fail, nearest first.
///
/// The exit status is 1 if one is over 90% used, and 2 after an error.
#[derive(clap::Parser)]
#[command(bin_name = "throng limits")]
pub struct Options {
    /// Only the limits that bind this process, or this thread
    #[arg(short, long)]
    pid: Option<u32>,
    /// List every limit, and not the nearest few
    #[arg(short, long)]
    all: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print metrics in Prometheus's text format
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
    #[command(flatten)]
    origin: Choice,
    /// Where the cgroups are mounted; with --proc DIR, DIR/../sys/fs/cgroup by default
    #[arg(long, value_name = "DIR", conflicts_with = "from")]
    cgroups: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    PidMax,
    ThreadsMax,
    UserTasks,
    CgroupTasks,
    Mappings,
    Sets,
    Semaphores,
    Queues,
    Segments,
    SharedPages,
}

impl Kind {
    /// The setting's usual name.
    pub fn name(self) -> &'static str {
        self.words().0
    }

    /// What it counts, in the singular.
    fn unit(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::PidMax => ("pid_max", "PID"),
            Self::ThreadsMax => ("threads-max", "task"),
            Self::UserTasks => ("RLIMIT_NPROC", "task"),
            Self::CgroupTasks => ("pids.max", "task"),
            Self::Mappings => ("max_map_count", "mapping"),
            Self::Sets => ("semmni", "semaphore set"),
            Self::Semaphores => ("semmns", "semaphore"),
            Self::Queues => ("msgmni", "message queue"),
            Self::Segments => ("shmmni", "segment"),
            Self::SharedPages => ("shmall", "page"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Limit {
    pub kind: Kind,
    /// A user's name, a cgroup's path or a process's name. It is empty for the whole host.
    pub scope: Vec<u8>,
    pub used: u64,
    pub most: u64,
    /// The forks that it has refused, where the kernel counts them.
    failures: Option<u64>,
    /// The processes that it binds, where each has a limit of its own. The largest comes first.
    bound: Vec<(Pid, Vec<u8>)>,
    consumers: Vec<Consumer>,
    /// What to change. It can hold any bytes of a scope.
    remedy: Vec<u8>,
}

impl Limit {
    fn new(kind: Kind, used: u64, most: u64, remedy: impl Into<Vec<u8>>) -> Self {
        Self {
            kind,
            scope: Vec::new(),
            used,
            most,
            failures: None,
            bound: Vec::new(),
            consumers: Vec::new(),
            remedy: remedy.into(),
        }
    }

    /// What is used over the most. A limit of 0 refuses everything, and so is at least full.
    fn fraction(&self) -> (u128, u128) {
        (
            self.used.max((self.most == 0).into()).into(),
            self.most.max(1).into(),
        )
    }

    /// 1 is full. A limit can be lowered to beneath what is used.
    pub fn share(&self) -> f64 {
        let (used, most) = self.fraction();
        used as f64 / most as f64
    }

    pub fn is_near(&self) -> bool {
        let (used, most) = self.fraction();
        used * 10 > most * 9
    }

    /// Rounded down, so that 100 means full.
    pub fn percent(&self) -> u128 {
        let (used, most) = self.fraction();
        used * 100 / most
    }
}

#[derive(Default)]
struct Survey {
    limits: Vec<Limit>,
    /// The parents with the most zombies.
    hoarders: Vec<Consumer>,
    zombies: u64,
    /// What could not be seen: a word for machines, and a sentence for people.
    unseen: Vec<(&'static str, String)>,
}

/// The processes, and the one whose limits alone are wanted, if any.
#[derive(Clone, Copy)]
struct Census<'a> {
    origin: &'a Origin,
    processes: &'a Snapshot,
    victim: Option<&'a Task<'a>>,
}

impl Survey {
    fn of_tasks(census: Census<'_>, cgroups: &Cgroups) -> Result<Self, Failure> {
        let mut survey = Self::default();
        tasks::add_host(&mut survey, census)?;
        tasks::add_users(&mut survey, census);
        cgroups::add(&mut survey, cgroups, census);
        Ok(survey)
    }

    fn rank(&mut self) {
        self.limits.sort_by(|a, b| b.share().total_cmp(&a.share()));
    }

    /// A setting's word at `index`. One that is missing is noted.
    fn setting(&mut self, origin: &Origin, name: &str, index: usize) -> Option<u64> {
        let value = origin.value(name, index);
        if value.is_none() {
            self.lacks(origin, name);
        }
        value
    }

    fn lacks(&mut self, origin: &Origin, name: &str) {
        let note = (
            "settings",
            format!(
                "{:?} cannot be read",
                origin.root().unwrap_or(Path::new("/proc")).join(name)
            ),
        );
        if !self.unseen.contains(&note) {
            self.unseen.push(note);
        }
    }
}

/// The limit on tasks that is nearest.
pub fn nearest(origin: &Origin) -> Option<Limit> {
    let census = Census {
        origin,
        processes: &origin.scan(COUNTED).cores(1).run().ok()?,
        victim: None,
    };
    let mut survey = Survey::of_tasks(census, &cgroups(origin)).ok()?;
    survey.rank();
    survey.limits.into_iter().next()
}

pub fn run(words: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    let charset = locale::adopt();
    let options: Options = arguments::parse(words, 2);
    let origin = &options.origin.open()?;
    let cgroups = options
        .cgroups
        .as_deref()
        .map_or_else(|| Ok(cgroups(origin)), cgroups::find_in)?;
    let mut fields = COUNTED | Fields::STATE | Fields::PARENT | Fields::MAPPINGS;
    if !cgroups.limited.is_empty() {
        fields |= Fields::CGROUP;
    }
    let processes = &origin.scan(fields).run()?;
    origin::warn_of_stuck(processes);
    let find = |id| {
        let pid = origin.process_of(id);
        let found = processes.iter().find(|task| task.pid == pid);
        found.ok_or_else(|| format!("there is no process {pid} that you may see"))
    };
    let victim = options.pid.map(find).transpose()?;
    let census = Census {
        origin,
        processes,
        victim: victim.as_ref(),
    };

    let mut survey = Survey::of_tasks(census, &cgroups)?;
    tasks::add_mappings(&mut survey, census);
    tasks::add_zombies(&mut survey, census);
    ipc::add(&mut survey, origin);
    survey.rank();

    let text = if options.json {
        report::json(&survey)
    } else if options.prometheus {
        prometheus::metrics(&survey).into_bytes()
    } else {
        report::text(&survey, &options, charset).into_bytes()
    };
    match output::write(&text) {
        Ok(()) | Err(Failure::ClosedPipe) => {
            Ok(u8::from(survey.limits.iter().any(Limit::is_near)).into())
        }
        Err(failure) => Err(failure),
    }
}

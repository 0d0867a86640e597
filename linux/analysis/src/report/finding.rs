//! One thing that is wrong.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use throng_scan::{Pid, Tid};

use super::history::{History, Process, Thread};
use super::rank::Rank;
use crate::cgroup;

/// What sort of trouble a finding is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Threads that burn CPU.
    Cpu,
    /// CPU time spent by tasks that end before a listing would show them.
    ShortLived,
    /// Threads that wait for a CPU.
    RunQueue,
    /// A cgroup held back by its CPU quota.
    Throttled,
    /// Threads that contend for a futex, a file lock or a semaphore.
    Lock,
    /// Threads that read and write much, or wait for storage.
    Io,
    /// Threads that stay in state D, and frozen cgroups.
    Stuck,
    /// Memory that grows steadily or is running out, major faults, and OOM kills.
    Memory,
    /// A leak of threads or of child processes.
    Threads,
    /// A leak of file descriptors.
    Descriptors,
    /// Children that are not reaped.
    Zombies,
    /// A limit that is nearly used up.
    Limit,
}

impl Kind {
    /// Its name in `throng report`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::ShortLived => "short-lived",
            Self::RunQueue => "run-queue",
            Self::Throttled => "throttled",
            Self::Lock => "lock",
            Self::Io => "io",
            Self::Stuck => "stuck",
            Self::Memory => "memory",
            Self::Threads => "threads",
            Self::Descriptors => "descriptors",
            Self::Zombies => "zombies",
            Self::Limit => "limit",
        }
    }
}

/// Something that is wrong, and who does it. Its text holds tasks' names and arguments as they
/// are, control characters included.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// What sort of trouble it is.
    pub kind: Kind,
    /// The process that causes it, or where that is not known, the one that suffers most.
    pub pid: Option<Pid>,
    /// The thread of that process, if one stands out.
    pub tid: Option<Tid>,
    /// The name of that thread, or else of the process.
    pub comm: Option<Vec<u8>>,
    /// The cgroup that it is about, or else the process's.
    pub cgroup: Option<Vec<u8>>,
    /// The process's arguments, each ended by a NUL. It is empty if they are not known.
    pub cmdline: Vec<u8>,
    /// The PIDs and names of its parent, its grandparent and so on, as far as they were seen.
    pub ancestors: Vec<(Pid, Vec<u8>)>,
    /// A sentence that says what is wrong and who does it.
    pub summary: String,
    /// More sentences.
    pub details: Vec<String>,
    /// The figures behind the sentences, by name.
    pub evidence: Vec<(&'static str, Figure)>,
    /// The command to run next.
    pub next: Next,
    /// When it held, if the report is of a recording.
    pub period: Option<Period>,
    /// The index of the sample that shows it, if the last does not.
    pub(super) sample: Option<usize>,
    pub(super) rank: Rank,
    /// Orders findings of the same rank, the largest first.
    pub(super) weight: f64,
    /// The other processes that cause it or suffer from it.
    pub(super) others: Vec<Pid>,
    /// The processes whose use of the CPU it explains, so that they need no finding for that.
    pub(super) explains_cpu_of: Vec<Pid>,
}

/// When a finding held. A recording is judged in windows of several samples, so each time is the edge
/// of a window.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Period {
    /// When it first held.
    pub began: SystemTime,
    /// When it last did.
    pub ended: SystemTime,
    /// For how much of the time in between.
    pub held: Duration,
    /// The last sample that shows it, of the window that its sentences and figures describe.
    pub worst: SystemTime,
}

/// One value of a finding's evidence.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Figure {
    /// A count, a size or an ID.
    Whole(u64),
    /// A rate, a percentage or a time.
    Decimal(f64),
    /// A name or a path.
    Text(String),
    /// Yes or no.
    Flag(bool),
    /// PIDs or TIDs.
    Ids(Vec<u32>),
}

/// The command to run next, as a list of arguments.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Next {
    /// Commands of other programs, the best first. They need the live host.
    pub tools: Vec<Vec<Vec<u8>>>,
    /// The arguments of a `throng` command, for when none of those can run. It accepts `--from`.
    pub throng: Vec<String>,
}

impl Finding {
    pub(super) fn new(kind: Kind, rank: Rank, weight: f64, summary: String) -> Self {
        Self {
            kind,
            pid: None,
            tid: None,
            comm: None,
            cgroup: None,
            cmdline: Vec::new(),
            ancestors: Vec::new(),
            summary,
            details: Vec::new(),
            evidence: Vec::new(),
            next: Next::default(),
            period: None,
            sample: None,
            rank,
            weight,
            others: Vec::new(),
            explains_cpu_of: Vec::new(),
        }
    }

    /// Names the process that it is about.
    pub(super) fn by(&mut self, process: &Process) -> &mut Self {
        self.pid = Some(process.pid);
        self.comm = Some(process.name.clone());
        self.cgroup = cgroup::main_path(&process.cgroup).map(Vec::from);
        self.cmdline.clone_from(&process.cmdline);
        self
    }

    /// Names the thread, after [`by`](Self::by).
    pub(super) fn by_thread(&mut self, thread: &Thread) -> &mut Self {
        (self.tid, self.comm) = (Some(thread.tid), Some(thread.name.clone()));
        self
    }

    /// Names the cgroup, after [`by`](Self::by).
    pub(super) fn in_cgroup(&mut self, path: &Path) -> &mut Self {
        self.cgroup = Some(path.as_os_str().as_bytes().into());
        self
    }

    pub(super) fn also(&mut self, pids: impl IntoIterator<Item = Pid>) -> &mut Self {
        self.others.extend(pids);
        self
    }

    pub(super) fn detail(&mut self, sentence: impl Into<Option<String>>) -> &mut Self {
        // Other sentences may start with a task's name, which must keep its case.
        let capitalised = |sentence: String| match sentence.strip_prefix("thread ") {
            Some(rest) => format!("Thread {rest}"),
            None => sentence,
        };
        self.details.extend(sentence.into().map(capitalised));
        self
    }

    pub(super) fn figure(&mut self, name: &'static str, value: impl Into<Figure>) -> &mut Self {
        self.evidence.push((name, value.into()));
        self
    }

    /// Adds a share of 1 as a percentage.
    pub(super) fn percent(&mut self, name: &'static str, share: f64) -> &mut Self {
        self.figure(name, share * 100.0)
    }

    /// Offers another program's command. `line` is split at spaces, so it must hold no user's text.
    pub(super) fn tool(&mut self, line: String) -> &mut Self {
        (self.next.tools).push(line.split(' ').map(Vec::from).collect());
        self
    }

    /// Offers the command that is `program` and these files.
    pub(super) fn tool_on(&mut self, program: &str, files: &[&Path]) -> &mut Self {
        let files = files.iter().map(|file| file.as_os_str().as_bytes().into());
        (self.next.tools).push(program.split(' ').map(Vec::from).chain(files).collect());
        self
    }

    /// Sets throng's own command, on the same terms as [`tool`](Self::tool).
    pub(super) fn throng(&mut self, line: impl AsRef<str>) -> &mut Self {
        self.next.throng = line.as_ref().split(' ').map(String::from).collect();
        self
    }

    /// Adds the process's ancestors. If it has ended, the next command looks at the last sample that
    /// showed it, or on a live host at its parent.
    pub(super) fn complete(&mut self, history: &History) {
        let Some(process) = self.pid.and_then(|pid| history.process(pid)) else {
            return;
        };
        let ancestors = || history.ancestry(process).skip(1);
        self.ancestors = ancestors().map(|one| (one.pid, one.name.clone())).collect();
        let Some(ended) = process.life.ended.filter(|_| self.rank != Rank::Killed) else {
            return;
        };
        self.detail(format!("{process} has since ended."));
        if history.is_recorded {
            let alive = history.times.partition_point(|&time| time < ended);
            self.sample = self.sample.or(alive.checked_sub(1));
        } else {
            self.next.tools.clear();
            self.throng(match ancestors().find(|one| one.life.ended.is_none()) {
                Some(parent) => format!("ps -f -p {0} --ppid {0}", parent.pid),
                None => "ps -ef".into(),
            });
        }
    }

    /// Whether it is about something that grows.
    pub(super) fn is_leak(&self) -> bool {
        matches!(self.rank, Rank::Leak | Rank::UrgentLeak) && self.kind != Kind::ShortLived
    }

    /// The figure of this name, if it is a number.
    pub(super) fn number(&self, name: &str) -> Option<f64> {
        match self.evidence.iter().find(|one| one.0 == name)?.1 {
            Figure::Whole(value) => Some(value as f64),
            Figure::Decimal(value) => Some(value),
            _ => None,
        }
    }

    pub(super) fn involves(&self, pids: &BTreeSet<Pid>) -> bool {
        (self.pid.iter().chain(&self.others)).any(|pid| pids.contains(pid))
    }
}

macro_rules! figures_from {
    ($($from:ty => $variant:ident,)*) => {$(
        impl From<$from> for Figure {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

figures_from! {
    u32 => Whole,
    u64 => Whole,
    f64 => Decimal,
    String => Text,
    &str => Text,
    bool => Flag,
    Vec<u32> => Ids,
}

impl From<usize> for Figure {
    fn from(count: usize) -> Self {
        Self::Whole(count as u64)
    }
}

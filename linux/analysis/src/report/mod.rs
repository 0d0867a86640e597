//! Why a host is slow, and who does it.
//!
//! ```
//! use std::time::Duration;
//!
//! use throng_analysis::report::Query;
//! use throng_scan::ProcDir;
//!
//! let report = Query::default().watch(&ProcDir::default(), Duration::from_millis(200))?;
//! for finding in &report.findings {
//!     println!("{}: {}", finding.kind.name(), finding.summary);
//! }
//! assert!(report.host.threads > 0);
//! # Ok::<(), throng_analysis::report::Error>(())
//! ```
//!
//! ```text
//! live host: scans, events, locks --watch----+
//!                                            +--> History --detectors--> findings --rank--> Report
//! two snapshot files ---------------compare--+
//!                                            |
//! a recording, window by window ----recorded-+
//! ```
//!
//! A `History` is plain data: what each task did, sample by sample. A *detector* is a function from
//! a `History` to findings. It reads nothing from the host, so it gives the same answer wherever
//! the samples came from. The numbers that decide what is a finding are in `thresholds.rs`.

mod compare;
mod detectors;
mod finding;
mod history;
mod host;
mod rank;
// For the `throng` executable. It is not part of the stable API.
#[doc(hidden)]
pub mod recorded;
#[cfg(test)]
mod tests;
mod thresholds;
mod watch;
// For the `throng` executable. It is not part of the stable API.
#[doc(hidden)]
pub mod words;

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use throng_scan::{DataSource, Pid};

pub use compare::{Change, Changes, Saved};
pub use finding::{Figure, Finding, Kind, Next, Period};
use history::History;
pub(crate) use host::Reading;
pub use host::Summary;
pub(crate) use watch::Inspector;

use crate::{delta, limits};

/// A request for a [`Report`]. The default is about every task.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Query {
    pid: Option<Pid>,
    cgroup: Option<PathBuf>,
}

/// What was found over a stretch of time.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The host as a whole.
    pub host: Summary,
    /// The findings, the gravest first.
    pub findings: Vec<Finding>,
    /// What appeared, ended and grew. Only [`Query::compare`] gives it.
    pub changes: Option<Changes>,
    /// What could not be seen. Each is a keyword, for programs to match, and a sentence.
    pub unseen: Vec<(&'static str, String)>,
}

/// Why there is no report.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The tasks cannot be listed.
    Scan(throng_scan::Error),
    /// The limits cannot be read.
    Limits(limits::Error),
    /// The snapshots cannot be compared.
    Snapshots(delta::Error),
    /// There is no process with the PID that [`Query::pid`] named.
    NoProcess(Pid),
    /// There is no process in the cgroup that [`Query::cgroup`] named.
    EmptyCgroup(PathBuf),
    /// Both were named, and neither the process nor a descendant is in the cgroup.
    NotInCgroup(Pid, PathBuf),
    /// The recording cannot be read, or has no two samples in a row. The text says which.
    Recording(String),
}

impl Query {
    /// Asks for only the findings that this process or its descendants cause or suffer from.
    pub fn pid(mut self, pid: Pid) -> Self {
        self.pid = Some(pid);
        self
    }

    /// The same for the processes in and beneath a cgroup, by its path in `/proc/PID/cgroup`.
    pub fn cgroup(mut self, path: impl Into<PathBuf>) -> Self {
        self.cgroup = Some(path.into());
        self
    }

    /// Watches this host for `duration`. `source` must be its `/proc`.
    ///
    /// # Errors
    /// A scan fails, or the process or cgroup that was asked for is not there at the start.
    pub fn watch(&self, source: &dyn DataSource, duration: Duration) -> Result<Report, Error> {
        let check = |history: &History| self.focus(history).map(drop);
        self.report(watch::run(source, duration, check)?)
    }

    /// Reports on the time between two snapshots of one host.
    ///
    /// # Errors
    /// They are in the wrong order or of different boots, or the process or cgroup that was asked
    /// for is in neither.
    pub fn compare(&self, earlier: Saved<'_>, later: Saved<'_>) -> Result<Report, Error> {
        let history = compare::history(earlier, later)?;
        let changes = Changes::of(&history, self.focus(&history)?.as_ref());
        Ok(Report {
            changes: Some(changes),
            ..self.report(history)?
        })
    }

    fn report(&self, mut history: History) -> Result<Report, Error> {
        let focus = self.focus(&history)?;
        let asked = self.pid.and_then(|pid| history.process(pid));
        if let Some(process) = asked.filter(|one| one.life.ended.is_some()) {
            let note = format!("{process} for all of the time, because it exited");
            history.note_unseen("exited", note);
        }
        Ok(Report {
            host: Summary::of(&history),
            findings: find(&history, focus.as_ref()),
            changes: None,
            unseen: history.unseen,
        })
    }

    /// The processes that were asked about, or `None` for all.
    fn focus(&self, history: &History) -> Result<Option<BTreeSet<Pid>>, Error> {
        if self.pid.is_none() && self.cgroup.is_none() {
            return Ok(None);
        }
        let mut chosen: Vec<_> = history.processes.iter().collect();
        if let Some(pid) = self.pid {
            chosen.retain(|process| history.ancestry(process).any(|older| older.pid == pid));
            if chosen.is_empty() {
                return Err(Error::NoProcess(pid));
            }
        }
        if let Some(path) = &self.cgroup {
            if !history.processes.iter().any(|one| one.is_beneath(path)) {
                return Err(Error::EmptyCgroup(path.clone()));
            }
            chosen.retain(|process| process.is_beneath(path));
            if let Some(pid) = self.pid.filter(|_| chosen.is_empty()) {
                return Err(Error::NotInCgroup(pid, path.clone()));
            }
        }
        Ok(Some(chosen.iter().map(|process| process.pid).collect()))
    }
}

/// The findings that involve these processes, or all, the gravest first.
fn find(history: &History, focus: Option<&BTreeSet<Pid>>) -> Vec<Finding> {
    let mut findings = detectors::run(history);
    findings.retain(|finding| focus.is_none_or(|pids| finding.involves(pids)));
    findings.iter_mut().for_each(|one| one.complete(history));
    rank::order(findings)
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
            Self::Limits(error) => error.fmt(f),
            Self::Snapshots(error) => error.fmt(f),
            Self::Recording(cause) => cause.fmt(f),
            &Self::NoProcess(pid) => limits::Error::NoProcess(pid).fmt(f),
            Self::NotInCgroup(pid, path) => {
                write!(f, "process {pid} is not in the cgroup {path:?}")
            }
            Self::EmptyCgroup(path) => write!(
                f,
                "there is no process in the cgroup {path:?} (name it as /proc/PID/cgroup does)"
            ),
        }
    }
}

impl std::error::Error for Error {}

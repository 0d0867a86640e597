//! Reading the `pids` controller, in either version of cgroups.

use std::path::{Path, PathBuf};

use crate::CgroupFs;
use crate::cgroup_fs::{Hierarchy, Location};
use crate::source::read_file;

/// The cgroups of a host that limit the number of tasks.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Cgroups {
    /// The cgroups whose `pids.max` is a number, sorted by path.
    pub limited: Vec<Cgroup>,
    /// A message for a person about each part of the hierarchy that could not be read.
    pub unseen: Vec<String>,
}

/// A cgroup that limits the number of tasks in and beneath it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Cgroup {
    /// Its path in the hierarchy, as `/proc/PID/cgroup` gives it.
    pub path: PathBuf,
    /// Its directory in the mounted cgroup file system.
    pub directory: PathBuf,
    /// `pids.current`.
    pub current: u64,
    /// `pids.max`.
    pub max: u64,
    /// How many forks the limit has refused, if the kernel counts them (`pids.events`).
    pub failures: Option<u64>,
    /// The kernel's counters that `failures` is the sum of, each with the path of its cgroup. A
    /// counter never falls, but it goes away with its cgroup. A snapshot does not save them.
    pub failures_by_cgroup: Vec<(PathBuf, u64)>,
}

impl Cgroups {
    /// Reads a directory that is laid out like `/sys/fs/cgroup`. Returns `None` if no `pids`
    /// controller is there.
    pub fn read(directory: &Path) -> Option<Self> {
        Self::of(&CgroupFs::at(directory))
    }

    /// Reads the `pids` controller, if one of these hierarchies has it.
    pub(crate) fn of(fs: &CgroupFs) -> Option<Self> {
        let hierarchy = fs.hierarchy("pids")?;
        let top = &hierarchy.top.directory;
        if hierarchy.is_version_2() {
            let controllers = text(top, "cgroup.controllers")?;
            controllers
                .split_whitespace()
                .find(|&name| name == "pids")?;
        }
        let mut cgroups = Self::default();
        // The root cgroup has no `pids.max`, so a mount that has one at its top shows only a subtree.
        if top.join("pids.max").exists() {
            let note = "the cgroups above those that are mounted here, which may have lower limits (run on the host)";
            cgroups.unseen.push(note.into());
        }
        let unreadable = fs.walk(hierarchy, Vec::new(), |cgroup, mut limits| {
            visit(&mut cgroups.limited, hierarchy, cgroup, &mut limits);
            limits
        });
        if unreadable > 0 {
            let plural = if unreadable == 1 { "" } else { "s" };
            cgroups.unseen.push(format!(
                "{unreadable} cgroup{plural} cannot be listed (run as root)"
            ));
        }
        cgroups.limited.sort_by(|a, b| a.path.cmp(&b.path));
        Some(cgroups)
    }
}

fn text(directory: &Path, name: &str) -> Option<String> {
    String::from_utf8(read_file(&directory.join(name))?).ok()
}

/// A limit on a cgroup or on one of its ancestors.
#[derive(Clone, Copy)]
struct AncestorLimit {
    /// Its index in [`Cgroups::limited`].
    index: usize,
    /// `pids.peak`, if the kernel has it.
    peak: Option<u64>,
    /// Whether the number of tasks is known to have reached the limit.
    was_reached: bool,
}

/// Adds this cgroup to `all` and to `limits` if it has a limit. Then adds its count of failed forks
/// to the `failures` of the cgroup whose limit refused them. `limits` are those of its ancestors,
/// outermost first.
fn visit(
    all: &mut Vec<Cgroup>,
    hierarchy: &Hierarchy,
    cgroup: &Location,
    limits: &mut Vec<AncestorLimit>,
) {
    let Location { path, directory } = cgroup;
    let number = |name| text(directory, name)?.trim().parse::<u64>().ok();
    let mut own = None;
    if let Some(max) = number("pids.max")
        && let Some(current) = number("pids.current")
    {
        let (index, peak) = (all.len(), number("pids.peak"));
        own = Some(index);
        limits.push(AncestorLimit {
            index,
            peak,
            was_reached: peak.unwrap_or(current) >= max,
        });
        all.push(Cgroup {
            path: path.into(),
            directory: directory.into(),
            current,
            max,
            ..Cgroup::default()
        });
    }
    if limits.is_empty() {
        return;
    }
    let count = |name| {
        text(directory, name)?
            .lines()
            .find_map(|line| line.strip_prefix("max ")?.parse::<u64>().ok())
    };
    let local = count("pids.events.local");
    let Some(failures) = local.or_else(|| count("pids.events")) else {
        return;
    };
    // `pids.events.local` counts what this cgroup's own limit refused, even if that limit has since
    // been lifted. Otherwise the count is of the forks that failed here, whichever limit it was.
    let index = if failures == 0 || (local.is_some() && !hierarchy.has_local_pids_events) {
        own
    } else {
        refusing_limit(limits, own, number("pids.peak"))
    };
    if let Some(limited) = index.map(|index| &mut all[index]) {
        limited.failures = Some(limited.failures.unwrap_or(0).saturating_add(failures));
        limited.failures_by_cgroup.push((path.into(), failures));
    }
}

/// The limit that most likely refused the forks of a cgroup with this `peak`. It is the nearest
/// that was reached. If none was, a limit has been raised or lifted since.
fn refusing_limit(
    limits: &[AncestorLimit],
    own: Option<usize>,
    peak: Option<u64>,
) -> Option<usize> {
    let nearest = |test: &dyn Fn(&AncestorLimit) -> bool| {
        Some(limits.iter().rfind(|limit| test(limit))?.index)
    };
    // A fork is counted from its cgroup upward until a limit refuses it, so it can raise the peaks
    // beneath that limit above the limit's own.
    nearest(&|limit| limit.was_reached)
        .or_else(|| nearest(&|limit| limit.peak.is_none() || limit.peak < peak))
        .or(own)
}

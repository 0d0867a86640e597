//! Reading the `pids` controller, in either version of cgroups.

use std::path::{Path, PathBuf};

use crate::CgroupFs;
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
            visit(
                &mut cgroups.limited,
                &cgroup.directory,
                &cgroup.path,
                &mut limits,
            );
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

/// A limit on a cgroup or on one of its ancestors: its index in [`Cgroups::limited`], and whether
/// the number of tasks is known to have reached it, now or by `pids.peak`.
type AncestorLimit = (usize, bool);

/// Adds this cgroup to `all` and to `limits` if it has a limit. Then adds its count of failed forks
/// to the `failures` of the cgroup whose limit refused them. `limits` are those of its ancestors,
/// outermost first.
fn visit(all: &mut Vec<Cgroup>, directory: &Path, path: &Path, limits: &mut Vec<AncestorLimit>) {
    let number = |name| text(directory, name)?.trim().parse::<u64>().ok();
    if let Some(max) = number("pids.max")
        && let Some(current) = number("pids.current")
    {
        limits.push((all.len(), number("pids.peak").unwrap_or(current) >= max));
        all.push(Cgroup {
            path: path.into(),
            directory: directory.into(),
            current,
            max,
            failures: None,
        });
    }
    let Some(&nearest) = limits.last() else {
        return;
    };
    let count = |name| {
        text(directory, name)?
            .lines()
            .find_map(|line| line.strip_prefix("max ")?.parse::<u64>().ok())
    };
    // Kernels without `pids.events.local` count a failure in the cgroup that forked, which may be
    // beneath the one whose limit refused it. So the failure is attributed to the nearest limit
    // that has been reached, or else to the nearest limit.
    let (failures, (index, _)) = match (count("pids.events.local"), count("pids.events")) {
        (Some(failures), _) | (None, Some(failures @ 0)) => (failures, nearest),
        (None, Some(failures)) => (
            failures,
            limits
                .iter()
                .copied()
                .rfind(|limit| limit.1)
                .unwrap_or(nearest),
        ),
        (None, None) => return,
    };
    let sum = all[index].failures.get_or_insert(0);
    *sum = sum.saturating_add(failures);
}

//! Reading the `pids` controller, in either version of cgroups.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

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
        mount_in(directory).map(walk)
    }

    /// Reads the `pids` controller wherever this process has it mounted, if anywhere.
    pub(crate) fn read_own_mount() -> Option<Self> {
        own_mount().map(walk)
    }
}

/// A hierarchy's mount point, and the path within the hierarchy of the cgroup at that mount point.
type Mount = (PathBuf, PathBuf);

fn text(directory: &Path, name: &str) -> Option<String> {
    String::from_utf8(read_file(&directory.join(name))?).ok()
}

fn has_pids_in_version_2(directory: &Path) -> bool {
    let controllers = text(directory, "cgroup.controllers").unwrap_or_default();
    controllers.split_whitespace().any(|name| name == "pids")
}

/// Undoes `mountinfo`'s octal escapes.
fn unescaped(word: &[u8]) -> PathBuf {
    let mut pieces = word.split(|&byte| byte == b'\\');
    let mut bytes = pieces.next().unwrap_or_default().to_vec();
    for (code, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        bytes.extend(
            str::from_utf8(code)
                .ok()
                .and_then(|code| u8::from_str_radix(code, 8).ok()),
        );
        bytes.extend_from_slice(rest);
    }
    OsString::from_vec(bytes).into()
}

/// Of this process's mounts of the `pids` controller, the one whose root is highest in the
/// hierarchy.
fn own_mount() -> Option<Mount> {
    let table = read_file(Path::new("/proc/self/mountinfo"))?;
    let mounts = table.split(|&byte| byte == b'\n').filter_map(|line| {
        let words: Vec<_> = line.split(|&byte| byte == b' ').collect();
        let [
            _,
            _,
            _,
            root,
            at,
            ..,
            b"-",
            kind @ (b"cgroup" | b"cgroup2"),
            _,
            options,
        ] = words[..]
        else {
            return None;
        };
        let has_pids = match kind {
            b"cgroup" => options
                .split(|&byte| byte == b',')
                .any(|option| option == b"pids"),
            _ => has_pids_in_version_2(&unescaped(at)),
        };
        has_pids.then(|| (unescaped(at), unescaped(root)))
    });
    // A mount point without `cgroup.procs` has been covered by another mount.
    mounts
        .filter(|(at, _)| at.join("cgroup.procs").exists())
        .min_by_key(|(_, root)| root.as_os_str().len())
}

/// Finds the `pids` controller within a directory that is laid out like `/sys/fs/cgroup`.
fn mount_in(directory: &Path) -> Option<Mount> {
    let candidates = [directory.into(), directory.join("unified")];
    let version_2 = candidates
        .into_iter()
        .find(|candidate| has_pids_in_version_2(candidate));
    let version_1 = || Some(directory.join("pids")).filter(|candidate| candidate.is_dir());
    Some((version_2.or_else(version_1)?, "/".into()))
}

/// Visits every cgroup of a mount, each after its ancestors.
fn walk((top, root): Mount) -> Cgroups {
    let (mut cgroups, mut unreadable) = (Cgroups::default(), 0u64);
    // The root cgroup has no `pids.max`, so a mount that has one at its top shows only a subtree.
    if top.join("pids.max").exists() {
        let note = "the cgroups above those that are mounted here, which may have lower limits (run on the host)";
        cgroups.unseen.push(note.into());
    }
    let mut pending = vec![(top, root, Vec::new())];
    while let Some((directory, path, mut limits)) = pending.pop() {
        visit(&mut cgroups.limited, &directory, &path, &mut limits);
        let entries = match directory.read_dir() {
            Ok(entries) => entries,
            Err(error) => {
                unreadable += u64::from(error.kind() != std::io::ErrorKind::NotFound);
                continue;
            }
        };
        let children = entries
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        pending.extend(
            children.map(|child| (child.path(), path.join(child.file_name()), limits.clone())),
        );
    }
    if unreadable > 0 {
        let plural = if unreadable == 1 { "" } else { "s" };
        cgroups.unseen.push(format!(
            "{unreadable} cgroup{plural} cannot be listed (run as root)"
        ));
    }
    cgroups.limited.sort_by(|a, b| a.path.cmp(&b.path));
    cgroups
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_can_hold_spaces_and_backslashes() {
        assert_eq!(unescaped(br"/a\040b\134040"), Path::new(r"/a b\040"));
    }
}

//! The `pids` controller, in either version of cgroups.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use throng_scan::Task;

use super::{Census, Kind, Limit, Survey, Tally};
use crate::columns::cgroup;
use crate::origin::{self, Origin};
use crate::recording::{Cgroup, Cgroups};
use crate::text::counted;

/// Where a hierarchy is mounted, and the path of the cgroup that is there.
type Mount = (PathBuf, PathBuf);

fn text(directory: &Path, name: &str) -> Option<String> {
    String::from_utf8(origin::read(&directory.join(name))?).ok()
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

/// Of this process's mounts of the controller, the one that shows the most.
fn own_mount() -> Option<Mount> {
    let table = origin::read(Path::new("/proc/self/mountinfo"))?;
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
    mounts
        .filter(|(at, _)| at.join("cgroup.procs").exists())
        .min_by_key(|(_, root)| root.as_os_str().len())
}

/// The controller within a directory that is laid out like `/sys/fs/cgroup`.
fn mount_in(directory: &Path) -> Option<Mount> {
    let places = [directory.into(), directory.join("unified")];
    let version_2 = places
        .into_iter()
        .find(|place| has_pids_in_version_2(place));
    let version_1 = || Some(directory.join("pids")).filter(|place| place.is_dir());
    Some((version_2.or_else(version_1)?, "/".into()))
}

/// Those of the origin's host.
pub fn find(origin: &Origin) -> Cgroups {
    let mount = match origin {
        Origin::File(recording) => return recording.facts.cgroups.clone(),
        _ if origin.is_local() => {
            own_mount().ok_or("no pids controller of cgroups is mounted here")
        }
        Origin::Procfs(root) => mount_in(&root.join("../sys/fs/cgroup"))
            .ok_or("the cgroups of that procfs (name them with --cgroups)"),
    };
    mount.map_or_else(
        |cause| Cgroups {
            limited: Vec::new(),
            unseen: vec![cause.into()],
        },
        walk,
    )
}

pub fn find_in(directory: &Path) -> Result<Cgroups, String> {
    mount_in(directory).map(walk).ok_or_else(|| {
        format!("{directory:?} has no pids controller (name a directory that is laid out like /sys/fs/cgroup)")
    })
}

fn walk((top, root): Mount) -> Cgroups {
    let (mut cgroups, mut closed) = (Cgroups::default(), 0u64);
    // The true root has no such file.
    if top.join("pids.max").exists() {
        let note = "the cgroups above those that are mounted here, which may have lower limits (run on the host)";
        cgroups.unseen.push(note.into());
    }
    let mut pending = vec![(top, root, Vec::new())];
    while let Some((directory, path, mut bounds)) = pending.pop() {
        visit(&mut cgroups.limited, &directory, &path, &mut bounds);
        let entries = match directory.read_dir() {
            Ok(entries) => entries,
            Err(error) => {
                closed += u64::from(error.kind() != std::io::ErrorKind::NotFound);
                continue;
            }
        };
        let children = entries
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        pending.extend(
            children.map(|child| (child.path(), path.join(child.file_name()), bounds.clone())),
        );
    }
    if closed > 0 {
        cgroups.unseen.push(format!(
            "{} cannot be listed (run as root)",
            counted(closed, "cgroup")
        ));
    }
    cgroups.limited.sort_by(|a, b| a.path.cmp(&b.path));
    cgroups
}

/// A limit at or above a cgroup: its place in the list of all, and whether it is known to have been reached.
type Bound = (usize, bool);

/// Adds this cgroup to `all` and to `bounds`, if it has a limit.
fn visit(all: &mut Vec<Cgroup>, directory: &Path, path: &Path, bounds: &mut Vec<Bound>) {
    let number = |name| text(directory, name)?.trim().parse::<u64>().ok();
    if let Some(most) = number("pids.max")
        && let Some(current) = number("pids.current")
    {
        bounds.push((all.len(), number("pids.peak").unwrap_or(current) >= most));
        all.push(Cgroup {
            path: path.into(),
            directory: directory.into(),
            current,
            most,
            failures: None,
        });
    }
    let Some(&nearest) = bounds.last() else {
        return;
    };
    let count = |name| {
        text(directory, name)?
            .lines()
            .find_map(|line| line.strip_prefix("max ")?.parse::<u64>().ok())
    };
    // Without the first of these files, the kernel counts a failure where the fork was tried, which may be
    // beneath the limit that refused it.
    let (failures, (culprit, _)) = match (count("pids.events.local"), count("pids.events")) {
        (Some(failures), _) | (None, Some(failures @ 0)) => (failures, nearest),
        (None, Some(failures)) => (
            failures,
            bounds
                .iter()
                .copied()
                .rfind(|bound| bound.1)
                .unwrap_or(nearest),
        ),
        (None, None) => return,
    };
    let sum = all[culprit].failures.get_or_insert(0);
    *sum = sum.saturating_add(failures);
}

pub fn add(survey: &mut Survey, cgroups: &Cgroups, census: Census<'_>) {
    let mut tallies: HashMap<&Path, Tally<'_>> = (cgroups.limited.iter())
        .map(|cgroup| (&*cgroup.path, Tally::default()))
        .collect();
    for task in census.processes.iter() {
        for path in lineage(&task) {
            tallies
                .get_mut(path)
                .into_iter()
                .for_each(|tally| tally.add(&task));
        }
    }
    for cgroup in &cgroups.limited {
        if census
            .victim
            .is_some_and(|victim| lineage(victim).all(|path| path != cgroup.path))
        {
            continue;
        }
        let file = cgroup.directory.join("pids.max");
        let lasting: &[u8] =
            b" now; to last, TasksMax= in its unit, or its container's limit on PIDs";
        survey.limits.push(Limit {
            scope: cgroup.path.as_os_str().as_bytes().into(),
            failures: cgroup.failures,
            consumers: tallies[&*cgroup.path].largest(),
            ..Limit::new(
                Kind::CgroupTasks,
                cgroup.current,
                cgroup.most,
                [file.as_os_str().as_bytes(), lasting].concat(),
            )
        });
    }
    survey
        .unseen
        .extend(cgroups.unseen.iter().map(|note| ("cgroups", note.clone())));
}

/// The task's cgroup, and those above it.
fn lineage<'a>(task: &Task<'a>) -> impl Iterator<Item = &'a Path> + use<'a> {
    let path = cgroup::path_under(task.cgroup, "pids").or(cgroup::path_under(task.cgroup, ""));
    // Such a path leads out of the reader's cgroup namespace.
    let path = path
        .map(|path| Path::new(std::ffi::OsStr::from_bytes(path)))
        .filter(|path| !path.starts_with("/.."));
    path.into_iter().flat_map(Path::ancestors)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_can_hold_spaces_and_backslashes() {
        assert_eq!(unescaped(br"/a\040b\134040"), Path::new(r"/a b\040"));
    }
}

//! Where a host's cgroup hierarchies are mounted, and the files in them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io;
use std::ops::Bound;
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::source::read_file;

/// A host's cgroup file systems, of either version or both: those that are mounted here, a copy of
/// them, or the files that a snapshot saved. The default has no hierarchy.
///
/// `throng_analysis::cgroup::Reader` reads figures from it.
#[derive(Clone, Debug, Default)]
pub struct CgroupFs {
    #[doc(hidden)]
    pub hierarchies: Vec<Hierarchy>,
    /// The files by their full paths, if they are not to be read from disk.
    #[doc(hidden)]
    pub saved: Option<Arc<BTreeMap<PathBuf, String>>>,
}

/// A mount of one hierarchy.
#[derive(Clone, Debug, Default)]
pub struct Hierarchy {
    /// The controllers of a version 1 hierarchy. It is empty for the version 2 hierarchy.
    pub controllers: Vec<String>,
    /// The cgroup at the mount point.
    pub top: Location,
}

/// One cgroup of a hierarchy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Location {
    /// Its path, as `/proc/PID/cgroup` gives it.
    pub path: PathBuf,
    /// Its directory.
    pub directory: PathBuf,
}

/// The version 1 controllers whose files throng reads.
const CONTROLLERS: [&str; 5] = ["cpu", "cpuacct", "freezer", "memory", "pids"];

impl CgroupFs {
    /// The hierarchies that this process has mounted.
    pub fn mounted() -> Self {
        let mut hierarchies = mounts();
        // Of several mounts of one hierarchy, the one that shows the most is found first.
        hierarchies.sort_by_key(Hierarchy::depth);
        Self {
            hierarchies,
            saved: None,
        }
    }

    /// The hierarchies in a directory that is laid out like `/sys/fs/cgroup`.
    pub fn at(directory: &Path) -> Self {
        let hierarchy = |controllers: &[&str], directory| Hierarchy {
            controllers: controllers.iter().map(|&name| name.into()).collect(),
            top: Location {
                path: "/".into(),
                directory,
            },
        };
        let version_2 = [directory.into(), directory.join("unified")]
            .into_iter()
            .find(|top: &PathBuf| top.join("cgroup.controllers").exists())
            .map(|top| hierarchy(&[], top));
        // A copy may lack the symbolic links from `cpu` and `cpuacct` to their shared directory.
        let version_1 = (["cpu,cpuacct", "cpuacct,cpu"]
            .into_iter()
            .chain(CONTROLLERS))
        .filter(|name| directory.join(name).is_dir())
        .map(|name| hierarchy(&Vec::from_iter(name.split(',')), directory.join(name)));
        // In the version 2 hierarchy, a directory named `cpu` is just a cgroup.
        let is_unified = (version_2.as_ref()).is_some_and(|found| found.top.directory == directory);
        Self {
            hierarchies: version_1.filter(|_| !is_unified).chain(version_2).collect(),
            saved: None,
        }
    }

    /// The version 1 hierarchy that has `controller`, or else the version 2 hierarchy.
    #[doc(hidden)]
    pub fn hierarchy(&self, controller: &str) -> Option<&Hierarchy> {
        let all = || self.hierarchies.iter();
        all()
            .find(|found| found.controllers.iter().any(|name| name == controller))
            .or_else(|| all().find(|found| found.is_version_2()))
    }

    /// The contents of a file in a cgroup's directory.
    #[doc(hidden)]
    pub fn text(&self, file: &Path) -> Option<String> {
        match &self.saved {
            Some(files) => files.get(file).cloned(),
            None => String::from_utf8(read_file(file)?).ok(),
        }
    }

    /// Calls `visit` on every cgroup of a hierarchy, each after its ancestors. It gets the value
    /// that it returned for the parent, or `top` for the first cgroup. Returns how many directories
    /// could not be listed.
    #[doc(hidden)]
    pub fn walk<T: Clone>(
        &self,
        hierarchy: &Hierarchy,
        top: T,
        mut visit: impl FnMut(&Location, T) -> T,
    ) -> u64 {
        let (mut pending, mut unreadable) = (vec![(hierarchy.top.clone(), top)], 0);
        while let Some((cgroup, from_parent)) = pending.pop() {
            let value = visit(&cgroup, from_parent);
            match self.children(&cgroup.directory) {
                Ok(names) => pending.extend(
                    (names.iter().rev())
                        .map(|name| (hierarchy.child(&cgroup, name.as_ref()), value.clone())),
                ),
                Err(error) => unreadable += u64::from(error.kind() != io::ErrorKind::NotFound),
            }
        }
        unreadable
    }

    /// The names of the directories in a directory.
    fn children(&self, directory: &Path) -> io::Result<BTreeSet<OsString>> {
        let Some(files) = &self.saved else {
            let entries = directory.read_dir()?.flatten();
            return Ok(entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.file_name())
                .collect());
        };
        Ok(files
            .range::<Path, _>((Bound::Excluded(directory), Bound::Unbounded))
            .map_while(|(file, _)| file.strip_prefix(directory).ok())
            .filter_map(|file| Some(file.parent()?.iter().next()?.into()))
            .collect())
    }
}

impl Hierarchy {
    /// Whether it is the version 2 hierarchy.
    pub fn is_version_2(&self) -> bool {
        self.controllers.is_empty()
    }

    /// The cgroup with this path, and then its ancestors up to the mount point. It is empty if the
    /// mount does not show that cgroup.
    pub fn ancestry(&self, path: &Path) -> Vec<Location> {
        let Ok(beneath) = path.strip_prefix(&self.top.path) else {
            return Vec::new();
        };
        let mut all = vec![self.top.clone()];
        for part in beneath.components() {
            let Component::Normal(name) = part else {
                return Vec::new();
            };
            all.push(self.child(&all[all.len() - 1], name.as_ref()));
        }
        all.reverse();
        all
    }

    fn child(&self, parent: &Location, name: &Path) -> Location {
        Location {
            path: parent.path.join(name),
            directory: parent.directory.join(name),
        }
    }

    /// How far the mount point's cgroup is beneath the root of the cgroup namespace. It is negative
    /// if it is above.
    fn depth(&self) -> isize {
        let step = |part| match part {
            Component::Normal(_) => 1,
            Component::ParentDir => -1,
            _ => 0,
        };
        self.top.path.components().map(step).sum()
    }
}

/// This process's mounts of the hierarchies that throng reads.
fn mounts() -> Vec<Hierarchy> {
    let table = read_file(Path::new("/proc/self/mountinfo")).unwrap_or_default();
    let mounts = table.split(|&byte| byte == b'\n').filter_map(|line| {
        let words: Vec<_> = line.split(|&byte| byte == b' ').collect();
        let [_, _, _, root, at, .., b"-", kind, _, options] = words[..] else {
            return None;
        };
        let options = || options.split(|&byte| byte == b',');
        let controllers: Vec<String> = (CONTROLLERS.into_iter())
            .filter(|name| options().any(|option| option == name.as_bytes()))
            .map(String::from)
            .collect();
        let is_wanted = kind == b"cgroup2" || (kind == b"cgroup" && !controllers.is_empty());
        is_wanted.then(|| Hierarchy {
            controllers,
            top: Location {
                path: unescaped(root),
                directory: unescaped(at),
            },
        })
    });
    // A mount point without `cgroup.procs` has been covered by another mount.
    mounts
        .filter(|mount| mount.top.directory.join("cgroup.procs").exists())
        .collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_point_can_hold_spaces_and_backslashes() {
        assert_eq!(unescaped(br"/a\040b\134040"), Path::new(r"/a b\040"));
    }
}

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
    /// The path that a task's `/` stands for. That is `/`, unless the mount shows more than the
    /// reader's cgroup namespace does. Paths then count from the mount point.
    pub namespace_root: PathBuf,
    /// Whether it is mounted with `pids_localevents`.
    pub has_local_pids_events: bool,
}

/// One cgroup of a hierarchy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Location {
    /// Its path in the hierarchy.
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
        hierarchies
            .iter_mut()
            .for_each(Hierarchy::find_namespace_root);
        Self {
            hierarchies,
            saved: None,
        }
    }

    /// The hierarchies in a directory that is laid out like `/sys/fs/cgroup`.
    pub fn at(directory: &Path) -> Self {
        let mounts = mounts();
        let hierarchy = |controllers: &[&str], directory: PathBuf| {
            // Only `mountinfo` tells which cgroup is at the top of a mount.
            let real = directory.canonicalize().unwrap_or_default();
            let Some(mount) = mounts.iter().rfind(|mount| mount.top.directory == real) else {
                return Hierarchy::whole(controllers, directory);
            };
            let mut hierarchy = mount.clone();
            hierarchy.top.directory = directory;
            hierarchy.find_namespace_root();
            hierarchy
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
                    (names.iter().rev()).map(|name| (cgroup.child(name.as_ref()), value.clone())),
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
    /// A hierarchy whose root is at `directory`.
    pub fn whole(controllers: &[&str], directory: PathBuf) -> Self {
        let path = PathBuf::from("/");
        Self {
            controllers: controllers.iter().map(|&name| name.into()).collect(),
            namespace_root: path.clone(),
            top: Location { path, directory },
            has_local_pids_events: false,
        }
    }

    /// Whether it is the version 2 hierarchy.
    pub fn is_version_2(&self) -> bool {
        self.controllers.is_empty()
    }

    /// The cgroup that `/proc/PID/cgroup` shows as `path`, and then its ancestors up to the mount
    /// point. It is empty if the mount does not show that cgroup.
    pub fn ancestry(&self, path: &Path) -> Vec<Location> {
        let (mut base, mut rest) = (
            &*self.namespace_root,
            path.strip_prefix("/").unwrap_or(path),
        );
        while let Some(above) = base.parent()
            && let Ok(further) = rest.strip_prefix("..")
        {
            (base, rest) = (above, further);
        }
        self.ancestry_within(&base.join(rest))
    }

    /// As [`ancestry`](Self::ancestry), for the path of a [`Location`].
    pub fn ancestry_within(&self, path: &Path) -> Vec<Location> {
        let Ok(beneath) = path.strip_prefix(&self.top.path) else {
            return Vec::new();
        };
        // The kernel shows no longer path, but a damaged snapshot can hold one.
        if beneath.as_os_str().len() > libc::PATH_MAX as usize {
            return Vec::new();
        }
        let mut all = vec![self.top.clone()];
        for part in beneath.components() {
            let Component::Normal(name) = part else {
                return Vec::new();
            };
            all.push(all[all.len() - 1].child(name.as_ref()));
        }
        all.reverse();
        all
    }

    /// A mount that was made outside this process's cgroup namespace has a top such as `/../..`,
    /// which does not name the cgroups in between. This finds them, by looking at that depth for
    /// the cgroup that holds this process.
    fn find_namespace_root(&mut self) {
        let mut above = self.top.path.components().skip(1);
        if self.depth() == 0 || !above.all(|part| part == Component::ParentDir) {
            return;
        }
        let fs = CgroupFs::default();
        let own = fs.text(Path::new("/proc/self/cgroup")).unwrap_or_default();
        let controller = self.controllers.first().map_or("", String::as_str);
        let Some(own) = own.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            (controllers.split(',').any(|name| name == controller)).then_some(path)
        }) else {
            return;
        };
        let top = Self::whole(&[], self.top.directory.clone()).top;
        let mut candidates = vec![top.clone()];
        for _ in self.depth()..0 {
            let children = |parent: Location| {
                let names = fs.children(&parent.directory).unwrap_or_default();
                names
                    .into_iter()
                    .map(move |name| parent.child(name.as_ref()))
            };
            candidates = candidates.into_iter().flat_map(children).collect();
        }
        let pid = std::process::id().to_string();
        let holds_caller = |root: &Location| {
            let members = fs.text(&root.directory.join(own).join("cgroup.procs"));
            members.is_some_and(|members| members.lines().any(|member| member == pid))
        };
        if let Some(root) = candidates.into_iter().find(holds_caller) {
            (self.top, self.namespace_root) = (top, root.path);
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

impl Location {
    fn child(&self, name: &Path) -> Self {
        Self {
            path: self.path.join(name),
            directory: self.directory.join(name),
        }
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
            namespace_root: "/".into(),
            has_local_pids_events: options().any(|option| option == b"pids_localevents"),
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

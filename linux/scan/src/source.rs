//! One interface to a live host and to a snapshot file of a host.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use throng_procfs::Fields;

use crate::namespaces::NamespaceTree;
use crate::{CgroupFs, Cgroups, Scan, Snapshot};

/// More than Linux puts in any file that is read here.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// Where a host's tasks and its system-wide files come from: a [`ProcDir`], or a snapshot file that
/// `throng-archive` has opened. Code that takes a `DataSource` works on live and saved hosts alike.
///
/// Only throng's own crates implement it, so a later release may add methods.
pub trait DataSource: Sealed {
    /// A [`Scan`] for these fields of the host's tasks.
    fn scan(&self, fields: Fields) -> Scan;

    /// The contents of a system-wide file, by its path within `/proc`, such as
    /// `sys/kernel/pid_max`. It is `None` if the file cannot be read, or was not saved.
    fn file(&self, path: &str) -> Option<Vec<u8>>;

    /// The host's page size.
    fn page_bytes(&self) -> u32;

    /// The cgroups that limit the number of tasks.
    fn cgroups(&self) -> Cgroups;

    /// The cgroup file systems, for the figures of the other controllers.
    #[doc(hidden)]
    fn cgroup_fs(&self) -> CgroupFs {
        CgroupFs::default()
    }

    /// The namespaces of `processes`, which is a scan of this source.
    #[doc(hidden)]
    fn namespaces(&self, _processes: &Snapshot) -> NamespaceTree {
        NamespaceTree::default()
    }

    /// The directory that [`file`](Self::file)'s paths are relative to, for messages.
    fn proc_dir(&self) -> &Path {
        Path::new("/proc")
    }

    /// As [`file`](Self::file), with bytes that are not UTF-8 replaced.
    fn text(&self, path: &str) -> Option<String> {
        self.file(path)
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// Keeps other crates from implementing [`DataSource`]. It is not part of the API.
#[doc(hidden)]
pub trait Sealed {}

/// A mounted procfs, or a directory that is laid out like one. The default is `/proc`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProcDir(PathBuf);

impl ProcDir {
    /// Names the directory, without opening it.
    pub fn new(directory: impl Into<PathBuf>) -> Self {
        Self(directory.into())
    }
}

impl Default for ProcDir {
    fn default() -> Self {
        Self::new("/proc")
    }
}

impl Sealed for ProcDir {}

impl DataSource for ProcDir {
    fn scan(&self, fields: Fields) -> Scan {
        Scan::new(fields).proc_dir(&self.0)
    }

    fn file(&self, path: &str) -> Option<Vec<u8>> {
        let is_within = |part| matches!(part, Component::Normal(_));
        let path = Some(Path::new(path)).filter(|path| path.components().all(is_within))?;
        read_file(&self.0.join(path))
    }

    fn page_bytes(&self) -> u32 {
        rustix::param::page_size() as u32
    }

    /// For `/proc`, they are those that this process has mounted. For another directory `DIR`, they
    /// are in `DIR/../sys/fs/cgroup`.
    fn cgroup_fs(&self) -> CgroupFs {
        if *self == Self::default() {
            CgroupFs::mounted()
        } else {
            CgroupFs::at(&self.0.join("../sys/fs/cgroup"))
        }
    }

    fn cgroups(&self) -> Cgroups {
        let otherwise = if *self == Self::default() {
            "no pids controller of cgroups is mounted here"
        } else {
            "the cgroups of that procfs (name them with --cgroups)"
        };
        Cgroups::of(&self.cgroup_fs()).unwrap_or_else(|| Cgroups {
            limited: Vec::new(),
            unseen: vec![otherwise.into()],
        })
    }

    fn namespaces(&self, processes: &Snapshot) -> NamespaceTree {
        NamespaceTree::read(&self.0, processes)
    }

    fn proc_dir(&self) -> &Path {
        &self.0
    }
}

/// Reads a whole file without blocking, up to [`MAX_FILE_BYTES`]. In a directory that is not a real
/// procfs or cgroup mount, the file could be a FIFO, or have no end.
pub(crate) fn read_file(path: &Path) -> Option<Vec<u8>> {
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let file = File::options()
        .read(true)
        .custom_flags(flags)
        .open(path)
        .ok()?;
    let mut bytes = Vec::with_capacity(4096);
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_within_the_directory_are_read() {
        let is_read = |path| ProcDir::default().file(path).is_some();
        assert_eq!(
            ["uptime", "/proc/uptime", "../proc/uptime"].map(is_read),
            [true, false, false]
        );
    }
}

//! The system-wide files that a snapshot saved, such as `meminfo` and `sys/kernel/pid_max`,
//! arranged in their directories.

use std::collections::BTreeMap;

use throng_mount::procfs::{Directory, Error, Extra, Kind, Sink};

/// The directory in the replayed `/proc` on which a real procfs is mounted, for the links of
/// [`live_tasks`](super::live_tasks) to point into. It can be looked up, but `readdir` does not
/// return it.
pub const REAL_PROC: &str = ".viewers";

enum Contents {
    Directory,
    File(&'static [u8]),
    Link(&'static str),
}

/// Every file and directory, as `((parent's path, name), path, contents)`. They are sorted, so the
/// entries of one directory are adjacent. In `throng-procfs`, an entry that is added to the
/// built-in ones is an [`Extra`], and is identified by a number. That number is the entry's index
/// here.
pub struct HostFiles(Vec<((&'static str, &'static str), &'static str, Contents)>);

/// Splits a path into its parent's path and its last component.
fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

impl HostFiles {
    /// Arranges `files`, whose keys are paths relative to `/proc`, and adds their parent
    /// directories.
    pub fn new(files: &'static BTreeMap<String, Vec<u8>>) -> Self {
        let mut all = BTreeMap::new();
        for (path, text) in files {
            all.insert(&path[..], Contents::File(text));
            all.extend(
                path.match_indices('/')
                    .map(|(end, _)| (&path[..end], Contents::Directory)),
            );
        }
        let mut entries: Vec<_> = all
            .into_iter()
            .map(|(path, contents)| (split(path), path, contents))
            .collect();
        entries.sort_by_key(|entry| entry.0);
        Self(entries)
    }

    /// Adds the mount point [`REAL_PROC`], and the usual link from `mounts` to `self/mounts`.
    pub fn add_real_proc(&mut self) {
        self.0.retain(|entry| entry.1 != "mounts");
        self.0
            .push((split(REAL_PROC), REAL_PROC, Contents::Directory));
        self.0
            .push((split("mounts"), "mounts", Contents::Link("self/mounts")));
        self.0.sort_by_key(|entry| entry.0);
    }

    /// The entries of a directory, including [`REAL_PROC`].
    fn entries(&self, directory: Directory) -> impl Iterator<Item = (&'static str, Extra)> {
        let path = match directory {
            Directory::Root => Some(""),
            Directory::Sys => Some("sys"),
            Directory::SysKernel => Some("sys/kernel"),
            Directory::SysVIpc => Some("sysvipc"),
            Directory::Extra(id) => self.0.get(id as usize).map(|entry| entry.1),
            _ => None,
        };
        let first = self.0.partition_point(|entry| Some(entry.0.0) < path);
        let inside = (first as u64..)
            .zip(&self.0[first..])
            .take_while(move |(_, entry)| Some(entry.0.0) == path);
        inside.map(|(id, ((_, name), _, contents))| match contents {
            Contents::Directory => (*name, Extra::new(id, Kind::Directory, 0o555)),
            Contents::File(_) => (*name, Extra::new(id, Kind::File, 0o444)),
            Contents::Link(_) => (*name, Extra::new(id, Kind::Link, 0o777)),
        })
    }

    /// Looks up `name` in a directory.
    pub fn find(&self, directory: Directory, name: &[u8]) -> Option<Extra> {
        self.entries(directory)
            .find(|entry| entry.0.as_bytes() == name)
            .map(|entry| entry.1)
    }

    /// The entries that `readdir` returns for a directory.
    pub fn list(&self, directory: Directory) -> Vec<(&'static str, Extra)> {
        self.entries(directory)
            .filter(|entry| entry.0 != REAL_PROC)
            .collect()
    }

    /// Writes a file's contents or a link's target. An unknown `id` reads as empty.
    /// [`task_files::find`](super::task_files::find) relies on that for the files that it makes up
    /// as the targets of namespace links. They have a fixed inode number, so `throng-procfs` treats
    /// them as belonging to no task, and their reads come here.
    pub fn read(&self, id: u64, out: &mut dyn Sink) -> Result<(), Error> {
        match self.0.get(id as usize).map(|entry| &entry.2) {
            Some(Contents::File(text)) => out.put(text),
            Some(Contents::Link(target)) => out.put(target.as_bytes()),
            _ => {}
        }
        Ok(())
    }
}

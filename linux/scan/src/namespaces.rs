//! What the limits on tasks depend on beyond the tasks' own records: the tree of user namespaces,
//! and the namespaces of the process that reads the procfs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use throng_procfs::{Fields, Pid, Subject, Task};

use crate::Snapshot;
use crate::files::Root;

/// `NS_GET_PARENT` and `NS_GET_OWNER_UID` of `ioctl_nsfs(2)`.
const GET_PARENT: libc::Ioctl = libc::_IO(0xb7, 2);
const GET_OWNER: libc::Ioctl = libc::_IO(0xb7, 4);

/// How a procfs's tasks are placed in namespaces, as seen by its reader. The default is that all
/// are in the reader's.
#[derive(Clone, Debug, Default)]
pub struct NamespaceTree {
    /// Whether the procfs belongs to another PID namespace than the reader's.
    pub is_other_pid_namespace: bool,
    /// Whether the reader's user namespace maps user 0 to another user, as a rootless container
    /// does.
    pub is_rootless: bool,
    /// The user namespaces other than the reader's, by inode number. One that the reader may not
    /// open is known only by its `uid_map`, and has its first PID in place of that number.
    pub users: BTreeMap<u64, UserNamespace>,
}

/// A user namespace other than the reader's.
#[derive(Clone, Debug, Default)]
pub struct UserNamespace {
    /// Its parent's key in [`NamespaceTree::users`], unless that is the reader's or is not known.
    pub parent: Option<u64>,
    /// The user who created it, if that is known.
    pub owner: Option<u32>,
    /// The processes that are directly in it.
    pub processes: Vec<Pid>,
}

impl NamespaceTree {
    /// Reads the namespaces of `processes` from a procfs. A copy of one has none.
    pub(crate) fn read(directory: &Path, processes: &Snapshot) -> Self {
        let Some(root) = Root::open(directory, 1).ok().filter(Root::is_live) else {
            return Self::default();
        };
        // The reader has no directory in the procfs of a PID namespace beneath its own.
        let own = [directory, Path::new("/proc")].map(|procfs| procfs.join("self"));
        let own_map = own
            .iter()
            .find_map(|own| fs::read(own.join("uid_map")).ok());
        let mut tree = Self {
            is_other_pid_namespace: !root.is_callers_pid_namespace(),
            is_rootless: own_map.as_deref().is_some_and(maps_root_to_another_user),
            users: BTreeMap::new(),
        };
        let Some(own) = own.iter().find_map(|own| inode(&own.join("ns/user"))) else {
            return tree;
        };
        let mut by_map = BTreeMap::new();
        for task in processes.iter_with(Fields::NAMESPACES) {
            if task.subject == Subject::Thread {
                continue;
            }
            let file = |name| directory.join(format!("{}/{name}", task.pid));
            let key = match known_inode(&task).or_else(|| inode(&file("ns/user"))) {
                Some(key) if key == own => continue,
                Some(key) => {
                    if !tree.users.contains_key(&key) {
                        tree.add_with_ancestors(&file("ns/user"), own);
                    }
                    key
                }
                None => match fs::read(file("uid_map")) {
                    Ok(map) if Some(&map) != own_map.as_ref() => {
                        *by_map.entry(map).or_insert(task.pid.0.into())
                    }
                    _ => continue,
                },
            };
            tree.users.entry(key).or_default().processes.push(task.pid);
        }
        tree
    }

    /// Adds the namespace that `link` names, and those between it and the reader's, which is `own`.
    fn add_with_ancestors(&mut self, link: &Path, own: u64) {
        let with_inode = |file: File| Some((file.metadata().ok()?.ino(), file));
        let mut next = File::open(link).ok().and_then(with_inode);
        while let Some((key, file)) = next.filter(|(key, _)| !self.users.contains_key(key)) {
            next = parent(&file)
                .and_then(with_inode)
                .filter(|(key, _)| *key != own);
            let namespace = UserNamespace {
                parent: next.as_ref().map(|&(key, _)| key),
                owner: owner(&file),
                processes: Vec::new(),
            };
            self.users.insert(key, namespace);
        }
    }
}

fn known_inode(task: &Task<'_>) -> Option<u64> {
    Some(task.namespaces.user).filter(|&inode| inode != 0)
}

/// The number in a link such as `user:[4026531837]`.
fn inode(link: &Path) -> Option<u64> {
    let target = link.read_link().ok()?;
    target.to_str()?.split(['[', ']']).nth(1)?.parse().ok()
}

/// Each line of `uid_map` has the first ID inside, the first ID outside, and a count.
fn maps_root_to_another_user(map: &[u8]) -> bool {
    String::from_utf8_lossy(map).lines().any(|line| {
        let mut ids = line.split_whitespace();
        ids.next() == Some("0") && ids.next() != Some("0")
    })
}

fn parent(namespace: &File) -> Option<File> {
    // SAFETY: this request takes no argument.
    let fd = unsafe { libc::ioctl(namespace.as_raw_fd(), GET_PARENT) };
    // SAFETY: the call returned a new descriptor, which nothing else owns.
    (fd >= 0).then(|| unsafe { File::from_raw_fd(fd) })
}

fn owner(namespace: &File) -> Option<u32> {
    let mut user: libc::uid_t = 0;
    // SAFETY: this request writes one `uid_t` through its argument.
    let result = unsafe { libc::ioctl(namespace.as_raw_fd(), GET_OWNER, &raw mut user) };
    (result == 0).then_some(user)
}

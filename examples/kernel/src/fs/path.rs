//! Path resolution.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use linux_raw_sys::general::{AT_FDCWD, S_IFDIR, S_IFLNK, S_IFREG};

use super::file::Kind;
use super::tree::{self, Inode};
use crate::errno::*;
use crate::glue::{Task, proc};
use crate::memory::frame::PageCache;
use crate::process::Current;

const MAX_LINKS: usize = 40;

#[derive(Clone)]
pub enum Node {
    Tree(Arc<Inode>),
    Proc(proc::Inode),
}

/// A node, and its path with no link, `.` or `..`.
#[derive(Clone)]
pub struct Place {
    pub path: Vec<u8>,
    pub node: Node,
}

impl Place {
    /// Its type, such as `S_IFDIR`.
    pub fn kind(&self) -> u32 {
        match &self.node {
            Node::Tree(inode) => inode.kind(),
            Node::Proc(inode) => inode.kind(),
        }
    }

    pub fn executable(&self) -> Option<Arc<PageCache>> {
        let Node::Tree(inode) = &self.node else {
            return None;
        };
        let is_executable = inode.kind() == S_IFREG && inode.mode.load(Relaxed) & 0o111 != 0;
        is_executable.then(|| inode.data.lock().0.clone())
    }

    pub fn link_target(&self, reader: &Task) -> Result<Vec<u8>> {
        ensure(self.kind() == S_IFLNK, EINVAL)?;
        match &self.node {
            Node::Tree(inode) => {
                let mut target = alloc::vec![0; inode.data.lock().1 as usize];
                inode.read(0, &mut target).map(|_| target)
            }
            Node::Proc(inode) => inode.link_target(reader),
        }
    }
}

/// A path as programs see it.
pub fn shown(path: &[u8]) -> &[u8] {
    if path.is_empty() { b"/" } else { path }
}

/// The directory and the last name of a path.
fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.split_at(
        path.iter()
            .rposition(|&byte| byte == b'/')
            .map_or(0, |at| at + 1),
    )
}

impl Current<'_> {
    /// Looks up a path that is relative to a descriptor, or to `AT_FDCWD`.
    pub fn resolve(&self, directory: i32, path: &[u8], follows: bool) -> Result<Place> {
        ensure(!path.is_empty(), ENOENT)?;
        let mut links = 0;
        let start = if path[0] == b'/' || directory == AT_FDCWD {
            let start = (path[0] != b'/').then(|| self.process.inherited.lock().directory.clone());
            self.walk(self.root()?, &start.unwrap_or_default(), true, &mut links)?
        } else if let Kind::Place(place, _) = &self.descriptor(directory as u64)?.kind {
            place.clone()
        } else {
            return Err(ENOTDIR);
        };
        self.walk(start, path, follows, &mut links)
    }

    /// The path that a new entry of the tree would have.
    pub fn new_path(&self, directory: i32, path: &[u8]) -> Result<Vec<u8>> {
        let end = path
            .iter()
            .rposition(|&byte| byte != b'/')
            .map_or(0, |at| at + 1);
        ensure(!path.is_empty(), ENOENT)?;
        let (parent, name) = split(&path[..end]);
        ensure(![&b""[..], b".", b".."].contains(&name), EEXIST)?;
        let parent = self.resolve(directory, &[parent, b"."].concat(), true)?;
        ensure(matches!(parent.node, Node::Tree(_)), EACCES)?;
        Ok([&parent.path[..], b"/", name].concat())
    }

    fn root(&self) -> Result<Place> {
        let node = Node::Tree(tree::find(b"")?);
        Ok(Place {
            path: Vec::new(),
            node,
        })
    }

    fn walk(
        &self,
        mut place: Place,
        path: &[u8],
        follows: bool,
        links: &mut usize,
    ) -> Result<Place> {
        let mut names = path.split(|&byte| byte == b'/').peekable();
        while let Some(name) = names.next() {
            ensure(place.kind() == S_IFDIR, ENOTDIR)?;
            place = match name {
                b"" | b"." => place,
                b".." => self.walk(self.root()?, split(&place.path).0, true, links)?,
                _ => {
                    let child = self.child(&place, name)?;
                    if child.kind() == S_IFLNK && (follows || names.peek().is_some()) {
                        *links += 1;
                        ensure(*links <= MAX_LINKS, ELOOP)?;
                        let target = child.link_target(self.task)?;
                        let start = if target.starts_with(b"/") {
                            self.root()?
                        } else {
                            place
                        };
                        self.walk(start, &target, true, links)?
                    } else {
                        child
                    }
                }
            };
        }
        Ok(place)
    }

    fn child(&self, directory: &Place, name: &[u8]) -> Result<Place> {
        let path = [&directory.path[..], b"/", name].concat();
        let mounted = || self.process.inherited.lock().mounts.lock().clone();
        let node = match (&directory.node, (path == b"/proc").then(mounted).flatten()) {
            (_, Some(mount)) => Node::Proc(proc::Inode::root(mount)?),
            (Node::Proc(inode), _) => Node::Proc(inode.child(self.task, name)?),
            (Node::Tree(_), _) => Node::Tree(tree::find(&path)?),
        };
        Ok(Place { path, node })
    }
}

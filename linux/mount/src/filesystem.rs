//! Answers FUSE requests by calling a `Procfs`.
//!
//! A *node* (`Node`) is how `throng-procfs` identifies a file, directory or symlink. This module
//! gives each node that the kernel looks up an inode number.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use fuser::{
    Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags, Generation, INodeNo, LockOwner,
    OpenFlags, ReplyAttr, ReplyData, ReplyDirectory, ReplyEmpty, ReplyEntry, ReplyOpen, Request,
};
use throng_procfs::{Cursor, Error, Kind, Node, Procfs, SystemInfo, Tasks, Tid};

use crate::host_tasks::HostTasks;
use crate::requester::WithRequester;
use crate::{LIVE_SERIAL, Options};

/// How long the kernel may cache the attributes of a node that can change. Directory entries are
/// not cached, so each use of a path sends new lookups, whose replies refresh the attributes. With
/// no caching at all, each permission check would cost one more request.
const ATTRIBUTE_TTL: Duration = Duration::from_millis(100);
/// How long the kernel may cache the attributes and directory entries of a frozen view, except
/// those of tasks whose serial is `LIVE_SERIAL`: in effect, for ever.
const FROZEN_TTL: Duration = Duration::from_secs(1 << 30);

/// The inodes and open files that the kernel holds references to.
#[derive(Default)]
struct Handles {
    /// By inode number: the node, and its FUSE lookup count.
    nodes: HashMap<u64, (Node, u64)>,
    /// By file handle: the contents of each open file that has been read.
    texts: HashMap<u64, Vec<u8>>,
    /// The file handle that was given out last.
    last_handle: u64,
}

/// The FUSE file system that serves a `Procfs`.
pub struct FuseProcfs<V> {
    procfs: Procfs<V>,
    is_frozen: bool,
    host: Option<HostTasks>,
    /// When it was mounted. Every node reports this as its timestamps.
    mounted: SystemTime,
    handles: Mutex<Handles>,
}

fn errno(error: Error) -> Errno {
    Errno::from_i32(error.errno())
}

fn file_type(kind: Kind) -> FileType {
    match kind {
        Kind::File => FileType::RegularFile,
        Kind::Directory => FileType::Directory,
        Kind::Link => FileType::Symlink,
    }
}

impl<V: Tasks + SystemInfo> FuseProcfs<V> {
    pub fn new(procfs: Procfs<V>, options: Options) -> Self {
        Self {
            procfs,
            is_frozen: options.is_frozen,
            host: HostTasks::open(),
            mounted: SystemTime::now(),
            handles: Mutex::default(),
        }
    }

    /// The procfs as the thread that made `request` sees it.
    fn procfs(&self, request: &Request) -> Procfs<WithRequester<'_, V>> {
        let (uid, gid) = (request.uid().unwrap_or(0), request.gid().unwrap_or(0));
        Procfs::new(WithRequester {
            view: self.procfs.view(),
            host: self.host.as_ref(),
            tid: Tid(request.pid()),
            pid: OnceCell::new(),
            uid,
            gid,
        })
        .with_layout(self.procfs.layout())
    }

    fn handles(&self) -> MutexGuard<'_, Handles> {
        self.handles.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The node that a lookup gave this inode number to.
    fn node(&self, inode: INodeNo) -> Result<Node, Error> {
        (inode == INodeNo::ROOT)
            .then_some(Node::ROOT)
            .or_else(|| self.handles().nodes.get(&inode.0).map(|&(node, _)| node))
            .ok_or(Error::NotFound)
    }

    /// The node's attributes, with `ino` as its inode number.
    fn attributes(&self, request: &Request, node: Node, ino: INodeNo) -> Result<FileAttr, Error> {
        let (ours, time) = (self.procfs(request).attributes(node)?, self.mounted);
        let mut size = 0;
        if self.is_frozen && ours.kind == Kind::File {
            // A frozen file is read through the page cache, so it needs its true size. If reading
            // it fails, report a size above 0: the kernel sends no read for an empty file, and so
            // the caller would never see the error.
            let read = self
                .procfs(request)
                .read(node, &mut |bytes: &[u8]| size += bytes.len() as u64);
            size += u64::from(read.is_err());
        }
        Ok(FileAttr {
            ino,
            size,
            blocks: 0,
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind: file_type(ours.kind),
            perm: ours.mode,
            nlink: ours.links,
            uid: ours.uid,
            gid: ours.gid,
            rdev: 0,
            blksize: 1_024,
            flags: 0,
        })
    }

    fn contents(&self, request: &Request, inode: INodeNo) -> Result<Vec<u8>, Error> {
        let mut text = Vec::new();
        self.procfs(request)
            .read(self.node(inode)?, &mut |bytes: &[u8]| {
                text.extend_from_slice(bytes)
            })?;
        Ok(text)
    }

    /// How long the kernel may cache a node: the time for its attributes, and then the time for its
    /// directory entry. The `/proc/self` symlink can be cached in a frozen view although it points
    /// somewhere different for each requester, because the kernel still sends every `readlink`.
    fn ttls(&self, node: Node) -> [Duration; 2] {
        if self.is_frozen && node.task().is_none_or(|task| task.serial != LIVE_SERIAL) {
            [FROZEN_TTL; 2]
        } else {
            [ATTRIBUTE_TTL, Duration::ZERO]
        }
    }

    /// Counts a lookup of `node`, and returns its inode number.
    fn count_lookup(&self, node: Node) -> INodeNo {
        let nodes = &mut self.handles().nodes;
        // Inode numbers are hashes. On a collision, take the next free number.
        let inode = (node.inode()..)
            .find(|inode| nodes.get(inode).is_none_or(|&(other, _)| other == node))
            .expect("there are fewer nodes than inode numbers");
        nodes.entry(inode).or_insert((node, 0)).1 += 1;
        INodeNo(inode)
    }
}

impl<V: Tasks + SystemInfo + Send + Sync + 'static> Filesystem for FuseProcfs<V> {
    fn lookup(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let node = self
            .node(parent)
            .and_then(|parent| self.procfs(request).look_up(parent, name.as_bytes()));
        // `parent` is passed as a dummy inode number, and is overwritten below. The real one is
        // assigned last, because the lookup must be counted only if it succeeds.
        match node.and_then(|node| Ok((node, self.attributes(request, node, parent)?))) {
            Ok((node, attributes)) => reply.entry_with_ttls(
                &self.ttls(node)[0],
                &self.ttls(node)[1],
                &FileAttr {
                    ino: self.count_lookup(node),
                    ..attributes
                },
                Generation(0),
            ),
            Err(error) => reply.error(errno(error)),
        }
    }

    fn forget(&self, _: &Request, inode: INodeNo, count: u64) {
        let nodes = &mut self.handles().nodes;
        if let Some((_, left)) = nodes.get_mut(&inode.0) {
            *left = left.saturating_sub(count);
            if *left == 0 {
                nodes.remove(&inode.0);
            }
        }
    }

    fn getattr(&self, request: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        match self
            .node(inode)
            .and_then(|node| Ok((node, self.attributes(request, node, inode)?)))
        {
            Ok((node, attributes)) => reply.attr(&self.ttls(node)[0], &attributes),
            Err(error) => reply.error(errno(error)),
        }
    }

    fn readlink(&self, request: &Request, inode: INodeNo, reply: ReplyData) {
        match self.contents(request, inode) {
            Ok(target) => reply.data(&target),
            Err(error) => reply.error(errno(error)),
        }
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        // On `ENOSYS` the kernel stops sending open and release requests, and reads through its
        // page cache.
        if self.is_frozen {
            return reply.error(Errno::ENOSYS);
        }
        let mut handles = self.handles();
        handles.last_handle += 1;
        // Without direct I/O the kernel would trust the size of 0, and read nothing.
        reply.opened(
            FileHandle(handles.last_handle),
            FopenFlags::FOPEN_DIRECT_IO | FopenFlags::FOPEN_NOFLUSH,
        );
    }

    fn read(
        &self,
        request: &Request,
        inode: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        // A read at offset 0 generates the contents afresh. Other reads use the text saved for this
        // handle, if there is any. A frozen view saves none, because the kernel sends no
        // `FUSE_OPEN` for its files, which therefore have no handles of their own.
        let kept = self
            .handles()
            .texts
            .remove(&handle.0)
            .filter(|_| offset != 0);
        match kept.map_or_else(|| self.contents(request, inode), Ok) {
            Ok(text) => {
                let rest = usize::try_from(offset)
                    .ok()
                    .and_then(|offset| text.get(offset..))
                    .unwrap_or_default();
                reply.data(&rest[..rest.len().min(size as usize)]);
                if !self.is_frozen {
                    self.handles().texts.insert(handle.0, text);
                }
            }
            Err(error) => reply.error(errno(error)),
        }
    }

    fn release(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: OpenFlags,
        _: Option<LockOwner>,
        _: bool,
        reply: ReplyEmpty,
    ) {
        self.handles().texts.remove(&handle.0);
        reply.ok();
    }

    fn readdir(
        &self,
        request: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let listed = self.node(inode).and_then(|directory| {
            self.procfs(request)
                .list(directory, &mut Cursor(offset), |entry| {
                    // `add` returns true if the buffer is full.
                    !reply.add(
                        INodeNo(entry.node.inode()),
                        entry.next.0,
                        file_type(entry.node.kind()),
                        OsStr::from_bytes(entry.name),
                    )
                })
        });
        match listed {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(errno(error)),
        }
    }
}

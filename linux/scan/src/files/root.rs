//! An open procfs, and the files at its top.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use throng_procfs::{Fields, Pid, Tid};

use super::held::{HeldFile, HeldFiles, read_line};
use crate::Error;
use crate::snapshot::{Caller, TaskKey};

/// What statfs(2) gives as the type of a FUSE file system.
pub const FUSE_SUPER_MAGIC: rustix::fs::FsWord = 0x6573_5546;

/// More than Linux puts in any file that is read here. It stops the reading of an endless file in a
/// directory that only looks like a procfs.
const MAX_FILE_BYTES: usize = 64 << 20;

pub(super) const DIRECTORY: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);

/// What sort of file system the directory is on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The running kernel's procfs.
    Live,
    /// A FUSE file system. It is taken to be a procfs such as `throng-mount` serves, which lists
    /// threads in order of creation. Its directories may not have the right owners, so `status` is
    /// preferred for the effective user.
    Fuse,
    /// Ordinary files: a copy of a procfs.
    Copied,
}

/// How to know that a file has been read whole.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    /// A read that does not fill the buffer. procfs fills the buffer if it can, so a second call
    /// would be wasted.
    ShortRead,
    /// A read that returns 0.
    EmptyRead,
}

/// The root directory of a procfs.
pub(crate) struct Root {
    fd: OwnedFd,
    path: PathBuf,
    pub(super) kind: Kind,
    /// The most cores that a scan may use.
    pub cores: usize,
    /// In a series of scans, the files that stay open from one to the next.
    held: OnceLock<Arc<HeldFiles>>,
}

impl AsFd for Root {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Root {
    pub fn open(path: &Path, cores: usize) -> Result<Self, Error> {
        let failed = |errno: Errno| Error::Read {
            path: path.into(),
            source: errno.into(),
        };
        let fd = rustix::fs::open(path, DIRECTORY, Mode::empty()).map_err(failed)?;
        let kind = match rustix::fs::fstatfs(&fd).map_err(failed)?.f_type {
            rustix::fs::PROC_SUPER_MAGIC => Kind::Live,
            FUSE_SUPER_MAGIC => Kind::Fuse,
            _ => Kind::Copied,
        };
        Ok(Self {
            fd,
            path: path.into(),
            kind,
            cores,
            held: OnceLock::new(),
        })
    }

    /// Makes the rest of this scan use and add to these held files.
    pub fn hold_files_in(&self, held: Arc<HeldFiles>) {
        self.held.get_or_init(|| held);
    }

    /// Replaces `text` with the task's file `name`, which is at `path` within `directory`.
    pub(super) fn read_task_file(
        &self,
        (task, name): (TaskKey, &str),
        directory: BorrowedFd<'_>,
        path: &[u8],
        text: &mut Vec<u8>,
    ) -> Result<(), Errno> {
        if let Some(held) = self.held.get()
            && let Some(file) = HeldFile::named(name)
        {
            let open = || rustix::fs::openat(directory, path, OFlags::CLOEXEC, Mode::empty());
            return held.read((task, file), open, text);
        }
        let end = if self.is_live() {
            End::ShortRead
        } else {
            End::EmptyRead
        };
        read_file(directory, path, OFlags::empty(), end, text)
    }

    /// Replaces `text` with a live thread's `schedstat`.
    pub fn read_schedstat(&self, thread: TaskKey, text: &mut Vec<u8>) -> Result<(), Errno> {
        let open = || {
            let path = format!("{}/task/{}/schedstat", thread.pid, thread.tid);
            rustix::fs::openat(self, path, OFlags::CLOEXEC, Mode::empty())
        };
        match self.held.get() {
            Some(held) => held.read((thread, HeldFile::Schedstat), open, text),
            None => read_line(&open()?, text),
        }
    }

    /// As [`workers::count`](crate::workers::count), within the limit on cores.
    pub fn workers(&self, items: usize, per_worker: usize) -> usize {
        crate::workers::count(items, per_worker).min(self.cores)
    }

    /// Whether the tasks here are the running kernel's.
    pub fn is_live(&self) -> bool {
        self.kind == Kind::Live
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn error(&self, name: impl AsRef<Path>, source: impl Into<io::Error>) -> Error {
        Error::Read {
            path: self.path.join(name),
            source: source.into(),
        }
    }

    /// A whole file, if it can be read.
    pub fn text(&self, name: &str) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        // No watchdog covers this read, and a copied procfs could have a FIFO here.
        read_file(
            self.as_fd(),
            name,
            OFlags::NONBLOCK,
            End::EmptyRead,
            &mut text,
        )
        .ok()
        .map(|()| text)
    }

    /// Those of `fields` that this kernel has for no task, so that opening their files would be
    /// wasted: the label, if no security module gives one.
    pub fn unsupported(&self, fields: Fields) -> Fields {
        let read_label = || {
            let (name, text) = ("1/attr/current", &mut Vec::new());
            read_file(self.as_fd(), name, OFlags::empty(), End::ShortRead, text)
        };
        if fields.contains(Fields::LABEL) && self.is_live() && read_label() == Err(Errno::INVAL) {
            Fields::LABEL
        } else {
            Fields::empty()
        }
    }

    /// The calling thread's PID and TID in this procfs, if it appears there.
    pub fn own_ids(&self) -> Option<(Pid, Tid)> {
        let link = rustix::fs::readlinkat(self, "thread-self", Vec::new()).ok()?;
        let (pid, tid) = link.to_str().ok()?.split_once("/task/")?;
        self.is_live()
            .then_some((Pid(pid.parse().ok()?), Tid(tid.parse().ok()?)))
    }

    /// Whether this procfs belongs to the caller's PID namespace, so that its PIDs can be passed to
    /// system calls. `NSpid` has one ID for each namespace from the procfs's down to the caller's.
    pub fn is_callers_pid_namespace(&self) -> bool {
        self.text("self/status").is_some_and(|text| {
            let mut lines = text.split(|&byte| byte == b'\n');
            let numbers = lines.find_map(|line| line.strip_prefix(b"NSpid:"));
            numbers.is_none_or(|numbers| !numbers.trim_ascii().contains(&b'\t'))
        })
    }

    /// The calling thread and its process's threads, if they appear in this procfs.
    pub fn caller(&self) -> Option<Caller> {
        let (pid, tid) = self.own_ids()?;
        let mut threads = Vec::new();
        self.threads(pid, &mut Vec::new(), &mut threads).ok()?;
        threads.sort_unstable();
        Some(Caller { pid, tid, threads })
    }

    /// Estimates the number of tasks without listing them. `loadavg` counts the whole host's tasks,
    /// but its last PID is that of the caller's namespace. In a small container the last PID is
    /// much the lower of the two, so the estimate is their minimum.
    pub fn task_estimate(&self) -> Option<usize> {
        let text = self.text("loadavg")?;
        let (tasks, last_pid) = str::from_utf8(&text)
            .ok()?
            .split_once('/')?
            .1
            .split_once(' ')?;
        Some(usize::min(
            tasks.parse().ok()?,
            last_pid.trim().parse().ok()?,
        ))
    }
}

/// Replaces `text` with a file's contents. It allocates only when `text` must grow.
pub(super) fn read_file(
    directory: BorrowedFd<'_>,
    name: impl rustix::path::Arg,
    flags: OFlags,
    end: End,
    text: &mut Vec<u8>,
) -> Result<(), Errno> {
    let file = rustix::fs::openat(
        directory,
        name,
        flags | OFlags::CLOEXEC | OFlags::NOCTTY,
        Mode::empty(),
    )?;
    text.clear();
    while text.len() < MAX_FILE_BYTES {
        text.reserve(4096);
        match rustix::io::read(&file, rustix::buffer::spare_capacity(text)) {
            Ok(0) => return Ok(()),
            Ok(_) if end == End::ShortRead && text.len() < text.capacity() => return Ok(()),
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(errno),
        }
    }
    Err(Errno::FBIG)
}

/// Whether an error must fail the scan, because it does not mean that the task has exited or is
/// forbidden: this process has run out of descriptors or memory, a file exceeds [`MAX_FILE_BYTES`],
/// or a FUSE server has exited (`ENOTCONN`). Skipping the task would then make an incomplete
/// listing look complete.
pub(super) fn is_fatal(errno: Errno) -> bool {
    matches!(
        errno,
        Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::FBIG | Errno::NOTCONN
    )
}

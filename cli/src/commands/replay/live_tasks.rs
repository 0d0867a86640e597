//! The `/proc/PID` directories of the live tasks: the replayed command and its descendants, as
//! opposed to the tasks in the snapshot.
//!
//! A listing of `/proc` never shows them. But programs need `/proc/self`: procps to find its
//! terminal, the dynamic loader to expand `$ORIGIN`, and a shell for `/dev/fd`. So each live task's
//! directory can be looked up by PID, and its entries are symbolic links into a real procfs.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use throng_mount::LIVE_SERIAL;
use throng_mount::procfs::{Directory, Error, Extra, Kind, Sink, TaskId};
use throng_scan::{Task, Tid};

use super::host_files::REAL_PROC;

/// The entries of a live task's directory that are symbolic links in a real procfs too. Programs
/// call `readlink` on them to learn a path, so each gets the same target as the link in the real
/// procfs.
const MAGIC_LINKS: [&str; 3] = ["exe", "cwd", "root"];
/// The entries that link to the file of the same name in the real procfs.
const LINKED_FILES: &str = "stat statm status cmdline comm cgroup wchan attr auxv environ fd fdinfo io limits loginuid \
    maps mountinfo mounts net ns oom_score oom_score_adj smaps smaps_rollup uid_map gid_map";

/// Looks up live tasks in a real procfs.
pub struct LiveTasks {
    /// The root of a real procfs for the sandbox's PID namespace.
    pub real_proc: OwnedFd,
    /// The start of the range of PIDs that live tasks are given. The snapshot uses none in that
    /// range.
    pub first_tid: Tid,
}

/// The entries of a live task's directory. An entry's position here is the ID by which
/// `throng-procfs` knows it, as an [`Extra`].
fn names() -> impl Iterator<Item = &'static str> {
    MAGIC_LINKS.into_iter().chain(LINKED_FILES.split(' '))
}

impl LiveTasks {
    /// Whether `task` is a live task, and not one from the snapshot. A `TaskId` has a serial
    /// number, which normally tells apart tasks that have had the same TID. Live tasks all have
    /// [`LIVE_SERIAL`], which also tells the mount not to let the kernel keep their names and
    /// attributes cached for long.
    pub fn is_live(task: TaskId) -> bool {
        task.serial == LIVE_SERIAL
    }

    /// Calls `read` with what the real `/proc/TID/status` says of a task. Returns `None` if there
    /// is no such task.
    ///
    /// The task may be blocked in a FUSE request to this server. Reading `status` takes no lock
    /// that the task could hold meanwhile, so this cannot deadlock.
    pub fn with_status<T>(&self, tid: Tid, read: impl FnOnce(Task<'_>) -> T) -> Option<T> {
        let file = rustix::fs::openat(
            &self.real_proc,
            format!("{tid}/status"),
            OFlags::CLOEXEC,
            Mode::empty(),
        );
        let (mut text, mut task) = (Vec::with_capacity(4096), Task::default());
        File::from(file.ok()?).read_to_end(&mut text).ok()?;
        task.parse_status(&text).ok()?;
        Some(read(task))
    }

    /// The live task with this TID, if there is one.
    pub fn find(&self, tid: Tid) -> Option<TaskId> {
        (tid >= self.first_tid).then(|| {
            self.with_status(tid, |task| TaskId {
                pid: task.pid,
                tid,
                serial: LIVE_SERIAL,
            })
        })?
    }

    /// The links in a live task's `/proc/PID` or `/proc/PID/task/TID`. Any other directory has
    /// none.
    pub fn links(directory: Directory) -> Vec<(&'static str, Extra)> {
        let names = names().filter(|_| matches!(directory, Directory::Task(_)));
        names
            .zip(0..)
            .map(|(name, id)| (name, Extra::new(id, Kind::Link, 0o777)))
            .collect()
    }

    /// Writes the target of the entry with this `id`.
    pub fn read_link(
        &self,
        id: u64,
        TaskId { tid, .. }: TaskId,
        out: &mut dyn Sink,
    ) -> Result<(), Error> {
        let name = names().nth(id as usize).ok_or(Error::NotFound)?;
        if MAGIC_LINKS.contains(&name) {
            let target =
                rustix::fs::readlinkat(&self.real_proc, format!("{tid}/{name}"), Vec::new());
            out.put(
                target
                    .map_err(|errno| Error::Host(errno.raw_os_error()))?
                    .as_bytes(),
            );
        } else {
            write!(out, "/proc/{REAL_PROC}/{tid}/{name}");
        }
        Ok(())
    }
}

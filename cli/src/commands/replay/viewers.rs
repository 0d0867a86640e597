//! The real processes under `replay`.
//!
//! They are never listed. But programs need their own directories: procps for its terminal, the loader for `$ORIGIN`, and
//! a shell for `/dev/fd`. So each has one whose entries are links into a real procfs.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use throng_mount::LIVE_SERIAL;
use throng_mount::procfs::{Directory, Error, Extra, Kind, Sink, TaskId};
use throng_scan::{Task, Tid};

use super::tree::REAL_PROC;

/// Their targets are passed on, since programs read them to learn a path.
const PATHS: [&str; 3] = ["exe", "cwd", "root"];
const OTHERS: &str = "stat statm status cmdline comm cgroup wchan attr auxv environ fd fdinfo io limits loginuid \
    maps mountinfo mounts net ns oom_score oom_score_adj smaps smaps_rollup uid_map gid_map";

pub struct Viewers {
    /// That of their PID namespace.
    pub real_proc: OwnedFd,
    /// No task of the snapshot has a number between this and theirs.
    pub first: Tid,
}

fn names() -> impl Iterator<Item = &'static str> {
    PATHS.into_iter().chain(OTHERS.split(' '))
}

impl Viewers {
    pub fn has(task: TaskId) -> bool {
        task.serial == LIVE_SERIAL
    }

    /// `status` takes no lock that a viewer holds while it waits for an answer.
    pub fn with<T>(&self, tid: Tid, read: impl FnOnce(Task<'_>) -> T) -> Option<T> {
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

    pub fn find(&self, tid: Tid) -> Option<TaskId> {
        (tid >= self.first).then(|| {
            self.with(tid, |task| TaskId {
                pid: task.pid,
                tid,
                serial: LIVE_SERIAL,
            })
        })?
    }

    pub fn links(directory: Directory) -> Vec<(&'static str, Extra)> {
        let names = names().filter(|_| matches!(directory, Directory::Task(_)));
        names
            .zip(0..)
            .map(|(name, id)| (name, Extra::new(id, Kind::Link, 0o777)))
            .collect()
    }

    pub fn read_link(
        &self,
        id: u64,
        TaskId { tid, .. }: TaskId,
        out: &mut dyn Sink,
    ) -> Result<(), Error> {
        let name = names().nth(id as usize).ok_or(Error::NotFound)?;
        if PATHS.contains(&name) {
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

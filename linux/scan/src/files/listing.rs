//! Listing processes and threads.

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rustix::fs::{Access, AtFlags, Mode, RawDir, RawDirEntry, SeekFrom};
use rustix::io::Errno;
use throng_procfs::{Pid, Tid};

use super::root::{DIRECTORY, Kind, Root, is_fatal};
use super::value_of;
use crate::{Error, workers};

/// The most that a `dirent64` with a numeric name takes.
const ENTRY_BYTES: usize = 32;

/// A directory's link count, less this, is its number of subdirectories.
const DOT_ENTRIES: usize = 2;

/// Processes that one worker lists before a second is worth starting, and the PIDs it takes at once.
const LISTING_SHARE: usize = 2000;
const STRETCH: u32 = 1024;
const PID_LIMIT: u32 = 1 << 22;
/// The offset of PID 0 in a live procfs has been at least this since Linux 2.6. It is 258 today,
/// so a stretch starts with up to two PIDs of the one before, and sorting drops the repeats.
const FIRST_PID_OFFSET: u64 = 256;

/// How often to list a process whose threads keep ending.
const MOST_PASSES: usize = 4;

impl Root {
    /// Every process, by rising PID.
    pub fn processes(&self) -> Result<Vec<Pid>, Error> {
        let mut pids = Vec::new();
        let mut buffer = Vec::with_capacity(2048 * ENTRY_BYTES);
        let crowd = if self.is_live() {
            self.process_estimate()
        } else {
            0
        };
        let listed = match self.workers(crowd, LISTING_SHARE) {
            1 => self
                .reopen()
                .and_then(|root| numbers(&root, &mut buffer, |pid| pids.push(Pid(pid))).map(drop)),
            workers => self.list_in_stretches(workers).map(|all| pids = all),
        };
        listed.map_err(|errno| self.error("", errno))?;
        if pids.is_empty() && !self.has("self") && !self.has("uptime") {
            let cause = "it holds no process: is a procfs mounted there?";
            return Err(self.error("", io::Error::other(cause)));
        }
        pids.sort_unstable();
        pids.dedup();
        Ok(pids)
    }

    fn reopen(&self) -> Result<OwnedFd, Errno> {
        rustix::fs::openat(self, ".", DIRECTORY, Mode::empty())
    }

    /// Lists on several cores, which the kernel allows because an offset here is a PID plus a
    /// constant.
    fn list_in_stretches(&self, workers: usize) -> Result<Vec<Pid>, Errno> {
        let next = AtomicU32::new(0);
        let lists = workers::share(workers, || {
            let (root, mut pids) = (self.reopen()?, Vec::new());
            // Small, since all that is read past a stretch's end is wasted.
            let mut buffer = Vec::with_capacity(64 * ENTRY_BYTES);
            while let start @ ..PID_LIMIT = next.fetch_add(STRETCH, Relaxed) {
                let offset = if start == 0 {
                    0
                } else {
                    u64::from(start) + FIRST_PID_OFFSET
                };
                rustix::fs::seek(&root, SeekFrom::Start(offset))?;
                let mut entries = RawDir::new(&root, buffer.spare_capacity_mut());
                let following = loop {
                    match entries.next().transpose()?.map(|entry| number_of(&entry)) {
                        Some(Some(pid)) if pid >= start + STRETCH => break pid,
                        Some(pid) => pids.extend(pid.map(Pid)),
                        None => break PID_LIMIT,
                    }
                };
                next.fetch_max(following, Relaxed);
            }
            Ok(pids)
        });
        Ok(lists
            .into_iter()
            .collect::<Result<Vec<_>, Errno>>()?
            .concat())
    }

    /// No fewer processes than there are, found without listing them. The link count is of the
    /// whole host's.
    pub fn process_estimate(&self) -> usize {
        let on_host = rustix::fs::fstat(self).map_or(0, |stat| stat.st_nlink as usize);
        self.task_estimate()
            .map_or(on_host, |tasks| tasks.min(on_host))
    }

    /// How many processes there are, counting to about `most`.
    pub fn count_processes(&self, most: usize) -> usize {
        let Ok(root) = self.reopen() else { return 0 };
        let mut buffer = Vec::with_capacity(64 * ENTRY_BYTES);
        let mut entries = RawDir::new(&root, buffer.spare_capacity_mut());
        let mut count = 0;
        while count < most
            && let Some(Ok(entry)) = entries.next()
        {
            count += usize::from(number_of(&entry).is_some());
        }
        count
    }

    /// Those of `pids` that are processes. A thread has a directory too, though it is not listed.
    pub fn among(&self, pids: &[Pid]) -> Result<Vec<Pid>, Error> {
        if !self.is_live() {
            let mut all = self.processes()?;
            all.retain(|pid| pids.binary_search(pid).is_ok());
            return Ok(all);
        }
        let is_thread = |pid: &Pid| {
            let status = self.text(&format!("{pid}/status"));
            status.is_some_and(|text| value_of(&text, "Tgid:") != Some(pid.0))
        };
        Ok(pids.iter().copied().filter(|pid| !is_thread(pid)).collect())
    }

    fn has(&self, name: &str) -> bool {
        rustix::fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
    }

    /// How many threads a live process has; 0 if it is gone or hidden.
    pub fn thread_count(&self, pid: Pid) -> usize {
        rustix::fs::statat(self, format!("{pid}/task"), AtFlags::empty()).map_or(0, |stat| {
            (stat.st_nlink as usize).saturating_sub(DOT_ENTRIES)
        })
    }

    /// Replaces `tids` with a process's threads in the order they were created. Some may have
    /// ended, but none that lasts is missed.
    pub fn threads(
        &self,
        pid: Pid,
        buffer: &mut Vec<u8>,
        tids: &mut Vec<Tid>,
    ) -> Result<(), Error> {
        tids.clear();
        let count = if self.is_live() {
            self.thread_count(pid)
        } else {
            0
        };
        if count != 1 {
            buffer.reserve((count + count / 8 + 256) * ENTRY_BYTES);
            let name = format!("{pid}/task");
            let listed = rustix::fs::openat(self, &name, DIRECTORY, Mode::empty());
            match listed.and_then(|directory| self.list_threads(&directory, buffer, tids)) {
                Err(errno) if is_fatal(errno) => return Err(self.error(name, errno)),
                _ => {}
            }
        }
        if tids.is_empty() {
            tids.push(Tid(pid.0));
        } else if self.kind == Kind::Copied {
            tids.sort_unstable_by_key(|tid| (tid.0 != pid.0, *tid));
        }
        Ok(())
    }

    /// When the thread under its cursor ends, the kernel stops, and resumes by counting from the
    /// start, which skips as many threads as have ended. So a pass is trusted only if it came in
    /// one piece, with the right count and a living last thread; other passes are pooled.
    fn list_threads(
        &self,
        directory: &OwnedFd,
        buffer: &mut Vec<u8>,
        tids: &mut Vec<Tid>,
    ) -> Result<(), Errno> {
        let mut doubtful = Vec::new();
        for _ in 0..MOST_PASSES {
            doubtful.append(tids);
            let pieces = numbers(directory, buffer, |tid| tids.push(Tid(tid)))?;
            let is_alive = |tid: &Tid| {
                rustix::fs::accessat(directory, tid.to_string(), Access::EXISTS, AtFlags::EACCESS)
                    .is_ok()
            };
            if !self.is_live()
                || (pieces == 1
                    && rustix::fs::fstat(directory)?.st_nlink as usize == tids.len() + DOT_ENTRIES
                    && tids.last().is_some_and(is_alive))
            {
                return Ok(());
            }
            rustix::fs::seek(directory, SeekFrom::Start(0))?;
        }
        tids.append(&mut doubtful);
        let mut seen = HashSet::new();
        tids.retain(|&tid| seen.insert(tid));
        Ok(())
    }
}

/// Passes on each entry whose name is a number, and returns how many reads gave entries.
fn numbers(
    directory: &OwnedFd,
    buffer: &mut Vec<u8>,
    mut found: impl FnMut(u32),
) -> Result<usize, Errno> {
    let mut entries = RawDir::new(directory, buffer.spare_capacity_mut());
    let mut pieces = 0;
    while let Some(entry) = entries.next() {
        number_of(&entry?).into_iter().for_each(&mut found);
        pieces += usize::from(entries.is_buffer_empty());
    }
    Ok(pieces)
}

fn number_of(entry: &RawDirEntry<'_>) -> Option<u32> {
    let name = entry.file_name().to_str().ok()?;
    name.parse()
        .ok()
        .filter(|_| name.starts_with(|first| matches!(first, '1'..='9')))
}

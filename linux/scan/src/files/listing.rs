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

/// The largest size of a `dirent64` with a numeric name.
const ENTRY_BYTES: usize = 32;

/// The link count of `PID/task`, less this, is the number of threads.
const DOT_ENTRIES: usize = 2;

/// Listing uses one worker for each this many processes.
const PROCESSES_PER_WORKER: usize = 2000;
/// How many consecutive PIDs a worker takes at a time: one chunk.
const CHUNK_PIDS: u32 = 1024;
/// Linux's `PID_MAX_LIMIT`: every PID is below it.
const PID_LIMIT: u32 = 1 << 22;
/// In a live procfs, a process's directory offset is its PID plus `TGID_OFFSET`. That constant has
/// been at least 256 since Linux 2.6, and is 258 today. Seeking with the lower value misses
/// nothing, but a chunk may start with up to two PIDs of the previous chunk, which are removed as
/// duplicates.
const FIRST_PID_OFFSET: u64 = 256;

/// How many times to list the threads of a process whose threads keep exiting.
const MAX_LISTINGS: usize = 4;

impl Root {
    /// Every process, in ascending order of PID.
    pub fn processes(&self) -> Result<Vec<Pid>, Error> {
        let mut pids = Vec::new();
        let mut buffer = Vec::with_capacity(2048 * ENTRY_BYTES);
        let estimate = if self.is_live() {
            self.process_estimate()
        } else {
            0
        };
        let listed = match self.workers(estimate, PROCESSES_PER_WORKER) {
            1 => self.reopen().and_then(|root| {
                numeric_entries(&root, &mut buffer, |pid| pids.push(Pid(pid))).map(drop)
            }),
            workers => self.list_in_chunks(workers).map(|all| pids = all),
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

    /// Opens the root again, to get a descriptor with a directory offset of its own.
    fn reopen(&self) -> Result<OwnedFd, Errno> {
        rustix::fs::openat(self, ".", DIRECTORY, Mode::empty())
    }

    /// Lists the processes on several cores. Each worker can seek to its own range of PIDs, because
    /// `proc_pid_readdir` uses the PID plus a constant as the offset.
    fn list_in_chunks(&self, workers: usize) -> Result<Vec<Pid>, Errno> {
        let next = AtomicU32::new(0);
        let lists = workers::run(workers, || {
            let (root, mut pids) = (self.reopen()?, Vec::new());
            // The buffer is small, because whatever is read past the end of a chunk is wasted.
            let mut buffer = Vec::with_capacity(64 * ENTRY_BYTES);
            while let start @ ..PID_LIMIT = next.fetch_add(CHUNK_PIDS, Relaxed) {
                let offset = if start == 0 {
                    0
                } else {
                    u64::from(start) + FIRST_PID_OFFSET
                };
                rustix::fs::seek(&root, SeekFrom::Start(offset))?;
                let mut entries = RawDir::new(&root, buffer.spare_capacity_mut());
                let following = loop {
                    match entries.next().transpose()?.map(|entry| number_of(&entry)) {
                        Some(Some(pid)) if pid >= start + CHUNK_PIDS => break pid,
                        Some(pid) => pids.extend(pid.map(Pid)),
                        None => break PID_LIMIT,
                    }
                };
                // No process lies between this chunk and `following`, so no worker need look there.
                next.fetch_max(following, Relaxed);
            }
            Ok(pids)
        });
        Ok(lists
            .into_iter()
            .collect::<Result<Vec<_>, Errno>>()?
            .concat())
    }

    /// Estimates the number of processes without listing them. The estimate can be far too high,
    /// because the root's link count includes the processes of every PID namespace.
    pub fn process_estimate(&self) -> usize {
        let on_host = rustix::fs::fstat(self).map_or(0, |stat| stat.st_nlink as usize);
        self.task_estimate()
            .map_or(on_host, |tasks| tasks.min(on_host))
    }

    /// Counts the processes, and stops at `max`.
    pub fn count_processes(&self, max: usize) -> usize {
        let Ok(root) = self.reopen() else { return 0 };
        let mut buffer = Vec::with_capacity(64 * ENTRY_BYTES);
        let mut entries = RawDir::new(&root, buffer.spare_capacity_mut());
        let mut count = 0;
        while count < max
            && let Some(Ok(entry)) = entries.next()
        {
            count += usize::from(number_of(&entry).is_some());
        }
        count
    }

    /// Returns `pids`, which must be sorted, without any that is the TID of a thread other than a
    /// leader. That `/proc/N` exists does not show that N is a process, because `/proc/TID` exists
    /// for every thread, though it is not listed. A PID that belongs to no task may remain.
    pub fn processes_among(&self, pids: &[Pid]) -> Result<Vec<Pid>, Error> {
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

    /// Replaces `tids` with a process's threads in the order they were created or, in a copied
    /// procfs, leader first and then by TID. The list may include threads that have since exited,
    /// but misses none that lived throughout the call.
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
        // A single thread must be the leader, so its directory need not be listed. Otherwise make
        // room for one `getdents` call to return every thread, even if more are created meanwhile.
        if count != 1 {
            buffer.reserve((count + count / 8 + 256) * ENTRY_BYTES);
            let name = format!("{pid}/task");
            let listed = rustix::fs::openat(self, &name, DIRECTORY, Mode::empty());
            match listed.and_then(|directory| self.list_threads(&directory, buffer, tids)) {
                Err(errno) if is_fatal(errno) => return Err(self.error(name, errno)),
                _ => {}
            }
        }
        if self.is_live() || tids.is_empty() {
            put_leader_first(pid, tids);
        } else if self.kind == Kind::Copied {
            tids.sort_unstable_by_key(|tid| (tid.0 != pid.0, *tid));
        }
        Ok(())
    }

    /// Lists a `task` directory, working around a race in `proc_task_readdir`. If the thread at its
    /// cursor exits, the call stops early, and the next call finds its position by counting from
    /// the start. That skips one live thread for each thread that has exited.
    ///
    /// So a listing is trusted only if it took one `getdents` call, found the right number of
    /// threads, and its last thread is still alive. Otherwise the directory is listed again. If
    /// none of [`MAX_LISTINGS`] listings is trusted, the result is their union.
    fn list_threads(
        &self,
        directory: &OwnedFd,
        buffer: &mut Vec<u8>,
        tids: &mut Vec<Tid>,
    ) -> Result<(), Errno> {
        let mut untrusted = Vec::new();
        for _ in 0..MAX_LISTINGS {
            untrusted.append(tids);
            let calls = numeric_entries(directory, buffer, |tid| tids.push(Tid(tid)))?;
            let is_alive = |tid: &Tid| {
                rustix::fs::accessat(directory, tid.to_string(), Access::EXISTS, AtFlags::EACCESS)
                    .is_ok()
            };
            if !self.is_live()
                || (calls == 1
                    && rustix::fs::fstat(directory)?.st_nlink as usize == tids.len() + DOT_ENTRIES
                    && tids.last().is_some_and(is_alive))
            {
                return Ok(());
            }
            rustix::fs::seek(directory, SeekFrom::Start(0))?;
        }
        tids.append(&mut untrusted);
        let mut seen = HashSet::new();
        tids.retain(|&tid| seen.insert(tid));
        Ok(())
    }
}

/// Makes the leader the first of `tids`, and none of the others. A thread that calls `execve` swaps
/// TIDs with its leader (`exchange_tids`). If it does so within a `getdents` call, that call can
/// give the leader's TID twice, last, or not at all.
fn put_leader_first(pid: Pid, tids: &mut Vec<Tid>) {
    tids.retain(|tid| tid.0 != pid.0);
    tids.insert(0, Tid(pid.0));
}

/// Calls `found` for each entry whose name is a number. Returns how many `getdents` calls gave
/// entries.
fn numeric_entries(
    directory: &OwnedFd,
    buffer: &mut Vec<u8>,
    mut found: impl FnMut(u32),
) -> Result<usize, Errno> {
    let mut entries = RawDir::new(directory, buffer.spare_capacity_mut());
    let mut calls = 0;
    while let Some(entry) = entries.next() {
        number_of(&entry?).into_iter().for_each(&mut found);
        calls += usize::from(entries.is_buffer_empty());
    }
    Ok(calls)
}

/// The entry's name as a PID or TID, if it is one.
fn number_of(entry: &RawDirEntry<'_>) -> Option<u32> {
    let name = entry.file_name().to_str().ok()?;
    name.parse()
        .ok()
        .filter(|_| name.starts_with(|first| matches!(first, '1'..='9')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_that_an_exec_interrupted_has_its_leader_once_and_first() {
        for (listed, expected) in [
            (&[5, 5][..], &[5][..]),
            (&[9, 5], &[5, 9]),
            (&[9], &[5, 9]),
            (&[5, 7, 5, 3], &[5, 7, 3]),
        ] {
            let mut tids = listed.iter().copied().map(Tid).collect();
            put_leader_first(Pid(5), &mut tids);
            assert_eq!(tids, expected.iter().copied().map(Tid).collect::<Vec<_>>());
        }
    }
}

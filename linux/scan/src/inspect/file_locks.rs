//! `/proc/locks`.

use std::collections::BTreeSet;
use std::path::Path;

use throng_procfs::Pid;

use crate::source::read_file;

/// A lock on a file that a process waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileLock {
    /// The file's inode number.
    pub inode: u64,
    /// The process that took the lock. It may have exited, and left the lock to those who share its
    /// open file description. Linux names none for an OFD lock.
    pub holder: Option<Pid>,
    /// The processes that wait, where Linux names them.
    pub waiters: Vec<Pid>,
}

/// The locks that have waiters. While the kernel lists them, no file can be locked or unlocked.
pub fn file_locks() -> Vec<FileLock> {
    let text = read_file(Path::new("/proc/locks")).unwrap_or_default();
    parse(&String::from_utf8_lossy(&text))
}

/// The holder and the inode number of each POSIX lock for writing, whether or not it has waiters.
pub fn posix_write_locks() -> BTreeSet<(Pid, u64)> {
    let text = read_file(Path::new("/proc/locks")).unwrap_or_default();
    let lock = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, "POSIX", _, "WRITE", pid, file, _, _] => Some((
            Pid(pid.parse().ok()?),
            file.rsplit(':').next()?.parse().ok()?,
        )),
        _ => None,
    };
    String::from_utf8_lossy(&text)
        .lines()
        .filter_map(lock)
        .collect()
}

/// A lock's line is `1: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE 0 EOF`. A line for each waiter
/// follows, with `->` after the number.
fn parse(text: &str) -> Vec<FileLock> {
    let (mut locks, mut held) = (Vec::<FileLock>::new(), None);
    for line in text.lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let [_, second, .., pid, file, _, _] = words[..] else {
            continue;
        };
        let pid = pid.parse().ok().filter(|&pid| pid != 0).map(Pid);
        let Some(inode) = file.rsplit(':').next().and_then(|text| text.parse().ok()) else {
            continue;
        };
        if second != "->" {
            held = Some(FileLock {
                inode,
                holder: pid,
                waiters: Vec::new(),
            });
            continue;
        }
        locks.extend(held.take());
        if let Some(lock) = locks.last_mut() {
            lock.waiters.extend(pid);
        }
    }
    locks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_locks_with_waiters_are_listed_and_an_ofd_lock_has_no_holder() {
        let text = "1: POSIX  ADVISORY  WRITE 7 fe:00:11 0 EOF\n\
                    2: FLOCK  ADVISORY  WRITE 8 fe:00:12 0 EOF\n\
                    2: -> FLOCK  ADVISORY  WRITE 9 fe:00:12 0 EOF\n\
                    2:  -> FLOCK  ADVISORY  READ 10 fe:00:12 0 EOF\n\
                    3: OFDLCK ADVISORY  WRITE -1 00:1a:13 5 9\n\
                    3: -> OFDLCK ADVISORY  WRITE -1 00:1a:13 5 9\n";
        let found: Vec<_> = (parse(text).into_iter())
            .map(|lock| (lock.inode, lock.holder, lock.waiters))
            .collect();
        let flock = (12, Some(Pid(8)), vec![Pid(9), Pid(10)]);
        assert_eq!(found, [flock, (13, None, Vec::new())]);
    }
}

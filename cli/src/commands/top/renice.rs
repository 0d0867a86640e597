//! Changing the nice value of a thread, or of all the threads of a process.
//!
//! setpriority(2) takes only an ID, and no descriptor. So the process's directory in `/proc` is held
//! open, and each thread is looked up in it just before the call. That directory never shows another
//! process's threads. For the wrong task to be changed, the thread would have to be reaped and its
//! ID reused between those two system calls.

use std::collections::HashSet;
use std::io;
use std::ops::RangeInclusive;
use std::os::fd::AsFd;

use rustix::fs::{AtFlags, Dir, Mode, OFlags};
use rustix::io::Errno;
use throng_scan::{DataSource, Pid, Subject};

use super::details::TaskId;
use crate::view::origin::Origin;
use crate::view::signal::Target;

const NICE_VALUES: RangeInclusive<i32> = -20..=19;
/// A thread that starts meanwhile can inherit the old value, so the threads are listed again until
/// none is new, but at most this many times.
const MAX_LISTINGS: usize = 4;

/// Parses a nice value.
pub fn parse(text: &str) -> Result<i32, String> {
    let nice = text.parse().ok().filter(|nice| NICE_VALUES.contains(nice));
    nice.ok_or_else(|| format!("{text:?} is not a nice value, which is from -20 to 19"))
}

/// Whether the origin numbers tasks as this process's system calls do.
pub fn is_own_namespace(origin: &Origin) -> bool {
    // `NSpid` has an ID for each PID namespace from the origin's down to this process's.
    let status = origin.text("self/status").unwrap_or_default();
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:"));
    origin.own_pid() == Some(Pid(std::process::id()))
        && ids.is_none_or(|ids| ids.split_whitespace().count() == 1)
}

/// Sets the nice value of a thread, or of every thread of a process, and returns how many threads
/// that was. It fails with `ESRCH` if the task has ended. The origin must be of this process's
/// [own namespace](is_own_namespace).
pub fn set(origin: &Origin, id: TaskId, nice: i32) -> Result<usize, Errno> {
    if id.subject == Subject::Thread {
        // `/proc` has a directory for each thread too, though it does not list them.
        Target::open_if_started_at(origin, Pid(id.tid.0), id.started)?;
        return set_thread(id.tid.0, nice).map(|()| 1);
    }
    let process = Target::open_if_started_at(origin, id.pid, id.started)?;
    let (mut seen, mut changed) = (HashSet::new(), 0);
    for _ in 0..MAX_LISTINGS {
        let mut tids = threads(&process).unwrap_or_default();
        tids.retain(|&tid| seen.insert(tid));
        if tids.is_empty() {
            break;
        }
        for tid in tids {
            let found = rustix::fs::statat(&process, format!("task/{tid}"), AtFlags::empty());
            match found.and_then(|_| set_thread(tid, nice)) {
                Ok(()) => changed += 1,
                Err(Errno::NOENT | Errno::SRCH) => {}
                Err(errno) => return Err(errno),
            }
        }
    }
    Some(changed).filter(|&count| count > 0).ok_or(Errno::SRCH)
}

/// The cause of a failure of [`set`], and the way out.
pub fn explain(errno: Errno) -> String {
    match errno {
        Errno::SRCH => "it has ended".into(),
        Errno::ACCESS => "only root may lower it".into(),
        Errno::PERM => "it is not yours (run as root)".into(),
        _ => io::Error::from(errno).to_string(),
    }
}

fn threads(process: impl AsFd) -> Result<Vec<u32>, Errno> {
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    let entries = Dir::new(rustix::fs::openat(process, "task", flags, Mode::empty())?)?;
    let tids = (entries.map_while(Result::ok))
        .filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok());
    Ok(tids.collect())
}

fn set_thread(tid: u32, nice: i32) -> Result<(), Errno> {
    let tid = rustix::process::Pid::from_raw(tid.cast_signed()).ok_or(Errno::SRCH)?;
    rustix::process::setpriority_process(Some(tid), nice)
}

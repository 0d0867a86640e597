//! Running programs as an ordinary user, without timing the change of user.
//!
//! Linux keeps credentials for each thread. One thread drops root permanently, and whatever it
//! spawns is an ordinary user's from the start, with no wrapper program in between.

use std::path::Path;
use std::{panic, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{gettid, set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::report::Report;

/// The uid of `nobody`, which has a name for `ps` to look up on nearly every system.
const NOBODY: u32 = 65_534;

/// Who runs a command. In both cases an ordinary user owns the crowd.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    Root,
    User,
}

impl Caller {
    pub fn name(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::User => "user",
        }
    }

    /// Runs `body` with this caller's credentials.
    pub fn run<T: Send>(self, body: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        match self {
            Self::Root => body(),
            Self::User => as_ordinary(body),
        }
    }
}

/// Unless this process is root, removes the cases that run as root, and says so in the report.
pub fn runnable_cases<T>(
    mut cases: Vec<T>,
    caller: fn(&T) -> Caller,
    report: &mut Report,
) -> Result<Vec<T>> {
    if !geteuid().is_root() {
        let as_root = cases
            .extract_if(.., |case| caller(case) == Caller::Root)
            .count();
        ensure!(!cases.is_empty(), "every chosen case needs root");
        if as_root > 0 {
            report.left_out.push(format!(
                "the cases as root, {as_root} in all (run as root to have them)"
            ));
        }
    }
    Ok(cases)
}

/// The uid that [`as_ordinary`] runs under: the caller's own, unless that is root.
pub fn ordinary_uid() -> u32 {
    if geteuid().is_root() {
        NOBODY
    } else {
        geteuid().as_raw()
    }
}

/// Runs `body` as the ordinary user.
pub fn as_ordinary<T: Send>(body: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    if !geteuid().is_root() {
        return body();
    }
    let joined = thread::scope(|scope| {
        let worker = scope.spawn(|| (gettid(), drop_root().and_then(|()| body())));
        worker.join()
    });
    let (tid, outcome) = joined.unwrap_or_else(|payload| panic::resume_unwind(payload));
    // A joined thread lingers in `/proc` for a moment, and would add a line to the output of `ps`.
    while Path::new(&format!("/proc/self/task/{}", tid.as_raw_nonzero())).exists() {
        thread::yield_now();
    }
    outcome
}

fn drop_root() -> Result<()> {
    let (uid, gid) = (Uid::from_raw(NOBODY), Gid::from_raw(NOBODY));
    set_thread_groups(&[])
        .and_then(|()| set_thread_res_gid(gid, gid, gid))
        .and_then(|()| set_thread_res_uid(uid, uid, uid))
        .with_context(|| format!("cannot become uid {NOBODY}"))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use throng_testkit::{Need, require};

    use super::*;

    #[test]
    fn children_have_no_privilege_and_the_caller_keeps_its_own() {
        require!(Need::Root);
        let cat = || Ok(Command::new("/bin/cat").arg("/proc/self/status").output()?);
        let status = String::from_utf8(as_ordinary(cat).unwrap().stdout).unwrap();
        assert!(
            status.contains("Uid:\t65534\t65534\t65534\t65534\n"),
            "{status}"
        );
        assert!(status.contains("CapPrm:\t0000000000000000\n"), "{status}");
        assert!(geteuid().is_root());
    }
}

//! Getting the right to mount, in a way that keeps the snapshot's owners.
//!
//! procps takes a process's owner from its directory's. In a user namespace, a file's owner shows only if that number is
//! mapped. So each of the snapshot's is mapped to one of the caller's subordinate IDs, which nothing ever runs as.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::net::Shutdown;
use std::ops::Range;
use std::process::{Command, Stdio};

use rustix::process::{getegid, geteuid};
use throng_scan::Snapshot;

use crate::launch::helper::{self, HelperProcess};
use crate::view::accounts::{AccountKind, Accounts};

/// A map is written in one page.
const MAX_EXTENTS: usize = 100;
const NAMESPACES: libc::c_int = libc::CLONE_NEWNS | libc::CLONE_NEWPID;

/// The users' side of it, or the groups'.
struct Side {
    /// `uid` or `gid`.
    word: &'static str,
    own: u32,
    owners: BTreeSet<u32>,
}

pub fn unshare(flags: libc::c_int) -> io::Result<()> {
    // SAFETY: it takes no pointer, and no caller unshares the descriptor table.
    match unsafe { libc::unshare(flags) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Enters a new mount namespace, and has the next child start a PID namespace. The process must have one thread.
pub fn enter_namespaces(tasks: &Snapshot) -> Result<(), String> {
    let side = |word, own| Side {
        word,
        own,
        owners: BTreeSet::from([0]),
    };
    let mut sides = [
        side("uid", geteuid().as_raw()),
        side("gid", getegid().as_raw()),
    ];
    for task in tasks.iter() {
        sides[0].owners.insert(task.user.effective);
        sides[1].owners.insert(task.group.effective);
    }
    match unshare(NAMESPACES) {
        Err(error) if error.raw_os_error() == Some(libc::EPERM) => enter_user_namespace(&sides)
            .map_err(|error| {
                format!("user namespaces are closed: {error} (run as root, or use --mount)")
            })?,
        entered => {
            entered.map_err(|error| format!("cannot make mount and PID namespaces: {error}"))?
        }
    }
    if !sides.iter().all(Side::is_mapped) {
        crate::view::output::warn(
            "owners may be wrong, and show as 65534 or nobody: they take root, or subordinate IDs and newuidmap",
        );
    }
    Ok(())
}

fn enter_user_namespace(sides: &[Side; 2]) -> io::Result<()> {
    let pid = std::process::id();
    let commands: Vec<_> = sides.iter().filter_map(|side| side.command(pid)).collect();
    // The commands are set-user-ID, which means nothing inside.
    let mut helper = HelperProcess::start(|line| {
        if !helper::listen(&line).is_empty() {
            commands
                .into_iter()
                .for_each(|mut command| _ = command.stderr(Stdio::null()).status());
        }
    })?;
    unshare(libc::CLONE_NEWUSER)?;
    helper.line.write_all(b"now")?;
    helper.line.shutdown(Shutdown::Write)?;
    drop(helper);
    for side in sides.iter().filter(|side| side.map().is_empty()) {
        if side.word == "gid" {
            fs::write("/proc/self/setgroups", "deny")?;
        }
        fs::write(side.map_path(), format!("{0} {0} 1", side.own))?;
    }
    unshare(NAMESPACES)
}

impl Side {
    fn map_path(&self) -> String {
        format!("/proc/self/{}_map", self.word)
    }

    /// The numbers that are mapped.
    fn map(&self) -> Vec<Range<u64>> {
        let text =
            fs::read_to_string(self.map_path()).unwrap_or_else(|_| format!("0 0 {}", u32::MAX));
        let numbers: Vec<u64> = text
            .split_whitespace()
            .filter_map(|word| word.parse().ok())
            .collect();
        numbers
            .as_chunks()
            .0
            .iter()
            .map(|&[first, _, count]| first..first + count)
            .collect()
    }

    fn is_mapped(&self) -> bool {
        let map = self.map();
        self.owners
            .iter()
            .all(|&owner| map.iter().any(|run| run.contains(&owner.into())))
    }

    /// The caller's longest run of subordinate IDs.
    fn subordinates(&self) -> Option<Range<u32>> {
        let user = geteuid().as_raw();
        let names = [
            Accounts::local(AccountKind::User).name_or_id(user),
            user.to_string().into_bytes(),
        ];
        let text = fs::read_to_string(format!("/etc/sub{}", self.word)).ok()?;
        let runs = text.lines().filter_map(|line| {
            let [name, first, count] = line.split(':').collect::<Vec<_>>()[..] else {
                return None;
            };
            let first: u32 = first.parse().ok()?;
            names
                .iter()
                .any(|own| own == name.as_bytes())
                .then_some(first..first.checked_add(count.parse().ok()?)?)
        });
        runs.max_by_key(Range::len)
    }

    fn command(&self, pid: u32) -> Option<Command> {
        let extents = extents(self.own, &self.owners, self.subordinates()?);
        let mut command = Command::new(format!("new{}map", self.word));
        command.args(
            [pid]
                .iter()
                .chain(extents.as_flattened())
                .map(u32::to_string),
        );
        Some(command)
    }
}

/// A map's lines: the first number inside, the first outside, and how many. It covers as many owners as `spare` allows.
fn extents(own: u32, owners: &BTreeSet<u32>, mut spare: Range<u32>) -> Vec<[u32; 3]> {
    let owners: Vec<_> = owners
        .iter()
        .copied()
        .filter(|&owner| owner != own && owner != u32::MAX)
        .collect();
    // Owners that lie no further apart than this share a line.
    let mut steps: Vec<_> = owners.windows(2).map(|pair| pair[1] - pair[0]).collect();
    steps.sort_unstable();
    let step = steps.iter().rev().nth(MAX_EXTENTS).copied().unwrap_or(1);
    let mut extents = vec![[own, own, 1]];
    for run in owners.chunk_by(|&a, &b| b - a <= step && !(a..b).contains(&own)) {
        let count = (run[run.len() - 1] - run[0] + 1).min(spare.len() as u32);
        extents.extend((count > 0).then_some([run[0], spare.start, count]));
        spare.start += count;
    }
    extents
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn owners_share_lines_only_when_there_are_too_many_and_never_with_the_caller() {
        let few = extents(7, &[0, 1, 6, 7, 8, 3_000_000_000].into(), 1000..2000);
        assert_eq!(
            few,
            [
                [7, 7, 1],
                [0, 1000, 2],
                [6, 1002, 1],
                [8, 1003, 1],
                [3_000_000_000, 1004, 1]
            ]
        );
        let many = extents(
            7,
            &(0..500).map(|n| 2 * n).chain([90_000]).collect(),
            1000..3000,
        );
        assert_eq!(
            many,
            [[7, 7, 1], [0, 1000, 7], [8, 1007, 991], [90_000, 1998, 1]]
        );
        assert_eq!(
            extents(7, &[0, 1, 2, 9].into(), 1000..1002),
            [[7, 7, 1], [0, 1000, 2]]
        );
    }
}

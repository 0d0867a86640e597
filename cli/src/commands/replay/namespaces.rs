//! Creating the sandbox's namespaces, in a way that preserves the owners of the snapshot's tasks. A
//! task's *owners* are its effective UID and GID, which own its `/proc/PID` directory.
//!
//! Without `CAP_SYS_ADMIN`, mounting needs a new user namespace. There a file's owner shows as
//! 65534 unless its ID is mapped, and procps takes a process's user and group from the owner of its
//! `/proc/PID` directory. So each UID and GID in the snapshot is mapped to one of the caller's
//! subordinate IDs (see subuid(5)). No process ever runs with those IDs.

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

/// Roughly the maximum number of extents (lines) to put in `uid_map` or `gid_map`. The kernel takes
/// a map in a single write of less than a page.
const MAX_EXTENTS: usize = 100;
/// The namespaces that the sandbox always needs: a mount namespace and a PID namespace.
const NAMESPACES: libc::c_int = libc::CLONE_NEWNS | libc::CLONE_NEWPID;

/// The IDs of one kind, user or group, that the user namespace should map.
struct IdMap {
    /// `uid` or `gid`, as in `uid_map`, `/etc/subuid` and `newuidmap`.
    kind: &'static str,
    /// The caller's effective ID.
    own_id: u32,
    /// 0, and the effective ID of every task in the snapshot.
    owners: BTreeSet<u32>,
}

/// unshare(2), for namespace flags only.
pub fn unshare(flags: libc::c_int) -> io::Result<()> {
    // SAFETY: `unshare` takes only flags. No caller passes `CLONE_FILES`, which would make
    // descriptors that other threads open invalid in this one.
    match unsafe { libc::unshare(flags) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Enters a new mount namespace, and makes the next child PID 1 of a new PID namespace. Without the
/// privilege for that, it enters a new user namespace first. The process must be single-threaded.
pub fn enter_namespaces(tasks: &Snapshot) -> Result<(), String> {
    let id_map = |kind, own_id| IdMap {
        kind,
        own_id,
        owners: BTreeSet::from([0]),
    };
    let mut id_maps = [
        id_map("uid", geteuid().as_raw()),
        id_map("gid", getegid().as_raw()),
    ];
    for task in tasks.iter() {
        id_maps[0].owners.insert(task.user.effective);
        id_maps[1].owners.insert(task.group.effective);
    }
    match unshare(NAMESPACES) {
        Err(error) if error.raw_os_error() == Some(libc::EPERM) => enter_user_namespace(&id_maps)
            .map_err(|error| {
            format!("user namespaces are closed: {error} (run as root, or use --mount)")
        })?,
        entered => {
            entered.map_err(|error| format!("cannot make mount and PID namespaces: {error}"))?
        }
    }
    if !id_maps.iter().all(IdMap::are_owners_mapped) {
        crate::view::output::warn(
            "owners may be wrong, and show as 65534 or nobody: they take root, or subordinate IDs and newuidmap",
        );
    }
    Ok(())
}

/// Enters a new user namespace, writes its ID maps, and then creates the other namespaces.
fn enter_user_namespace(id_maps: &[IdMap; 2]) -> io::Result<()> {
    let pid = std::process::id();
    let commands: Vec<_> = id_maps
        .iter()
        .filter_map(|id_map| id_map.command(pid))
        .collect();
    // `newuidmap` and `newgidmap` are set-user-ID root, which has no effect inside the new
    // namespace. So a helper that is forked beforehand runs them from outside, once this process
    // has called `unshare` and written to the socket.
    let mut helper = HelperProcess::start(|socket| {
        if !helper::read_until_eof(&socket).is_empty() {
            commands
                .into_iter()
                .for_each(|mut command| _ = command.stderr(Stdio::null()).status());
        }
    })?;
    unshare(libc::CLONE_NEWUSER)?;
    helper.socket.write_all(b"now")?;
    helper.socket.shutdown(Shutdown::Write)?;
    // Dropping the helper waits for it to exit, and so for the maps to be written.
    drop(helper);
    // Where those programs wrote no map, map only the caller's own ID, which needs no privilege.
    for id_map in id_maps
        .iter()
        .filter(|id_map| id_map.mapped_ranges().is_empty())
    {
        if id_map.kind == "gid" {
            fs::write("/proc/self/setgroups", "deny")?;
        }
        fs::write(id_map.map_path(), format!("{0} {0} 1", id_map.own_id))?;
    }
    unshare(NAMESPACES)
}

impl IdMap {
    fn map_path(&self) -> String {
        format!("/proc/self/{}_map", self.kind)
    }

    /// The IDs that are mapped in the current user namespace. If the map cannot be read, as on a
    /// kernel without user namespaces, every ID counts as mapped.
    fn mapped_ranges(&self) -> Vec<Range<u64>> {
        let text =
            fs::read_to_string(self.map_path()).unwrap_or_else(|_| format!("0 0 {}", u32::MAX));
        let numbers: Vec<u64> = text
            .split_whitespace()
            .filter_map(|field| field.parse().ok())
            .collect();
        numbers
            .as_chunks()
            .0
            .iter()
            .map(|&[first, _, count]| first..first + count)
            .collect()
    }

    /// Whether every owner in the snapshot is mapped.
    fn are_owners_mapped(&self) -> bool {
        let mapped = self.mapped_ranges();
        self.owners
            .iter()
            .all(|&owner| mapped.iter().any(|range| range.contains(&owner.into())))
    }

    /// The caller's longest range of subordinate IDs in `/etc/subuid` or `/etc/subgid`.
    fn subordinate_ids(&self) -> Option<Range<u32>> {
        let user = geteuid().as_raw();
        let names = [
            Accounts::local(AccountKind::User).name_or_id(user),
            user.to_string().into_bytes(),
        ];
        let text = fs::read_to_string(format!("/etc/sub{}", self.kind)).ok()?;
        let ranges = text.lines().filter_map(|line| {
            let [name, first, count] = line.split(':').collect::<Vec<_>>()[..] else {
                return None;
            };
            let first: u32 = first.parse().ok()?;
            names
                .iter()
                .any(|own_name| own_name == name.as_bytes())
                .then_some(first..first.checked_add(count.parse().ok()?)?)
        });
        ranges.max_by_key(Range::len)
    }

    /// The `newuidmap` or `newgidmap` command that writes the map of process `pid`. `None` if the
    /// caller has no subordinate IDs.
    fn command(&self, pid: u32) -> Option<Command> {
        let extents = extents(self.own_id, &self.owners, self.subordinate_ids()?);
        let mut command = Command::new(format!("new{}map", self.kind));
        command.args(
            [pid]
                .iter()
                .chain(extents.as_flattened())
                .map(u32::to_string),
        );
        Some(command)
    }
}

/// The lines of an ID map, each as the first ID inside, the first ID outside, and a count. `own_id`
/// maps to itself, and as many `owners` as fit map to the subordinate IDs in `spare`.
fn extents(own_id: u32, owners: &BTreeSet<u32>, mut spare: Range<u32>) -> Vec<[u32; 3]> {
    let owners: Vec<_> = owners
        .iter()
        .copied()
        .filter(|&owner| owner != own_id && owner != u32::MAX)
        .collect();
    // Owners at most `max_gap` apart share an extent. `max_gap` is 1, unless that would make too
    // many extents.
    let mut gaps: Vec<_> = owners.windows(2).map(|pair| pair[1] - pair[0]).collect();
    gaps.sort_unstable();
    let max_gap = gaps.iter().rev().nth(MAX_EXTENTS).copied().unwrap_or(1);
    let mut extents = vec![[own_id, own_id, 1]];
    for run in owners.chunk_by(|&a, &b| b - a <= max_gap && !(a..b).contains(&own_id)) {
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
    fn distant_ids_share_an_extent_only_when_there_are_too_many_and_never_with_the_caller() {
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

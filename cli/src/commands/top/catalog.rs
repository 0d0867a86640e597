//! Every column that `top` can show, with the name that selects it and a description.

use crate::view::columns::top::{self, *};
use crate::view::columns::{Column, sources, top_only};
use crate::view::origin::Origin;

/// What the columns show. A column of `ps` that has the same source as one of these shares its line.
static DESCRIPTIONS: &[(&Column, &str)] = &[
    (&top_only::SYSTEM_CALL, "the system call that it sleeps in"),
    (
        &top_only::FUTEX,
        "the address of the futex that it waits on",
    ),
    (&top_only::PROCESS, "the name of a thread's process"),
    (&PID, "process or thread ID"),
    (&PPID, "the parent's PID"),
    (&UID, "effective user ID"),
    (&USER, "effective user"),
    (&RUID, "real user ID"),
    (&RUSER, "real user"),
    (&SUID, "saved user ID"),
    (&SUSER, "saved user"),
    (&GID, "effective group ID"),
    (&GROUP, "effective group"),
    (&PGRP, "process group"),
    (&TTY, "controlling terminal"),
    (&TPGID, "that terminal's foreground group"),
    (&SID, "session"),
    (&PRIORITY, "priority"),
    (&NICE, "nice value"),
    (&THREADS, "number of threads"),
    (&P, "the CPU that it last ran on"),
    (&CPU, "share of one CPU since the last frame"),
    (&TIME, "CPU time"),
    (&MEMORY, "resident share of the host's memory"),
    (&VIRTUAL, "size of the address space"),
    (&SWAP, "memory in swap"),
    (&RESIDENT, "resident memory"),
    (&CODE, "size of the executable's code"),
    (&DATA, "size of data and stack"),
    (&SHARED, "resident files and shared memory"),
    (&NMAJ, "major page faults"),
    (&NMIN, "minor page faults"),
    (&NDRT, "always 0"),
    (&STATE, "state"),
    (&COMMAND, "name or command line"),
    (&WCHAN, "the kernel function that it sleeps in"),
    (&FLAGS, "the kernel's PF_* flags"),
    (&CGROUPS, "cgroups"),
    (&SUPGIDS, "supplementary group IDs"),
    (&SUPGRPS, "supplementary groups"),
    (&TGID, "the PID of a thread's process"),
    (&OOMA, "adjustment to the OOM score"),
    (&OOMS, "OOM score"),
    (&ENVIRON, "environment"),
    (&VMJ, "major page faults since the last frame"),
    (&VMN, "minor page faults since the last frame"),
    (&USED, "resident and swapped memory"),
    (&NSIPC, "IPC namespace"),
    (&NSMNT, "mount namespace"),
    (&NSNET, "network namespace"),
    (&NSPID, "PID namespace"),
    (&NSUSER, "user namespace"),
    (&NSUTS, "UTS namespace"),
    (&NSCGROUP, "cgroup namespace"),
    (&NSTIME, "time namespace"),
    (&LXC, "LXC container"),
    (&RSAN, "resident anonymous memory"),
    (&RSFD, "resident pages of files"),
    (&RSLK, "locked memory"),
    (&RSSH, "resident shared memory"),
    (&CGNAME, "named cgroups"),
    (&NU, "NUMA node"),
    (&LOGID, "login user ID"),
    (&EXE, "path of the executable"),
    (&PSS, "resident memory, with shared pages divided"),
    (&PSAN, "the anonymous part of PSS"),
    (&PSFD, "the part of PSS in files"),
    (&PSSH, "the part of PSS in shared memory"),
    (&USS, "resident memory that is not shared"),
    (&IOR, "bytes read from storage"),
    (&IOROP, "calls that read"),
    (&IOW, "bytes written to storage"),
    (&IOWOP, "calls that wrote"),
    (&AGID, "autogroup"),
    (&AGNI, "the autogroup's nice value"),
    (&STARTED, "time from boot to its start"),
    (&ELAPSED, "time since its start"),
    (&CUU, "share of one CPU over its life"),
    (&CUC, "the same, with reaped children"),
    (&CLS, "scheduling class"),
    (&DOCKER, "Docker container"),
    (&NFD, "open file descriptors"),
];

/// Every column that some name selects: throng's own, then those of procps's `top`, then of `ps`.
pub fn columns() -> Vec<&'static Column> {
    let mut all: Vec<_> = top_only::all().chain(top::ALL.iter().copied()).collect();
    for (keyword, column) in Column::supported() {
        if top::find(keyword) == Some(column) && !all.contains(&column) {
            all.push(column);
        }
    }
    all
}

/// The name that selects a column in `--fields`, in `-o` and in the saved settings.
pub fn name(column: &'static Column) -> &'static str {
    let selects_it = |keyword: &&str| top::find(keyword) == Some(column);
    column.keywords().find(selects_it).unwrap_or(column.header)
}

pub fn description(column: &'static Column) -> String {
    let known = DESCRIPTIONS
        .iter()
        .find(|own| own.0.source == column.source);
    let rate = top_only::rate(column.source).map(|rate| rate.description);
    match rate.or(known.map(|own| own.1)) {
        Some(description) => description.into(),
        None => format!("as in ps -o {}", name(column)),
    }
}

/// The column that a user has named for showing.
pub fn find_to_show(name: &str) -> Result<&'static Column, String> {
    let column = top::find(name).filter(|column| *column.source != sources::NOTHING);
    column.ok_or_else(|| format!("cannot show {name:?} ({WHERE_LISTED})"))
}

/// The column that a user has named for sorting.
pub fn find_to_sort(name: &str) -> Result<&'static Column, String> {
    let column = top::find(name).filter(|column| *column.order != sources::NOTHING);
    column.ok_or_else(|| format!("cannot sort by {name:?} ({WHERE_LISTED})"))
}

const WHERE_LISTED: &str = "-O, ps L and top --help list the fields";

/// Fails for a column of throng's own that a snapshot file cannot supply.
pub fn check_not_live_only(column: &Column, origin: &Origin) -> Result<(), String> {
    let is_live_only = top_only::rate(column.source).is_some() || *column == top_only::FUTEX;
    match origin.lone_snapshot().filter(|_| is_live_only) {
        Some(file) => Err(format!(
            "{} lacks {}, which needs a live host or a recording",
            file.name(),
            column.keyword()
        )),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_column_is_selected_by_its_name_and_has_a_source_for_each_of_ps() {
        let all = columns();
        for &column in &all {
            assert!(top::find(name(column)) == Some(column), "{}", name(column));
        }
        for (keyword, _) in Column::supported() {
            assert!(all.contains(&find_to_show(keyword).unwrap()), "{keyword}");
        }
    }
}

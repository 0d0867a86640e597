//! The state of every task according to Linux's `/proc` and according to the table, in a common
//! form.

use std::collections::BTreeMap;
use std::fs;

use throng_task::{Pid, ThreadState};

use super::Mirror;

/// By TID. All IDs are in the PID namespace that the test script runs in.
pub type Listing = BTreeMap<u32, Row>;

#[derive(Debug, PartialEq)]
pub struct Row {
    /// Its TID in each namespace, from the script's inwards.
    tids: Vec<u32>,
    pid: u32,
    parent: u32,
    group: u32,
    session: u32,
    tracer: u32,
    threads: usize,
    state: char,
    /// The signals that its process has been sent, as a bit mask. It is 0 once the process has
    /// exited.
    signals: u64,
}

/// Reads the listing from `/proc`. Returns `None` if a task exited while it was being read.
pub fn of_linux() -> Option<Listing> {
    let mut files = Vec::new();
    for process in fs::read_dir("/proc").ok()?.flatten() {
        if process.file_name().to_str()?.parse::<u32>().is_ok() {
            for thread in fs::read_dir(process.path().join("task")).ok()? {
                files.push(fs::read_to_string(thread.ok()?.path().join("status")).ok()?);
            }
        }
    }
    of_status_files(&files)
}

/// Makes the listing from the `status` of every thread.
pub fn of_status_files(files: &[String]) -> Option<Listing> {
    let field = |file: &'_ str, key: &str| -> Option<String> {
        Some(
            file.lines()
                .find_map(|line| line.strip_prefix(key)?.strip_prefix(":\t"))?
                .into(),
        )
    };
    let numbers = |file: &str, key: &str| -> Option<Vec<u32>> {
        field(file, key)?
            .split('\t')
            .map(|word| word.parse().ok())
            .collect()
    };
    // This `/proc` is that of the namespace above the script's.
    let inner = |file: &str, key: &str| numbers(file, key)?.get(1).copied();
    let translate = |outer: u32| {
        let file = files
            .iter()
            .find(|file| numbers(file, "Pid") == Some(vec![outer]));
        file.and_then(|file| inner(file, "NSpid")).unwrap_or(0)
    };
    let row = |file: &String| {
        let row = Row {
            tids: numbers(file, "NSpid")?.split_off(1),
            pid: inner(file, "NStgid")?,
            parent: translate(numbers(file, "PPid")?[0]),
            group: inner(file, "NSpgid")?,
            session: inner(file, "NSsid")?,
            tracer: translate(numbers(file, "TracerPid")?[0]),
            threads: field(file, "Threads")?.parse().ok()?,
            // An init that waits for its namespace to empty is `S` or `I`, depending on the kernel.
            state: field(file, "State")?.replace('I', "S").chars().next()?,
            signals: u64::from_str_radix(&field(file, "ShdPnd")?, 16).ok()?
                & !(1 << (libc::SIGSTOP - 1)),
        };
        Some((row.tids[0], row))
    };
    files
        .iter()
        .filter(|file| inner(file, "NSpid").is_some())
        .map(row)
        .collect()
}

/// Clears the pending signals that vary from run to run or from kernel to kernel. An exiting
/// process may or may not still have its signals, and a process in `Mirror::maybe_hung_up` may or
/// may not have `SIGHUP`.
pub fn clear_unpredictable_signals(listing: &mut Listing, mirror: &Mirror) {
    for row in listing.values_mut() {
        match mirror.namespace().process(Pid(row.pid)) {
            Ok(process) if process.has_exited() => row.signals = 0,
            Ok(process) if mirror.maybe_hung_up.contains(&process.handle()) => {
                row.signals &= !(1 << (libc::SIGHUP - 1))
            }
            _ => {}
        }
    }
}

pub fn of_table(mirror: &Mirror) -> Listing {
    let namespace = mirror.namespace();
    let mut listing = Listing::new();
    for process in namespace.processes_from(Pid(0)) {
        for thread in process.threads() {
            let ancestors = std::iter::successors(Some(thread.namespace()), |inner| inner.parent());
            let mut tids: Vec<_> = ancestors
                .map(|namespace| thread.tid_in(namespace).0)
                .collect();
            tids.pop();
            tids.reverse();
            let row = Row {
                tids,
                pid: process.pid_in(namespace).0,
                parent: process.parent_pid_in(namespace).0,
                group: process.group().pgid_in(namespace).0,
                session: process.session().sid_in(namespace).0,
                tracer: thread
                    .tracer()
                    .map_or(0, |tracer| tracer.tid_in(namespace).0),
                threads: process.thread_count(),
                state: match thread.state() {
                    ThreadState::Zombie => 'Z',
                    ThreadState::Living if mirror.trapped.contains(&thread.handle()) => 't',
                    ThreadState::Living if process.is_stopped() => 'T',
                    _ => 'S',
                },
                signals: mirror.signals.get(&process.handle()).copied().unwrap_or(0),
            };
            listing.insert(row.tids[0], row);
        }
    }
    clear_unpredictable_signals(&mut listing, mirror);
    listing
}

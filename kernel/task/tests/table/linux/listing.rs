//! The state of every task according to Linux's `/proc` and according to the table, in a common
//! form.

use std::collections::BTreeMap;
use std::fs;

use throng_task::{Pid, ThreadState, Tid};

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
    /// Whether `SIGUSR1` is pending for the thread itself. It is false once the thread has exited.
    is_signalled: bool,
}

/// Reads the `status` of every thread. Returns `None` if one exited meanwhile.
pub fn status_files_of_linux() -> Option<Vec<String>> {
    let mut files = Vec::new();
    for process in fs::read_dir("/proc").ok()?.flatten() {
        if process.file_name().to_str()?.parse::<u32>().is_ok() {
            for thread in fs::read_dir(process.path().join("task")).ok()? {
                files.push(fs::read_to_string(thread.ok()?.path().join("status")).ok()?);
            }
        }
    }
    Some(files)
}

fn field<'f>(file: &'f str, key: &str) -> Option<&'f str> {
    file.split_once(&format!("\n{key}:\t"))?.1.lines().next()
}

fn numbers(file: &str, key: &str) -> Option<Vec<u32>> {
    field(file, key)?
        .split('\t')
        .map(|word| word.parse().ok())
        .collect()
}

/// Each TID of the script's namespace, after the same thread's in the namespace above, which is the one
/// that `/proc` shows.
fn tid_pairs(files: &[String]) -> impl Iterator<Item = (u32, u32)> {
    let pair = |file: &String| {
        numbers(file, "NSpid")?
            .first_chunk()
            .copied()
            .map(<[_; 2]>::into)
    };
    files.iter().filter_map(pair)
}

/// The number under which `/proc` has this thread of the script's namespace.
pub fn outer_tid(files: &[String], tid: u32) -> Option<u32> {
    tid_pairs(files).find_map(|(outer, inner)| (inner == tid).then_some(outer))
}

/// Makes the listing from the `status` of every thread.
pub fn of_status_files(files: &[String]) -> Option<Listing> {
    let inner = |file: &str, key: &str| numbers(file, key)?.get(1).copied();
    let mask = |file: &str, key: &str| u64::from_str_radix(field(file, key)?, 16).ok();
    let tids: BTreeMap<_, _> = tid_pairs(files).collect();
    let translate = |outer: u32| tids.get(&outer).copied().unwrap_or(0);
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
            signals: mask(file, "ShdPnd")? & !(1 << (libc::SIGSTOP - 1)),
            is_signalled: mask(file, "SigPnd")? & 1 << (libc::SIGUSR1 - 1) != 0,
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
    for (&tid, row) in listing {
        let thread = mirror.namespace().thread(Tid(tid));
        row.is_signalled &= thread.is_ok_and(|it| it.state() == ThreadState::Living);
        match mirror.namespace().process(Pid(row.pid)) {
            Ok(process) if process.has_exited() => row.signals = 0,
            Ok(process) if mirror.maybe_hung_up.contains(&process.handle()) => {
                row.signals &= !(1 << (libc::SIGHUP - 1))
            }
            _ => {}
        }
    }
}

/// The same without a table, for scripts in which every zombie is a whole process.
pub fn clear_signals_of_zombies(listing: &mut Listing) {
    for row in listing.values_mut().filter(|row| row.state == 'Z') {
        (row.signals, row.is_signalled) = (0, false);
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
                is_signalled: mirror.signalled.contains(thread.data()),
            };
            listing.insert(row.tids[0], row);
        }
    }
    clear_unpredictable_signals(&mut listing, mirror);
    listing
}

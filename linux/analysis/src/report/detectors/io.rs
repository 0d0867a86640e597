//! `io`: the threads that read and write much, and those that wait for storage.

use std::collections::HashMap;

use throng_scan::{Pid, State};

use super::descendants::{self, Descendants};
use super::groups::{families, largest_first, name_family, name_threads, sum};
use super::stuck::is_stalled;
use crate::delta::Counter;
use crate::report::history::{History, OpenFile, Place, Process, Thread, Usage};
use crate::report::rank::Rank;
use crate::report::thresholds::*;
use crate::report::words::{self, bytes, number, percent, text, verb};
use crate::report::{Finding, Kind};

const STORAGE: [Counter; 2] = [Counter::ReadBytes, Counter::WrittenBytes];
const CACHED: [Counter; 2] = [Counter::ReadChars, Counter::WrittenChars];

/// Parts of the names of kernel functions that wait for I/O.
const IO_FUNCTIONS: &str = "io_schedule folio_wait wait_on_page lock_page blk_ bio_ rq_qos iomap_ \
    jbd2 ext4_ xfs_ xlog_ btrfs_ nfs rpc_ fuse_ request_wait_answer balance_dirty wb_wait \
    writeback wait_on_buffer filemap_ fsync swap_read";

/// Whether a thread's time in state D is spent on I/O, and not on a lock of the kernel's or a child.
pub fn waits_for_io(history: &History, thread: &Thread) -> bool {
    let is_io = |function: &String| IO_FUNCTIONS.split(' ').any(|part| function.contains(part));
    let files = &history.owner(thread).files;
    let may_be_data = |descriptor| files.get(&descriptor).is_none_or(OpenFile::is_data);
    let in_io_call = |place: &Place| {
        place.state == State::UNINTERRUPTIBLE && place.io_descriptor().is_some_and(may_be_data)
    };
    thread.stack.iter().any(is_io)
        || thread.count(in_io_call) > 0
        || (thread.stack.is_empty() && total(&history.owner(thread).usage, STORAGE) > 0.0)
}

fn total(usage: &Usage, counters: [Counter; 2]) -> f64 {
    usage.of(counters[0]) + usage.of(counters[1])
}

/// The share of the samples in which a thread waited for I/O that went on.
fn waiting(history: &History, thread: &Thread) -> f64 {
    let samples = thread.count_in(State::UNINTERRUPTIBLE);
    let counts = samples > 1 && history.samples() > 2;
    match counts && !is_stalled(history, thread) && waits_for_io(history, thread) {
        true => history.mean(samples),
        false => 0.0,
    }
}

/// The threads of a process that wait for I/O, if they do so enough to matter.
fn waiters<'a>(history: &'a History, process: &'a Process) -> Vec<(&'a Thread, f64)> {
    let threads = largest_first(history.threads_of(process), |thread| {
        waiting(history, thread)
    });
    let does_nothing_else = |(thread, share): &(&Thread, f64)| {
        *share >= IO_ONLY_WAIT && thread.count_in(State::SLEEPING) == 0
    };
    match sum(&threads) >= IO_WAITERS || threads.iter().any(does_nothing_else) {
        true => threads,
        false => Vec::new(),
    }
}

/// What processes move, apart from what they took over from children that are judged on their own.
struct Traffic<'a> {
    history: &'a History,
    inherited: HashMap<Counter, HashMap<Pid, f64>>,
}

impl<'a> Traffic<'a> {
    fn new(history: &'a History) -> Self {
        let inherited = |counter| {
            let amounts = |child: &Process| [child.usage.before(counter), child.usage.of(counter)];
            (counter, descendants::reaped_of_listed(history, amounts))
        };
        let inherited = STORAGE.into_iter().chain(CACHED).map(inherited).collect();
        Self { history, inherited }
    }

    /// The bytes a second that it reads, and that it writes.
    fn of(&self, process: &Process, counters: [Counter; 2]) -> [f64; 2] {
        counters.map(|counter| {
            let inherited = self.inherited[&counter].get(&process.pid).unwrap_or(&0.0);
            self.history
                .rate((process.usage.of(counter) - inherited).max(0.0))
        })
    }

    /// The counters by which it does much I/O, if it does. Reads and writes that do not reach storage
    /// count only if a file is seen to be in use, since they may be of pipes, sockets or `/dev/null`.
    fn counters_for(&self, process: &Process) -> [Counter; 2] {
        let rate = |counters| self.of(process, counters).iter().sum::<f64>();
        let moved: u64 = process
            .files
            .values()
            .filter(|file| file.is_data())
            .map(|file| file.moved)
            .sum();
        let is_cached = rate(STORAGE) < STORAGE_BYTES
            && rate(CACHED) >= CACHED_BYTES
            && moved as f64 >= CACHED_BYTES / 10.0;
        if is_cached { CACHED } else { STORAGE }
    }
}

pub fn find(history: &History) -> Vec<Finding> {
    let traffic = Traffic::new(history);
    let rate = |process: &Process| {
        traffic
            .of(process, traffic.counters_for(process))
            .iter()
            .sum()
    };
    let children = descendants::by_starter(history);
    let own =
        || (history.lasting()).filter(|one| !descendants::is_one_of_many(history, &children, one));
    let mut movers = families(own(), rate);
    movers.retain(|family| sum(family) >= STORAGE_BYTES);

    let describe =
        |family: &Vec<(&Process, f64)>| of_movers(&traffic, family, children.get(&family[0].0.pid));
    let mut findings: Vec<_> = movers.iter().map(describe).collect();

    let is_mover = |process: &Process| movers.iter().flatten().any(|one| one.0.pid == process.pid);
    let others = own().filter(|process| !is_mover(process));
    let victims = families(others, |process| sum(&waiters(history, process)));
    let reaches_storage = |finding: &&mut Finding| finding.rank != Rank::Burning;
    match (findings.iter_mut().filter(reaches_storage)).max_by(|a, b| a.weight.total_cmp(&b.weight))
    {
        Some(heaviest) if !victims.is_empty() => {
            let each = victims.iter().map(|family| {
                format!(
                    "{} {}",
                    name_family(family),
                    percent(sum(family) / family.len() as f64)
                )
            });
            heaviest.rank = Rank::Io;
            heaviest
                .detail(format!("Others that wait for I/O: {}.", words::list(each)))
                .also(victims.iter().flatten().map(|one| one.0.pid));
        }
        _ => findings.extend(victims.iter().map(|family| of_waiters(&traffic, family))),
    }
    findings
}

/// `reads 1.0 MiB/s and writes 2.0 MiB/s`, without a part that is tiny.
fn reads_and_writes([read, written]: [f64; 2], subjects: usize) -> String {
    let parts = [("read", read), ("write", written)].into_iter();
    let parts = parts.filter(|(_, rate)| rate * 20.0 >= read + written && *rate > 0.0);
    let parts = parts.map(|(word, rate)| format!("{} {}/s", verb(subjects, word), bytes(rate)));
    parts.collect::<Vec<_>>().join(" and ")
}

fn family_traffic(
    traffic: &Traffic<'_>,
    family: &[(&Process, f64)],
    counters: [Counter; 2],
) -> [f64; 2] {
    let each = family.iter().map(|one| traffic.of(one.0, counters));
    each.fold([0.0; 2], |sum, one| [sum[0] + one[0], sum[1] + one[1]])
}

fn of_movers(
    traffic: &Traffic<'_>,
    family: &[(&Process, f64)],
    children: Option<&Descendants<'_>>,
) -> Finding {
    let (history, process) = (traffic.history, family[0].0);
    let counters = traffic.counters_for(process);
    let [read, written] = family_traffic(traffic, family, counters);
    let threads = family.iter().flat_map(|one| history.threads_of(one.0));
    let mut threads = largest_first(threads, |one| history.rate(total(&one.usage, counters)));
    let most = threads.first().map_or(0.0, |one| one.1);
    threads.retain(|one| one.1 * 5.0 >= most);
    let movers: Vec<_> = threads.iter().map(|one| one.0).collect();

    // A reaped child's I/O is added to its parent's.
    let children = children.filter(|found| match history.births {
        Some(_) => history.rate(found.churn.total().storage_bytes) * 2.0 >= family[0].1,
        None => found.cpu(history) > process.usage.cpu(),
    });
    let is_by_threads = children.is_none() && sum(&threads) * 2.0 >= read + written;
    let (subject, count) = match children {
        Some(found) => (
            format!(
                "The short-lived children of {process}{}",
                name_children(found)
            ),
            2,
        ),
        None if is_by_threads => (name_threads(history, &movers), movers.len()),
        None => (name_family(family), family.len()),
    };
    let waiting = family.iter().flat_map(|one| history.threads_of(one.0));
    let waiting: f64 = waiting.map(|thread| self::waiting(history, thread)).sum();
    let (rank, place) = match counters {
        STORAGE if read + written >= HEAVY_BYTES || waiting >= IO_ONLY_WAIT => (Rank::Io, ""),
        STORAGE => (Rank::Traffic, ""),
        _ => (Rank::Burning, " of files that are in memory"),
    };
    let summary = format!(
        "{subject} {}{place}.",
        reads_and_writes([read, written], count)
    );
    let mut finding = Finding::new(Kind::Io, rank, read + written, summary);
    finding.by(process);
    if is_by_threads {
        finding.by_thread(movers[0]);
    }
    let programs = children.iter().flat_map(|found| found.churn.0.values());
    let heaviest = programs.max_by(|a, b| a.storage_bytes.total_cmp(&b.storage_bytes));
    if let Some(cmdline) = heaviest.and_then(|program| program.cmdlines.keys().next()) {
        finding.detail(format!("One of them was: {}", words::command(cmdline)));
    }
    if waiting > 0.0 {
        let is_waiting = |place: &Place| place.state == State::UNINTERRUPTIBLE;
        let longest = history
            .threads_of(process)
            .max_by_key(|one| one.count(is_waiting));
        let call = longest.and_then(|one| one.usual_place(is_waiting)?.call);
        finding.detail(format!(
            "Of its threads, {} at a time wait for storage{}.",
            number(waiting),
            call.map_or(String::new(), |call| format!(", mostly in {call}"))
        ));
    }
    finding.figure("from_storage", counters == STORAGE);
    finding.explains_cpu_of.extend(
        family
            .iter()
            .map(|one| one.0.pid)
            .filter(|_| counters == CACHED),
    );
    finish(history, finding, family, [read, written], waiting)
}

/// `, above all dd,`
fn name_children(found: &Descendants<'_>) -> String {
    let counted = largest_first(found.churn.0.iter(), |(_, program)| program.storage_bytes);
    let sampled = largest_first(found.sampled.iter(), |one| total(&one.usage, STORAGE));
    let name = (counted.first().map(|one| one.0.0)).or(sampled.first().map(|one| &one.0.name));
    name.map_or(String::new(), |name| format!(", above all {},", text(name)))
}

fn of_waiters(traffic: &Traffic<'_>, family: &[(&Process, f64)]) -> Finding {
    let history = traffic.history;
    let waiters: Vec<_> = family
        .iter()
        .flat_map(|one| waiters(history, one.0))
        .collect();
    let threads: Vec<_> = waiters.iter().map(|one| one.0).collect();
    let place = threads[0].usual_place(|place| place.state == State::UNINTERRUPTIBLE);
    let call = place
        .and_then(|place| place.call)
        .map(|call| format!(", in {call}"));
    let summary = format!(
        "{} {} for I/O {} of the time{}.",
        name_threads(history, &threads),
        verb(threads.len(), "wait"),
        percent(sum(&waiters) / threads.len() as f64),
        call.unwrap_or_default()
    );
    // Kernel threads do I/O for others.
    let rank = if family[0].0.is_kernel_thread {
        Rank::Waiting
    } else {
        Rank::Io
    };
    let mut finding = Finding::new(Kind::Io, rank, sum(&waiters), summary);
    finding.by(family[0].0).by_thread(threads[0]);
    let moved = family_traffic(traffic, family, STORAGE);
    if moved != [0.0; 2] {
        let wakeups = history.rate(threads.iter().map(|one| one.wakeups()).sum());
        let (moves, waits) = (reads_and_writes(moved, 1), number(wakeups));
        finding.detail(format!("It {moves}, and waits {waits} times a second."));
    }
    finish(history, finding, family, moved, sum(&waiters))
}

/// Adds what both sorts of finding have.
fn finish(
    history: &History,
    mut finding: Finding,
    family: &[(&Process, f64)],
    [read, written]: [f64; 2],
    waiting: f64,
) -> Finding {
    let process = family[0].0;
    let waits_on = |descriptor: u32| -> usize {
        let is_on_it = |place: &Place| {
            place.state == State::UNINTERRUPTIBLE && place.io_descriptor() == Some(descriptor)
        };
        history
            .threads_of(process)
            .map(|thread| thread.count(is_on_it))
            .sum()
    };
    let files = process.files.iter().filter(|(_, file)| file.is_data());
    let use_of = |(descriptor, file): &(&u32, &OpenFile)| {
        history.rate(file.moved as f64) / (read + written).max(1.0)
            + history.mean(waits_on(**descriptor))
    };
    let mut files = largest_first(files, use_of);
    let most = files.first().map_or(0.0, |one| one.1);
    files.retain(|one| one.1 * 10.0 >= most);
    if let Some(((_, file), _)) = files.first() {
        let paths = files
            .iter()
            .map(|((_, file), _)| text(&file.target).into_owned());
        finding
            .detail(format!("Files in use: {}.", words::list(paths)))
            .figure("path", text(&file.target).into_owned());
    }
    finding
        .also(family.iter().map(|one| one.0.pid))
        .figure("read_bytes_per_second", read)
        .figure("written_bytes_per_second", written)
        .figure("mean_waiters", waiting)
        // A snapshot has no rates.
        .tool(format!(
            "throng top -H -b -n 1 --fields rbytes/s,wbytes/s -p {}",
            process.pid
        ))
        .throng(format!(
            "ps -L -o tid,stat,rbytes,wbytes,wchan:20,comm -p {}",
            process.pid
        ));

    finding
}

//! What is read after a sample, for only some tasks.

use std::collections::BTreeSet;

use throng_scan::{DataSource, Error, Fields, Pid, State, Tid, inspect};

use crate::delta::Counter;
use crate::report::history::{History, Process, Thread};
use crate::report::thresholds::{COUNT_GROWTH, DELAYED_THREAD, STORAGE_BYTES};
use crate::stuck;

/// For how many processes in each sample open files are looked up, and how many files of each.
const MAX_PROCESSES: usize = 8;
const MAX_FILES: usize = 64;
/// How many of a process's descriptors are listed to find its newest.
const MAX_DESCRIPTORS: usize = 1 << 14;

pub fn add(history: &mut History, source: &dyn DataSource) -> Result<(), Error> {
    for (tid, cpus) in affinities(history) {
        if let Some(thread) = history.thread_mut(tid) {
            thread.allowed_cpus = Some(cpus);
        }
    }
    add_stacks(history, source)?;
    for file in open_files(history) {
        if let Some(process) = history.process_mut(file.pid) {
            process.add_file(file.descriptor, file.target, file.position);
        }
    }
    add_process_fields(history, source)?;
    history.count_lock_waits();
    history.add_new_cgroups(&source.cgroup_fs());
    Ok(())
}

/// Reads the command lines that were put off because their processes may be stuck.
pub fn add_missing_cmdlines(history: &mut History, source: &dyn DataSource) -> Result<(), Error> {
    let missing = history
        .living()
        .filter(|one| !one.has_cmdline && !one.is_zombie);
    let pids = missing.map(|one| one.pid).collect();
    add_fields(history, source, Fields::CMDLINE, pids)
}

fn add_fields(
    history: &mut History,
    source: &dyn DataSource,
    fields: Fields,
    pids: Vec<Pid>,
) -> Result<(), Error> {
    if !pids.is_empty() {
        let scan = source.scan(fields | Fields::START_TIME).cores(1).pids(pids);
        scan.run()?
            .iter()
            .for_each(|task| history.add_details(&task));
    }
    Ok(())
}

/// Reads command lines and cgroups once. Whenever a process has run, counts its descriptors, and reads
/// its title if it has one.
fn add_process_fields(history: &mut History, source: &dyn DataSource) -> Result<(), Error> {
    const ONCE: Fields = Fields::CGROUP.union(Fields::DESCRIPTOR_LIMIT);
    let last = history.samples() - 1;
    let fields_for = |process: &Process| {
        if process.is_zombie || process.last_ran < last {
            None
        } else if !process.has_cmdline && !history.may_be_stuck(process) {
            Some(ONCE | Fields::CMDLINE)
        } else if process.life.first == last {
            Some(ONCE)
        } else if process.title().is_some() && !history.may_be_stuck(process) {
            Some(Fields::CMDLINE)
        } else {
            Some(Fields::empty())
        }
    };
    let wanted: Vec<_> = (history.living())
        .filter_map(|process| Some((fields_for(process)?, process.pid)))
        .collect();
    for fields in [
        ONCE | Fields::CMDLINE,
        ONCE,
        Fields::CMDLINE,
        Fields::empty(),
    ] {
        let pids = wanted.iter().filter(|one| one.0 == fields).map(|one| one.1);
        add_fields(
            history,
            source,
            fields | Fields::DESCRIPTORS,
            pids.collect(),
        )?;
    }
    Ok(())
}

/// The CPUs that the runnable and the delayed threads may use.
pub fn affinities(history: &History) -> Vec<(Tid, Vec<u32>)> {
    let least_delay = history.interval().as_nanos() as f64 * DELAYED_THREAD;
    let last = history.samples() - 1;
    let is_wanted = |thread: &&Thread| {
        let is_delayed = last > 0
            && thread.last_ran == last
            && thread.usage.of(Counter::RunDelay) >= least_delay;
        is_delayed || thread.place().state == State::RUNNING
    };
    let with_cpus = |thread: &Thread| Some((thread.tid, inspect::allowed_cpus(thread.tid)?));
    history
        .active_threads()
        .filter(is_wanted)
        .filter_map(with_cpus)
        .collect()
}

/// Reads the kernel stacks of threads in state D, unless they have not run since that was done.
fn add_stacks(history: &mut History, source: &dyn DataSource) -> Result<(), Error> {
    let last = history.samples() - 1;
    let waiting = history.active_threads().filter(|thread| {
        thread.place().state == State::UNINTERRUPTIBLE
            && (thread.last_ran == last || (thread.stack.is_empty() && thread.last_ran + 1 == last))
    });
    let pids: BTreeSet<Pid> = waiting.map(|thread| thread.pid).collect();
    if !pids.is_empty() {
        let scan = source.scan(Fields::WCHAN | Fields::KERNEL_STACK);
        let threads = stuck::scan_uninterruptible(scan.cores(1).pids(pids))?;
        threads.iter().for_each(|task| history.add_details(&task));
    }
    Ok(())
}

/// What a descriptor refers to, and its offset.
pub struct OpenFile {
    pub pid: Pid,
    pub descriptor: u32,
    pub target: Vec<u8>,
    pub position: Option<u64>,
}

/// Looks up the files that threads in state D use, the first files of the processes that move the
/// most data, and the newest of those that leak descriptors.
pub fn open_files(history: &mut History) -> Vec<OpenFile> {
    let last = history.samples() - 1;
    let mut wanted: Vec<(Pid, Vec<u32>)> = Vec::new();
    let waiting = (history.active_threads())
        .filter(|one| one.place().state == State::UNINTERRUPTIBLE)
        .filter_map(|one| Some((one.pid, vec![one.place().io_descriptor()?])));
    wanted.extend(waiting.take(MAX_FILES));

    let ran = history.active_threads().filter(|one| one.last_ran == last);
    let owners = BTreeSet::from_iter(ran.map(|one| one.owner));
    let active = || owners.iter().map(|&index| &history.processes[index]);
    let moved = |process: &Process| {
        let counters = [
            Counter::ReadChars,
            Counter::WrittenChars,
            Counter::WrittenBytes,
        ];
        history.rate(counters.map(|one| process.usage.of(one)).iter().sum())
    };
    let mut movers: Vec<_> = active().filter(|one| moved(one) >= STORAGE_BYTES).collect();
    movers.sort_by(|a, b| moved(b).total_cmp(&moved(a)));
    let movers = movers.iter().take(MAX_PROCESSES);
    wanted.extend(movers.map(|one| (one.pid, inspect::descriptors(one.pid, MAX_FILES))));

    let leaks = |process: &&Process| {
        let (first, now) = (process.descriptors.first(), process.descriptors.last());
        let has_grown = first.is_some_and(|first| now as f64 >= first as f64 + COUNT_GROWTH);
        has_grown && !process.has_newest_files
    };
    let leakers: Vec<_> = (active().filter(leaks).take(MAX_PROCESSES))
        .map(|one| {
            (
                one.pid,
                one.descriptors.last() - one.descriptors.first().unwrap_or(0),
            )
        })
        .collect();
    for (pid, growth) in leakers {
        let newest = inspect::descriptors(pid, MAX_DESCRIPTORS).into_iter().rev();
        wanted.push((pid, newest.take(MAX_FILES.min(growth as usize)).collect()));
        if let Some(process) = history.process_mut(pid) {
            process.has_newest_files = true;
        }
    }

    let look_up = |pid, descriptor| {
        Some(OpenFile {
            pid,
            descriptor,
            target: inspect::descriptor_target(pid, descriptor)?,
            position: inspect::descriptor_info(pid, descriptor).map(|info| info.position),
        })
    };
    let of_process = |(pid, descriptors): (Pid, Vec<u32>)| {
        descriptors
            .into_iter()
            .filter_map(move |one| look_up(pid, one))
    };
    wanted.into_iter().flat_map(of_process).collect()
}

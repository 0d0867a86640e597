//! The limits whose usage is counted from a scan of the processes.

use std::collections::{BTreeSet, HashMap};

use throng_scan::{Fields, Pid, Scope, State, Task};

use super::consumers::{self, Consumer, Usage};
use super::{Error, Input, Kind, Limit, Report, count_processes};
use crate::is_kernel_thread;

/// As in Linux's `alloc_pid`: once PIDs have passed this number, none below it is allocated again.
const RESERVED_PIDS: u32 = 300;

/// Adds the limits on the whole host: `pid_max` and `threads-max`.
pub fn add_host(report: &mut Report, input: Input<'_>) -> Result<(), Error> {
    let Input {
        source, processes, ..
    } = input;
    let mut counts = Usage::default();
    processes.iter().for_each(|task| counts.add_tasks(&task));
    // If PID 1 is not visible, `/proc` is mounted with `hidepid`. If it is visible but no kernel
    // thread is, this is a nested PID namespace.
    let has_hidepid = processes.get(0).is_none_or(|first| first.pid != Pid(1));
    let is_nested = !has_hidepid && !processes.iter().any(|task| is_kernel_thread(&task));
    if has_hidepid {
        report.unseen.push((
            "processes",
            "other users' processes are hidden, and so are their limits (run as root)".into(),
        ));
    } else if is_nested {
        let note = "this is a nested PID namespace: the tasks outside it count toward a user's limit too, and the \
            outer pid_max also binds (run on the host)";
        report.unseen.push(("namespace", note.into()));
    }
    // `loadavg` counts the tasks of the whole host, whichever PID namespace reads it.
    let load = source.text("loadavg").unwrap_or_default();
    let on_host = load
        .split_whitespace()
        .nth(3)
        .and_then(|tasks| tasks.split_once('/')?.1.parse::<u64>().ok());
    let on_host = on_host.unwrap_or_else(|| {
        report.note_unreadable(source, "loadavg");
        0
    });
    let on_host = on_host.max(counts.total);

    // Since Linux 6.14 each PID namespace has its own `pid_max`, and the file shows the reader's in
    // whichever procfs it is read.
    let has_pid_max_for_each_namespace = input.release >= [6, 14];
    let is_pid_max_hidden =
        has_pid_max_for_each_namespace && input.namespaces.is_other_pid_namespace;
    if is_pid_max_hidden {
        let note = "the pid_max of these tasks: the kernel shows only that of the reader's own PID namespace (run in theirs, as with --pid=host)";
        report.unseen.push(("pid_max", note.into()));
    }

    let mut add = |kind, setting: &str, used: &dyn Fn(u64) -> Result<u64, Error>| {
        if let Some(max) = report.setting(source, &format!("sys/kernel/{setting}"), 0) {
            report.limits.push(Limit {
                consumers: counts.largest(),
                ..Limit::new(kind, used(max)?, max, format!("sysctl kernel.{setting}"))
            });
        }
        Ok::<_, Error>(())
    };
    let used_pids = |max: u64| {
        // A `pid_max` that belongs to a nested namespace is compared with the tasks in that
        // namespace. Any other is the host's, and is compared with all the host's tasks.
        let used = if is_nested && has_pid_max_for_each_namespace {
            counts.total
        } else {
            on_host
        } + pids_without_tasks(input);
        // Free PIDs below `RESERVED_PIDS` cannot be allocated, so they count as used. Finding them
        // takes a scan of every thread, which is done only if the limit is about half used or more.
        if used.saturating_add(RESERVED_PIDS.into()) > max / 2 {
            let threads = source.scan(Fields::empty()).scope(Scope::Threads).run()?;
            let low = threads
                .iter()
                .filter(|task| task.tid.0 < RESERVED_PIDS)
                .count() as u64;
            return Ok((used + u64::from(RESERVED_PIDS))
                .saturating_sub(low)
                .min(max.max(used)));
        }
        Ok(used)
    };
    if !is_pid_max_hidden {
        add(Kind::PidMax, "pid_max", &used_pids)?;
    }
    add(Kind::ThreadsMax, "threads-max", &|_| Ok(on_host))
}

/// How many PIDs are still in use as the ID of a process group or session whose leader has been
/// reaped.
fn pids_without_tasks(input: Input<'_>) -> u64 {
    let all = input
        .processes
        .iter()
        .flat_map(|task| [task.process_group, task.session]);
    let mut numbers: BTreeSet<_> = all.filter(|&number| number != Pid(0)).collect();
    for task in input.processes.iter() {
        numbers.remove(&task.pid);
    }
    numbers.len() as u64
}

/// Adds `max_map_count` for the process with the most mappings, and for the next few if they use
/// more than half of it. Each thread's stack takes two mappings.
pub fn add_mappings(report: &mut Report, input: Input<'_>) {
    let Some(max) = report.setting(input.source, "sys/vm/max_map_count", 0) else {
        return;
    };
    let wanted = || {
        (input.processes.iter())
            .filter(|task| input.target.is_none_or(|target| target.pid == task.pid))
    };
    let consumer = |task: Task<'_>| Consumer::process(&task, task.memory.mappings.into());
    let largest = consumers::largest(
        wanted()
            .filter(|task| task.memory.mappings > 0)
            .map(consumer),
    );
    for (rank, process) in largest.into_iter().enumerate() {
        let limit = Limit {
            applies_to: process.name.clone(),
            processes: process
                .largest
                .iter()
                .map(|&(pid, _)| (pid, process.name.clone()))
                .collect(),
            ..Limit::new(
                Kind::Mappings,
                process.amount,
                max,
                "sysctl vm.max_map_count",
            )
        };
        if rank == 0 || limit.ratio() > 0.5 {
            report.limits.push(limit);
        }
    }
    let unread = wanted()
        .filter(|task| !task.fields.contains(Fields::MAPPINGS))
        .count();
    if unread > 0 {
        let note = format!(
            "the mappings of {} cannot be read (others' take root)",
            count_processes(unread)
        );
        report.unseen.push(("mappings", note));
    }
}

/// Counts the zombies, and finds their parents. A zombie counts toward every limit on tasks until
/// its parent reaps it.
pub fn add_zombies(report: &mut Report, input: Input<'_>) {
    let mut counts: HashMap<Pid, u64> = HashMap::new();
    // A main thread that has exited before the other threads also shows as a zombie, but its parent
    // cannot reap it yet.
    for task in input
        .processes
        .iter()
        .filter(|task| task.state == State::ZOMBIE && task.threads <= 1)
    {
        *counts.entry(task.parent).or_default() += 1;
        report.zombies += 1;
    }
    let parent = |task: Task<'_>| Some(Consumer::process(&task, *counts.get(&task.pid)?));
    report.zombie_parents = consumers::largest(input.processes.iter().filter_map(parent));
}

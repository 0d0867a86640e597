//! The first pass through `/proc`: list the tasks, then read each task's files, except those that
//! `Scan::first_pass_fields` leaves for the second pass.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use throng_procfs::{Fields, Pid, Subject, Task, Tid};

use crate::files::{HeldFiles, Root};
use crate::idle::Plan;
use crate::scheduler::LiveScheduler;
use crate::second_pass::{self, Request};
use crate::snapshot::{Caller, Entry, Table, TaskKey};
use crate::watchdog::Outcome;
use crate::{Error, Scan, Scope, packed, workers};

/// Listing threads uses one worker for each this many processes.
pub(crate) const PROCESSES_PER_WORKER: usize = 32;

/// The fields that `ps` shows in place of the command line for a task whose `cmdline` is empty, as
/// in `[kthreadd]` or `[sh] <defunct>`.
pub(crate) const CMDLINE_FALLBACK: Fields = Fields::NAME.union(Fields::STATE);

/// Finds the tasks of `scan`, and reads `fields` of each. Threads that have not
/// run since the `earlier` scan are copied from that scan; see [`crate::idle`].
pub(crate) fn run(
    root: &Arc<Root>,
    scan: &Scan,
    mut fields: Fields,
    caller: Option<Caller>,
    earlier: Option<&Table>,
) -> Result<Table, Error> {
    // Under `hidepid=1` every task is listed, and only a read shows whether the caller may see it.
    // So always read at least one file.
    if !fields.intersects(Fields::STAT) {
        fields |= Fields::NAME;
    }
    match earlier.filter(|_| root.is_live() && root.is_callers_pid_namespace()) {
        Some(earlier) => run_after(root, scan, fields, caller, earlier),
        None => read(root, scan, fields, caller, |task| {
            task.fields.intersects(Fields::STAT)
        }),
    }
}

/// The first pass for a scan of a series, in the procfs of the caller's own PID namespace.
fn run_after(
    root: &Arc<Root>,
    scan: &Scan,
    fields: Fields,
    caller: Option<Caller>,
    earlier: &Table,
) -> Result<Table, Error> {
    let scheduler = LiveScheduler::new(root);
    // Files are held only from the third scan, because many series end with the second. A kernel
    // without precise clocks may be gVisor, whose open files go on describing a task that has exited.
    let holds_files = earlier.idle_history.is_of_a_series() && scheduler.has_precise_clocks;
    let held = holds_files.then(|| HeldFiles::begin_scan(root)).flatten();
    if let Some(held) = &held {
        root.hold_files_in(held.clone());
    }
    let pids = list_processes(root, scan)?;
    let plan = Plan::new(root, &scheduler, &pids, (scan.scope, fields), earlier)?;
    let mut table = plan.run(root, caller)?;
    table.idle_history.held = held;
    Ok(table)
}

/// The first pass for a scan of command lines alone, as in `pgrep -f`. It reads
/// [`CMDLINE_FALLBACK`] only for tasks whose `cmdline` is empty, so most tasks cost one file
/// instead of two.
pub(crate) fn run_for_cmdlines(
    root: &Arc<Root>,
    scan: &Scan,
    caller: Option<Caller>,
) -> Result<Table, Error> {
    let mut table = read(root, scan, Fields::CMDLINE, caller, |_| true)?;
    let without = (0..table.entries.len()).filter(|&index| table.task(index).cmdline.is_empty());
    let without = without.map(|index| (index, CMDLINE_FALLBACK)).collect();
    second_pass::read_fields(&mut table, root, without)?;
    let is_visible = |index| !table.task(index).fields.is_empty();
    let seen: Vec<_> = (0..table.entries.len()).map(is_visible).collect();
    table.retain(&seen);
    Ok(table)
}

/// Lists the tasks and reads `fields` of each. `is_visible` tells from the values read whether the
/// caller may see the task; the other tasks are dropped.
fn read(
    root: &Arc<Root>,
    scan: &Scan,
    fields: Fields,
    caller: Option<Caller>,
    is_visible: impl Fn(&Task<'_>) -> bool,
) -> Result<Table, Error> {
    let pids = list_processes(root, scan)?;
    let keys = match scan.scope {
        Scope::Processes => pids.into_iter().map(TaskKey::process).collect(),
        scope => list_threads(root, &pids, scope)?,
    };

    let requests = keys.iter().map(|&key| Request { key, fields }).collect();
    let mut table = Table {
        caller,
        ..Table::default()
    };
    let outcomes = second_pass::read(&mut table, root, requests)?;

    table.entries.reserve_exact(keys.len());
    for (&key, outcome) in keys.iter().zip(outcomes) {
        let Outcome::Read(row) = outcome else {
            continue;
        };
        let mut task = Task::default();
        packed::unpack(table.arena.get(row), &mut task);
        if is_visible(&task) {
            let has_mm = task.memory.virtual_kib != 0;
            table.entries.push(Entry {
                key,
                row,
                process_row: row,
                has_mm,
            });
        }
    }
    Ok(table)
}

/// Lists the processes that `scan` asks for.
fn list_processes(root: &Root, scan: &Scan) -> Result<Vec<Pid>, Error> {
    match &scan.pids {
        Some(pids) => root.processes_among(pids),
        None => root.processes(),
    }
}

/// Lists the threads of these processes, and returns the keys of the records that `scope` calls
/// for.
fn list_threads(root: &Root, pids: &[Pid], scope: Scope) -> Result<Vec<TaskKey>, Error> {
    let next = AtomicUsize::new(0);
    let lists = workers::run(root.workers(pids.len(), PROCESSES_PER_WORKER), || {
        let (mut keys, mut tids, mut buffer) = (Vec::new(), Vec::new(), Vec::new());
        while let Some(&pid) = pids.get(next.fetch_add(1, Relaxed)) {
            root.threads(pid, &mut buffer, &mut tids)?;
            let first = keys.len();
            keys.extend(tids.iter().map(|&tid| scope.key(pid, tid)));
            if scope.repeats_leader() && tids.len() > 1 {
                keys.insert(first + 1, TaskKey::thread(pid, Tid(pid.0)));
            }
        }
        Ok(keys)
    });
    let mut keys = lists
        .into_iter()
        .collect::<Result<Vec<_>, Error>>()?
        .concat();
    keys.sort_by_key(|key| key.pid);
    Ok(keys)
}

/// Drops the threads that the calling process has started since the scan began: the scan's own
/// helpers.
pub(crate) fn drop_helpers(table: &mut Table, scope: Scope) {
    let Some(caller) = &table.caller else { return };
    let entries = &table.entries;
    let first = entries.partition_point(|entry| entry.key.pid < caller.pid);
    let end = entries.partition_point(|entry| entry.key.pid <= caller.pid);
    // If the caller was single-threaded, its leader has a thread record beside its process record
    // only because of the helpers, so that record goes too.
    let was_alone = scope.has_processes() && caller.threads.len() == 1;
    for index in (first..end).rev() {
        let TaskKey { tid, subject, .. } = table.entries[index].key;
        if caller.threads.binary_search(&tid).is_err() || (was_alone && subject == Subject::Thread)
        {
            table.entries.remove(index);
            for layer in &mut table.layers {
                layer.remove(index);
            }
        }
    }
}

//! The census through `/proc`: list the tasks, then read a file or two of each.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use throng_procfs::{Fields, Pid, Subject, Task, Tid};

use crate::details::{self, Request};
use crate::files::Root;
use crate::guard::Outcome;
use crate::idle::Idle;
use crate::snapshot::{Caller, Entry, Place, Table};
use crate::{Error, Scan, Scope, packed, workers};

/// Processes whose threads one worker lists before a second is worth starting.
const LISTING_SHARE: usize = 32;

/// What is shown of a task that has no arguments.
pub(crate) const STAND_IN: Fields = Fields::NAME.union(Fields::STATE);

pub(crate) fn take(
    root: &Arc<Root>,
    scan: &Scan,
    mut fields: Fields,
    caller: Option<Caller>,
    earlier: Option<&Table>,
) -> Result<Table, Error> {
    // Only a read shows whether the caller may see a task: `hidepid=1` lists them all.
    if !fields.intersects(Fields::STAT) {
        fields |= Fields::NAME;
    }
    let earlier =
        earlier.filter(|_| scan.scope.has_threads() && root.is_live() && root.has_own_numbers());
    let idle = Idle::find(earlier, scan.scope, fields);
    read(root, scan, fields, caller, idle, |task| {
        task.fields.intersects(Fields::STAT)
    })
}

/// Reads one file of each process that has arguments, which halves the cost of searching them.
pub(crate) fn take_arguments(
    root: &Arc<Root>,
    scan: &Scan,
    caller: Option<Caller>,
) -> Result<Table, Error> {
    let idle = Idle::find(None, scan.scope, Fields::CMDLINE);
    let mut table = read(root, scan, Fields::CMDLINE, caller, idle, |_| true)?;
    let without = (0..table.entries.len()).filter(|&index| table.task(index).cmdline.is_empty());
    let without = without.map(|index| (index, STAND_IN)).collect();
    details::correct(&mut table, root, without)?;
    let is_seen = |index| !table.task(index).fields.is_empty();
    let seen: Vec<_> = (0..table.entries.len()).map(is_seen).collect();
    table.retain(&seen);
    Ok(table)
}

fn read(
    root: &Arc<Root>,
    scan: &Scan,
    fields: Fields,
    caller: Option<Caller>,
    idle: Idle<'_>,
    is_seen: impl Fn(&Task<'_>) -> bool,
) -> Result<Table, Error> {
    let pids = match &scan.pids {
        Some(pids) => root.among(pids)?,
        None => root.processes()?,
    };
    let places = match scan.scope {
        Scope::Processes => pids.into_iter().map(Place::process).collect(),
        scope => with_threads(root, &pids, scope, &idle)?,
    };

    let requests = places
        .iter()
        .map(|&place| Request { place, fields })
        .collect();
    let mut table = Table {
        caller,
        ..Table::default()
    };
    let outcomes = details::read(&mut table, root, requests)?;

    table.entries.reserve_exact(places.len());
    for (index, (&place, outcome)) in places.iter().zip(outcomes).enumerate() {
        let Outcome::Read(row) = outcome else {
            continue;
        };
        let mut task = Task::default();
        packed::unpack(table.pages.get(row), &mut task);
        if is_seen(&task) {
            let has_memory = task.memory.virtual_kib != 0;
            table.entries.push(Entry {
                place,
                row,
                process_row: row,
                has_memory,
            });
            if places
                .get(index + 1)
                .is_none_or(|next| next.pid != place.pid)
            {
                idle.rows(place.pid, |place, row, has_memory| {
                    let row = table.pages.push(row);
                    table.entries.push(Entry {
                        place,
                        row,
                        process_row: row,
                        has_memory,
                    });
                });
            }
        }
    }
    table.memo = idle.memo;
    Ok(table)
}

fn with_threads(
    root: &Root,
    pids: &[Pid],
    scope: Scope,
    idle: &Idle<'_>,
) -> Result<Vec<Place>, Error> {
    let next = AtomicUsize::new(0);
    let lists = workers::share(root.workers(pids.len(), LISTING_SHARE), || {
        let (mut places, mut tids, mut buffer) = (Vec::new(), Vec::new(), Vec::new());
        while let Some(&pid) = pids.get(next.fetch_add(1, Relaxed)) {
            let is_idle = idle.includes(pid);
            if is_idle {
                tids.clear();
                tids.push(Tid(pid.0));
            } else {
                root.threads(pid, &mut buffer, &mut tids)?;
            }
            let first = places.len();
            places.extend(tids.iter().map(|&tid| scope.place(pid, tid)));
            if scope.repeats_leader() && (is_idle || tids.len() > 1) {
                places.insert(first + 1, Place::thread(pid, Tid(pid.0)));
            }
        }
        Ok(places)
    });
    let mut places = lists
        .into_iter()
        .collect::<Result<Vec<_>, Error>>()?
        .concat();
    places.sort_by_key(|place| place.pid);
    Ok(places)
}

/// Drops the threads that the caller's process has gained since the scan began.
pub(crate) fn drop_helpers(table: &mut Table, scope: Scope) {
    let Some(caller) = &table.caller else { return };
    let entries = &table.entries;
    let first = entries.partition_point(|entry| entry.place.pid < caller.pid);
    let end = entries.partition_point(|entry| entry.place.pid <= caller.pid);
    let was_alone = scope.has_processes() && caller.threads.len() == 1;
    for index in (first..end).rev() {
        let Place { tid, subject, .. } = table.entries[index].place;
        if caller.threads.binary_search(&tid).is_err() || (was_alone && subject == Subject::Thread)
        {
            table.entries.remove(index);
            for layer in &mut table.layers {
                layer.remove(index);
            }
        }
    }
}

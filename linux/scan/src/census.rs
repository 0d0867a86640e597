//! The census through `/proc`: list the tasks, then read a file or two of each.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use throng_procfs::{Fields, Pid, Subject, Task, Tid};

use crate::details::{self, Request};
use crate::files::Root;
use crate::guard::Outcome;
use crate::snapshot::{Caller, Entry, Place, Table};
use crate::{Error, Scan, Scope, packed, workers};

/// Processes whose threads one worker lists before a second is worth starting.
const LISTING_SHARE: usize = 32;

pub(crate) fn take(
    root: &Arc<Root>,
    scan: &Scan,
    mut fields: Fields,
    caller: Option<Caller>,
) -> Result<Table, Error> {
    let pids = match &scan.pids {
        Some(pids) => root.among(pids)?,
        None => root.processes()?,
    };
    let places = match scan.scope {
        Scope::Processes => pids.into_iter().map(Place::process).collect(),
        scope => with_threads(root, &pids, scope)?,
    };

    // Only a read shows whether the caller may see a task: `hidepid=1` lists them all.
    if !fields.intersects(Fields::STAT) {
        fields |= Fields::NAME;
    }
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
    for (place, outcome) in places.into_iter().zip(outcomes) {
        let Outcome::Read(row) = outcome else {
            continue;
        };
        let mut task = Task::default();
        packed::unpack(table.pages.get(row), &mut task);
        if task.fields.intersects(Fields::STAT) {
            let has_memory = task.memory.virtual_kib != 0;
            table.entries.push(Entry {
                place,
                row,
                process_row: row,
                has_memory,
            });
        }
    }
    Ok(table)
}

fn with_threads(root: &Root, pids: &[Pid], scope: Scope) -> Result<Vec<Place>, Error> {
    let next = AtomicUsize::new(0);
    let lists = workers::share(workers::count(pids.len(), LISTING_SHARE), || {
        let (mut places, mut tids, mut buffer) = (Vec::new(), Vec::new(), Vec::new());
        while let Some(&pid) = pids.get(next.fetch_add(1, Relaxed)) {
            root.threads(pid, &mut buffer, &mut tids)?;
            let first = places.len();
            places.extend(tids.iter().map(|&tid| scope.place(pid, tid)));
            if scope.repeats_leader(tids.len()) {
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

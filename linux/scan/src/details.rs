//! Reading fields of tasks that are already known, under the guard.

use std::sync::Arc;

use throng_procfs::{Fields, Subject, Task};

use crate::bpf::{ArgumentReader, Kernel};
use crate::files::{FileReader, Found, NEVER_BLOCKS, Root};
use crate::guard::{self, Job, Outcome};
use crate::snapshot::{Place, Table};
use crate::{Error, packed, workers};

/// The fields of an address space: one value for all of a process's threads, and none for a
/// kernel thread or a zombie.
pub(crate) const MEMORY_BACKED: Fields = Fields::RESIDENT
    .union(Fields::SHARED)
    .union(Fields::LOCKED)
    .union(Fields::SEGMENTS)
    .union(Fields::PROPORTIONAL)
    .union(Fields::CMDLINE)
    .union(Fields::ENVIRON)
    .union(Fields::EXE);

/// Requests that one worker reads before a second is worth starting.
const FILE_SHARE: usize = 48;
const BPF_SHARE: usize = 256;

#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub place: Place,
    pub fields: Fields,
}

/// Adds `fields` to every record, and drops the records of tasks that have gone.
pub(crate) fn add(
    table: &mut Table,
    root: &Arc<Root>,
    kernel: Option<&Arc<Kernel>>,
    fields: Fields,
) -> Result<(), Error> {
    let (shared, own) = (fields & MEMORY_BACKED, fields - MEMORY_BACKED);
    if !own.is_empty() {
        let all = (0..table.entries.len()).map(|index| (index, own)).collect();
        correct(table, root, all)?;
    }
    if !shared.is_empty() {
        table.memory_fields |= shared;
        let mut requests: Vec<Request> = Vec::new();
        let mut request_of = Vec::with_capacity(table.entries.len());
        for entry in &table.entries {
            let mut place = entry.place;
            if entry.has_memory
                && requests
                    .last()
                    .is_none_or(|last| last.place.pid != place.pid)
            {
                if place.tid.0 == place.pid.0 {
                    place.subject = Subject::Process;
                }
                requests.push(Request {
                    place,
                    fields: shared,
                });
            }
            request_of.push(entry.has_memory.then(|| requests.len() as u32 - 1));
        }
        let kernel = kernel.filter(|_| shared.contains(Fields::CMDLINE));
        let outcomes = read(table, root, kernel, requests)?;
        add_layer(table, &outcomes, &request_of);
    }
    Ok(())
}

/// Reads the given fields of the records at the given indices from `/proc`.
pub(crate) fn correct(
    table: &mut Table,
    root: &Arc<Root>,
    wanted: Vec<(usize, Fields)>,
) -> Result<(), Error> {
    if wanted.is_empty() {
        return Ok(());
    }
    let mut request_of = vec![None; table.entries.len()];
    let requests = wanted
        .into_iter()
        .zip(0..)
        .map(|((index, fields), request)| {
            request_of[index] = Some(request);
            Request {
                place: table.entries[index].place,
                fields,
            }
        });
    let requests = requests.collect();
    let outcomes = read(table, root, None, requests)?;
    add_layer(table, &outcomes, &request_of);
    Ok(())
}

fn add_layer(table: &mut Table, outcomes: &[Outcome], request_of: &[Option<u32>]) {
    let each = || {
        request_of
            .iter()
            .map(|request| request.map(|index| outcomes[index as usize]))
    };
    let layer = each().map(|outcome| match outcome {
        Some(Outcome::Read(row)) => Some(row),
        _ => None,
    });
    table.layers.push(layer.collect());

    if outcomes.contains(&Outcome::Gone) {
        let keep: Vec<_> = each()
            .map(|outcome| outcome != Some(Outcome::Gone))
            .collect();
        table.retain(&keep);
    }
}

/// Reads each request into a row. Of a task that is stuck, it reads what it can.
pub(crate) fn read(
    table: &mut Table,
    root: &Arc<Root>,
    kernel: Option<&Arc<Kernel>>,
    mut requests: Vec<Request>,
) -> Result<Vec<Outcome>, Error> {
    // A helper would find the caller asleep, or with every signal blocked to start it.
    let is_own = |request: &Request| {
        kernel.is_none()
            && table
                .caller
                .as_ref()
                .is_some_and(|own| own.tid == request.place.tid)
    };
    let mut own = None;
    if let Some(index) = requests.iter().position(is_own) {
        let (mut row, fields) = (Vec::new(), std::mem::take(&mut requests[index].fields));
        FileReader::new(root.clone()).read(requests[index].place, fields, &mut row)?;
        packed::finish(&mut row);
        own = Some((index, table.pages.push(&row)));
    }

    let requests = Arc::new(requests);
    let share = if kernel.is_some() {
        BPF_SHARE
    } else {
        FILE_SHARE
    };
    let job = Reads {
        root: root.clone(),
        kernel: kernel.cloned(),
        requests: requests.clone(),
        caution: Caution::None,
    };
    let mut outcomes = guard::run(job, workers::count(requests.len(), share), &mut table.pages)?;

    if let Some((index, row)) = own {
        outcomes[index] = Outcome::Read(row);
    }

    let stuck: Vec<_> = (0..outcomes.len())
        .filter(|&i| outcomes[i] == Outcome::Stuck)
        .collect();
    table
        .stuck
        .extend(stuck.iter().map(|&index| requests[index].place.pid));
    let requests = Arc::new(stuck.iter().map(|&index| requests[index]).collect());
    let job = Reads {
        root: root.clone(),
        kernel: None,
        requests,
        caution: Caution::AvoidLocks,
    };
    for (index, outcome) in stuck.into_iter().zip(guard::run(job, 1, &mut table.pages)?) {
        outcomes[index] = outcome;
    }
    Ok(outcomes)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Caution {
    None,
    AvoidLocks,
}

struct Reads {
    root: Arc<Root>,
    /// Present when arguments are to come through BPF.
    kernel: Option<Arc<Kernel>>,
    requests: Arc<Vec<Request>>,
    caution: Caution,
}

impl Job for Reads {
    type Worker = (FileReader, Option<ArgumentReader>);

    fn len(&self) -> usize {
        self.requests.len()
    }

    fn worker(&self) -> Self::Worker {
        let arguments = self
            .kernel
            .as_ref()
            .and_then(|kernel| ArgumentReader::load(kernel).ok());
        (FileReader::new(self.root.clone()), arguments)
    }

    fn read(&self, worker: &mut Self::Worker, item: usize, row: &mut Vec<u8>) -> Result<(), Error> {
        let (files, arguments) = worker;
        let Request { place, mut fields } = self.requests[item];
        if let Some(cmdline) = arguments.as_mut().and_then(|reader| reader.read(place.tid)) {
            let mut task = Task::default();
            task.cmdline = cmdline;
            packed::pack(&task, Fields::CMDLINE, row);
            fields -= Fields::CMDLINE;
        }
        if self.caution == Caution::AvoidLocks && fields.intersects(NEVER_BLOCKS) {
            // Asking for credentials has `status` supply whatever `stat` also holds.
            fields = (fields & NEVER_BLOCKS) | Fields::CREDENTIALS;
        } else if self.caution == Caution::AvoidLocks {
            fields = Fields::empty();
        }
        match files.read(place, fields, row)? {
            Found::Present => packed::finish(row),
            Found::Gone => row.clear(),
        }
        Ok(())
    }
}

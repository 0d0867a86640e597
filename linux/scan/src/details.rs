//! Reading fields of tasks that are already known, under the guard.

use std::sync::Arc;

use throng_procfs::Fields;
use throng_procfs::table::{ADDRESS_SPACE, NEVER_BLOCKS, TAKES_MMAP_LOCK};

use crate::bpf::{self, Kernel};
use crate::files::{FileReader, Found, Root};
use crate::guard::{self, Job, Outcome};
use crate::snapshot::{Place, Table};
use crate::{Error, Scope, packed};

/// Requests that one worker reads before a second is worth starting.
const SHARE: usize = 48;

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
    let (shared, own) = (fields & ADDRESS_SPACE, fields - ADDRESS_SPACE);
    if !own.is_empty() {
        let all = (0..table.entries.len()).map(|index| (index, own)).collect();
        correct(table, root, all)?;
    }
    if shared.is_empty() {
        return Ok(());
    }
    table.memory_fields |= shared;

    // The first record of each address space reads for all.
    let (mut owners, mut last) = (Vec::new(), None);
    let owner_of = table.entries.iter().zip(0..).map(|(entry, index)| {
        if entry.has_memory && last.replace(entry.place.pid) != Some(entry.place.pid) {
            owners.push(index);
        }
        entry.has_memory.then(|| owners.len() as u32 - 1)
    });
    let mut owner_of: Vec<_> = owner_of.collect();

    let mut cmdlines = Vec::new();
    if let Some(kernel) = kernel.filter(|_| shared.contains(Fields::CMDLINE)) {
        cmdlines = bpf::read_cmdlines(kernel, table, &owners, root.cores)?;
        let layer = owner_of
            .iter()
            .map(|owner| owner.and_then(|owner| cmdlines[owner as usize]));
        table.layers.push(layer.collect());
    }

    let mut requests = Vec::new();
    let request_of = owners.iter().enumerate().map(|(owner, &index)| {
        let has_cmdline = cmdlines.get(owner).is_some_and(Option::is_some);
        let fields = if has_cmdline {
            shared - Fields::CMDLINE
        } else {
            shared
        };
        (!fields.is_empty()).then(|| {
            let Place { pid, tid, .. } = table.entries[index as usize].place;
            requests.push(Request {
                place: Scope::Processes.place(pid, tid),
                fields,
            });
            requests.len() as u32 - 1
        })
    });
    let request_of: Vec<_> = request_of.collect();
    if !requests.is_empty() {
        for owner in &mut owner_of {
            *owner = owner.and_then(|owner| request_of[owner as usize]);
        }
        let outcomes = read(table, root, requests)?;
        add_layer(table, &outcomes, &owner_of);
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
    let outcomes = read(table, root, requests)?;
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
    mut requests: Vec<Request>,
) -> Result<Vec<Outcome>, Error> {
    // A helper would find the caller asleep, or with every signal blocked to start it.
    let is_own = |request: &Request| {
        table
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

    let job = Reads {
        root: root.clone(),

        requests: requests.clone(),
        caution: Caution::None,
    };
    let mut outcomes = guard::run(job, root.workers(requests.len(), SHARE), &mut table.pages)?;

    if let Some((index, row)) = own {
        outcomes[index] = Outcome::Read(row);
    }

    for caution in [Caution::AvoidMemoryLock, Caution::AvoidAllLocks] {
        let stuck: Vec<_> = (0..outcomes.len())
            .filter(|&i| outcomes[i] == Outcome::Stuck)
            .collect();
        table
            .stuck
            .extend(stuck.iter().map(|&index| requests[index].place.pid));
        let requests = Arc::new(stuck.iter().map(|&index| requests[index]).collect());
        let job = Reads {
            root: root.clone(),
            requests,
            caution,
        };
        for (index, outcome) in stuck.into_iter().zip(guard::run(job, 1, &mut table.pages)?) {
            outcomes[index] = outcome;
        }
    }
    Ok(outcomes)
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Caution {
    None,
    AvoidMemoryLock,
    AvoidAllLocks,
}

struct Reads {
    root: Arc<Root>,

    requests: Arc<Vec<Request>>,
    caution: Caution,
}

impl Job for Reads {
    type Worker = FileReader;

    fn len(&self) -> usize {
        self.requests.len()
    }

    fn worker(&self) -> Self::Worker {
        FileReader::new(self.root.clone())
    }

    fn read(&self, files: &mut FileReader, item: usize, row: &mut Vec<u8>) -> Result<(), Error> {
        let Request { place, fields } = self.requests[item];
        let fields = match self.caution {
            Caution::None => fields,
            Caution::AvoidMemoryLock => fields - TAKES_MMAP_LOCK,
            // Asking for credentials has `status` supply whatever `stat` also holds.
            Caution::AvoidAllLocks => (fields & NEVER_BLOCKS) | Fields::CREDENTIALS,
        };
        match files.read(place, fields, row)? {
            Found::Present => packed::finish(row),
            Found::Gone => row.clear(),
        }
        Ok(())
    }
}

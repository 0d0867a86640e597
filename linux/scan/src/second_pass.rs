//! The second pass: reading more fields of tasks that the first pass found.
//!
//! The first pass through `/proc` also reads its files with this module's [`read`].

use std::sync::Arc;

use throng_procfs::Fields;
use throng_procfs::table::ADDRESS_SPACE;

use crate::arena::RowId;
use crate::bpf::{self, Kernel};
use crate::files::{FileReader, Root};
use crate::hung::HungProcesses;
use crate::snapshot::{Table, TaskKey};
use crate::watchdog::Outcome;
use crate::{Error, Scope, file_job, packed};

/// The fields to read of one task.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub key: TaskKey,
    pub fields: Fields,
}

/// Adds `fields` to every record, and drops the records of tasks that have exited. If the first
/// pass used BPF (`kernel` is `Some`), it reads `/proc` only for what BPF cannot give.
pub(crate) fn add(
    table: &mut Table,
    root: &Arc<Root>,
    kernel: Option<&Arc<Kernel>>,
    mut fields: Fields,
) -> Result<(), Error> {
    table.address_space_fields |= fields & ADDRESS_SPACE;
    if let Some(kernel) = kernel {
        fields -= bpf::add_keyed_fields(kernel, table, root, fields)?;
    }
    let (per_process, per_task) = (fields & ADDRESS_SPACE, fields - ADDRESS_SPACE);
    if !per_task.is_empty() {
        let all = (0..table.entries.len())
            .map(|index| (index, per_task))
            .collect();
        read_fields(table, root, all)?;
    }
    if per_process.is_empty() {
        return Ok(());
    }

    // The fields of an address space are read once for each process, through the first of its
    // records that has an address space: the "owner". `owners` has the indices of those records,
    // and `owner_of` maps each record to an index in `owners`.
    let (mut owners, mut last) = (Vec::new(), None);
    let owner_of = table.entries.iter().zip(0..).map(|(entry, index)| {
        if entry.has_mm && last.replace(entry.key.pid) != Some(entry.key.pid) {
            owners.push(index);
        }
        entry.has_mm.then(|| owners.len() as u32 - 1)
    });
    let mut owner_of: Vec<_> = owner_of.collect();

    let mut cmdlines = Vec::new();
    if let Some(kernel) = kernel.filter(|_| per_process.contains(Fields::CMDLINE)) {
        cmdlines = cmdlines_through_bpf(kernel, table, root, &owners)?;
        let layer = owner_of
            .iter()
            .map(|owner| owner.and_then(|owner| cmdlines[owner as usize]));
        table.layers.push(layer.collect());
    }

    // What BPF did not supply is read from `/proc`. `request_of` maps each owner to its request.
    let mut requests = Vec::new();
    let request_of = owners.iter().enumerate().map(|(owner, &index)| {
        let has_cmdline = cmdlines.get(owner).is_some_and(Option::is_some);
        let fields = if has_cmdline {
            per_process - Fields::CMDLINE
        } else {
            per_process
        };
        (!fields.is_empty()).then(|| {
            let TaskKey { pid, tid, .. } = table.entries[index as usize].key;
            requests.push(Request {
                key: Scope::Processes.key(pid, tid),
                fields,
            });
            requests.len() as u32 - 1
        })
    });
    let request_of: Vec<_> = request_of.collect();
    if !requests.is_empty() {
        // From here on, `owner_of` maps each record to its owner's request.
        for owner in &mut owner_of {
            *owner = owner.and_then(|owner| request_of[owner as usize]);
        }
        let outcomes = read(table, root, requests)?;
        add_layer(table, &outcomes, &owner_of);
    }
    Ok(())
}

/// Reads through BPF the command lines of the records at `indices`, except those whose `cmdline` is
/// known to hang: BPF could wait for the same page.
fn cmdlines_through_bpf(
    kernel: &Arc<Kernel>,
    table: &mut Table,
    root: &Root,
    indices: &[u32],
) -> Result<Vec<Option<RowId>>, Error> {
    let hung = HungProcesses::find(root);
    if hung.is_empty() {
        return bpf::read_cmdlines(kernel, table, indices, root);
    }
    let is_safe = |&index: &u32| {
        let pid = table.entries[index as usize].key.pid;
        hung.instead_of(pid, Fields::CMDLINE).is_none()
    };
    let (places, safe): (Vec<usize>, Vec<u32>) = (indices.iter().enumerate())
        .filter(|(_, index)| is_safe(index))
        .unzip();
    let mut all = vec![None; indices.len()];
    let rows = bpf::read_cmdlines(kernel, table, &safe, root)?;
    for (place, row) in places.into_iter().zip(rows) {
        all[place] = row;
    }
    Ok(all)
}

/// Reads fields of some records from `/proc`. `wanted` has each record's index and its fields. The
/// values replace any that the record had.
pub(crate) fn read_fields(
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
                key: table.entries[index].key,
                fields,
            }
        });
    let requests = requests.collect();
    let outcomes = read(table, root, requests)?;
    add_layer(table, &outcomes, &request_of);
    Ok(())
}

/// Adds the rows that were read as a new layer, and drops the records of tasks that have exited.
/// `request_of` maps each record to its index in `outcomes`.
fn add_layer(table: &mut Table, outcomes: &[Outcome], request_of: &[Option<u32>]) {
    let layer = table.layers.len();
    table.layers.push(vec![None; table.entries.len()]);
    let placed = (request_of.iter().zip(0..))
        .filter_map(|(&request, record)| Some(((layer, record), outcomes[request? as usize])));
    let gone = fill_layers(table, placed);
    table.remove(&gone);
}

/// Puts each row that was read in its place, which is the indices of a layer and of a record.
/// Returns the records of the tasks that have exited.
pub(crate) fn fill_layers(
    table: &mut Table,
    outcomes: impl Iterator<Item = ((usize, u32), Outcome)>,
) -> Vec<u32> {
    let mut gone = Vec::new();
    for ((layer, record), outcome) in outcomes {
        match outcome {
            Outcome::Read(row) => table.layers[layer][record as usize] = Some(row),
            Outcome::Gone => gone.push(record),
            Outcome::Stuck => {}
        }
    }
    gone
}

/// Reads each request into a row. If one of a process's files hangs, or hung in an earlier scan and
/// has not returned, its rows lack that file and the others that wait for the same lock, and it is
/// added to `table.stuck`.
pub(crate) fn read(
    table: &mut Table,
    root: &Arc<Root>,
    mut requests: Vec<Request>,
) -> Result<Vec<Outcome>, Error> {
    // The calling thread reads the `/proc` files that describe itself. A helper would find the
    // calling thread asleep, or with all signals blocked by `pthread_create`.
    let is_own = |request: &Request| {
        table
            .caller
            .as_ref()
            .is_some_and(|own| own.tid == request.key.tid)
    };
    let mut own = None;
    if let Some(index) = requests.iter().position(is_own) {
        let (mut row, fields) = (Vec::new(), std::mem::take(&mut requests[index].fields));
        FileReader::new(root.clone()).read(requests[index].key, fields, &mut row)?;
        packed::finish(&mut row);
        own = Some((index, table.arena.push(&row)));
    }

    let mut outcomes = file_job::run(table, root, requests)?;
    if let Some((index, row)) = own {
        outcomes[index] = Outcome::Read(row);
    }
    Ok(outcomes)
}

//! The fields that are text, which the walk does not copy.
//!
//! For each of them the walk records a *key*: the address of the kernel object that the text is
//! made from, such as the task's `css_set` for its cgroups. Tasks with equal keys have equal text,
//! and thousands of tasks have few keys. So the text is found once for each key: a wait channel
//! with [`super::symbols`], and the others by reading `/proc` for some of the key's tasks.

use std::collections::HashMap;
use std::sync::Arc;

use throng_procfs::{Fields, Subject, Task, Tid};

use super::kernel::Kernel;
use super::lock;
use crate::arena::RowId;
use crate::files::Root;
use crate::second_pass::{self, Request};
use crate::snapshot::{RowFormat, Table};
use crate::{Error, packed};

/// How many pairs of a key's tasks are tried, before every one of its tasks is read.
const MAX_PAIRS: usize = 3;

/// The records that have one key for one field.
struct Group {
    field: Fields,
    key: [u64; 2],
    /// The indices of those that have no text yet.
    records: Vec<u32>,
    /// The index in `layers` of the field's layer.
    layer: usize,
}

/// Adds to every record those of `fields` whose keys the walk recorded, and returns them.
pub(crate) fn add(
    kernel: &Kernel,
    table: &mut Table,
    root: &Arc<Root>,
    fields: Fields,
) -> Result<Fields, Error> {
    add_where(kernel, table, root, fields, |_, _, _| true)
}

/// As [`add`], but a record gets a field only if `is_wanted` says so for its TID and subject.
pub(super) fn add_where(
    kernel: &Kernel,
    table: &mut Table,
    root: &Arc<Root>,
    fields: Fields,
    is_wanted: impl Fn(Tid, Subject, Fields) -> bool,
) -> Result<Fields, Error> {
    let RowFormat::Bpf(layout) = &table.row_format else {
        return Ok(Fields::empty());
    };
    let fields = fields & layout.keyed;
    let mut groups = Vec::new();
    for field in fields {
        let keys = table.entries.iter().map(|entry| {
            let rows = [entry.row, entry.process_row].map(|row| table.arena.get(row));
            (layout.key(field, rows)).filter(|_| is_wanted(entry.key.tid, entry.key.subject, field))
        });
        add_groups(&mut groups, field, table.layers.len(), keys);
        table.layers.push(vec![None; table.entries.len()]);
    }

    let mut symbols = lock(&kernel.symbols);
    let mut unnamed = Vec::new();
    for mut group in groups.extract_if(.., |group| group.field == Fields::WCHAN) {
        if let Ok(name) = symbols.name(kernel, group.key[0]) {
            let (mut task, mut row) = (Task::default(), Vec::new());
            task.wchan = name;
            packed::pack(&task, Fields::WCHAN, &mut row);
            packed::finish(&mut row);
            let row = table.arena.push(&row);
            group.share(table, row);
        }
        unnamed.push(group);
    }
    drop(symbols);

    // A task can exit, or change its key, between the walk and the reading of its file. Its text
    // must then not be given to the others. So the text is shared only if two tasks agree on it,
    // and both have the key just before and just after their files are read.
    let mut gone = Vec::new();
    for _ in 0..MAX_PAIRS {
        if groups.is_empty() {
            break;
        }
        let pairs: Vec<_> = groups.iter_mut().map(|all| all.take_pair(table)).collect();
        let mut can_share: Vec<_> = groups.iter().map(|rest| !rest.records.is_empty()).collect();
        confirm_keys(kernel, table, &pairs, &mut can_share);
        gone.extend(read(table, root, &pairs)?);
        confirm_keys(kernel, table, &pairs, &mut can_share);
        for ((group, pair), can_share) in groups.iter_mut().zip(&pairs).zip(can_share) {
            let row = |record: u32| table.layers[pair.layer][record as usize];
            if can_share
                && let [first, second] = pair.records[..]
                && let Some((first, second)) = row(first).zip(row(second))
                && is_same(table, first, second)
            {
                group.share(table, first);
            }
        }
        groups.retain(|group| !group.records.is_empty());
    }
    // A wait channel changes too often to be shared through `/proc`.
    groups.append(&mut unnamed);
    gone.extend(read(table, root, &groups)?);
    table.remove(&gone);
    Ok(fields)
}

/// Adds a group for each distinct key among `keys`, which has one element for each record. A record
/// without a key is in no group.
fn add_groups(
    groups: &mut Vec<Group>,
    field: Fields,
    layer: usize,
    keys: impl Iterator<Item = Option<[u64; 2]>>,
) {
    let (mut group_of, mut last) = (HashMap::new(), None);
    for (key, record) in keys.zip(0..) {
        let Some(key) = key else { continue };
        // Consecutive records mostly have the same key, which saves hashing it.
        let index = match last {
            Some((last_key, index)) if last_key == key => index,
            _ => *group_of.entry(key).or_insert_with(|| {
                groups.push(Group {
                    field,
                    key,
                    records: Vec::new(),
                    layer,
                });
                groups.len() - 1
            }),
        };
        last = Some((key, index));
        groups[index].records.push(record);
    }
}

impl Group {
    /// Moves up to two records into a group of their own: the first, and one of another process if
    /// possible. The search starts in the middle, since the newest tasks are the likeliest to exit.
    fn take_pair(&mut self, table: &Table) -> Self {
        let mut records = vec![self.records.remove(0)];
        let pid_of = |record: u32| table.entries[record as usize].key.pid;
        let (middle, len) = (self.records.len() / 2, self.records.len());
        let mut others = (middle..len).chain(0..middle);
        let other = others.find(|&index| pid_of(self.records[index]) != pid_of(records[0]));
        if len > 0 {
            records.push(self.records.remove(other.unwrap_or(middle)));
        }
        Self { records, ..*self }
    }

    /// Gives `row` to each of the records.
    fn share(&mut self, table: &mut Table, row: RowId) {
        for record in self.records.drain(..) {
            table.layers[self.layer][record as usize] = Some(row);
        }
    }
}

/// Walks the tasks of `pairs` again, and clears the element of `is_confirmed` for each pair in which
/// a task no longer has the pair's key.
fn confirm_keys(kernel: &Kernel, table: &Table, pairs: &[Group], is_confirmed: &mut [bool]) {
    let ids = |&record: &u32| {
        let key = table.entries[record as usize].key;
        [key.tid, Tid(key.pid.0)]
    };
    let wanted = pairs
        .iter()
        .zip(&*is_confirmed)
        .filter(|(_, wanted)| **wanted);
    let mut tids: Vec<_> = wanted
        .flat_map(|(pair, _)| pair.records.iter().flat_map(ids))
        .collect();
    tids.sort_unstable();
    tids.dedup();
    let (RowFormat::Bpf(layout), Some((_, walk))) =
        (&table.row_format, &mut *lock(&kernel.cached_walk))
    else {
        return is_confirmed.fill(false);
    };
    let rows = walk.rows_of(layout, &tids).unwrap_or_default();
    let key_of = |field, record| {
        let [thread, leader] = ids(record).map(|tid| rows.get(&tid));
        let has_process_parts = |row: &&Vec<u8>| row.len() == layout.full_row_bytes as usize;
        let process = thread
            .filter(has_process_parts)
            .or(leader.filter(has_process_parts));
        layout.key(field, [thread?, process?])
    };
    for (pair, is_confirmed) in pairs.iter().zip(is_confirmed) {
        let has_key = |record| key_of(pair.field, record) == Some(pair.key);
        *is_confirmed = *is_confirmed && pair.records.iter().all(has_key);
    }
}

/// Reads each record of `groups` from `/proc`, into its group's layer. Returns the records of the
/// tasks that have exited.
fn read(table: &mut Table, root: &Arc<Root>, groups: &[Group]) -> Result<Vec<u32>, Error> {
    let mut all: Vec<_> = (groups.iter())
        .flat_map(|group| group.records.iter().map(move |&record| (record, group)))
        .collect();
    all.sort_by_key(|&(record, _)| record);
    let requests = all.iter().map(|&(record, group)| Request {
        key: table.entries[record as usize].key,
        fields: group.field,
    });
    let requests = requests.collect();
    let outcomes = second_pass::read(table, root, requests)?;
    let places = all.iter().map(|&(record, group)| (group.layer, record));
    Ok(second_pass::fill_layers(table, places.zip(outcomes)))
}

/// Whether two packed rows hold the same values, and hold any.
fn is_same(table: &Table, first: RowId, second: RowId) -> bool {
    let [first, second] = [first, second].map(|row| {
        let mut task = Task::default();
        packed::unpack(table.arena.get(row), &mut task);
        task
    });
    first == second && !first.fields.is_empty()
}

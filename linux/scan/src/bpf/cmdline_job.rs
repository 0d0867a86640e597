//! Reading many command lines through BPF, a batch at a time, under the watchdog.

use std::sync::Arc;

use throng_procfs::{Fields, Task, Tid};

use super::cmdline_program::{CmdlineReader, MAX_REQUESTS};
use super::fields::Value;
use super::kernel::Kernel;
use super::lock;
use crate::arena::RowId;
use crate::files::Root;
use crate::snapshot::{RowFormat, Table};
use crate::watchdog::{self, Job, Outcome};
use crate::{Error, packed};

/// The number of tasks in one item of the watchdog's job.
const BATCH: usize = MAX_REQUESTS;
/// Reading uses one worker for each this many processes.
const PROCESSES_PER_WORKER: usize = 256;

/// Reads the command line of each of `tasks`.
struct CmdlineJob {
    kernel: Arc<Kernel>,
    /// Each task's TID, and the address of its `task_struct`.
    tasks: Vec<(Tid, u64)>,
}

/// A worker's reader. It goes back to the [`Kernel`] for the next scan.
struct Borrowed {
    kernel: Arc<Kernel>,
    /// `None` if the program could not be loaded.
    reader: Option<CmdlineReader>,
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        lock(&self.kernel.cmdline_readers).extend(self.reader.take());
    }
}

impl Job for CmdlineJob {
    type Local = Borrowed;

    fn len(&self) -> usize {
        self.tasks.len().div_ceil(BATCH)
    }

    fn worker(&self) -> Borrowed {
        let unused = lock(&self.kernel.cmdline_readers).pop();
        let reader = match unused {
            Some(mut reader) => reader.rewind().map(|()| reader),
            None => CmdlineReader::load(&self.kernel),
        };
        Borrowed {
            kernel: self.kernel.clone(),
            reader: reader.ok(),
        }
    }

    /// For each task of the batch, appends a 32-bit length and a packed row of that length. The
    /// length is 0 if the program declined.
    fn read(&self, worker: &mut Borrowed, item: usize, rows: &mut Vec<u8>) -> Result<(), Error> {
        let Some(reader) = &mut worker.reader else {
            return Ok(());
        };
        let tasks = &self.tasks[item * BATCH..self.tasks.len().min((item + 1) * BATCH)];
        reader.read(tasks, |cmdline| {
            rows.extend_from_slice(&[0; 4]);
            let start = rows.len();
            if let Some(cmdline) = cmdline {
                let mut task = Task::default();
                task.cmdline = cmdline;
                packed::pack(&task, Fields::CMDLINE, rows);
                packed::finish(rows);
                let len = (rows.len() - start) as u32;
                rows[start - 4..start].copy_from_slice(&len.to_ne_bytes());
            }
        });
        Ok(())
    }
}

/// Reads the command lines of the records at `indices` into packed rows. For each `None` in the
/// result, the caller must read `/proc`.
pub(crate) fn read(
    kernel: &Arc<Kernel>,
    table: &mut Table,
    indices: &[u32],
    root: &Root,
) -> Result<Vec<Option<RowId>>, Error> {
    let RowFormat::Bpf(layout) = &table.row_format else {
        return Ok(vec![None; indices.len()]);
    };
    let tasks = indices.iter().map(|&index| {
        let entry = &table.entries[index as usize];
        (
            entry.key.tid,
            layout.get(table.arena.get(entry.row), Value::TaskAddress),
        )
    });
    let job = CmdlineJob {
        kernel: kernel.clone(),
        tasks: tasks.collect(),
    };
    let outcomes = watchdog::run(
        job,
        root.workers(indices.len(), PROCESSES_PER_WORKER),
        &mut table.arena,
    )?;

    let mut rows = vec![None; indices.len()];
    for (outcome, rows) in outcomes.into_iter().zip(rows.chunks_mut(BATCH)) {
        let Outcome::Read(mut next) = outcome else {
            continue;
        };
        for row in rows {
            let len = table
                .arena
                .get(next)
                .first_chunk()
                .map_or(0, |len| u32::from_ne_bytes(*len));
            *row = (len > 0).then_some(next.advance(4));
            next = next.advance(4 + len as usize);
        }
    }
    // As in [`super::check`], the caller's own result must be what `/proc` shows.
    let pid_of = |&index: &u32| table.entries[index as usize].key.pid.0;
    if let Ok(own) = indices.binary_search_by_key(&std::process::id(), pid_of)
        && let Some(row) = rows[own]
    {
        let mut task = Task::default();
        packed::unpack(table.arena.get(row), &mut task);
        if root
            .text("self/cmdline")
            .is_some_and(|shown| shown != task.cmdline)
        {
            rows.fill(None);
        }
    }
    Ok(rows)
}

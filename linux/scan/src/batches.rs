//! Formatting a program's output on several cores, and writing it in order.
//!
//! In this module a *row* is one numbered item of output, such as a line of `ps`. It is not a row
//! of a snapshot's arena.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};

use crate::workers;

/// Rows formatted and written at a time.
const BATCH: usize = 512;
/// How far formatting may run ahead of writing, as when the output is a slow pipe, in batches.
const MAX_READY: usize = 6;
/// Formatting uses one worker for each this many rows.
pub const ROWS_PER_WORKER: usize = 2000;
/// Writing is serial, and cannot keep more workers than this busy.
const MAX_WORKERS: usize = 4;

/// Batches that are formatted and wait to be written.
#[derive(Default)]
struct Queue {
    /// The text of each batch, by batch number.
    ready: BTreeMap<usize, Vec<u8>>,
    /// The number of the first batch that is not yet written.
    next_to_write: usize,
    /// The buffers of written batches, for reuse.
    spare_buffers: Vec<Vec<u8>>,
    failure: Option<io::Error>,
}

/// Passes rows `0..count` to `write` in order, from one thread at a time.
///
/// Each worker calls `formatter` once, to get a closure of its own. It calls that closure for each
/// batch, with a range of row numbers and the buffer to append their text to. The worker that
/// completes the first unwritten batch writes it and any that are ready after it, while the others
/// go on formatting.
pub fn write_rows<F>(
    count: usize,
    formatter: impl Fn() -> F + Sync,
    write: impl Fn(&[u8]) -> io::Result<()> + Sync,
) -> io::Result<()>
where
    F: FnMut(Range<usize>, &mut Vec<u8>),
{
    let next = AtomicUsize::new(0);
    let (queue, batch_written) = (Mutex::new(Queue::default()), Condvar::new());
    let lock = || queue.lock().unwrap_or_else(PoisonError::into_inner);

    workers::run(
        workers::count(count, ROWS_PER_WORKER).min(MAX_WORKERS),
        || {
            let (mut format, mut buffer) = (formatter(), Vec::new());
            loop {
                let batch = next.fetch_add(1, Relaxed);
                if batch * BATCH >= count {
                    return;
                }
                buffer.clear();
                format(batch * BATCH..count.min((batch + 1) * BATCH), &mut buffer);

                let mut queue = lock();
                queue.ready.insert(batch, buffer);
                while let number = queue.next_to_write
                    && let Some(text) = queue.ready.remove(&number)
                {
                    drop(queue);
                    let result = write(&text);
                    queue = lock();
                    match result {
                        Ok(()) => queue.next_to_write += 1,
                        Err(failure) => queue.failure = Some(failure),
                    }
                    queue.spare_buffers.push(text);
                    batch_written.notify_all();
                }
                let is_ahead =
                    |queue: &mut Queue| queue.ready.len() >= MAX_READY && queue.failure.is_none();
                queue = batch_written
                    .wait_while(queue, is_ahead)
                    .unwrap_or_else(PoisonError::into_inner);
                if queue.failure.is_some() {
                    return;
                }
                buffer = queue.spare_buffers.pop().unwrap_or_default();
            }
        },
    );
    lock().failure.take().map_or(Ok(()), Err)
}

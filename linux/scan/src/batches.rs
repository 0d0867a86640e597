//! Formatting rows on several cores, and writing them in order.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};

use crate::workers;

/// Rows formatted and written at a time.
const BATCH: usize = 512;
/// How far formatting may run ahead of a slow reader, in batches.
const MAX_READY: usize = 6;
/// How many rows each worker must have for another to be worth starting.
pub const ROWS_PER_WORKER: usize = 2000;
/// Writing is serial, and cannot keep more workers than this busy.
const MAX_WORKERS: usize = 4;

/// Batches that are formatted and wait to be written.
#[derive(Default)]
struct Queue {
    ready: BTreeMap<usize, Vec<u8>>,
    /// The first batch not yet written.
    turn: usize,
    spare_buffers: Vec<Vec<u8>>,
    failure: Option<io::Error>,
}

/// Passes rows `0..count` to `write` in order, from one thread at a time.
///
/// Each worker calls `formatter` once, and gives the result batches of rows to append to a buffer.
/// The worker that completes the first unwritten batch writes it and any that are ready after it,
/// while the others go on formatting.
pub fn write_rows<F>(
    count: usize,
    formatter: impl Fn() -> F + Sync,
    write: impl Fn(&[u8]) -> io::Result<()> + Sync,
) -> io::Result<()>
where
    F: FnMut(Range<usize>, &mut Vec<u8>),
{
    let next = AtomicUsize::new(0);
    let (queue, turn_passed) = (Mutex::new(Queue::default()), Condvar::new());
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
                while let turn = queue.turn
                    && let Some(text) = queue.ready.remove(&turn)
                {
                    drop(queue);
                    let result = write(&text);
                    queue = lock();
                    match result {
                        Ok(()) => queue.turn += 1,
                        Err(failure) => queue.failure = Some(failure),
                    }
                    queue.spare_buffers.push(text);
                    turn_passed.notify_all();
                }
                let is_ahead =
                    |queue: &mut Queue| queue.ready.len() >= MAX_READY && queue.failure.is_none();
                queue = turn_passed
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

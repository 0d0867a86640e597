//! Writing to standard output, from several cores when there is much to format.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::stdio::stdout;

use throng_scan::workers;

use crate::Failure;

/// Rows formatted and written at a time.
const BATCH: usize = 512;
/// How far formatting may run ahead of a slow reader, in batches.
const MOST_READY: usize = 6;
/// Rows that one worker formats before a second is worth starting.
const SHARE: usize = 2000;
/// Writing is serial, and keeps no more than these busy.
const MOST_WORKERS: usize = 4;
/// The most that anyone may ask for by default.
const PIPE_BYTES: usize = 1 << 20;

pub fn write(bytes: &[u8]) -> Result<(), Failure> {
    write_to(stdout(), bytes)
}

pub fn write_to(file: BorrowedFd<'_>, mut bytes: &[u8]) -> Result<(), Failure> {
    while !bytes.is_empty() {
        match rustix::io::write(file, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::INTR) => {}
            // Another program has left the descriptor non-blocking.
            Err(Errno::AGAIN) => {
                let _ = rustix::event::poll(&mut [PollFd::new(&file, PollFlags::OUT)], None);
            }
            Err(Errno::PIPE) => return Err(Failure::ClosedPipe),
            Err(errno) => {
                return Err(format!("cannot write the output: {}", io::Error::from(errno)).into());
            }
        }
    }
    Ok(())
}

/// Writes a command's whole answer.
pub fn say(text: &str) -> Result<ExitCode, Failure> {
    write(text.as_bytes()).map(|()| ExitCode::SUCCESS)
}

/// Batches that are formatted and wait for their turn.
#[derive(Default)]
struct Queue {
    ready: BTreeMap<usize, Vec<u8>>,
    /// The first batch not yet written.
    turn: usize,
    spare_buffers: Vec<Vec<u8>>,
    failure: Option<Failure>,
}

pub fn write_rows<F>(count: usize, formatter: impl Fn() -> F + Sync) -> Result<(), Failure>
where
    F: FnMut(Range<usize>, &mut Vec<u8>),
{
    write_rows_to(stdout(), count, formatter)
}

/// Writes rows `0..count` in order. Each worker makes one formatter, and gives it batches of rows
/// to append to a buffer. Whoever completes the batch whose turn it is writes it, and any that
/// follow, while the others go on formatting.
pub fn write_rows_to<F>(
    file: BorrowedFd<'_>,
    count: usize,
    formatter: impl Fn() -> F + Sync,
) -> Result<(), Failure>
where
    F: FnMut(Range<usize>, &mut Vec<u8>),
{
    if count >= SHARE {
        // A pipe's usual 64 KiB would have writer and reader wake each other for every batch.
        let _ = rustix::pipe::fcntl_setpipe_size(file, PIPE_BYTES);
    }
    let next = AtomicUsize::new(0);
    let (queue, turn_passed) = (Mutex::new(Queue::default()), Condvar::new());
    let lock = || queue.lock().unwrap_or_else(PoisonError::into_inner);

    workers::share(workers::count(count, SHARE).min(MOST_WORKERS), || {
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
                let result = write_to(file, &text);
                queue = lock();
                match result {
                    Ok(()) => queue.turn += 1,
                    Err(failure) => queue.failure = Some(failure),
                }
                queue.spare_buffers.push(text);
                turn_passed.notify_all();
            }
            let is_ahead =
                |queue: &mut Queue| queue.ready.len() >= MOST_READY && queue.failure.is_none();
            queue = turn_passed
                .wait_while(queue, is_ahead)
                .unwrap_or_else(PoisonError::into_inner);
            if queue.failure.is_some() {
                return;
            }
            buffer = queue.spare_buffers.pop().unwrap_or_default();
        }
    });
    lock().failure.take().map_or(Ok(()), Err)
}

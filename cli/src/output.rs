//! Writing to standard output, from several cores when there is much to format.

use std::io;
use std::ops::Range;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::stdio::stdout;

use crate::Failure;

/// Rows formatted and written at a time.
const BATCH: usize = 512;
/// Rows that one worker formats before a second is worth starting.
const SHARE: usize = 2000;
/// Writing is serial, and keeps no more than these busy.
const MOST_WORKERS: usize = 4;

pub fn write(mut bytes: &[u8]) -> Result<(), Failure> {
    while !bytes.is_empty() {
        match rustix::io::write(stdout(), bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::INTR) => {}
            // Another program has left the descriptor non-blocking.
            Err(Errno::AGAIN) => {
                let _ = rustix::event::poll(&mut [PollFd::new(&stdout(), PollFlags::OUT)], None);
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

/// Writes rows `0..count` in order. Each worker makes one formatter, and gives it batches of rows
/// to append to a buffer.
pub fn write_rows<F>(count: usize, formatter: impl Fn() -> F + Sync) -> Result<(), Failure>
where
    F: FnMut(Range<usize>, &mut Vec<u8>),
{
    let next = AtomicUsize::new(0);
    // The first row not yet written, or why writing has stopped.
    let turn = Mutex::new(Ok(0));
    let turn_passed = Condvar::new();

    let work = || {
        let (mut format, mut buffer) = (formatter(), Vec::new());
        loop {
            let start = next.fetch_add(BATCH, Relaxed);
            if start >= count {
                return;
            }
            buffer.clear();
            format(start..count.min(start + BATCH), &mut buffer);

            let turn = turn.lock().unwrap_or_else(PoisonError::into_inner);
            let turn =
                turn_passed.wait_while(turn, |turn| matches!(turn, Ok(row) if *row != start));
            let mut turn = turn.unwrap_or_else(PoisonError::into_inner);
            if turn.is_err() {
                return;
            }
            *turn = write(&buffer).map(|()| start + BATCH);
            turn_passed.notify_all();
        }
    };

    thread::scope(|scope| {
        for _ in 1..workers(count) {
            // With no thread to be had, the caller does it all.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    turn.into_inner()
        .unwrap_or_else(PoisonError::into_inner)
        .map(drop)
}

fn workers(rows: usize) -> usize {
    match (rows / SHARE).min(MOST_WORKERS) {
        ..=1 => 1,
        wanted => rustix::thread::sched_getaffinity(None)
            .map_or(1, |cpus| wanted.min(cpus.count() as usize)),
    }
}

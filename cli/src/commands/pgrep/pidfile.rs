//! Reading a daemon's PID file, for `--pidfile`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustix::fs::{FlockOperation, fcntl_lock, flock};
use rustix::io::Errno;

/// How much of the file is read: far more than a PID and the whitespace around it.
const MAX_BYTES: u64 = 256;

/// Whether some process must hold a lock on the file, as `--logpidfile` demands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    Optional,
    Required,
}

/// Returns the PID that is the file's first word. The path `-` means standard input.
pub fn read(path: &Path, lock: Lock) -> Result<u32, String> {
    let invalid =
        |cause: &dyn std::fmt::Display| format!("the pidfile {path:?} is not valid: {cause}");
    let source = if path == Path::new("-") {
        Path::new("/dev/stdin")
    } else {
        path
    };
    let file = File::open(source).map_err(|error| invalid(&error))?;
    if lock == Lock::Required && !is_locked(&file) {
        return Err(invalid(&"nobody has it locked"));
    }
    let mut bytes = Vec::new();
    file.take(MAX_BYTES)
        .read_to_end(&mut bytes)
        .map_err(|error| invalid(&error))?;
    let text = String::from_utf8_lossy(&bytes);
    let word = text
        .trim_start_matches('\u{feff}')
        .split_whitespace()
        .next();
    (word
        .and_then(|word| word.parse().ok())
        .filter(|&pid| pid > 0))
    .ok_or_else(|| invalid(&"it does not start with a process ID"))
}

/// Whether another process holds an exclusive lock on the file, through either `flock` or `fcntl`.
fn is_locked(file: &File) -> bool {
    let shared = FlockOperation::NonBlockingLockShared;
    let would_block = |result| matches!(result, Err(Errno::AGAIN | Errno::ACCESS));
    would_block(flock(file, shared)) || would_block(fcntl_lock(file, shared))
}

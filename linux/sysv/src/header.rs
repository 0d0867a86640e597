//! The start of the `state` file, in words of the machine's own byte order.
//!
//! Every version of the layout is to keep the first two words as they are.

use std::io;
use std::path::Path;

use throng_ipc::ROOT_WORDS;

use crate::OpenError;
use crate::directory::Descriptor;

const MAGIC: u64 = u64::from_ne_bytes(*b"throngSV");
/// It covers this crate's files, and how `throng-ipc` uses the words.
pub const VERSION: u64 = 1;

// After the magic, the version, the two words of the seed and their checksum:
/// How many of the store's words the file has blocks for.
pub const BACKED: usize = 5;
/// The next seat to look at for a dead member.
pub const HAND: usize = 8;
/// How many seats, from the first, their file has blocks for.
pub const BACKED_SEATS: usize = 9;
/// When waiters last looked for the dead, by a hash of what they wait for.
pub const LOOKS: std::ops::Range<usize> = 512..1024;
/// A bit for each seat that is thought to be taken. Only its token can say for sure.
pub const TAKEN: usize = 1024;
/// The store's words follow these.
pub const WORDS: usize = 2048;

/// So that a small program's first calls need not grow the file.
const FIRST_BACKED: u64 = 1 << 14;

pub fn checksum([first, second]: [u64; 2]) -> u64 {
    (first ^ MAGIC)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .rotate_left(29)
        ^ second
}

pub fn write(file: &Descriptor, seed: [u64; 2]) -> io::Result<()> {
    file.back(0, (WORDS as u64 + FIRST_BACKED) * 8)?;
    let words = [
        MAGIC,
        VERSION,
        seed[0],
        seed[1],
        checksum(seed),
        FIRST_BACKED,
    ];
    rustix::io::pwrite(file, words.map(u64::to_ne_bytes).as_flattened(), 0)?;
    Ok(())
}

/// Checks it, and returns the seed.
pub fn read(file: &Descriptor, path: &Path) -> Result<[u64; 2], OpenError> {
    let damaged = |cause| Err(OpenError::Damaged(path.into(), cause));
    let failed = |errno: rustix::io::Errno| OpenError::Io(path.into(), errno.into());
    let mut words = [[0; 8]; BACKED + 1];
    if rustix::io::pread(file, words.as_flattened_mut(), 0).map_err(failed)? < size_of_val(&words) {
        return damaged("it is too short for a header");
    }
    let [magic, version, first, second, sum, backed] = words.map(u64::from_ne_bytes);
    let length = file.length().map_err(failed)? / 8;
    match () {
        () if magic != MAGIC => damaged("it does not start as a throng namespace does"),
        () if version != VERSION => Err(OpenError::Version(path.into(), version)),
        () if sum != checksum([first, second]) => damaged("its header's checksum is wrong"),
        () if backed < ROOT_WORDS.into() || length.saturating_sub(WORDS as u64) < backed => {
            damaged("its length is not what its header says")
        }
        () => Ok([first, second]),
    }
}

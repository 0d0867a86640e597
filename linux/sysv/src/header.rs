//! The start of the `state` file, in words of the machine's own byte order.
//!
//! Every version of the layout is to keep the first two words as they are.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use throng_ipc::ROOT_WORDS;

use crate::OpenError;
use crate::directory::back;

const MAGIC: u64 = u64::from_ne_bytes(*b"throngSV");
/// It covers this crate's files, and how `throng-ipc` uses the words.
pub const VERSION: u64 = 1;

// After the magic, the version, the two words of the seed and their checksum:
/// How many of the store's words the file has blocks for.
pub const BACKED: usize = 5;
/// The next seat to look at for a dead member.
pub const HAND: usize = 8;
/// A bit for each seat that is thought to be taken. Only its token can say for sure.
pub const TAKEN: usize = 1024;
/// The store's words follow these.
pub const WORDS: usize = 2048;

pub fn checksum([first, second]: [u64; 2]) -> u64 {
    (first ^ MAGIC)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .rotate_left(29)
        ^ second
}

pub fn write(file: &File, seed: [u64; 2]) -> io::Result<()> {
    back(file, 0, (WORDS as u64 + u64::from(ROOT_WORDS)) * 8)?;
    let words = [
        MAGIC,
        VERSION,
        seed[0],
        seed[1],
        checksum(seed),
        ROOT_WORDS.into(),
    ];
    file.write_all_at(words.map(u64::to_ne_bytes).as_flattened(), 0)
}

/// Checks it, and returns the seed.
pub fn read(file: &File, path: &Path) -> Result<[u64; 2], OpenError> {
    let damaged = |cause| Err(OpenError::Damaged(path.into(), cause));
    let failed = |error| OpenError::Io(path.into(), error);
    let mut words = [[0; 8]; BACKED + 1];
    match file.read_exact_at(words.as_flattened_mut(), 0) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            return damaged("it is too short for a header");
        }
        read => read.map_err(failed)?,
    }
    let [magic, version, first, second, sum, backed] = words.map(u64::from_ne_bytes);
    let length = file.metadata().map_err(failed)?.len() / 8;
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

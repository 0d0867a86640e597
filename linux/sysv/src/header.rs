//! The header of the `state` file: 64-bit words in the machine's byte order.
//!
//! Words 0 to 4 are the magic number, the version, two words of hash seed, and the seed's checksum.
//! Every future version must keep the magic number and the version where they are. The public
//! constants from `ALLOCATED_WORDS` to `TAKEN` are the indices of the other fields.

use std::io;
use std::path::Path;

use throng_ipc::ROOT_WORDS;

use crate::OpenError;
use crate::directory::Descriptor;

const MAGIC: u64 = u64::from_ne_bytes(*b"throngSV");
/// The version of the layout. It covers this crate's files, and how `throng-ipc` uses the store's
/// words.
pub const VERSION: u64 = 1;

/// How many of the store's words the file has space for, reserved with `fallocate`.
pub const ALLOCATED_WORDS: usize = 5;
/// A rotating cursor over the slots. A joining member starts from this slot number when it looks
/// for a dead member's slot to reuse: see `Namespace::claim_slot`.
pub const NEXT_PROBE: usize = 8;
/// How many slots, from slot 0, the `seats` file has space for.
pub const ALLOCATED_SLOTS: usize = 9;
// Words 512 to 1,023 are reserved. throng 0.1.0 writes to them, and may share the namespace.
/// A bitmap of the slots that are *taken*: a member has joined in them, and they have not been
/// freed since, though that member may have died. It is a hint: only a slot's liveness lock proves
/// that it is in use. `slot.rs` lists a slot's states.
pub const TAKEN: usize = 1024;
/// The size of the header, in words. The store's words follow it.
pub const WORDS: usize = 2048;

/// The store's size in a new file: enough that a small program need not grow it.
const INITIAL_WORDS: u64 = 1 << 14;

/// The checksum of a seed. It is also the `TAG` in the names of the namespace's files.
pub fn checksum([first, second]: [u64; 2]) -> u64 {
    (first ^ MAGIC)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .rotate_left(29)
        ^ second
}

/// Allocates a new `state` file, and writes its header. The rest is zeros, which are an empty
/// namespace.
pub fn write(file: &Descriptor, seed: [u64; 2]) -> io::Result<()> {
    file.allocate(0, (WORDS as u64 + INITIAL_WORDS) * 8)?;
    let words = [
        MAGIC,
        VERSION,
        seed[0],
        seed[1],
        checksum(seed),
        INITIAL_WORDS,
    ];
    rustix::io::pwrite(file, words.map(u64::to_ne_bytes).as_flattened(), 0)?;
    Ok(())
}

/// Validates the header, and returns the seed.
pub fn read(file: &Descriptor, path: &Path) -> Result<[u64; 2], OpenError> {
    let damaged = |cause| Err(OpenError::Damaged(path.into(), cause));
    let failed = |errno: rustix::io::Errno| OpenError::Io(path.into(), errno.into());
    let mut words = [[0; 8]; ALLOCATED_WORDS + 1];
    if rustix::io::pread(file, words.as_flattened_mut(), 0).map_err(failed)? < size_of_val(&words) {
        return damaged("it is too short for a header");
    }
    let [magic, version, first, second, sum, allocated] = words.map(u64::from_ne_bytes);
    let length = file.length().map_err(failed)? / 8;
    match () {
        () if magic != MAGIC => damaged("it does not start as a throng namespace does"),
        () if version != VERSION => Err(OpenError::Version(path.into(), version)),
        () if sum != checksum([first, second]) => damaged("its header's checksum is wrong"),
        () if allocated < ROOT_WORDS.into() || length.saturating_sub(WORDS as u64) < allocated => {
            damaged("its length is not what its header says")
        }
        () => Ok([first, second]),
    }
}

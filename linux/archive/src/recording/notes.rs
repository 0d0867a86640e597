//! What the recorder looked up about a few tasks, for `throng report`. Each note is a line of JSON.

use serde::{Deserialize, Serialize};

/// Something that was so at the time of a sample. Bytes of a path that are not UTF-8 are replaced.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Note {
    /// The CPUs that some runnable threads may use. With no TIDs, it is of those that no other note names.
    Affinity { cpus: Vec<u32>, tids: Vec<u32> },
    /// A lock that has waiters. If it is `polled`, they sleep and wake with its file open.
    Lock {
        lock: LockId,
        waiters: Vec<u32>,
        holder: Option<u32>,
        path: Option<String>,
        polled: bool,
    },
    /// What a descriptor refers to, and its offset.
    File {
        pid: u32,
        fd: u32,
        target: String,
        position: Option<u64>,
    },
    /// A full pipe, the threads that wait to write to it, and the processes that can read it.
    Pipe {
        target: String,
        writers: Vec<u32>,
        readers: Vec<u32>,
    },
    /// The recorder gets no fork, exec and exit events.
    NoEvents { cause: String },
}

/// Identifies a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum LockId {
    /// A futex. One in shared memory has no process.
    Mutex {
        pid: Option<u32>,
        address: u64,
    },
    File {
        inode: u64,
    },
    /// A System V semaphore set.
    Semaphore {
        id: i32,
    },
}

pub fn encode(notes: &[Note]) -> Vec<u8> {
    let mut text = Vec::new();
    for note in notes {
        serde_json::to_writer(&mut text, note).expect("a note is plain data");
        text.push(b'\n');
    }
    text
}

/// Returns `None` for a note that this version does not know.
pub fn decode(line: &[u8]) -> Option<Note> {
    serde_json::from_slice(line).ok()
}

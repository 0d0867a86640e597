//! Linux's `/proc`: its task record, its text in both directions, and the file system itself.
//!
//! # Reading it
//!
//! A [`Task`] describes one thread, or one whole process. It is plain data that borrows its
//! strings from wherever they were read, so nothing here allocates. Names, arguments and paths
//! are bytes: the kernel promises no encoding, and a name may hold `)`, a newline or 0xFF.
//!
//! No single file fills a record. Its members come in groups, the [`Fields`], and
//! [`Task::fields`] says which groups are known; the rest are zero or empty. Each parser adds
//! the groups that its file holds, and leaves the record as it was when the text is malformed.
//!
//! ```
//! use throng_procfs::{Fields, Pid, State, Task};
//!
//! let stat = b"7 (nap (2) .sh) S 1 7 7 0 -1 4194560 90 0 0 0 3 1 0 0 20 0 1 0 512 8192000 \
//!              200 18446744073709551615 1 1 0 0 0 0 0 0 0 0 0 0 17 1 0 0 0 0 0\n";
//! let mut task = Task::default();
//! task.parse_stat(stat)?;
//!
//! assert_eq!(task.name, b"nap (2) .sh");
//! assert_eq!((task.state, task.parent), (State::SLEEPING, Pid(1)));
//! assert!(!task.fields.contains(Fields::RESIDENT));
//! # Ok::<(), throng_procfs::ParseError>(())
//! ```
//!
//! # Serving it
//!
//! ```text
//! Tasks (a table, a snapshot) --+                +-- look_up --> Node
//!                               +--> Procfs<V> --+-- list ------> Entry, Cursor
//! Facts (memory, CPUs, extras) -+                +-- read ------> Sink
//! ```
//!
//! A [`Procfs`] is a pure function of a view. All state is the host's: a [`Node`] for each inode, and a
//! [`Cursor`] for each open directory. Both are plain values that hold nothing alive. The host's VFS
//! checks modes, follows links and buffers an open file.
//!
//! A kernel with a procfs of its own can take the parts alone: the cursor, and the `write` methods of
//! [`Profile`], [`MemoryInfo`], [`Load`], [`Cpu`], [`Activity`], [`Slab`] and [`IpcObject`].
//!
//! ```
//! use throng_procfs::{Pid, Profile, Task, Tid};
//!
//! let mut task = Task::default();
//! (task.pid, task.tid, task.name) = (Pid(7), Tid(7), b"init");
//! let mut text = Vec::new();
//! Profile::from(task).write_stat(4_096, None, &mut |bytes: &[u8]| text.extend(bytes));
//! assert!(text.starts_with(b"7 (init) R 0 0 0 0 -1 "));
//! ```

#![no_std]
#![forbid(unsafe_code)]

mod format;
mod serve;
mod stat;
mod statm;
mod status;
#[doc(hidden)]
pub mod table;
mod task;
mod text;
mod units;

pub use format::{
    Activity, Cpu, IpcDetail, IpcKind, IpcObject, Load, Machine, MemoryInfo, Numbers, Profile,
    Settings, Sink, Slab, Window,
};
pub use serve::{
    Attributes, Cursor, Entry, Error, Extra, Facts, Kind, Layout, Node, Place, Procfs, TaskId,
    Tasks,
};
pub use task::*;
pub use text::ParseError;
pub use units::{Device, Pid, State, Ticks, Tid};

//! Linux's `/proc` without `std`: a task record, parsers and formatters for its files, and the file
//! system itself. Nothing here allocates, and there is no unsafe code.
//!
//! # Parsing
//!
//! A [`Task`] describes one thread, or one whole process. It is plain data that borrows its
//! strings from the text they were read from. Names, arguments and paths are bytes: the kernel
//! promises no encoding, and a name may hold `)`, a newline or 0xFF.
//!
//! No single file fills a `Task`. Its members come in groups that are read together, and such a
//! group is called a *field*. So a field here can hold several values, unlike one in Rust or in
//! `proc(5)`. [`Fields`] is a set of them. [`Task::fields`] says which fields are known; the
//! members of the others are zero or empty. Each parser adds the fields that its file holds, and
//! leaves the task unchanged if the text is malformed.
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
//! # Serving
//!
//! ```text
//! Tasks (a task table, a snapshot) --+                +-- look_up --> Node
//!                                    +--> Procfs<V> --+-- list -----> Entry, Cursor
//! SystemInfo (memory, CPUs, extras) -+                +-- read -----> Sink
//! ```
//!
//! Serving involves four terms. The *host* is the kernel or program that serves the file system.
//! The *reader* is the process that is reading it. A *view* is the host's type that implements
//! [`Tasks`] and [`SystemInfo`]; it supplies the data as one reader may see it. An [*extra*](Extra)
//! is a file, link or directory that the host adds to the built-in ones.
//!
//! A [`Procfs`] has no state of its own. The host keeps a [`Node`] for each inode, and a [`Cursor`]
//! as the file offset of each open directory. Both are plain values that hold no reference to a
//! task. Reading a file passes its text to a `Sink`, such as a closure. The host's VFS checks
//! permissions, follows links and buffers the contents of an open file.
//!
//! A kernel that already has a procfs can use two parts without `Procfs`: [`Cursor`], and the
//! `write` methods of [`TaskInfo`], [`MemoryInfo`], [`Load`], [`Cpu`], [`Activity`], [`Slab`],
//! [`IpcObject`], [`Mapping`], [`Mount`] and [`LinkTarget`].
//!
//! ```
//! use throng_procfs::{Pid, TaskInfo, Task, Tid};
//!
//! let mut task = Task::default();
//! (task.pid, task.tid, task.name) = (Pid(7), Tid(7), b"init");
//! let mut text = Vec::new();
//! TaskInfo::from(task).write_stat(4_096, None, &mut |bytes: &[u8]| text.extend(bytes));
//! assert!(text.starts_with(b"7 (init) R 0 0 0 0 -1 "));
//! ```

#![no_std]
#![forbid(unsafe_code)]

mod deprecated;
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

#[allow(deprecated)]
pub use deprecated::*;
pub use format::{
    Activity, Cpu, IpcDetail, IpcKind, IpcObject, LinkTarget, Load, Machine, Mapping, MemoryInfo,
    Mount, NamespaceIds, NamespaceName, RangeSink, Settings, Sink, Slab, TaskInfo,
};
pub use serve::{
    Access, Attributes, Cursor, Directory, Entry, Error, Extra, Kind, Layout, Link, NewSetting,
    Node, Optional, Procfs, SystemInfo, TaskId, Tasks,
};
pub use task::*;
pub use text::ParseError;
pub use units::{Device, Pid, State, Ticks, Tid};

/// [`Task`] and the types of its members, for a crate that re-exports them all. Each is also at
/// the root of this crate.
pub mod record {
    #[doc(no_inline)]
    pub use crate::{task::*, units::*};
}

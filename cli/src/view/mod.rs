//! The code that several commands share.
//!
//! A command reads tasks from an [`origin`] (a procfs, a snapshot file or a [`recording`]), chooses some with
//! [`select`], orders them with [`sort`] or [`tree`], turns them into text with [`columns`], and
//! writes that through [`output`].
//!
//! These terms recur throughout the crate.
//!
//! A *task* is a process or a thread. A *scan* reads the tasks once, and its result in memory is a
//! [`Snapshot`](throng_scan::Snapshot). A *snapshot file* is what `throng snapshot` saves; it can
//! be scanned in place of `/proc`. A *record* is one task's entry in a `Snapshot`, and is known by
//! its index. [`Fields`](throng_scan::Fields) is a set of flags that says which parts of a record a
//! scan must read, or has read. (The options and messages of `top` follow procps, and say "field"
//! for a column.)
//!
//! A *listing* is the table that a command prints, and a *row* is one line of it. An *account* is a
//! user or a group. A *reader* is one of a scan's two ways to read live tasks: from the files of
//! `/proc`, or with BPF.
//!
//! A task's *name* is its `comm`, and its *arguments* are its command line. A *cell* is one
//! character position on a terminal; a wide character takes two. To *sanitize* text is to replace
//! its unprintable characters, as [`text`] describes.
//!
//! *Stuck* has two meanings. `Snapshot::stuck` lists the processes for which a read of a `/proc`
//! file hung for a second; other crates keep that list in members named `blocked`. The command
//! `throng stuck` lists the threads that stay in uninterruptible sleep (state D).

pub mod accounts;
pub mod arguments;
pub mod columns;
mod copied_proc;
pub mod descriptors;
mod failure;
pub mod limit;
pub mod linkage;
pub mod locale;
pub mod malloc;
pub mod origin;
pub mod output;
pub mod procps;
pub mod recording;
pub mod select;
pub mod shell_quote;
pub mod signal;
pub mod sort;
pub mod temp_file;
pub mod terminal;
pub mod text;
pub mod tree;
pub mod version;

pub use failure::Failure;
pub use throng_archive::json;

//! The code that several commands share.
//!
//! A command reads tasks from an [`origin`] (a procfs or a snapshot file), chooses some with
//! [`select`], orders them with [`sort`] or [`tree`], turns them into text with [`columns`], and
//! writes that through [`output`].
//!
//! Two terms recur. A *record* is one entry of a [`Snapshot`](throng_scan::Snapshot), for a process
//! or for a thread, and is known by its index. A *cell* is one character position on a terminal; a
//! wide character takes two.

pub mod accounts;
pub mod arguments;
pub mod columns;
mod failure;
pub mod limit;
pub mod locale;
pub mod malloc;
pub mod origin;
pub mod output;
pub mod select;
pub mod signal;
pub mod sort;
pub mod terminal;
pub mod text;
pub mod tree;
pub mod version;

pub use failure::Failure;
pub use throng_archive::json;

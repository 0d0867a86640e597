//! What commands share.
//!
//! A command reads tasks from an [`origin`], chooses some with [`select`], orders them with [`sort`]
//! or [`tree`], turns them into text with [`columns`], and writes that through [`output`].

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

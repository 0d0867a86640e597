//! The `throng` command. This library exists for that binary, its man pages and its fuzz targets,
//! and has no stable API.
//!
//! | Folder | Holds | May import |
//! |---|---|---|
//! | `commands` | a module for each command: it parses options, calls a library, and prints | `launch`, `view` |
//! | `launch` | starting a user's program, for `run` and `replay` | `view` |
//! | `view` | what commands share: the origin of the data, columns, selection, sorting, text | |
//!
//! `view/mod.rs` defines the terms that all three folders use.
//!
//! No command imports another. Whatever is computed from snapshots is in `throng-analysis`, and the
//! snapshot file's format in `throng-archive`. `tests/layers` checks these rules.

mod commands;
#[cfg(any(fuzzing, test))]
#[doc(hidden)]
pub mod fuzzing;
mod launch;
mod view;

use std::process::ExitCode;

use view::linkage::Linkage;

#[doc(hidden)]
pub use commands::ps::help::{USAGE as PS_HELP, keywords as ps_keywords};
#[doc(hidden)]
pub use commands::{HELP, clap_commands as commands};

/// Runs the command line, in an executable that is dynamically linked.
#[doc(hidden)]
pub fn main() -> ExitCode {
    Linkage::Dynamic(view::accounts::NSS).declare();
    commands::main()
}

/// Runs the command line, in an executable that is statically linked.
#[doc(hidden)]
pub fn static_main() -> ExitCode {
    Linkage::Static.declare();
    commands::main()
}

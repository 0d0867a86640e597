//! `throng replay`: a snapshot as the `/proc` of any program.
//!
//! ```text
//! replay --+-- server: PID 1, FUSE     in new mount, PID and time namespaces,
//!          +-- COMMAND                 and without root a user namespace
//! ```
//!
//! A [`View`](view::View) makes the tasks a procfs, with [`extras`] for the files that a record adds, a
//! [`tree`] of the host's files, and [`viewers`] for the real processes inside. [`sandbox`] sets the scene, with [`owners`] and [`accounts`].
//! [`job`] runs the command. [`mount`] only mounts.

mod accounts;
mod extras;
mod job;
mod mount;
mod owners;
mod sandbox;
mod tree;
mod view;
mod viewers;

use std::ffi::OsString;
use std::fs::File;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use throng_mount::procfs;
use throng_scan::table::SAVED_AS_DETAIL;
use throng_scan::{Fields, Scope};

use crate::launch::FAILED;
use crate::view::{Failure, arguments, origin};

/// Runs a program, such as ps, top or htop, whose /proc is a snapshot. No signal of its reaches a live process.
#[derive(clap::Parser)]
#[command(
    bin_name = "throng replay",
    override_usage = "throng replay FILE -- COMMAND...\n       throng replay FILE --mount DIR [--layout dotted]",
    after_help = "The exit status is COMMAND's, or 125 if throng fails, 126 if COMMAND cannot be run, and 127 if it is not found."
)]
pub struct Options {
    /// The snapshot; - is standard input
    file: PathBuf,
    /// Only mount it here, for you alone, until this command is interrupted
    #[arg(long, value_name = "DIR", conflicts_with = "command")]
    mount: Option<PathBuf>,
    /// Where threads appear
    #[arg(long, default_value = "linux")]
    layout: Layout,
    /// The program and its arguments
    #[arg(required_unless_present = "mount", trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Layout {
    /// In PID/task
    Linux,
    /// Also at the top, as .TID
    Dotted,
}

pub fn run(words: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    start(arguments::parse(words, FAILED.into())).map_err(|failure| failure.with_status(FAILED))
}

fn start(options: Options) -> Result<ExitCode, Failure> {
    // The threads that serve FUSE borrow from it until the process exits.
    let file = Box::leak(Box::new(origin::open_file(&options.file)?));
    if let Err(error) = File::options().read(true).write(true).open("/dev/fuse") {
        return Err(format!("FUSE is closed: cannot open /dev/fuse: {error} (throng's own commands take --from FILE without it)").into());
    }
    let layout = match options.layout {
        Layout::Linux => procfs::Layout::Linux,
        Layout::Dotted => procfs::Layout::Dotted,
    };
    // Which columns the command will show is unknown, so this is for people, and not for scripts.
    if std::io::stderr().is_terminal() {
        origin::check_fields(file, Fields::CMDLINE | SAVED_AS_DETAIL, Scope::Threads)?;
    }
    let view = view::View::new(file);
    match &options.mount {
        Some(directory) => mount::serve(view, layout, directory),
        None => sandbox::run(view, layout, &options.command),
    }
}

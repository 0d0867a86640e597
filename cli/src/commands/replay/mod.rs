//! `throng replay`: runs any program with a snapshot file as its `/proc`, served through FUSE. In
//! this module, "the command" is that program, and "the snapshot" is that file. "The sandbox" is
//! the set of new namespaces that the command runs in, and "the server" is the process that answers
//! its FUSE requests. The crate `throng-procfs` is imported as `throng_mount::procfs`.
//!
//! ```text
//! replay --+-- server: PID 1, FUSE     in new mount, PID and time namespaces,
//!          +-- COMMAND                 and without root a user namespace
//! ```
//!
//! | Module | Job |
//! |---|---|
//! | [`snapshot_view`] | presents the snapshot to `throng-procfs`, which formats `stat`, `status` and so on |
//! | [`task_files`] | the other files in `/proc/PID`, such as `io` and `ns/pid` |
//! | [`host_files`] | the saved system-wide files, such as `meminfo` |
//! | [`live_tasks`] | `/proc/PID` for the command's own processes, which are not in the snapshot |
//! | [`sandbox`] | starts the server and the command |
//! | [`namespaces`] | creates the namespaces, and maps the snapshot's UIDs and GIDs |
//! | [`accounts`] | replaces `/etc/passwd` and `/etc/group` with the snapshot's names |
//! | [`job`] | does job control for the command |
//! | [`mount`] | `--mount`, which serves a directory and runs no command |

mod accounts;
mod host_files;
mod job;
mod live_tasks;
mod mount;
mod namespaces;
mod sandbox;
mod snapshot_view;
mod task_files;

use std::ffi::OsString;
use std::fs::File;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use throng_mount::procfs;
use throng_scan::table::SAVED_AS_DETAIL;
use throng_scan::{Fields, Scope};

use crate::launch::FAILED;
use crate::view::recording::time::Time;
use crate::view::{Failure, arguments, descriptors, origin};

/// Runs a program, such as ps, top or htop, whose /proc is a snapshot. No signal of its reaches a live process.
#[derive(clap::Parser)]
#[command(
    bin_name = "throng replay",
    override_usage = "throng replay FILE -- COMMAND...\n       throng replay --from DIR [--at TIME] -- COMMAND...\n       throng replay FILE --mount DIR [--layout dotted]",
    after_help = "The exit status is COMMAND's, or 125 if throng fails, 126 if COMMAND cannot be run, and 127 if it is not found."
)]
pub struct Options {
    /// The snapshot, or a directory of throng record; - is standard input
    #[arg(required_unless_present = "from")]
    file: Option<OsString>,
    /// The same, as the other commands take it
    #[arg(long, value_name = "FILE|DIR")]
    from: Option<PathBuf>,
    /// Use the recording's last sample at or before this time, and not its newest
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    at: Option<Time>,
    /// Only mount it here, for you alone, until this command is interrupted
    #[arg(long, value_name = "DIR", conflicts_with = "command")]
    mount: Option<PathBuf>,
    /// Where threads appear
    #[arg(long, default_value = "linux")]
    layout: Layout,
    /// The program and its arguments
    #[arg(required_unless_present_any = ["mount", "from"], trailing_var_arg = true)]
    command: Vec<OsString>,
}

// The argument of `--layout`.
#[derive(Clone, Copy, clap::ValueEnum)]
enum Layout {
    /// In PID/task
    Linux,
    /// Also at the top, as .TID
    Dotted,
}

/// Runs `throng replay`. `args` starts with the command's name.
pub fn run(args: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    start(arguments::parse(args, FAILED.into())).map_err(|failure| failure.with_status(FAILED))
}

fn start(mut options: Options) -> Result<ExitCode, Failure> {
    // With `--from`, the first operand is the command.
    let path = match options.from.take() {
        Some(path) => {
            options.command.splice(..0, options.file.take());
            path
        }
        None => options.file.take().unwrap_or_default().into(),
    };
    if options.command.is_empty() == options.mount.is_none() {
        return Err("name either a command, after --, or --mount DIR"
            .to_owned()
            .into());
    }
    // The limit is not raised, because the command would inherit it.
    descriptors::check()?;
    // Leaked, because the FUSE server's threads borrow from it until the process exits.
    let saved = Box::leak(Box::new(origin::open_saved(&path, options.at)?));
    let file = saved.snapshot_file().expect("it is not a procfs");
    if let Err(error) = File::options().read(true).write(true).open("/dev/fuse") {
        return Err(format!("FUSE is closed: cannot open /dev/fuse: {error} (throng's own commands take --from FILE without it)").into());
    }
    let layout = match options.layout {
        Layout::Linux => procfs::Layout::Linux,
        Layout::Dotted => procfs::Layout::Dotted,
    };
    // Warn of fields that the snapshot lacks. The command may not need them at all, so the warning
    // goes only to a terminal, and stays out of a script's output.
    if std::io::stderr().is_terminal() {
        origin::check_fields(file, Fields::CMDLINE | SAVED_AS_DETAIL, Scope::Threads)?;
    }
    let view = snapshot_view::SnapshotView::new(file);
    match &options.mount {
        Some(directory) => mount::serve(view, layout, directory),
        None => sandbox::run(view, layout, &options.command),
    }
}

//! The commands, and the dispatch from the command line to one of them.

#[cfg(feature = "run")]
mod ipc;
mod limits;
mod pgrep;
pub mod ps;
mod record;
mod replay;
mod report;
#[cfg(feature = "run")]
mod run;
mod snapshot;
mod stuck;
mod top;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;

use crate::view::{Failure, output, text, version};

/// What `throng --help` prints.
pub const HELP: &str = "\
Process bookkeeping that stays fast in a crowd.

Usage: throng ps [OPTIONS]      list processes, as procps's ps does
       throng top [OPTIONS]     watch them, full screen or in batches
       throng pgrep PATTERN     find them by name and other attributes
       throng pkill PATTERN     signal those
       throng pidwait PATTERN   wait until those have exited
       throng report            say why the host is slow, and who does it
       throng limits            rank the limits on tasks, files, memory and CPU, nearest first
       throng stuck             show the threads that stay in state D, and frozen cgroups
       throng snapshot          save all that to a file, which those commands read with --from
       throng record --dir DIR  record every thread all the time, for --from DIR --at TIME
       throng replay FILE -- COMMAND   run any program with a snapshot or a sample as its /proc
       throng run -- COMMAND    run a program with System V IPC in user space
       throng ipcs              list that IPC's objects, waiters and undo entries
       throng ipcrm             remove its objects
       throng --version         show the version, and which reader a listing would use
       throng [COMMAND] --help

A link to throng that is named ps, top, pgrep, pkill or pidwait runs that command.
THRONG_READER=bpf or THRONG_READER=proc forces a reader.
";

/// Runs the command that the first argument names, or the command in the program's own name if that
/// is `ps`, `top`, `pgrep`, `pkill` or `pidwait`.
pub fn main() -> ExitCode {
    let mut arguments: Vec<_> = std::env::args_os().map(OsString::into_vec).collect();
    if let Some(program) = arguments.first_mut() {
        match program.rsplit(|&byte| byte == b'/').next() {
            Some(name @ (b"ps" | b"top" | b"pgrep" | b"pkill" | b"pidwait")) => {
                *program = name.to_vec()
            }
            _ => drop(arguments.remove(0)),
        }
    }

    let result = match arguments.first().map(Vec::as_slice) {
        Some(b"ps") => ps::run(&arguments[1..]),
        Some(b"top") => top::run(&arguments),
        Some(b"pgrep") => pgrep::list(&arguments),
        Some(b"pkill") => pgrep::kill(&arguments),
        Some(b"pidwait") => pgrep::wait(&arguments),
        Some(b"report") => report::run(&arguments).map_err(|failure| failure.with_status(2)),
        Some(b"limits") => limits::run(&arguments).map_err(|failure| failure.with_status(2)),
        Some(b"stuck") => stuck::run(&arguments).map_err(|failure| failure.with_status(2)),
        Some(b"snapshot") => snapshot::run(&arguments),
        Some(b"record") => record::run(&arguments),
        Some(b"replay") => replay::run(&arguments),
        #[cfg(feature = "run")]
        Some(b"run") => run::run(&arguments),
        #[cfg(feature = "run")]
        Some(b"ipcs") => ipc::list(&arguments),
        #[cfg(feature = "run")]
        Some(b"ipcrm") => ipc::remove(&arguments),
        #[cfg(not(feature = "run"))]
        Some(name @ (b"run" | b"ipcs" | b"ipcrm")) => Err(Failure::Status(
            if name == b"run" {
                crate::launch::FAILED
            } else {
                1
            },
            format!(
                "this build lacks the command {} (install it with the Cargo feature \"run\", which is the default)",
                text::quote(name)
            ),
        )),
        Some(b"--version" | b"-V") => version::print_with_reader(),
        None | Some(b"--help" | b"-h" | b"help") => output::print(HELP),
        Some(word) => {
            Err(format!("unknown command {} (see throng --help)", text::quote(word)).into())
        }
    };
    match result {
        Ok(status) => status,
        Err(Failure::ClosedPipe) => ExitCode::SUCCESS,
        Err(Failure::Status(status, cause)) => {
            output::warn(cause);
            status.into()
        }
        Err(Failure::Message(cause)) => {
            output::warn(cause);
            ExitCode::FAILURE
        }
    }
}

/// The options of each command, for man pages and shell completions. `ps` is missing, because clap
/// cannot express its three option syntaxes (UNIX, BSD and GNU).
pub fn clap_commands() -> Vec<clap::Command> {
    use clap::CommandFactory;
    let all = [
        top::Options::command(),
        pgrep::List::command(),
        pgrep::Kill::command(),
        pgrep::Wait::command(),
        report::Options::command(),
        limits::Options::command(),
        stuck::Options::command(),
        snapshot::Options::command(),
        record::Options::command(),
        replay::Options::command(),
        #[cfg(feature = "run")]
        run::Options::command(),
        #[cfg(feature = "run")]
        ipc::Options::command(),
        #[cfg(feature = "run")]
        ipc::RemovalOptions::command(),
    ];
    all.into()
}

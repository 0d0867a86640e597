//! The `throng` command. This library is that binary's alone, and has no API.
//!
//! Each command is a module. They read from an `origin`, share `columns` (what can be shown of a
//! task, and how), `select`, `sort` and `tree`, and write through `output` and `json`.
//! A snapshot's file is a `recording`, and a user's program is started through `launch`.

mod arguments;
mod columns;
#[cfg(any(fuzzing, test))]
#[doc(hidden)]
pub mod fuzzing;
mod heap;
mod ipc;
mod json;
mod launch;
mod limits;
mod locale;
mod origin;
mod output;
mod pgrep;
mod ps;
mod recording;
mod replay;
mod run;
mod select;
mod signal;
mod snapshot;
mod sort;
mod stuck;
mod terminal;
mod text;
mod top;
mod tree;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;
use std::{fmt, io};

#[doc(hidden)]
pub use ps::help::{USAGE as PS_HELP, keywords as ps_keywords};
use throng_scan::{Fields, Scan, Scope};

#[doc(hidden)]
pub const HELP: &str = "\
Process bookkeeping that stays fast in a crowd.

Usage: throng ps [OPTIONS]      list processes, as procps's ps does
       throng top [OPTIONS]     watch them, full screen or in batches
       throng pgrep PATTERN     find them by name and other attributes
       throng pkill PATTERN     signal those
       throng limits            rank the limits that make fork fail, nearest first
       throng stuck             show the threads that stay in state D, and where
       throng snapshot          save all that to a file, which those commands read with --from
       throng replay FILE -- COMMAND   run any program with that file as its /proc
       throng run -- COMMAND    run a program with System V IPC in user space
       throng ipcs              list that IPC's objects, waiters and undo entries
       throng ipcrm             remove its objects
       throng --version         show the version, and which reader a listing would use
       throng [COMMAND] --help

A link to throng that is named ps, top, pgrep or pkill runs that command.
THRONG_READER=bpf or THRONG_READER=proc forces a reader.
";

/// Why a command stopped short.
#[derive(Debug)]
enum Failure {
    /// One line for the user.
    Said(String),
    /// The same, with an exit status of its own.
    Status(u8, String),
    /// Whoever was reading the output has left, which is their right.
    ClosedPipe,
}

impl Failure {
    /// For a command whose status 1 means something else than an error.
    fn with_status(self, status: u8) -> Self {
        match self {
            Self::Said(cause) => Self::Status(status, cause),
            other => other,
        }
    }
}

impl From<String> for Failure {
    fn from(cause: String) -> Self {
        Self::Said(cause)
    }
}

impl From<throng_scan::Error> for Failure {
    fn from(error: throng_scan::Error) -> Self {
        Self::Said(error.to_string())
    }
}

impl From<throng_sysv::OpenError> for Failure {
    fn from(error: throng_sysv::OpenError) -> Self {
        Self::Said(error.to_string())
    }
}

#[doc(hidden)]
pub fn main() -> ExitCode {
    let mut arguments: Vec<_> = std::env::args_os().map(OsString::into_vec).collect();
    if let Some(program) = arguments.first_mut() {
        match program.rsplit(|&byte| byte == b'/').next() {
            Some(name @ (b"ps" | b"top" | b"pgrep" | b"pkill")) => *program = name.to_vec(),
            _ => drop(arguments.remove(0)),
        }
    }

    let result = match arguments.first().map(Vec::as_slice) {
        Some(b"ps") => ps::run(&arguments[1..]),
        Some(b"top") => top::run(&arguments),
        Some(b"pgrep") => pgrep::list(&arguments),
        Some(b"pkill") => pgrep::kill(&arguments),
        Some(b"limits") => limits::run(&arguments).map_err(|failure| failure.with_status(2)),
        Some(b"stuck") => stuck::run(&arguments).map_err(|failure| failure.with_status(2)),
        Some(b"snapshot") => snapshot::run(&arguments),
        Some(b"replay") => replay::run(&arguments),
        Some(b"run") => run::run(&arguments),
        Some(b"ipcs") => ipc::list(&arguments),
        Some(b"ipcrm") => ipc::remove(&arguments),
        Some(b"--version" | b"-V") => version(),
        None | Some(b"--help" | b"-h" | b"help") => output::say(HELP),
        Some(word) => {
            Err(format!("unknown command {} (see throng --help)", text::quote(word)).into())
        }
    };
    match result {
        Ok(status) => status,
        Err(Failure::ClosedPipe) => ExitCode::SUCCESS,
        Err(Failure::Status(status, cause)) => {
            warn(cause);
            status.into()
        }
        Err(Failure::Said(cause)) => {
            warn(cause);
            ExitCode::FAILURE
        }
    }
}

/// The commands but `ps`, whose grammars clap cannot express. For the man pages and the completions.
#[doc(hidden)]
pub fn commands() -> Vec<clap::Command> {
    use clap::CommandFactory;
    let all = [
        top::Options::command(),
        pgrep::List::command(),
        pgrep::Kill::command(),
        limits::Options::command(),
        stuck::Options::command(),
        snapshot::Options::command(),
        replay::Options::command(),
        run::Options::command(),
        ipc::Options::command(),
        ipc::RemovalOptions::command(),
    ];
    all.into()
}

fn version() -> Result<ExitCode, Failure> {
    output::say(concat!("throng ", env!("CARGO_PKG_VERSION"), "\n"))?;
    let choice = Scan::new(Fields::STAT).scope(Scope::Threads).choice()?;
    output::say(&format!("reader: {} ({})\n", choice.reader, choice.reason))
}

/// Writes a line to standard error, if that can be done.
fn warn(message: impl fmt::Display) {
    let _ = io::Write::write_all(&mut io::stderr(), format!("throng: {message}\n").as_bytes());
}

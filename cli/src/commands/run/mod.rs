//! `throng run`: a program and its descendants, on throng's System V IPC.
//!
//! With `--namespace`, throng becomes the program. Otherwise it stays as its parent, to remove the private
//! namespace afterwards.

mod private;
mod program;
mod strict;
mod supervisor;
mod users;
mod witness;

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use throng_preload::NAMESPACE_VARIABLE;
use throng_sysv::Namespace;

use self::private::Private;
use crate::launch::temp_dir::{self, TempDir};
use crate::launch::{self, FAILED, signals};
use crate::view::{Failure, arguments};

/// Runs a dynamically linked program and its children with System V IPC in user space.
#[derive(clap::Parser)]
#[command(
    bin_name = "throng run",
    after_help = "The exit status is COMMAND's, or 125 if throng fails, 126 if COMMAND cannot be run, and 127 if it is not found.\nTHRONG_TMPDIR chooses where private namespaces and the library are kept."
)]
pub struct Options {
    /// Use a lasting namespace, shared with whoever can write to DIR, instead of a private one
    #[arg(long, value_name = "DIR")]
    namespace: Option<PathBuf>,

    /// Make the kernel's System V calls fail with ENOSYS, for descendants that escape the library
    #[arg(long)]
    strict: bool,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(words: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    start(arguments::parse(words, FAILED.into())).map_err(|failure| failure.with_status(FAILED))
}

fn start(options: Options) -> Result<ExitCode, Failure> {
    let name = &options.command[0];
    let program = program::find(name)?;
    program::check(&program)?;
    let mut command = launch::command(program.as_os_str());
    command
        .arg0(name)
        .args(&options.command[1..])
        .env("LD_PRELOAD", preload_list(&temp_dir::unpack_library()?));
    // A program that is linked with AddressSanitizer would refuse to start behind another library.
    let sanitizer = env::var("ASAN_OPTIONS").unwrap_or_default();
    if !sanitizer.contains("verify_asan_link_order") {
        command.env(
            "ASAN_OPTIONS",
            format!("verify_asan_link_order=0:{sanitizer}"),
        );
    }
    if options.strict {
        strict::forbid_kernel_ipc()
            .map_err(|error| format!("cannot install the seccomp filter for --strict: {error}"))?;
    }
    let cannot_run = |error| launch::cannot_run(program.as_os_str(), error);

    if let Some(directory) = options.namespace {
        // Joining shows now whether the program will be able to.
        drop(Namespace::open(&directory)?.join()?);
        let directory = directory
            .canonicalize()
            .map_err(|error| format!("cannot use {}: {error}", directory.display()))?;
        return Err(cannot_run(
            command.env(NAMESPACE_VARIABLE, directory).exec(),
        ));
    }
    let signals = signals::Signals::hold();
    // Before anything is open that it would keep.
    let witness = witness::Witness::start();
    let home = TempDir::for_namespaces()?;
    private::sweep(&home);
    let namespace = Private::create(&home)?;
    let ending = supervisor::run(
        command.env(NAMESPACE_VARIABLE, namespace.directory()),
        &signals,
        witness,
    );
    namespace.finish(
        ending
            .as_ref()
            .map_or(Some(false), |ending| ending.has_descendants),
    );
    Ok(launch::pass_on(ending.map_err(cannot_run)?.status))
}

/// What was there stays first, as a sanitizer's runtime needs. The library of an outer run gives way.
fn preload_list(library: &Path) -> OsString {
    let old = env::var_os("LD_PRELOAD").unwrap_or_default();
    let kept = old
        .as_bytes()
        .split(|byte| b" :".contains(byte))
        .filter(|entry| !entry.is_empty() && !temp_dir::is_library(entry));
    OsString::from_vec(
        kept.chain([library.as_os_str().as_bytes()])
            .collect::<Vec<_>>()
            .join(&b':'),
    )
}

//! `throng run`: runs a program and its descendants on throng's user-space System V IPC.
//!
//! The program is started with throng's library in `LD_PRELOAD`, and with an environment variable
//! that names its IPC namespace. Such a namespace is a directory of shared files, not a kernel
//! namespace.
//!
//! With `--namespace DIR`, throng replaces itself with the program, by `exec`. Otherwise it creates
//! a [`private_namespace`], and stays as the program's parent (see [`supervisor`]) to remove the
//! namespace afterwards.

mod environ;
mod group_probe;
mod private_namespace;
mod program;
mod strict;
mod supervisor;

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use throng_preload::NAMESPACE_VARIABLE;
use throng_sysv::Namespace;

use self::private_namespace::PrivateNamespace;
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

/// Runs `throng run`. `args` starts with the command's name.
pub fn run(args: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    start(arguments::parse(args, FAILED.into())).map_err(|failure| failure.with_status(FAILED))
}

fn start(options: Options) -> Result<ExitCode, Failure> {
    let name = &options.command[0];
    let program = program::find(name)?;
    program::check(&program)?;
    let mut command = launch::command(program.as_os_str());
    command
        .arg0(name)
        .args(&options.command[1..])
        .env("LD_PRELOAD", preload_list(&temp_dir::extract_library()?));
    // By default, a program linked with AddressSanitizer refuses to start if another library is
    // loaded before the sanitizer's runtime.
    let asan_options = env::var("ASAN_OPTIONS").unwrap_or_default();
    if !asan_options.contains("verify_asan_link_order") {
        command.env(
            "ASAN_OPTIONS",
            format!("verify_asan_link_order=0:{asan_options}"),
        );
    }
    if options.strict {
        strict::forbid_kernel_ipc()
            .map_err(|error| format!("cannot install the seccomp filter for --strict: {error}"))?;
    }
    let cannot_run = |error| launch::cannot_run(program.as_os_str(), error);

    if let Some(directory) = options.namespace {
        // Attach to the namespace and detach at once, so that a namespace that cannot be used is
        // reported before the program starts.
        drop(Namespace::open(&directory)?.join()?);
        let directory = directory
            .canonicalize()
            .map_err(|error| format!("cannot use {}: {error}", directory.display()))?;
        return Err(cannot_run(
            command.env(NAMESPACE_VARIABLE, directory).exec(),
        ));
    }
    let saved_signals = signals::SavedSignals::block_all();
    // The probe is a child that detects signals sent to the whole process group (see
    // `group_probe`). Fork it before the namespace's files are opened, or it would inherit their
    // descriptors, and with them the lock that marks the namespace as in use.
    let probe = group_probe::GroupProbe::start();
    let temp_dir = TempDir::for_namespaces()?;
    private_namespace::remove_stale(&temp_dir);
    let namespace = PrivateNamespace::create(&temp_dir)?;
    let outcome = supervisor::run(
        command.env(NAMESPACE_VARIABLE, namespace.directory()),
        &saved_signals,
        probe,
    );
    // If the program could not be started, it has no descendants.
    namespace.release(
        outcome
            .as_ref()
            .map_or(Some(false), |outcome| outcome.has_descendants),
    );
    Ok(launch::propagate_status(
        outcome.map_err(cannot_run)?.status,
    ))
}

/// The program's `LD_PRELOAD`. Existing entries stay in front, because a sanitizer's runtime must
/// come first. The library of an enclosing `throng run` is dropped in favour of this one.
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

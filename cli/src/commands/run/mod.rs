//! `throng run`: runs a program and its descendants on throng's user-space System V IPC.
//!
//! The program is started with throng's library in `LD_PRELOAD`, and with an environment variable
//! that names its IPC namespace. Such a namespace is a directory of shared files, not a kernel
//! namespace.
//!
//! With `--namespace DIR`, throng replaces itself with the program, by `exec`. Otherwise it creates
//! a [`private_namespace`], and stays as the program's parent (see [`supervisor`]) to remove the
//! namespace afterwards. Either way it starts a [`helper`], which lasts as long as the run.

mod group_probe;
mod helper;
mod library;
mod limits;
mod members;
mod private_namespace;
mod program;
mod strict;
mod supervisor;

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use throng_preload::{LEAVE_VARIABLE, NAMESPACE_VARIABLE, QUIET_VARIABLE, is_on};
use throng_sysv::Namespace;

use self::helper::Run;
use self::library::Library;
use self::private_namespace::PrivateNamespace;
use crate::launch::temp_dir::TempDir;
use crate::launch::{self, FAILED, signals};
use crate::view::{Failure, arguments};

/// Runs a dynamically linked program and its children with System V IPC in user space.
#[derive(clap::Parser)]
#[command(
    bin_name = "throng run",
    after_help = "A program that cannot use throng's library, such as a static, setuid, musl or Go program, starts with a warning.\nA child started with THRONG_LEAVE=1 in its environment leaves the run, and uses the kernel's System V IPC.\nThe exit status is COMMAND's, or 125 if throng fails, 126 if COMMAND cannot be run, and 127 if it is not found.\nTHRONG_TMPDIR chooses where private namespaces and the library are kept."
)]
pub struct Options {
    /// Use a lasting namespace, shared with whoever can write to DIR, instead of a private one
    #[arg(long, value_name = "DIR")]
    namespace: Option<PathBuf>,

    /// Make the kernel's System V calls fail with ENOSYS, for programs that bypass the library
    #[arg(long)]
    strict: bool,

    /// Do not warn of programs that bypass the library
    #[arg(long)]
    quiet: bool,

    #[command(flatten)]
    limits: limits::LimitOptions,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// Runs `throng run`. `args` starts with the command's name.
pub fn run(args: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    start(arguments::parse(args, FAILED.into())).map_err(|failure| failure.with_status(FAILED))
}

fn start(options: Options) -> Result<ExitCode, Failure> {
    let program = program::find(&options.command[0])?;
    let library = Library::extract()?;
    let mut command = command(&options, &program, &library);
    if options.strict {
        strict::forbid_kernel_ipc()
            .map_err(|error| format!("cannot install the seccomp filter for --strict: {error}"))?;
    }
    let cannot_run = |error| launch::cannot_run(program.as_os_str(), error);

    if let Some(directory) = options.namespace {
        // Attach to the namespace and detach at once, so that a namespace that cannot be used is
        // reported before the program starts.
        drop(Namespace::open(&directory)?.join()?);
        options.limits.apply(&directory)?;
        let directory = directory
            .canonicalize()
            .map_err(|error| format!("cannot use {}: {error}", directory.display()))?;
        Run::begin(library).start_detached_helper(&directory);
        return Err(cannot_run(
            command.env(NAMESPACE_VARIABLE, directory).exec(),
        ));
    }
    let temp_dir = TempDir::for_namespaces()?;
    private_namespace::remove_stale(&temp_dir);
    // From here on a signal is forwarded to the program. So until that has started, nothing may wait
    // for another process.
    let saved_signals = signals::SavedSignals::block_all();
    // The probe is a child that detects signals sent to the whole process group (see
    // `group_probe`). Fork it before the run has its tag and the namespace's files are opened, or it
    // would count as using the namespace.
    let probe = group_probe::GroupProbe::start();
    let mut run = Run::begin(library);
    let namespace = PrivateNamespace::create(&temp_dir, run.tag)?;
    options.limits.apply(namespace.directory())?;
    let mut helper = run.start_helper(&namespace);
    let outcome = supervisor::run(
        command.env(NAMESPACE_VARIABLE, namespace.directory()),
        &saved_signals,
        probe,
        &mut helper,
    );
    // If the program could not be started, it has no descendants.
    if !(outcome.as_ref()).is_ok_and(|outcome| outcome.may_have_descendants)
        && namespace.remove_if_unlocked()
        && let Some(helper) = helper
    {
        helper.kill_and_reap();
    }
    Ok(launch::propagate_status(
        outcome.map_err(cannot_run)?.status,
    ))
}

/// The command that starts `program` with the library, or else warns that it cannot.
fn command(options: &Options, program: &Path, library: &Library) -> Command {
    let mut command = launch::command(program.as_os_str());
    command
        .arg0(&options.command[0])
        .args(&options.command[1..])
        .env_remove(LEAVE_VARIABLE);
    if options.quiet {
        command.env(QUIET_VARIABLE, "1");
    }
    let is_quiet = options.quiet
        || env::var_os(QUIET_VARIABLE).is_some_and(|value| is_on(value.as_bytes()))
        || program::is_checked_by_enclosing_run();
    let inspected = program::inspect(program);
    if let Some(inspected) = inspected.as_ref().filter(|_| !is_quiet) {
        inspected.warn(program.as_os_str().as_bytes());
    }
    match library.preload_list(inspected.is_none_or(|inspected| inspected.accepts_library())) {
        list if list.is_empty() => command.env_remove("LD_PRELOAD"),
        list => command.env("LD_PRELOAD", list),
    };
    // By default, a program linked with AddressSanitizer refuses to start if another library is
    // loaded before the sanitizer's runtime.
    let asan_options = env::var("ASAN_OPTIONS").unwrap_or_default();
    if !asan_options.contains("verify_asan_link_order") {
        command.env(
            "ASAN_OPTIONS",
            format!("verify_asan_link_order=0:{asan_options}"),
        );
    }
    command
}

//! A temporary directory for one test, and commands that keep their files in it.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use throng_testkit::{SYSTEM_V, SeccompAction, forbid};

pub const THRONG: &str = env!("CARGO_BIN_EXE_throng");

/// A temporary directory that every user can read.
pub struct TestDir(TempDir);

pub fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

impl TestDir {
    pub fn new() -> Self {
        Self::new_in(std::env::temp_dir())
    }

    pub fn new_in(parent: impl AsRef<Path>) -> Self {
        let directory = tempfile::tempdir_in(parent).unwrap();
        set_mode(directory.path(), 0o755);
        Self(directory)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Where `throng run` keeps its library and its private namespaces.
    pub fn per_user_dir(&self) -> PathBuf {
        self.path(&format!("throng-{}", rustix::process::geteuid().as_raw()))
    }

    pub fn private_namespaces(&self) -> usize {
        fs::read_dir(self.per_user_dir())
            .unwrap()
            .filter(|entry| entry.as_ref().unwrap().path().is_dir())
            .count()
    }

    /// A command that runs in this directory, with no seccomp filter. `$throng` and `$scenario`
    /// hold the paths of those programs, and `$programs` that of the directory `programs`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.0.path())
            .env("THRONG_TMPDIR", self.0.path())
            .env_remove("THRONG_NAMESPACE");
        command
            .env("throng", THRONG)
            .env(
                "programs",
                concat!(env!("CARGO_MANIFEST_DIR"), "/tests/run/programs"),
            )
            .env("scenario", scenario_program());
        command
    }

    pub fn throng(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(THRONG);
        without_kernel_ipc(command.args(arguments));
        command
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut command = self.command("bash");
        without_kernel_ipc(command.args(["-euc", script]));
        command
    }
}

/// Installs a seccomp filter like Android's: System V calls kill, and `set_robust_list` and
/// `pidfd_open` fail.
pub fn forbid_kernel_ipc() -> std::io::Result<()> {
    use libc::*;
    forbid(&SYSTEM_V, SeccompAction::KillProcess)?;
    forbid(
        &[SYS_set_robust_list, SYS_pidfd_open],
        SeccompAction::Errno(ENOSYS),
    )
}

/// Makes the command run under the filter of [`forbid_kernel_ipc`].
pub fn without_kernel_ipc(command: &mut Command) -> &mut Command {
    // SAFETY: the hook makes only system calls, so it is safe between `fork` and `exec`.
    unsafe { command.pre_exec(forbid_kernel_ipc) }
}

/// Makes the command run in a new IPC namespace of the kernel's.
pub fn with_private_kernel_ipc(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes one system call, which takes no pointer.
    unsafe {
        command.pre_exec(|| {
            if libc::unshare(libc::CLONE_NEWIPC) == 0 {
                Ok(())
            } else {
                Err(std::io::Error::last_os_error())
            }
        })
    }
}

/// Runs the command, asserts that it succeeds, and returns its standard output.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    let [stdout, stderr] = [&stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(
        status.success(),
        "{:?}: {status}\n{stdout}{stderr}",
        command.get_args()
    );
    stdout.into()
}

/// Runs the command, and asserts its exit status and that its standard error contains `complaint`.
#[track_caller]
pub fn fail(command: &mut Command, status: i32, complaint: &str) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(status) && said.contains(complaint),
        "{}: {said}",
        output.status
    );
}

/// Asserts that `said` is just one warning, which starts with `cause` and names `--strict`.
#[track_caller]
pub fn assert_one_warning(said: &str, cause: &str) {
    assert!(
        said.starts_with(&format!("throng: warning: {cause}"))
            && said.contains("--strict")
            && said.lines().count() == 1,
        "{said}"
    );
}

/// Polls until `holds` returns true, and fails after a minute.
#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60));
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Checks that the namespace is consistent, and that once the dead are reaped only `member` is left.
/// It tries again if not, since the helper of a run that has just ended may still be in a call.
#[track_caller]
pub fn assert_only_member(member: &mut throng_sysv::Member) {
    wait_until(|| {
        member.reap_dead();
        let counts = member
            .ipc()
            .audit()
            .map(|audit| (audit.accounts, audit.ties));
        let is_alone = matches!(counts, Ok((1, 0)));
        if !is_alone {
            eprintln!("accounts and links: {counts:?}");
        }
        is_alone
    });
}

/// Compiles the files in `c/` into one program.
pub fn compile(flags: &[&str], to: &Path) {
    let sources = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/run/c"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut cc = Command::new("cc");
    cc.args([
        "-std=gnu11",
        "-D_GNU_SOURCE",
        "-O1",
        "-pthread",
        "-Wall",
        "-Wextra",
        "-Wno-deprecated-declarations",
    ])
    .args(flags);
    cc.args((std::env::var("CI").is_ok_and(|value| value == "true")).then_some("-Werror"));
    succeed(
        cc.args(sources.filter(|path| path.extension() == Some("c".as_ref())))
            .arg("-o")
            .arg(to),
    );
}

/// The program that [`compile`] builds from the scenarios, compiled on first use.
pub fn scenario_program() -> &'static Path {
    static PROGRAM: OnceLock<PathBuf> = OnceLock::new();
    PROGRAM.get_or_init(|| {
        let [temporary, program] = [
            format!("scenario-{}", std::process::id()),
            "scenario".into(),
        ]
        .map(|name| Path::new(env!("CARGO_TARGET_TMPDIR")).join(name));
        compile(&[], &temporary);
        fs::rename(temporary, &program).unwrap();
        program
    })
}

//! The private PID namespace in which a test runs throng, and the checks that apply to any run.

use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use throng_testkit::{
    Crowd, CrowdLock, Fixtures, Launch, Namespace, Need, Shape, USER_ID, require,
};

pub const THRONG: &str = env!("CARGO_BIN_EXE_throng");

/// Far longer than any listing takes, even under emulation.
const TIME_LIMIT_SECONDS: u32 = 120;

/// Enough tasks that throng chooses BPF, or several cores.
pub const LARGE: Shape = Shape {
    processes: 1000,
    threads: 2,
};

/// Turns each `fn NAME(&Sandbox)` into the tests `NAME::proc` and `NAME::bpf`.
macro_rules! on_both_readers {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use $crate::sandbox::{Reader, Sandbox};

            #[test]
            fn proc() {
                Sandbox::run(Reader::Proc, super::$name);
            }

            #[test]
            fn bpf() {
                Sandbox::run(Reader::Bpf, super::$name);
            }
        }
    )+};
}

/// How throng is told to read tasks: from `/proc`, with BPF, or as it chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    Automatic,
    Proc,
    Bpf,
}

/// A private namespace that holds a copy of throng which any user can run.
pub struct Sandbox<'a> {
    pub namespace: &'a Namespace,
    pub reader: Reader,
    program: PathBuf,
}

impl Sandbox<'_> {
    /// Runs `test` in a new sandbox, or skips it if the machine cannot provide one with this reader.
    pub fn run(reader: Reader, test: impl FnOnce(&Sandbox) + Send) {
        require!(if reader == Reader::Bpf {
            Need::Bpf
        } else {
            Need::Root
        });
        Namespace::run(|namespace| {
            let program = namespace.install(THRONG, "throng").unwrap();
            symlink(&program, program.with_file_name("ps")).unwrap();
            test(&Sandbox {
                namespace,
                reader,
                program,
            });
        });
    }

    /// `throng`, set to use the sandbox's reader.
    pub fn throng(&self) -> Command {
        command(&self.program, self.reader)
    }

    /// `throng ps`, with `arguments` split at spaces.
    pub fn ps(&self, arguments: &str) -> Command {
        self.line(&format!("ps {arguments}"))
    }

    /// `throng`, with `line` split at spaces.
    pub fn line(&self, line: &str) -> Command {
        let mut command = self.throng();
        command.args(line.split_whitespace());
        command
    }

    /// A symlink to throng that is named `ps`.
    pub fn link(&self) -> PathBuf {
        self.program.with_file_name("ps")
    }

    /// Starts the named fixtures of `testkit/c/fixtures.c`.
    pub fn fixtures(&self, names: &[&str]) -> Fixtures {
        Fixtures::start(self.namespace, names).unwrap()
    }

    /// Runs `test` beside a crowd of sleeping tasks that root owns.
    pub fn with_crowd(&self, shape: Shape, test: impl FnOnce(&Crowd)) {
        let mut lock = CrowdLock::acquire().unwrap();
        test(&Crowd::start(self.namespace, &mut lock, shape, None).unwrap());
    }
}

/// `program`, with a fixed environment and a time limit.
pub fn command(program: impl AsRef<Path>, reader: Reader) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("LANG", "C.UTF-8").env("TZ", "UTC");
    // Without `HOME`, procps's `top` would look up the user's home directory, and read a `toprc` there.
    command.env("HOME", "/nonexistent");
    match reader {
        Reader::Automatic => &mut command,
        Reader::Proc => command.env("THRONG_READER", "proc"),
        Reader::Bpf => command.env("THRONG_READER", "bpf"),
    };
    command.current_dir("/").stdin(Stdio::null());
    command.time_limit(TIME_LIMIT_SECONDS);
    command
}

/// `throng ps` outside any sandbox, for tests that need no privilege.
pub fn host_ps(arguments: &str) -> Command {
    let mut command = command(THRONG, Reader::Automatic);
    command.arg("ps").args(arguments.split_whitespace());
    command
}

pub trait Run {
    /// As an ordinary user.
    fn unprivileged(&mut self) -> &mut Self;
    /// The output of a run that must succeed and print nothing on standard error.
    fn listing(&mut self) -> String;
    /// The one line on standard error of a run that must fail and print nothing else.
    fn error_line(&mut self) -> String;
}

impl Run for Command {
    fn unprivileged(&mut self) -> &mut Self {
        self.uid(USER_ID).gid(USER_ID)
    }

    #[track_caller]
    fn listing(&mut self) -> String {
        let output = self.output().unwrap();
        listing_of(self, &output)
    }

    #[track_caller]
    fn error_line(&mut self) -> String {
        let output = self.output().unwrap();
        error_line_of(self, &output)
    }
}

/// [`Run::listing`], for a run that has already finished.
#[track_caller]
pub fn listing_of(command: &Command, output: &Output) -> String {
    let (status, stderr) = (output.status, text(&output.stderr));
    assert!(
        status.success() && stderr.is_empty(),
        "{command:?}: {status}: {stderr}"
    );
    text(&output.stdout)
}

/// [`Run::error_line`], for a run that has already finished.
#[track_caller]
pub fn error_line_of(command: &Command, output: &Output) -> String {
    let (status, stderr) = (output.status, text(&output.stderr));
    let failed = status.code().is_some_and(|code| code != 0);
    assert!(
        failed && is_one_line(&output.stderr),
        "{command:?}: {status}: {stderr}"
    );
    assert_eq!(text(&output.stdout), "", "{command:?}");
    stderr
}

pub fn is_one_line(bytes: &[u8]) -> bool {
    let line = bytes.strip_suffix(b"\n");
    line.is_some_and(|line| !line.is_empty() && !line.contains(&b'\n'))
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Each row, with runs of spaces reduced to one.
pub fn rows(listing: &str) -> Vec<String> {
    let squeeze = |row: &str| row.split_whitespace().collect::<Vec<_>>().join(" ");
    listing.lines().map(squeeze).collect()
}

/// A listing that holds nothing but numbers.
#[track_caller]
pub fn numbers(listing: &str) -> Vec<u32> {
    let words = listing.split_whitespace().map(str::parse);
    let numbers: Result<_, _> = words.collect();
    numbers.unwrap_or_else(|error| panic!("{error} in:\n{listing}"))
}

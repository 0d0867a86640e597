//! Running a test's body in a process of its own.

use std::env;
use std::process::{Command, Output};

/// Set in the new process, so that it runs the test's body and does not start yet another process.
const VARIABLE: &str = "THRONG_TEST_RERUN";

/// The name of the calling test, which is to be started again alone in a new process.
///
/// The test calls [`Rerun::of`] with its body. If that returns `Some`, the test gives the result of
/// [`Rerun::command`] to [`Rerun::pass`].
pub struct Rerun(String);

impl Rerun {
    /// In the original process, returns `Some` without running `body`. In the new process, runs `body`
    /// and returns `None`. `body` must be a closure written in the test function itself, because the
    /// test's name is taken from the closure's type name.
    pub fn of<F: FnOnce()>(body: F) -> Option<Self> {
        if env::var_os(VARIABLE).is_some() {
            body();
            return None;
        }
        let path = std::any::type_name::<F>().trim_end_matches("::{{closure}}");
        Some(Self(
            path.split_once("::")
                .expect("a test is in a crate")
                .1
                .into(),
        ))
    }

    /// The command that runs only this test. `wrapper` is a program to run it under, followed by that
    /// program's arguments. It may be empty.
    pub fn command(&self, wrapper: &[&str]) -> Command {
        let mut words = wrapper
            .iter()
            .map(Into::into)
            .chain([env::current_exe().expect("find the test")]);
        let mut command = Command::new(words.next().expect("there is a program"));
        command
            .args(words)
            .args(["--exact", &self.0, "--nocapture"])
            .env(VARIABLE, "1");
        command
    }

    /// Runs a command that [`Rerun::command`] made, and repeats any skips that it reports.
    ///
    /// # Panics
    /// Unless the test ran and passed.
    pub fn pass(command: &mut Command) {
        let Output {
            status,
            stdout,
            stderr,
        } = command.output().expect("start the test again");
        let [stdout, stderr] = [&stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes));
        assert!(
            status.success() && stdout.contains(" 1 passed"),
            "{command:?}: {status}\n{stdout}{stderr}"
        );
        stderr
            .lines()
            .filter(|line| line.starts_with("SKIPPED"))
            .for_each(crate::skip);
    }
}

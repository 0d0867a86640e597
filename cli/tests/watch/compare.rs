//! Runs `top -b` of throng and of procps in a sandbox, and compares their frames.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use throng_testkit::Procps;

use crate::sandbox::{Sandbox, command, text};

/// What procps 4.0.2 saves if nothing was changed.
pub const DEFAULT_TOPRC: &str = include_str!("toprc/default");

/// The PID of `top`. It is the highest, so that its row can neither displace nor reorder others.
const VIEWER: u32 = 31_500;

/// Compares frames, and collects the differences.
pub struct Comparison<'a> {
    sandbox: &'a Sandbox<'a>,
    link: PathBuf,
    home: PathBuf,
    failures: Vec<String>,
}

impl<'a> Comparison<'a> {
    pub fn new(sandbox: &'a Sandbox<'a>) -> Self {
        let (link, home) = (
            sandbox.link().with_file_name("top"),
            sandbox.link().with_file_name("home"),
        );
        symlink("throng", &link).unwrap();
        fs::create_dir(&home).unwrap();
        Self {
            sandbox,
            link,
            home,
            failures: Vec::new(),
        }
    }

    /// Gives both programs this `toprc` from now on.
    pub fn set_toprc(&self, contents: impl AsRef<[u8]>) {
        fs::write(self.home.join(".toprc"), contents).unwrap();
    }

    /// The output of throng and of procps. `line` holds their options; a word of the form
    /// `NAME=VALUE` sets an environment variable.
    pub fn frames(&self, version: Procps, line: &str) -> [String; 2] {
        [&self.link, &version.program("top")].map(|program| {
            let mut top = command(program, self.sandbox.reader);
            top.env("HOME", &self.home)
                .env("THRONG_PROCPS", version.number());
            if Path::new("/proc/sys/kernel/ns_last_pid").exists() {
                self.sandbox.namespace.set_next_pid(VIEWER).unwrap();
            } else {
                // `/proc` is a `FakeProc`. It does not list the viewer, and lacks the `self/exe` by
                // which conda-forge's programs find their libraries.
                top.env("LD_LIBRARY_PATH", program.with_file_name("../lib"));
            }
            run(top, line)
        })
    }

    /// Compares the frames of a live host, apart from what changes over time. `title` names the
    /// case if they differ.
    pub fn check(&mut self, version: Procps, line: &str, title: &str) {
        // The machine's uptime and load can gain a digit between two runs.
        if let Err(difference) = self
            .agree(version, line)
            .or_else(|_| self.agree(version, line))
        {
            self.failures
                .push(format!("{version:?} {title}: top {line}: {difference}"));
        }
    }

    pub fn finish(self) {
        assert!(self.failures.is_empty(), "{}", self.failures.join("\n"));
    }

    fn agree(&self, version: Procps, line: &str) -> Result<(), String> {
        let [mut ours, mut theirs] = self
            .frames(version, line)
            .map(|frames| stable_lines(&frames));
        if line.contains("LINES") {
            // The viewer's own row, which is removed, may or may not have been among the 30.
            assert!((29..=31).contains(&ours.len()));
            ours.truncate(29);
            theirs.truncate(29);
        }
        let differs = |(ours, theirs): &(&String, &String)| {
            ours != theirs && !is_known_difference(line, theirs)
        };
        match ours.iter().zip(&theirs).find(differs) {
            Some((ours, theirs)) => Err(format!("\n  ours:   {ours:?}\n  procps: {theirs:?}")),
            None if ours.len() != theirs.len() => {
                Err(format!("{} lines for {}", ours.len(), theirs.len()))
            }
            None => Ok(()),
        }
    }
}

fn run(mut command: Command, line: &str) -> String {
    command.args(["-b", "-n", "1"]);
    for word in line.split_whitespace() {
        match word.split_once('=').filter(|_| !word.starts_with('-')) {
            Some((name, value)) => command.env(name, value),
            None => command.arg(word),
        };
    }
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        text(&output.stderr)
    );
    text(&output.stdout)
}

/// The lines, without the viewer's own row, and with the figures of the summary that change over time blanked.
fn stable_lines(frames: &str) -> Vec<String> {
    let lines = frames.lines().filter(|line| {
        !line
            .split_whitespace()
            .take(2)
            .any(|word| word == VIEWER.to_string())
    });
    let blank = |line: &str| match line.get(..4) {
        Some("top ") => line
            .replace(|c: char| c.is_ascii_digit(), "0")
            .replace("00 min", "0 min"),
        Some("%Cpu" | "MiB " | "GiB " | "KiB ") => line.replace(|c: char| c.is_ascii_digit(), " "),
        _ => line.into(),
    };
    lines.map(blank).collect()
}

/// What differs on purpose: see docs/top.md.
fn is_known_difference(line: &str, theirs: &str) -> bool {
    let pid = theirs.split_whitespace().next().unwrap_or_default();
    // procps 4.0.2 gives a leader its whole process's time.
    (line.contains("-H") && pid == "1800")
        || theirs.contains(|c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER)
}

//! A recorder that runs beside a test.

use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use throng_archive::recording::Recording;

use crate::sandbox::{Run, Sandbox, text};

pub const PYTHON: &str = "/usr/bin/python3";

pub struct Recorder<'a> {
    sandbox: &'a Sandbox<'a>,
    pub directory: PathBuf,
    pub child: Option<Child>,
}

/// A time as `--at` takes it.
pub fn unix(time: SystemTime) -> String {
    let time = time.duration_since(SystemTime::UNIX_EPOCH).unwrap();
    format!("@{}.{:09}", time.as_secs(), time.subsec_nanos())
}

#[track_caller]
pub fn wait_until(mut passes: impl FnMut() -> bool) {
    let start = Instant::now();
    while !passes() {
        assert!(start.elapsed() < Duration::from_secs(60), "waited in vain");
        sleep(Duration::from_millis(10));
    }
}

impl<'a> Recorder<'a> {
    /// Names a directory, without starting anything.
    pub fn new(sandbox: &'a Sandbox<'a>, name: &str) -> Self {
        Self {
            sandbox,
            directory: sandbox.namespace.scratch().join(name),
            child: None,
        }
    }

    /// Starts one with these options, and waits for its first sample.
    pub fn start(sandbox: &'a Sandbox<'a>, options: &str) -> Self {
        let mut recorder = Self::new(sandbox, "recording");
        recorder.spawn(&mut recorder.record(options)).next_sample();
        recorder
    }

    /// `throng record` on its directory.
    pub fn record(&self, options: &str) -> Command {
        let mut command = self.sandbox.line(&format!("record {options} --dir"));
        command.arg(&self.directory);
        command
    }

    pub fn spawn(&mut self, command: &mut Command) -> &mut Self {
        self.child = Some(command.stderr(Stdio::piped()).spawn().unwrap());
        self
    }

    /// Another command, with `--from` its directory.
    pub fn read(&self, line: &str) -> Command {
        let mut command = self.sandbox.line(&format!("{line} --from"));
        command.arg(&self.directory);
        command
    }

    /// The rows of `ps --exited --json`, which must have no warning.
    pub fn exited(&self, options: &str) -> Vec<Value> {
        let listing = self
            .read(&format!("ps --exited --json {options}"))
            .listing();
        listing
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    pub fn status(&self) -> Value {
        serde_json::from_slice(&self.record("--status --json").output().unwrap().stdout).unwrap()
    }

    pub fn last_time(&self) -> Option<SystemTime> {
        Some(Recording::open(&self.directory).ok()?.last()?.summary.time)
    }

    /// Waits for a sample whose scan began after this call, and returns its time.
    #[track_caller]
    pub fn next_sample(&self) -> SystemTime {
        let mut time = SystemTime::now();
        for _ in 0..2 {
            wait_until(|| {
                self.last_time()
                    .filter(|&last| last > time)
                    .map(|last| time = last)
                    .is_some()
            });
        }
        time
    }

    pub fn signal(&mut self, signal: Signal) -> Output {
        let child = self.child.take().unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        child.wait_with_output().unwrap()
    }

    /// Ends it as a service manager would, and returns its warnings.
    #[track_caller]
    pub fn stop(&mut self) -> String {
        let output = self.signal(Signal::TERM);
        assert!(output.status.success(), "{output:?}");
        text(&output.stderr)
    }
}

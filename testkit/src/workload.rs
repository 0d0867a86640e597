//! Processes that use CPU time, leak threads, reach a limit or receive signals, for a test to observe.
//! `c/workloads.c` describes each mode.

use std::io::{self, Write};
use std::process::{Child, Command, Stdio};

use crate::{Namespace, testproc};

/// A running workload. It lives until it is reaped, or its namespace ends.
pub struct Workload {
    process: Child,
    pid: u32,
}

impl Workload {
    /// Starts `testproc` in this mode. `prepare` can add arguments, credentials and limits.
    pub fn start(
        namespace: &Namespace,
        mode: &str,
        prepare: impl FnOnce(&mut Command),
    ) -> io::Result<Workload> {
        let mut command = namespace.testproc(mode);
        prepare(command.stdin(Stdio::piped()));
        let mut process = command.spawn()?;
        let pid = testproc::read_number(&mut process)?;
        Ok(Workload { process, pid })
    }

    /// Its PID in the private namespace.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Its PID in the caller's PID namespace, which is the one to pass to `kill`. Under [`Namespace::run`]
    /// it differs from [`pid`](Self::pid).
    pub fn outer_pid(&self) -> u32 {
        self.process.id()
    }

    /// Sends the byte of input that the mode `hog` waits for.
    pub fn resume(&mut self) -> io::Result<()> {
        self.process
            .stdin
            .as_mut()
            .expect("piped by `start`")
            .write_all(b"\n")
    }

    /// Waits for the next number that the process prints.
    pub fn next_number(&mut self) -> io::Result<u32> {
        testproc::read_number(&mut self.process)
    }

    /// Kills and reaps the process.
    pub fn reap(mut self) -> io::Result<()> {
        self.process.kill()?;
        self.process.wait().map(drop)
    }
}

//! Processes that do something for a viewer to catch them at. `c/antics.c` describes each.

use std::io::{self, Write};
use std::process::{Child, Command, Stdio};

use crate::{Namespace, actor};

/// One of them. It lives until it is reaped, or its namespace ends.
pub struct Antic {
    process: Child,
    pid: u32,
}

impl Antic {
    /// Starts a role, with the arguments and circumstances that `prepare` adds.
    pub fn start(
        namespace: &Namespace,
        role: &str,
        prepare: impl FnOnce(&mut Command),
    ) -> io::Result<Antic> {
        let mut command = namespace.actor(role);
        prepare(command.stdin(Stdio::piped()));
        let mut process = command.spawn()?;
        let pid = actor::read_number(&mut process)?;
        Ok(Antic { process, pid })
    }

    /// Its PID in the namespace.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Its PID as the caller's system calls have it.
    pub fn outer_pid(&self) -> u32 {
        self.process.id()
    }

    /// Tells one that waits for input to go on.
    pub fn nudge(&mut self) -> io::Result<()> {
        self.process
            .stdin
            .as_mut()
            .expect("piped by `start`")
            .write_all(b"\n")
    }

    /// Waits for the next number that it prints.
    pub fn next_number(&mut self) -> io::Result<u32> {
        actor::read_number(&mut self.process)
    }

    /// Kills and reaps it.
    pub fn reap(mut self) -> io::Result<()> {
        self.process.kill()?;
        self.process.wait().map(drop)
    }
}

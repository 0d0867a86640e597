//! A Python script that a test steps through, for a process in a state that no fixture has.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

pub const PYTHON: &str = "/usr/bin/python3";

/// A running script. It is killed when this is dropped.
pub struct Python {
    child: Child,
    output: BufReader<ChildStdout>,
    /// Its PID in the sandbox.
    pub pid: u32,
}

impl Python {
    /// Starts `script`, which may wait with `input()` and print a number with `say`. At its end it
    /// sleeps.
    pub fn start(script: &str, prepare: impl FnOnce(&mut Command)) -> Self {
        let script = format!(
            "import ctypes, os, resource, sys, threading, time
def say(number): print(number, flush=True)
say(os.getpid())
{script}
time.sleep(1e6)"
        );
        let mut command = Command::new(PYTHON);
        prepare(command.args(["-IS", "-c", &script]).current_dir("/"));
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut python = Self {
            child,
            output,
            pid: 0,
        };
        python.pid = python.number() as u32;
        python
    }

    /// Its PID in the test's PID namespace.
    pub fn outer_pid(&self) -> u32 {
        self.child.id()
    }

    /// Waits for the next number that it says.
    pub fn number(&mut self) -> u64 {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim().parse().expect("the script says a number")
    }

    /// Answers its `input()`, and waits for the next number.
    pub fn step(&mut self) -> u64 {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        self.number()
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

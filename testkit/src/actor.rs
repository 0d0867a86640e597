//! Starts the C program in `c/`, which plays every process that a test needs.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// Embedded, so that it runs as users who cannot read the build directory.
pub(crate) const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/actor"));

/// Waits for the next line of output. A role prints a PID once it is in place.
pub(crate) fn read_number(child: &mut Child) -> io::Result<u32> {
    let mut line = String::new();
    // A larger buffer could swallow the next line.
    let output = child.stdout.as_mut().expect("piped by `command`");
    BufReader::with_capacity(1, output).read_line(&mut line)?;
    line.trim()
        .parse()
        .map_err(|_| io::Error::other("the actor ended before it was ready"))
}

/// The command that plays `role`, given where [`PROGRAM`] is installed.
pub(crate) fn command(program: &std::path::Path, role: &str) -> Command {
    let mut command = Command::new(program);
    command.arg(role).env_clear().current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    command
}

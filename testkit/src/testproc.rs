//! Starts `testproc`, the C program in `c/`. Its first argument, the mode, says what it does.

use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};

/// The executable. It is embedded so that users who cannot read the build directory can run a copy.
pub(crate) const PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/testproc"));

/// The same program, statically linked. It is empty if the machine has no static C library.
pub(crate) const STATIC_PROGRAM: &[u8] =
    include_bytes!(concat!(env!("OUT_DIR"), "/static-testproc"));

/// Waits for the next line of output, which is a number. Most modes print a PID when they are ready.
pub(crate) fn read_number(child: &mut Child) -> io::Result<u32> {
    let mut line = String::new();
    // A buffer of more than one byte could read into the next line, which would then be lost.
    let output = child.stdout.as_mut().expect("piped by `command`");
    BufReader::with_capacity(1, output).read_line(&mut line)?;
    line.trim()
        .parse()
        .map_err(|_| io::Error::other("testproc exited before it was ready"))
}

/// The command that runs `mode`, given where [`PROGRAM`] is installed.
pub(crate) fn command(program: &std::path::Path, mode: &str) -> Command {
    let mut command = Command::new(program);
    command.arg(mode).env_clear().current_dir("/");
    command.stdin(Stdio::null()).stdout(Stdio::piped());
    command
}

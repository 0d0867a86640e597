//! Runs a command, or a shell, in a private namespace that holds every fixture. Needs root.
//!
//! `cargo run -p throng-testkit --example fixtures -- ps axf`

use std::process::{Command, ExitCode};
use std::{env, io};

use throng_testkit::{Fixtures, Namespace, Need};

fn run() -> io::Result<ExitCode> {
    Need::Root.check().map_err(io::Error::other)?;
    let mut words = env::args_os().skip(1);
    let mut command = Command::new(words.next().unwrap_or_else(|| "sh".into()));
    command.args(words);
    let status = Namespace::run(|namespace| {
        Fixtures::start_all(namespace)?;
        namespace.set_next_pid(20_000)?;
        command.status()
    })?;
    Ok(ExitCode::from(status.code().unwrap_or(1) as u8))
}

fn main() -> ExitCode {
    run().unwrap_or_else(|error| {
        eprintln!("fixtures: {error}");
        ExitCode::FAILURE
    })
}

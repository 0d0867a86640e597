//! Runs a command, or a shell, inside the zoo. Needs root.
//!
//! `cargo run -p throng-testkit --example zoo -- ps axf`

use std::process::{Command, ExitCode};
use std::{env, io};

use throng_testkit::{Namespace, Need, Zoo};

fn visit() -> io::Result<ExitCode> {
    Need::Root.check().map_err(io::Error::other)?;
    let mut words = env::args_os().skip(1);
    let mut command = Command::new(words.next().unwrap_or_else(|| "sh".into()));
    command.args(words);
    let status = Namespace::run(|namespace| {
        Zoo::open(namespace)?;
        namespace.set_next_pid(20_000)?;
        command.status()
    })?;
    Ok(ExitCode::from(status.code().unwrap_or(1) as u8))
}

fn main() -> ExitCode {
    visit().unwrap_or_else(|error| {
        eprintln!("zoo: {error}");
        ExitCode::FAILURE
    })
}

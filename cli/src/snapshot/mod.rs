//! `throng snapshot`: [`capture`] a host, and write its [`recording`] to a [`destination`].

mod capture;
mod destination;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use crate::origin::{self, Choice};
use crate::{Failure, arguments, heap, locale, recording};
use destination::Destination;

/// Saves every process and thread, with what limits and stuck need, for --from and replay.
///
/// Command lines can hold secrets. Environments are never saved.
#[derive(clap::Parser)]
#[command(bin_name = "throng snapshot")]
pub struct Options {
    /// Write this file, packed if it ends in .gz. Without it, standard output, or from a terminal a new file here
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Leave out command lines
    #[arg(long)]
    no_args: bool,
    /// Then measure the use of the CPUs for this long, so that top has %CPU
    #[arg(short, long, value_name = "SECONDS", value_parser = arguments::seconds, conflicts_with = "from")]
    delay: Option<Duration>,
    /// Read every thread's details even in a crowd, and pss and uss
    #[arg(long, conflicts_with = "from")]
    full: bool,
    #[command(flatten)]
    origin: Choice,
}

pub fn run(words: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    heap::prepare();
    locale::adopt();
    let options: Options = arguments::parse(words, 1);
    let destination = Destination::choose(options.output.as_deref())?;
    let origin = options.origin.open()?;
    let (mut facts, tasks) = match origin.recording() {
        Some(recording) => (recording.facts.clone(), recording.all()),
        None => capture::take(&origin, &options)?,
    };
    facts.has_arguments &= !options.no_args;
    origin::warn_of_stuck(&tasks);
    destination.fill(|file, packing| recording::write(&facts, &tasks, file, packing))?;
    // The process is about to end, which frees it faster.
    std::mem::forget(tasks);
    Ok(ExitCode::SUCCESS)
}

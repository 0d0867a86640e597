//! `throng snapshot`: reads the host's state ([`capture`]) and writes it as a snapshot file
//! ([`destination`]). With `--from` it rewrites an existing file instead. The file format belongs
//! to `throng-archive`.

mod capture;
mod destination;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use throng_archive::MAX_FILE_BYTES;

use crate::view::locale::Locale;
use crate::view::origin::OriginOptions;
use crate::view::output::{self, Descriptor};
use crate::view::{Failure, arguments, malloc};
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
    /// Read every thread's details even in a crowd, and pss, uss, htprv and htshr
    #[arg(long, conflicts_with = "from")]
    full: bool,
    #[command(flatten)]
    origin: OriginOptions,
}

/// Runs `throng snapshot`. `args` starts with the command's name.
pub fn run(args: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    malloc::prepare();
    let locale = Locale::from_environment();
    let options: Options = arguments::parse(args, 1);
    let destination = Destination::choose(options.output.as_deref(), locale)?;
    let origin = options.origin.open()?;
    let (mut metadata, tasks) = match origin.snapshot_file() {
        Some(file) => (file.metadata().clone(), file.snapshot()),
        None => capture::read_host(&origin, &options, locale)?,
    };
    metadata.has_arguments &= !options.no_args;
    output::warn_of_stuck(tasks.stuck());
    destination.write(|file, compression| {
        let out = Descriptor(file).enlarge_pipe(tasks.len());
        if throng_archive::write(&metadata, &tasks, compression, out)? > MAX_FILE_BYTES {
            output::warn(format_args!(
                "throng will not read this file, since a snapshot has at most {} GiB, unpacked (try --no-args)",
                MAX_FILE_BYTES >> 30
            ));
        }
        Ok(())
    })?;
    // The process is about to exit, which releases the memory faster than dropping it would.
    std::mem::forget(tasks);
    Ok(ExitCode::SUCCESS)
}

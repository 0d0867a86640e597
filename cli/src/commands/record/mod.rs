//! `throng record`: samples the host into a directory ([`sampling`]), or describes ([`status`]) or copies
//! what is there. [`throng_analysis::record`] takes the samples, and `throng-archive` has the format.

mod names;
mod sampling;
mod status;
mod waiting;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use throng_archive::recording::{self, Recording};

use crate::view::recording::{Stretch, time, with_warnings};
use crate::view::{Failure, arguments};

/// A clock tick is 10 ms.
const MIN_DELAY: Duration = Duration::from_millis(10);
const MAX_DELAY: Duration = Duration::from_secs(86_400);
const MIN_BYTES: u64 = 64 << 10;

/// Records every thread, and every task that ends, for --from DIR --at TIME.
///
/// Command lines can hold secrets. Environments are never recorded.
#[derive(clap::Parser)]
#[command(bin_name = "throng record", group = clap::ArgGroup::new("reading").args(["status", "export"]))]
pub struct Options {
    /// The recording's directory. It is created if need be, for you alone
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,
    /// The time between samples
    #[arg(short, long, value_name = "SECONDS", default_value = "1", value_parser = delay, conflicts_with = "reading")]
    delay: Duration,
    /// End after this many samples
    #[arg(short = 'n', long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..), conflicts_with = "reading")]
    count: Option<u64>,
    /// Delete the oldest samples to stay within this size
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = size, conflicts_with = "reading")]
    max_size: u64,
    /// Delete the samples that are older than this
    #[arg(long, value_name = "AGE", default_value = "7d", value_parser = age, conflicts_with = "reading")]
    max_age: Duration,
    /// Leave out command lines
    #[arg(long, conflicts_with = "status")]
    no_args: bool,
    /// Append even to a recording of another host, or to a copy that --export made
    #[arg(long, conflicts_with = "reading")]
    force: bool,
    /// Do not record: show the span, the gaps, the size and the recorder's cost
    #[arg(long)]
    status: bool,
    /// Print that as one JSON object
    #[arg(long, requires = "status", conflicts_with = "export")]
    json: bool,
    /// Do not record: copy the recording, or a stretch of it, to this new directory
    #[arg(long, value_name = "OUT")]
    export: Option<PathBuf>,
    #[command(flatten)]
    stretch: Stretch,
}

fn delay(argument: &str) -> Result<Duration, &'static str> {
    let delay = arguments::seconds(argument)
        .ok()
        .filter(|it| (MIN_DELAY..=MAX_DELAY).contains(it));
    delay.ok_or("it must be a number of seconds, from 0.01 to 86400")
}

fn size(argument: &str) -> Result<u64, &'static str> {
    let size = parse_size::Config::new()
        .with_binary()
        .parse_size(argument)
        .ok();
    size.filter(|&bytes| bytes >= MIN_BYTES)
        .ok_or("it must be a size from 64K up, such as 500M or 2G")
}

fn age(argument: &str) -> Result<Duration, &'static str> {
    Some(time::length(argument)?)
        .filter(|age| age.as_secs() > 0)
        .ok_or("it must be at least 1s")
}

/// Runs `throng record`. `args` starts with the command's name.
pub fn run(args: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    let options: Options = arguments::parse(args, 1);
    if !options.status && options.export.is_none() {
        if options.stretch.is_given() {
            return Err("--since and --until need --export or --status"
                .to_owned()
                .into());
        }
        return sampling::run(&options).map(|()| ExitCode::SUCCESS);
    }
    let recording = Arc::new(Recording::open(&options.dir)?);
    let text = with_warnings(&recording, || {
        let (times, samples) = options.stretch.samples(&recording)?;
        match &options.export {
            Some(out) => {
                recording::export(recording.clone(), &samples, &times, out, !options.no_args)
                    .map(|()| Vec::new())
            }
            None => Ok(status::describe(&recording, &samples, options.json)),
        }
    })?;
    crate::view::output::write(&text).map(|()| ExitCode::SUCCESS)
}

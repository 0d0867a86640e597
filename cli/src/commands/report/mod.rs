//! `throng report`: why the host is slow, and who does it.
//!
//! [`throng_analysis::report`] watches and decides. This module only formats what it finds.

mod json;
mod next;
mod text;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use throng_analysis::report::{Query, Report, Saved};
use throng_archive::SnapshotFile;
use throng_scan::DataSource;

use crate::view::locale::Locale;
use crate::view::origin::{Origin, OriginOptions};
use crate::view::{Failure, arguments, output};

const DEFAULT_DURATION: Duration = Duration::from_secs(5);
/// CPU time comes in ticks of 10 ms, so a shorter time would show mostly their rounding.
const MIN_DURATION: Duration = Duration::from_millis(200);

/// Watches the host, and says why it is slow and who does it, the gravest finding first.
///
/// The exit status is 1 if there are findings, 0 if there are none, and 2 after an error.
#[derive(clap::Parser)]
#[command(bin_name = "throng report")]
pub struct Options {
    /// How long to watch: 5 by default
    #[arg(short, long, value_name = "SECONDS", value_parser = duration)]
    delay: Option<Duration>,
    /// Only what this process and its descendants cause or suffer from
    #[arg(short, long, value_parser = pid)]
    pid: Option<u32>,
    /// The same for the processes in and beneath this cgroup
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// Print every finding in full, and not one screen
    #[arg(short, long)]
    all: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Do not watch: report on the time from this snapshot to that of --to
    #[arg(long, value_name = "FILE", requires = "to", conflicts_with = "delay")]
    from: Option<PathBuf>,
    /// The later snapshot
    #[arg(long, value_name = "FILE", requires = "from", conflicts_with = "delay")]
    to: Option<PathBuf>,
}

fn pid(argument: &str) -> Result<u32, &'static str> {
    argument.parse().or(Err("it must be one PID"))
}

fn duration(argument: &str) -> Result<Duration, String> {
    let duration = arguments::seconds(argument)
        .ok()
        .filter(|&time| time >= MIN_DURATION);
    duration.ok_or_else(|| {
        format!(
            "it must be a number of seconds, from {} up",
            MIN_DURATION.as_secs_f32()
        )
    })
}

/// Runs `throng report`. `args` starts with the command's name.
pub fn run(args: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    let charset = Locale::from_environment().charset;
    let options: Options = arguments::parse(args, 2);
    let report = make(&options)?;
    let next = next::Chooser::new(options.to.as_deref(), charset);
    let text = match options.json {
        true => json::format(&report, &next),
        false => text::format(&report, &next, options.all, charset).into_bytes(),
    };
    match output::write(&text) {
        // The exit status tells whether there are findings, even if the reader has closed the pipe.
        Ok(()) | Err(Failure::ClosedPipe) => Ok(u8::from(!report.findings.is_empty()).into()),
        Err(failure) => Err(failure),
    }
}

fn make(options: &Options) -> Result<Report, String> {
    let open = |from: &Option<PathBuf>| {
        let from = from.clone();
        OriginOptions {
            from,
            ..OriginOptions::default()
        }
        .open()
    };
    let (earlier, later) = (open(&options.from)?, open(&options.to)?);
    let mut query = Query::default();
    if let Some(id) = options.pid {
        query = query.pid(later.process_of(id));
    }
    if let Some(path) = &options.cgroup {
        query = query.cgroup(cgroup_path(&later, path));
    }
    let report = match earlier.snapshot_file().zip(later.snapshot_file()) {
        Some((earlier, later)) => query.compare(saved(earlier), saved(later)),
        None => query.watch(&later, options.delay.unwrap_or(DEFAULT_DURATION)),
    };
    report.map_err(|error| error.to_string())
}

fn saved(file: &SnapshotFile) -> Saved<'_> {
    let (mut saved, metadata) = (Saved::new(file), file.metadata());
    saved.architecture = &metadata.architecture;
    (saved.taken_by, saved.stuck) = (metadata.taken_by, Some(&metadata.stuck));
    saved
}

/// A cgroup's path in its hierarchy, given that or its directory.
fn cgroup_path(origin: &Origin, given: &Path) -> PathBuf {
    let hierarchies = origin.cgroup_fs().hierarchies;
    let within = (hierarchies.iter()).filter_map(|one| {
        Some(
            one.top
                .path
                .join(given.strip_prefix(&one.top.directory).ok()?),
        )
    });
    within
        .min_by_key(|path| path.as_os_str().len())
        .unwrap_or_else(|| Path::new("/").join(given))
}

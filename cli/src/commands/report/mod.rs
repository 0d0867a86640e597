//! `throng report`: why the host is slow, and who does it.
//!
//! [`throng_analysis::report`] watches and decides. This module only formats what it finds.

mod json;
mod next;
mod text;
mod time_spent;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use throng_analysis::report::recorded::Pool;
use throng_analysis::report::{Query, Report, Saved};
use throng_archive::SnapshotFile;
use throng_archive::recording::{Player, Recording};
use throng_scan::DataSource;

use crate::view::locale::Locale;
use crate::view::origin::{Origin, OriginOptions};
use crate::view::recording::{Recorded, Stretch, span_of, with_warnings};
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
    /// Only what this process and its descendants cause or suffer from. From a recording, also where its
    /// threads spent their time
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
    /// Do not watch: report on this directory of throng record, or on the time from this snapshot to
    /// that of --to
    #[arg(long, value_name = "DIR|FILE", conflicts_with = "delay")]
    from: Option<PathBuf>,
    #[command(flatten)]
    stretch: Stretch,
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
    let (report, past) = make(&options)?;
    let saved = options.to.as_deref().or(options.from.as_deref());
    let next = next::Chooser::new(saved, charset);
    let text = match options.json {
        true => json::format(&report, past.as_ref(), &next),
        false => text::format(&report, past.as_ref(), &next, options.all, charset).into_bytes(),
    };
    match output::write(&text) {
        // The exit status tells whether there are findings, even if the reader has closed the pipe.
        Ok(()) | Err(Failure::ClosedPipe) => Ok(u8::from(!report.findings.is_empty()).into()),
        Err(failure) => Err(failure),
    }
}

/// What a report from a recording has besides.
struct Past {
    span: [SystemTime; 2],
    window: Duration,
    pools: Vec<Pool>,
}

fn make(options: &Options) -> Result<(Report, Option<Past>), String> {
    match (&options.from, &options.to) {
        (Some(path), None) if !path.is_file() && path != Path::new("-") => {
            read_recording(options, path)
        }
        (Some(path), None) => Err(format!(
            "{path:?} is not a directory of throng record (a snapshot needs a later one, with --to)"
        )),
        _ if options.stretch.is_given() => {
            Err("--since and --until need --from DIR, with a directory of throng record".into())
        }
        (from, to) => {
            let open = |from: &Option<PathBuf>| {
                OriginOptions {
                    from: from.clone(),
                    ..OriginOptions::default()
                }
                .open()
            };
            let (earlier, later) = (open(from)?, open(to)?);
            let query = query(options, &later);
            let report = match earlier.snapshot_file().zip(later.snapshot_file()) {
                Some((earlier, later)) => query.compare(saved(earlier), saved(later)),
                None => query.watch(&later, options.delay.unwrap_or(DEFAULT_DURATION)),
            };
            Ok((report.map_err(|error| error.to_string())?, None))
        }
    }
}

fn read_recording(options: &Options, directory: &Path) -> Result<(Report, Option<Past>), String> {
    let recording = Arc::new(Recording::open(directory)?);
    with_warnings(&recording, || {
        let (_, samples) = options.stretch.samples(&recording)?;
        let last = samples[samples.len() - 1];
        let query = match options.pid.is_some() || options.cgroup.is_some() {
            true => query(
                options,
                &Origin::Recorded(Recorded::of(&Player::new(recording.clone(), &last)?)?.into()),
            ),
            false => Query::default(),
        };
        let found = query
            .read(&recording, &samples)
            .map_err(|error| error.to_string())?;
        let span = span_of(&samples);
        Ok((
            found.report,
            Some(Past {
                span,
                window: found.window,
                pools: found.pools,
            }),
        ))
    })
}

/// `origin` is the host at the end.
fn query(options: &Options, origin: &Origin) -> Query {
    let mut query = Query::default();
    if let Some(id) = options.pid {
        query = query.pid(origin.process_of(id));
    }
    if let Some(path) = &options.cgroup {
        query = query.cgroup(cgroup_path(origin, path));
    }
    query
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

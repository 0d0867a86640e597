//! `throng limits`: how close the host is to each limit on tasks, memory mappings and System V IPC
//! objects.
//!
//! [`throng_analysis::limits`] computes the report. This module only formats it.

mod prometheus;
mod report;

use std::path::PathBuf;
use std::process::ExitCode;

use throng_analysis::limits::{Limit, Query};
use throng_scan::Cgroups;

use crate::view::locale::Locale;
use crate::view::origin::OriginOptions;
use crate::view::{Failure, arguments, output};

/// Ranks the limits that make fork, clone, mmap and System V calls fail, nearest first.
///
/// The exit status is 1 if one is over 90% used, and 2 after an error.
#[derive(clap::Parser)]
#[command(bin_name = "throng limits")]
pub struct Options {
    /// Only the limits that bind this process, or this thread
    #[arg(short, long)]
    pid: Option<u32>,
    /// List every limit, and not the nearest few
    #[arg(short, long)]
    all: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print metrics in Prometheus's text format
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
    #[command(flatten)]
    origin: OriginOptions,
    /// Where the cgroups are mounted; with --proc DIR, DIR/../sys/fs/cgroup by default
    #[arg(long, value_name = "DIR", conflicts_with = "from")]
    cgroups: Option<PathBuf>,
}

/// Runs `throng limits`. `args` starts with the command's name.
pub fn run(args: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    let locale = Locale::from_environment();
    let options: Options = arguments::parse(args, 2);
    let origin = options.origin.open()?;

    let user_name = |user| origin.users().name_or_id(user);
    let mut query = Query::new(&origin).user_names(&user_name);
    if let Some(directory) = &options.cgroups {
        query = query.cgroups(Cgroups::read(directory).ok_or_else(|| {
            format!("{directory:?} has no pids controller (name a directory that is laid out like /sys/fs/cgroup)")
        })?);
    }
    if let Some(id) = options.pid {
        query = query.pid(origin.process_of(id));
    }
    let report = query.run()?;
    output::warn_of_stuck(&report.blocked);

    let text = if options.json {
        report::json(&report)
    } else if options.prometheus {
        prometheus::metrics(&report).into_bytes()
    } else {
        report::text(&report, &options, locale.charset).into_bytes()
    };
    match output::write(&text) {
        // The exit status tells whether a limit is nearly exhausted, even if the reader has closed
        // the pipe.
        Ok(()) | Err(Failure::ClosedPipe) => {
            Ok(u8::from(report.limits.iter().any(Limit::is_near)).into())
        }
        Err(failure) => Err(failure),
    }
}

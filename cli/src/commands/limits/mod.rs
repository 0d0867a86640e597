//! `throng limits`: how close the host is to each limit on tasks, memory mappings, open files and
//! System V IPC objects, and each cgroup to its limits on memory and CPU time.
//!
//! [`throng_analysis::limits`] computes the report. This module only formats it.

mod prometheus;
mod report;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use throng_analysis::limits::{Limit, Query};
use throng_scan::{CgroupFs, Cgroups};

use crate::view::locale::Locale;
use crate::view::origin::OriginOptions;
use crate::view::{Failure, arguments, output};

/// The time over which the use of CPU quotas is measured without `-d`: ten of the usual periods.
const DEFAULT_DELAY: Duration = Duration::from_secs(1);

/// Ranks the limits on tasks, mappings, open files, System V objects, and cgroups' memory and CPU,
/// nearest first.
///
/// Page cache does not count toward a cgroup's memory.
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
    /// Measure the use of CPU quotas for this long, if there are any: 1 by default. With 0, show
    /// each one's average so far
    #[arg(short, long, value_name = "SECONDS", value_parser = arguments::seconds, conflicts_with = "from")]
    delay: Option<Duration>,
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
    let mut query = Query::new(&origin)
        .user_names(&user_name)
        .observer(origin.own_pid());
    if let Some(directory) = &options.cgroups {
        let cgroup_fs = CgroupFs::at(directory);
        if cgroup_fs.hierarchies.is_empty() {
            return Err(format!("{directory:?} has no cgroups (name a directory that is laid out like /sys/fs/cgroup)").into());
        }
        let tasks = Cgroups::read(directory).unwrap_or_else(|| {
            let mut none = Cgroups::default();
            none.unseen
                .push(format!("{directory:?} has no pids controller"));
            none
        });
        query = query.cgroups(tasks).cgroup_fs(cgroup_fs);
    }
    // In a snapshot or a copy, no counter moves.
    let delay = options.delay.unwrap_or(DEFAULT_DELAY);
    if origin.is_real_procfs() && !delay.is_zero() {
        query = query.cpu_interval(delay);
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

//! `throng top`.
//!
//! ```text
//! Sampler --Frame--> Settings --Listing--> batch | json | screen
//!    ^                  |
//!    +-----Request------+
//! ```
//!
//! A [`Frame`](sample::Frame) is one scan, with the CPU usage since the previous one.
//! [`Settings`](settings::Settings) holds the user's choices, from a [`toprc`], the [`saved`]
//! settings, options and keys. They determine what the next scan must read, and how a frame becomes
//! [`rows`] of tasks or of [`groups`].
//! The rows are printed as `top -b` prints them ([`batch`]), as [`json`], or on an interactive
//! [`screen`].
//!
//! The *summary* is the lines above the table, on the host's CPUs, memory and tasks. A *group* is
//! the threads that share a name, a user, a cgroup or a wait, as `--by` chooses; it is unrelated to GIDs
//! and process groups. The *nearest limit* is the limit on the number of tasks, such as `pid_max`
//! or a cgroup's `pids.max`, that is closest to being reached.

mod batch;
mod catalog;
mod cgroups;
mod details;
mod faults;
mod groups;
mod json;
mod layout;
mod numbers;
mod options;
mod playback;
mod renice;
mod rows;
mod sample;
mod saved;
mod screen;
mod search;
mod settings;
mod summary;
mod system;
mod task_row;
mod toprc;

use std::process::ExitCode;

use rustix::process::{Resource, getrlimit, setrlimit};
use throng_analysis::groups::By;
use throng_scan::Scope;

use crate::view::locale::Locale;
use crate::view::{Failure, arguments, columns, malloc, output, procps, version};
pub use options::Options;
use sample::{Refresh, Sampler};

/// Runs `throng top`. `args` starts with the command's name.
pub fn run(args: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    malloc::prepare();
    procps::choose_version()?;
    let locale = Locale::from_environment();
    let options: Options = arguments::parse(args, 1);
    if options.version {
        return version::print();
    }
    if options.list_fields {
        let lines = columns::top::ALL[..procps::TOP_FIELD_COUNT.get()]
            .iter()
            .map(|column| format!("{}\n", column.header));
        return output::print(&lines.collect::<String>());
    }
    let origin = options.origin.open()?;
    let settings = options.settings(&origin)?;
    let request = settings.request(Refresh::Never);
    let scope = if request.threads == Refresh::Always {
        Scope::Threads
    } else {
        Scope::Processes
    };
    origin.check_fields(request.fields, scope)?;
    if let Some(file) = origin
        .lone_snapshot()
        .filter(|_| settings.by == Some(By::Wait))
    {
        output::warn(format_args!(
            "{} lacks the addresses of futexes, so their waiters are not told apart",
            file.name()
        ));
    }
    raise_descriptor_limit();
    let sampler = Sampler::new(&origin, &settings.pids, settings.delay, locale);
    if options.is_batch() {
        batch::run(&options, settings, sampler)?;
    } else {
        screen::run(&options, settings, sampler)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Raises the soft limit on descriptors to the hard one, so that scans can keep more files open
/// between frames. The usual soft limit protects programs that call `select`, and `top` does not.
fn raise_descriptor_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    // If this fails, scans keep fewer files open.
    let _ = setrlimit(Resource::Nofile, limit);
}

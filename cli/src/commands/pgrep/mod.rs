//! `throng pgrep` and `throng pkill`.
//!
//! The [`options`] are compiled into [`Criteria`], which scan the tasks and return those that
//! match. This file prints the matches or signals them.

mod criteria;
mod options;
mod pattern;
mod pidfile;

use std::io::{self, Write};
use std::process::ExitCode;

use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};
use throng_scan::{Fields, Task, Ticks};

use crate::view::columns::Command;
use crate::view::locale::{Charset, Locale};
use crate::view::origin::Origin;
use crate::view::signal::Target;
use crate::view::text::{self, push_number};
use crate::view::{Failure, arguments, malloc, output};
use criteria::{Criteria, Matches};
pub use options::{Kill, List};

/// The exit status if nothing matched or was signalled. procps uses the same values for this,
/// [`USAGE_ERROR`] and [`FATAL`].
const NO_MATCH: u8 = 1;
/// The exit status for an invalid command line.
const USAGE_ERROR: u8 = 2;
/// The exit status for any other failure.
const FATAL: u8 = 3;

/// Runs `pgrep`. `args` starts with the command's name.
pub fn list(args: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    malloc::prepare();
    let charset = Locale::from_environment().charset;
    let mut options: List = arguments::parse(args, USAGE_ERROR.into());
    if options.filter.version {
        return crate::view::version::print();
    }
    options.filter.inverse |= options.inverse;
    let shown = match (options.list_full, options.list_name) {
        _ if options.filter.count => None,
        (true, _) => Some(Command::Arguments),
        (false, true) => Some(Command::Name),
        (false, false) => None,
    };
    let origin = options
        .origin
        .open()
        .map_err(|cause| Failure::Status(FATAL, cause))?;
    let mut criteria = Criteria::new(&options.filter, &origin, charset)?;
    criteria.matches_threads = options.lightweight;
    let matches = criteria.find(shown.map_or(Fields::empty(), fields_for), None)?;
    output::warn_of_stuck(matches.snapshot.stuck());

    let mut out = Vec::new();
    if !options.filter.count {
        for (index, task) in matches.iter().enumerate() {
            if index > 0 {
                out.extend_from_slice(options.delimiter.as_encoded_bytes());
            }
            push_number(&mut out, task.tid.0);
            if let Some(command) = shown {
                out.push(b' ');
                push_command(command, &task, charset, &mut out);
            }
        }
        out.extend((matches.len() > 0).then_some(b'\n'));
    }
    let found = matches.len();
    finish(&criteria, matches, out, options.filter.count, found)
}

/// Runs `pkill`. `args` starts with the command's name.
pub fn kill(args: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    malloc::prepare();
    let charset = Locale::from_environment().charset;
    let options: Kill = arguments::parse(&options::with_long_signal(args), USAGE_ERROR.into());
    if options.filter.version {
        return crate::view::version::print();
    }
    let origin = Origin::local();
    if !options.dry_run && !origin.is_real_procfs() {
        return Err(Failure::Status(
            FATAL,
            "/proc is not the running kernel's, so no signal can reach its tasks".into(),
        ));
    }
    let criteria = Criteria::new(&options.filter, &origin, charset)?;
    let shown = if options.list_full {
        Command::Arguments
    } else {
        Command::Name
    };
    let scan_start = now();
    let matches = criteria.find(fields_for(shown) | Fields::START_TIME, None)?;
    output::warn_of_stuck(matches.snapshot.stuck());

    let (mut out, mut signalled) = (Vec::new(), 0);
    for task in matches.iter() {
        let (result, verb) = if options.dry_run {
            (Ok(()), "would be killed")
        } else {
            let send = |target: Target| target.send(&origin, options.filter.signal, options.queue);
            (
                open_target(&criteria, &origin, &task, scan_start).and_then(send),
                "killed",
            )
        };
        match result {
            Ok(()) => signalled += 1,
            Err(Errno::SRCH) => {}
            Err(errno) => output::warn(format_args!(
                "killing pid {} failed: {}",
                task.pid,
                io::Error::from(errno)
            )),
        }
        if result.is_ok() && (options.echo || (options.dry_run && !options.filter.count)) {
            push_command(shown, &task, charset, &mut out);
            drop(writeln!(out, " {verb} (pid {})", task.pid));
        }
    }
    finish(&criteria, matches, out, options.filter.count, signalled)
}

/// Opens a handle for signalling the process that the scan matched. It fails with `ESRCH` if that
/// process has exited, even if another has reused its PID.
///
/// Start times tell the matched process from a successor with its PID, but they count whole clock
/// ticks. `scan_start` is the tick in which the scan began. If the matched process started in that
/// tick or later, a successor could have the same start time, so the criteria are checked again as
/// well.
fn open_target(
    criteria: &Criteria,
    origin: &Origin,
    task: &Task<'_>,
    scan_start: Ticks,
) -> Result<Target, Errno> {
    if task.fields.contains(Fields::START_TIME) && task.started < scan_start {
        return Target::open_if_started_at(origin, task.pid, task.started);
    }
    // Open the handle first. If the handle's process is still alive when the signal is sent, then
    // it had the PID throughout, and so is the process that the second scan matched.
    let target = Target::open(origin, task.pid)?;
    let again = criteria.find(Fields::START_TIME, Some(task.pid));
    let is_same = |again: Matches| again.iter().any(|same| same.started == task.started);
    again
        .is_ok_and(is_same)
        .then_some(target)
        .ok_or(Errno::SRCH)
}

/// The time since boot, in the same unit as a task's start time.
fn now() -> Ticks {
    let time = clock_gettime(ClockId::Boottime);
    let nanoseconds = time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
    Ticks(nanoseconds / (1_000_000_000 / Ticks::PER_SECOND))
}

/// The fields that a scan must read to show a task's name or command line. A scan for `CMDLINE`
/// also gives the name and state of a task that has no command line, which are shown in its place.
fn fields_for(command: Command) -> Fields {
    match command {
        Command::Arguments => Fields::CMDLINE,
        _ => Fields::NAME,
    }
}

/// Appends the task's name or command line, with unprintable characters replaced.
fn push_command(command: Command, task: &Task<'_>, charset: Charset, out: &mut Vec<u8>) {
    let start = out.len();
    command.push_display(task, out);
    text::fit(out, start, usize::MAX, charset);
}

/// Prints `out`, followed by the number of matches if `with_count` is set, and returns the exit
/// status. `successes` is the number of tasks that were listed or signalled.
fn finish(
    criteria: &Criteria,
    matches: Matches,
    mut out: Vec<u8>,
    with_count: bool,
    successes: usize,
) -> Result<ExitCode, Failure> {
    if with_count {
        drop(writeln!(out, "{}", matches.len()));
    }
    if matches.len() == 0 && criteria.is_pattern_too_long() {
        output::warn(
            "a process's name has 15 bytes at most, and the pattern more (-f matches the command line)",
        );
    }
    // The process is about to exit, which releases the memory faster than dropping it would.
    std::mem::forget(matches);
    match output::write(&out) {
        Ok(()) | Err(Failure::ClosedPipe) => Ok(if successes > 0 { 0 } else { NO_MATCH }.into()),
        Err(failure) => Err(failure.with_status(FATAL)),
    }
}

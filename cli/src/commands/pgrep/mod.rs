//! `throng pgrep` and `throng pkill`.
//!
//! [`options`] become [`Criteria`], which make a scan and pick its records. What is then printed or signalled
//! is here.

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

/// procps's exit statuses.
const NO_MATCH: u8 = 1;
const MISTAKE: u8 = 2;
const FATAL: u8 = 3;

pub fn list(words: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    malloc::prepare();
    let charset = Locale::from_environment().charset;
    let mut options: List = arguments::parse(words, MISTAKE.into());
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
    criteria.of_threads = options.lightweight;
    let matches = criteria.find(shown.map_or(Fields::empty(), needs), None)?;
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

pub fn kill(words: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    malloc::prepare();
    let charset = Locale::from_environment().charset;
    let options: Kill = arguments::parse(&options::with_long_signal(words), MISTAKE.into());
    if options.filter.version {
        return crate::view::version::print();
    }
    let origin = Origin::local();
    if !options.dry_run && !origin.is_live() {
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
    let began = now();
    let matches = criteria.find(needs(shown) | Fields::START_TIME, None)?;
    output::warn_of_stuck(matches.snapshot.stuck());

    let (mut out, mut signalled) = (Vec::new(), 0);
    for task in matches.iter() {
        let (result, verb) = if options.dry_run {
            (Ok(()), "would be killed")
        } else {
            let send = |target: Target| target.send(&origin, options.filter.signal, options.queue);
            (
                hold(&criteria, &origin, &task, began).and_then(send),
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

/// Gets hold of the process that a scan matched, and of no heir to its number. Start times tell them apart,
/// unless both could have started in the tick in which the scan saw the first.
fn hold(
    criteria: &Criteria,
    origin: &Origin,
    task: &Task<'_>,
    began: Ticks,
) -> Result<Target, Errno> {
    if task.fields.contains(Fields::START_TIME) && task.started < began {
        return Target::open_if_started_at(origin, task.pid, task.started);
    }
    // If this one lives to be signalled, it is the one that the second look saw.
    let target = Target::open(origin, task.pid)?;
    let again = criteria.find(Fields::START_TIME, Some(task.pid));
    let is_same = |again: Matches| again.iter().any(|same| same.started == task.started);
    again
        .is_ok_and(is_same)
        .then_some(target)
        .ok_or(Errno::SRCH)
}

fn now() -> Ticks {
    let time = clock_gettime(ClockId::Boottime);
    let nanoseconds = time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
    Ticks(nanoseconds / (1_000_000_000 / Ticks::PER_SECOND))
}

fn needs(command: Command) -> Fields {
    match command {
        Command::Arguments => Fields::CMDLINE,
        _ => Fields::NAME,
    }
}

fn push_command(command: Command, task: &Task<'_>, charset: Charset, out: &mut Vec<u8>) {
    let start = out.len();
    command.push_display(task, out);
    text::fit(out, start, usize::MAX, charset);
}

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
    if matches.len() == 0 && criteria.outgrows_names() {
        output::warn(
            "a process's name has 15 bytes at most, and the pattern more (-f matches the command line)",
        );
    }
    // The process is about to end, which frees it faster.
    std::mem::forget(matches);
    match output::write(&out) {
        Ok(()) | Err(Failure::ClosedPipe) => Ok(if successes > 0 { 0 } else { NO_MATCH }.into()),
        Err(failure) => Err(failure.with_status(FATAL)),
    }
}

//! `throng pgrep`, `throng pkill` and `throng pidwait`.
//!
//! The [`options`] are compiled into [`Criteria`], which scan the tasks and return those that
//! match. This file prints the matches, signals them, or waits for their [`exit`].

mod criteria;
mod exit;
mod options;
mod pattern;
mod pidfd;
mod pidfile;

use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::process::ExitCode;

use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};
use throng_scan::{Fields, Pid, Task, Ticks};

use crate::view::columns::Command;
use crate::view::locale::{Charset, Locale};
use crate::view::origin::{Origin, OriginOptions};
use crate::view::signal::Target;
use crate::view::text::{self, push_number};
use crate::view::{Failure, arguments, malloc, output, procps, shell_quote};
use criteria::{Criteria, Matches};
use options::Filter;
pub use options::{Kill, List, Wait};

/// The exit status if nothing matched or was signalled. procps uses the same values for this,
/// [`USAGE_ERROR`] and [`FATAL`].
const NO_MATCH: u8 = 1;
/// The exit status for an invalid command line.
const USAGE_ERROR: u8 = 2;
/// The exit status for any other failure.
const FATAL: u8 = 3;

/// Runs `pgrep`. `args` starts with the command's name.
pub fn list(args: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    run(args, |options: &List| &options.filter, list_matches)
}

/// Runs `pkill`. `args` starts with the command's name.
pub fn kill(args: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    let args = options::with_long_signal(args);
    run(&args, |options: &Kill| &options.filter, signal_matches)
}

/// Runs `pidwait`. `args` starts with the command's name.
pub fn wait(args: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    run(args, |options: &Wait| &options.filter, wait_for_matches)
}

/// Applies the environment's settings and parses `args`. Then it prints the version if that is asked
/// for, or else calls `command`.
fn run<Options: clap::Parser>(
    args: &[Vec<u8>],
    filter: fn(&Options) -> &Filter,
    command: fn(Options, Charset) -> Result<ExitCode, Failure>,
) -> Result<ExitCode, Failure> {
    malloc::prepare();
    procps::choose_version().map_err(|cause| Failure::Status(USAGE_ERROR, cause))?;
    let charset = Locale::from_environment().charset;
    let options = arguments::parse(args, USAGE_ERROR.into());
    if filter(&options).version {
        return crate::view::version::print();
    }
    command(options, charset)
}

fn list_matches(mut options: List, charset: Charset) -> Result<ExitCode, Failure> {
    options.filter.inverse |= options.inverse;
    let shown = match (options.list_full, options.list_name) {
        _ if options.filter.count => None,
        (true, _) => Some(Command::Arguments),
        (false, true) => Some(Command::Name),
        (false, false) => None,
    };
    let origin = open(&options.origin)?;
    let mut criteria = Criteria::new(&options.filter, &origin, charset)?;
    criteria.matches_threads = options.lightweight;
    let matches = find(&criteria, shown.map_or(Fields::empty(), fields_for))?;

    let mut out = Vec::new();
    if !options.filter.count && !options.quiet {
        for (index, task) in matches.iter().enumerate() {
            if index > 0 {
                out.extend_from_slice(options.delimiter.as_encoded_bytes());
            }
            push_number(&mut out, task.tid.0);
            if let Some(command) = shown {
                out.push(b' ');
                push_command(command, &task, &options.filter, charset, &mut out);
            }
        }
        out.extend((matches.len() > 0).then_some(b'\n'));
    }
    let found = matches.len();
    finish(&criteria, matches, out, options.filter.count, found)
}

fn signal_matches(options: Kill, charset: Charset) -> Result<ExitCode, Failure> {
    let origin = open(&OriginOptions::default())?;
    if !options.dry_run {
        require_real_procfs(&origin, "no signal can reach its tasks")?;
    }
    let criteria = Criteria::new(&options.filter, &origin, charset)?;
    let shown = echoed(options.list_full);
    let scan_start = now();
    let matches = find(&criteria, fields_for(shown) | Fields::START_TIME)?;

    let (mut out, mut signalled, mut is_all_released) = (Vec::new(), 0, true);
    for task in matches.iter() {
        let (result, verb) = if options.dry_run {
            (Ok(()), "would be killed")
        } else {
            let send = |target: Target| {
                // If the signal reaches `target`, then it still had the PID when this was opened.
                let pidfd = options.mrelease.then(|| pidfd::open(&origin, task.pid));
                target.send(&origin, options.filter.signal, options.queue)?;
                is_all_released &= pidfd.is_none_or(|pidfd| release_memory(pidfd, task.pid));
                Ok(())
            };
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
            push_command(shown, &task, &options.filter, charset, &mut out);
            drop(writeln!(out, " {verb} (pid {})", task.pid));
        }
    }
    let successes = if is_all_released { signalled } else { 0 };
    finish(&criteria, matches, out, options.filter.count, successes)
}

fn wait_for_matches(mut options: Wait, charset: Charset) -> Result<ExitCode, Failure> {
    options.filter.inverse |= options.inverse;
    let origin = open(&OriginOptions::default())?;
    require_real_procfs(&origin, "its tasks never exit")?;
    let mut criteria = Criteria::new(&options.filter, &origin, charset)?;
    criteria.matches_threads = options.lightweight;
    let shown = echoed(options.list_full);
    let matches = find(&criteria, fields_for(shown) | Fields::START_TIME)?;

    let mut out = Vec::new();
    if options.filter.count {
        drop(writeln!(out, "{}", matches.len()));
    }
    for task in matches.iter().filter(|_| options.echo) {
        out.extend_from_slice(b"waiting for ");
        push_command(shown, &task, &options.filter, charset, &mut out);
        drop(writeln!(out, " (pid {})", task.tid));
    }
    let awaited: Vec<_> = (matches.iter().map(|task| (Pid(task.tid.0), task.started))).collect();
    let status = finish(&criteria, matches, out, false, awaited.len())?;
    // The last exit ends the wait, whatever the order. So waiting for one task at a time loses
    // nothing, and needs only a few descriptors however many tasks match.
    for (pid, started) in awaited {
        exit::wait_for(&origin, pid, started).map_err(|errno| {
            let cause = io::Error::from(errno);
            Failure::Status(FATAL, format!("cannot wait for pid {pid}: {cause}"))
        })?;
    }
    Ok(status)
}

fn open(origin: &OriginOptions) -> Result<Origin, Failure> {
    origin.open().map_err(|cause| Failure::Status(FATAL, cause))
}

/// Fails, with this `consequence` in the message, if `/proc` is a mounted snapshot or a copy.
fn require_real_procfs(origin: &Origin, consequence: &str) -> Result<(), Failure> {
    let cause = || format!("/proc is not the running kernel's, so {consequence}");
    (origin.is_real_procfs().then_some(())).ok_or_else(|| Failure::Status(FATAL, cause()))
}

/// Finds the matches among all processes, and warns of those that are stuck.
fn find(criteria: &Criteria, fields: Fields) -> Result<Matches, Failure> {
    let matches = criteria.find(fields, None)?;
    output::warn_of_stuck(matches.snapshot.stuck());
    Ok(matches)
}

/// What `--echo` names a task by.
fn echoed(list_full: bool) -> Command {
    if list_full {
        Command::Arguments
    } else {
        Command::Name
    }
}

/// Frees the memory of a process that has just been signalled. If that fails, it warns and returns
/// `false`.
fn release_memory(pidfd: Result<OwnedFd, Errno>, pid: Pid) -> bool {
    let cause = match pidfd.and_then(|pidfd| pidfd::release_memory(&pidfd)) {
        Ok(()) | Err(Errno::SRCH) => return true,
        Err(Errno::INVAL) => "it is not exiting (use -KILL), or it shares its memory".into(),
        Err(Errno::NOSYS) => "process_mrelease needs Linux 5.15".into(),
        Err(Errno::XDEV) => "/proc is that of another PID namespace".into(),
        Err(errno) => io::Error::from(errno).to_string(),
    };
    output::warn(format_args!(
        "pid {pid} was signalled, but its memory was not released: {cause}"
    ));
    false
}

/// Opens a handle for signalling the process that the scan matched. It fails with `ESRCH` if that
/// process has exited, even if another has reused its PID.
///
/// Start times tell the matched process from a successor with its PID, but they count whole clock
/// ticks. `scan_start` is the tick in which the scan began. If the matched process started in that
/// tick or later, a successor could have the same start time, so the criteria are checked again as
/// well. So are cgroups, which a scan of many tasks can take from another task's file.
fn open_target(
    criteria: &Criteria,
    origin: &Origin,
    task: &Task<'_>,
    scan_start: Ticks,
) -> Result<Target, Errno> {
    if task.fields.contains(Fields::START_TIME)
        && task.started < scan_start
        && !criteria.tests_cgroups()
    {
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

/// Appends the task's name or command line, with unprintable characters replaced. Under `-Q` it
/// is quoted, and those of a command line are escaped instead.
fn push_command(
    command: Command,
    task: &Task<'_>,
    filter: &Filter,
    charset: Charset,
    out: &mut Vec<u8>,
) {
    if filter.shell_quote && command == Command::Arguments {
        return shell_quote::push_arguments(task.cmdline, charset, out);
    }
    let start = out.len();
    command.push_display(task, out);
    text::fit(out, start, usize::MAX, charset);
    if filter.shell_quote {
        let name = out.split_off(start);
        shell_quote::push_word(&name, charset, out);
    }
}

/// Prints `out`, followed by the number of matches if `with_count` is set, and returns the exit
/// status. `successes` is the number of tasks that were listed, signalled or waited for.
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

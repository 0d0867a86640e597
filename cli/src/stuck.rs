//! `throng stuck`: the threads that are in state D in two samples, by where they wait.
//!
//! It reads no command line, environment or map, so it waits for no target's memory lock.

use std::collections::{BTreeMap, HashMap};
use std::env::consts::ARCH;
use std::fmt::Write;
use std::process::ExitCode;
use std::time::Duration;

use throng_scan::{Fields, Pid, Scan, Scope, Snapshot, State, Task};

use crate::columns::cgroup;
use crate::locale::{self, Charset};
use crate::origin::{self, Choice};
use crate::recording::Stayers;
use crate::select::NAME_BYTES;
use crate::text::{self, clean, counted};
use crate::{Failure, arguments, json, output};

/// A group's threads that are listed without `--all`.
const MOST_SHOWN: usize = 10;

pub const USUAL_DELAY: Duration = Duration::from_secs(1);

pub const IDENTITY: Fields = Fields::STATE
    .union(Fields::START_TIME)
    .union(Fields::SWITCHES);
pub const EVIDENCE: Fields = IDENTITY
    .union(Fields::NAME)
    .union(Fields::FLAGS)
    .union(Fields::CGROUP)
    .union(Fields::WCHAN)
    .union(Fields::KERNEL_STACK)
    .union(Fields::SYSTEM_CALL);

/// Lists the threads that are in uninterruptible sleep (state D) in two samples, by where they wait.
#[derive(clap::Parser)]
#[command(bin_name = "throng stuck")]
pub struct Options {
    /// The time between the samples: 1 by default
    #[arg(short, long, value_name = "SECONDS", value_parser = arguments::seconds)]
    delay: Option<Duration>,
    /// List every thread, and not ten of each group
    #[arg(short, long)]
    all: bool,
    /// Print one JSON object for each thread
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    origin: Choice,
}

struct Waiter<'a> {
    task: Task<'a>,
    process: &'a [u8],
    /// The name of the system call that it is in, if the caller may know.
    call: Option<String>,
    /// Whether it had a CPU between the samples, if that is known. Then it is slow, and not hung.
    has_run: Option<bool>,
}

/// Threads that wait in the same kernel functions, of which the innermost comes first.
type Group<'a> = (Vec<String>, Vec<Waiter<'a>>);

pub fn run(words: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    let charset = locale::adopt();
    let options: Options = arguments::parse(words, 2);
    let origin = options.origin.open()?;
    let first = sample(origin.scan(IDENTITY))?;
    let pids: Vec<_> = first.iter().map(|task| task.pid).collect();
    let recorded = origin.recording().map(|recording| &recording.facts);
    let delay = recorded.map_or(options.delay.unwrap_or(USUAL_DELAY), |facts| facts.watched);
    if options.delay.is_some_and(|wanted| wanted != delay) {
        crate::warn(format_args!(
            "-d is ignored: the snapshot's samples are {delay:?} apart"
        ));
    }
    if !first.is_empty() && recorded.is_none() {
        std::thread::sleep(delay);
    }
    let second = sample(origin.scan(EVIDENCE).pids(pids.iter().copied()))?;
    let processes = origin.scan(Fields::NAME).pids(pids).run()?;
    origin::warn_of_stuck(&second);

    let stayers = recorded.map_or_else(
        || stayers(first.iter(), &second),
        |facts| facts.stuck.clone(),
    );
    let architecture = recorded.map_or(ARCH, |facts| &facts.architecture);
    let groups = group(&stayers, &second, &processes, architecture);
    if options.json {
        output::write(&as_json(&groups))?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut text = as_text(&groups, &options, delay, charset);
    if origin.scan(Fields::STATE).pids([Pid(1)]).run()?.is_empty() {
        text += "Other users' processes are hidden, and were not looked at (run as root).\n";
    }
    output::say(&text)
}

/// The threads that are in state D now.
pub fn sample(scan: Scan) -> Result<Snapshot, throng_scan::Error> {
    (scan.scope(Scope::Threads))
        .run_where(Fields::STATE, |task| task.state == State::UNINTERRUPTIBLE)
}

/// The threads that are in both samples. Each has [`IDENTITY`].
pub fn stayers<'a>(first: impl Iterator<Item = Task<'a>>, second: &Snapshot) -> Stayers {
    let switches = |task: &Task<'_>| {
        task.fields
            .contains(Fields::SWITCHES)
            .then_some(task.switches)
    };
    let earlier: HashMap<_, _> = first
        .map(|task| ((task.tid, task.started), switches(&task)))
        .collect();
    let stayer = |task: Task<'_>| {
        let before = earlier.get(&(task.tid, task.started))?;
        Some((
            task.tid,
            before
                .zip(switches(&task))
                .map(|(before, now)| before != now),
        ))
    };
    second.iter().filter_map(stayer).collect()
}

/// The largest group comes first.
fn group<'a>(
    stayers: &Stayers,
    second: &'a Snapshot,
    processes: &'a Snapshot,
    architecture: &str,
) -> Vec<Group<'a>> {
    let names: HashMap<Pid, _> = processes.iter().map(|task| (task.pid, task.name)).collect();
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for task in second.iter() {
        let Some(&has_run) = stayers.get(&task.tid) else {
            continue;
        };
        let mut place = stack(&task);
        if place.is_empty() {
            place
                .extend(wait_channel(&task).map(|name| String::from_utf8_lossy(name).into_owned()));
        }
        groups.entry(place).or_default().push(Waiter {
            task,
            process: names.get(&task.pid).unwrap_or(&task.name),
            call: system_call(&task, architecture),
            has_run,
        });
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, waiters)| std::cmp::Reverse(waiters.len()));
    groups
}

/// The names in lines such as `[<0>] nfs_wait+0x1f/0x90 [nfs]`, each with its module.
fn stack(task: &Task<'_>) -> Vec<String> {
    let name = |line: &str| {
        let mut words = line.split(' ').skip(1);
        let function = words.next()?.split('+').next()?;
        Some(
            words
                .next()
                .map_or(function.into(), |module| format!("{function} {module}")),
        )
    };
    String::from_utf8_lossy(task.kernel_stack)
        .lines()
        .filter_map(name)
        .collect()
}

fn wait_channel<'a>(task: &Task<'a>) -> Option<&'a [u8]> {
    Some(task.wchan).filter(|name| !name.is_empty())
}

fn system_call(task: &Task<'_>, architecture: &str) -> Option<String> {
    let number = task
        .system_call
        .filter(|_| !crate::select::is_kernel_thread(task))? as usize;
    let name = match architecture {
        "x86_64" => syscalls::x86_64::Sysno::new(number).map(|call| call.name()),
        "aarch64" => syscalls::aarch64::Sysno::new(number).map(|call| call.name()),
        _ => syscalls::Sysno::new(number)
            .filter(|_| architecture == ARCH)
            .map(|call| call.name()),
    };
    Some(name.map_or(number.to_string(), String::from))
}

fn as_json(groups: &[Group<'_>]) -> Vec<u8> {
    let mut out = Vec::new();
    for (index, (_, waiters)) in groups.iter().enumerate() {
        for Waiter {
            task,
            process,
            call,
            has_run,
        } in waiters
        {
            json::push_line(&mut out, |object| {
                object
                    .number("group", index)
                    .number("pid", task.pid.0)
                    .number("tid", task.tid.0);
                object.text("process", process).text("thread", task.name);
                object.text_or_null("syscall", call.as_ref());
                object.text_or_null("cgroup", cgroup::main_path(task.cgroup));
                object.flag_or_null("ran", *has_run);
                object
                    .text_or_null("wchan", wait_channel(task))
                    .strings("stack", stack(task));
            });
        }
    }
    out
}

fn as_text(groups: &[Group<'_>], options: &Options, delay: Duration, charset: Charset) -> String {
    let waiters = || groups.iter().flat_map(|(_, waiters)| waiters);
    if groups.is_empty() {
        return "No thread stays in state D.\n".into();
    }
    let mut out = format!(
        "{} in state D in two samples, {:?} apart.\n",
        counted(waiters().count(), "thread"),
        delay
    );
    let name = |name: &[u8]| {
        let mut shown = name.to_vec();
        let cells = text::fit(&mut shown, 0, usize::MAX, charset);
        text::push_spaces(&mut shown, NAME_BYTES.saturating_sub(cells));
        String::from_utf8_lossy(&shown).into_owned()
    };
    for (place, waiters) in groups {
        let innermost = place
            .first()
            .map_or("a place that is hidden from you", String::as_str);
        let _ = writeln!(
            out,
            "\n{} in {}",
            counted(waiters.len(), "thread"),
            clean(innermost.as_bytes(), charset)
        );
        for caller in place.iter().skip(1) {
            let _ = writeln!(out, "    from {}", clean(caller.as_bytes(), charset));
        }
        out += "      PID     TID PROCESS         THREAD          SYSCALL         RAN CGROUP\n";
        let most = if options.all { usize::MAX } else { MOST_SHOWN };
        for Waiter {
            task,
            process,
            call,
            has_run,
        } in waiters.iter().take(most)
        {
            let no_call = if task.fields.contains(Fields::SYSTEM_CALL) {
                "-"
            } else {
                "?"
            };
            let _ = writeln!(
                out,
                "{:9} {:7} {} {} {:15} {:3} {}",
                task.pid.0,
                task.tid.0,
                name(process),
                name(task.name),
                call.as_deref().unwrap_or(no_call),
                has_run.map_or("?", |has_run| if has_run { "yes" } else { "no" }),
                clean(cgroup::main_path(task.cgroup).unwrap_or(b"?"), charset),
            );
        }
        if waiters.len() > most {
            let _ = writeln!(
                out,
                "    and {} more (--all lists them)",
                waiters.len() - most
            );
        }
    }
    if waiters().any(|waiter| !waiter.task.fields.contains(Fields::KERNEL_STACK)) {
        out += "\nKernel stacks could not be read, which takes root. Wait channels stand in for them.\n";
    }
    out
}

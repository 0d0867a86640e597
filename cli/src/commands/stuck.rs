//! `throng stuck`: lists the threads that are in uninterruptible sleep (state D) in two consecutive
//! scans, grouped by where in the kernel they wait, and the cgroups that are frozen.

use std::collections::{BTreeMap, HashMap};
use std::env::consts::ARCH;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use throng_analysis::stuck::{self, FrozenGroup, Group, Thread};
use throng_analysis::{MAX_NAME_BYTES, cgroup};
use throng_archive::SnapshotFile;
use throng_scan::{DataSource, Fields, Pid, Scope, Snapshot, Tid};

use crate::view::locale::{Charset, Locale};
use crate::view::origin::OriginOptions;
use crate::view::text::{self, counted, sanitize};
use crate::view::{Failure, arguments, json, output};

/// How many threads of each group are listed without `--all`.
const MAX_SHOWN: usize = 10;

/// Lists the threads that are in uninterruptible sleep (state D) in two samples, by where they
/// wait, and the cgroups that are frozen.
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
    origin: OriginOptions,
}

impl Options {
    fn max_shown(&self) -> usize {
        if self.all { usize::MAX } else { MAX_SHOWN }
    }

    /// The line that ends a list of `rows` rows, if not all of them are shown.
    fn omitted(&self, rows: usize) -> String {
        match rows.saturating_sub(self.max_shown()) {
            0 => String::new(),
            more => format!("    and {more} more (--all lists them)\n"),
        }
    }
}

/// Runs `throng stuck`. `args` starts with the command's name.
pub fn run(args: &[Vec<u8>]) -> Result<ExitCode, Failure> {
    let locale = Locale::from_environment();
    let options: Options = arguments::parse(args, 2);
    let origin = options.origin.open()?;
    let first = stuck::scan_uninterruptible(origin.scan(stuck::FIRST_FIELDS))?;
    let pids: Vec<_> = first.iter().map(|task| task.pid).collect();
    // A snapshot file already lists the threads that stayed in state D, from two scans that were
    // made when it was taken. Use that list, and do not wait.
    let saved = origin.snapshot_file().map(SnapshotFile::metadata);
    let delay = saved.map_or(options.delay.unwrap_or(stuck::DEFAULT_DELAY), |metadata| {
        metadata.stuck_delay
    });
    if options.delay.is_some_and(|wanted| wanted != delay) {
        output::warn(format_args!(
            "-d is ignored: the snapshot's samples are {delay:?} apart"
        ));
    }
    if !first.is_empty() && saved.is_none() {
        std::thread::sleep(delay);
    }
    let second =
        stuck::scan_uninterruptible(origin.scan(stuck::SECOND_FIELDS).pids(pids.iter().copied()))?;
    let frozen = stuck::frozen(&origin)?;
    let frozen_pids = || (frozen.iter().flat_map(|group| &group.threads)).map(|&(pid, _)| pid);
    let processes = (origin.scan(Fields::NAME).pids(frozen_pids().chain(pids))).run()?;
    // These are the processes whose `/proc` files hung, not the threads in state D.
    output::warn_of_stuck(second.stuck());

    let hung = saved.map_or_else(
        || stuck::still_uninterruptible(first.iter(), &second),
        |metadata| metadata.stuck.clone(),
    );
    let architecture = saved.map_or(ARCH, |metadata| &metadata.architecture);
    let groups = stuck::group(&hung, &second, &processes, architecture);
    if options.json {
        let freezers = freezers(&frozen);
        let mut out = as_json(&groups, 0, &freezers);
        // The frozen threads that are not in state D follow, in groups of their own.
        let others: stuck::StuckThreads = (freezers.keys())
            .filter(|tid| !hung.contains_key(tid))
            .map(|&tid| (tid, None))
            .collect();
        if !others.is_empty() {
            let scan = origin.scan(stuck::SECOND_FIELDS).scope(Scope::Threads);
            let threads = scan.pids(frozen_pids()).run()?;
            let more = stuck::group(&others, &threads, &processes, architecture);
            out.extend(as_json(&more, groups.len(), &freezers));
        }
        output::write(&out)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut text = as_text(&groups, &options, delay, locale.charset);
    for group in &frozen {
        text += &frozen_as_text(group, &processes, &options, locale.charset);
    }
    // If PID 1 is not visible, `/proc` is mounted with `hidepid`.
    if origin.scan(Fields::STATE).pids([Pid(1)]).run()?.is_empty() {
        text += "Other users' processes are hidden, and were not looked at (run as root).\n";
    }
    output::print(&text)
}

/// The path of the frozen cgroup that stops each thread.
fn freezers(frozen: &[FrozenGroup]) -> HashMap<Tid, &[u8]> {
    let mut paths = HashMap::new();
    for group in frozen {
        let path = group.cgroup.path.as_os_str().as_bytes();
        paths.extend(group.threads.iter().map(|&(_, tid)| (tid, path)));
    }
    paths
}

/// Formats a paragraph on a frozen cgroup: its processes, and how to thaw it.
fn frozen_as_text(
    group: &FrozenGroup,
    processes: &Snapshot,
    options: &Options,
    charset: Charset,
) -> String {
    let cgroup = &group.cgroup;
    let shown = |path: &Path| sanitize(path.as_os_str().as_bytes(), charset);
    let mut out = format!(
        "\nThe cgroup {} is {}, with {}.\n    To thaw it, write {} to {}\n      PID THREADS PROCESS\n",
        shown(&cgroup.path),
        if cgroup.is_complete {
            "frozen"
        } else {
            "freezing"
        },
        counted(group.threads.len(), "thread"),
        cgroup.thaw_with,
        shown(&cgroup.file),
    );
    let mut counts: BTreeMap<Pid, usize> = BTreeMap::new();
    for &(pid, _) in &group.threads {
        *counts.entry(pid).or_default() += 1;
    }
    let members = (processes.iter()).filter_map(|task| Some((task, counts.get(&task.pid)?)));
    for (task, threads) in members.take(options.max_shown()) {
        let name = sanitize(task.name, charset);
        let _ = writeln!(out, "{:9} {threads:7} {name}", task.pid.0);
    }
    out + &options.omitted(counts.len())
}

/// Formats one line of JSON for each thread. The groups are numbered from `first_index`.
fn as_json(groups: &[Group<'_>], first_index: usize, freezers: &HashMap<Tid, &[u8]>) -> Vec<u8> {
    let mut out = Vec::new();
    for (index, group) in (first_index..).zip(groups) {
        for thread in &group.threads {
            let Thread {
                task,
                process,
                system_call,
                has_run,
                ..
            } = thread;
            json::push_line(&mut out, |object| {
                object
                    .number("group", index)
                    .number("pid", task.pid.0)
                    .number("tid", task.tid.0);
                object.text("process", process).text("thread", task.name);
                object.text_or_null("syscall", system_call.as_ref());
                object.text_or_null("cgroup", cgroup::main_path(task.cgroup));
                object.flag_or_null("ran", *has_run);
                object
                    .text_or_null("wchan", thread.wchan())
                    .strings("stack", thread.stack());
                if let Some(path) = freezers.get(&task.tid) {
                    object.text("frozen", path);
                }
            });
        }
    }
    out
}

/// Formats each group's kernel stack, followed by a table of its threads.
fn as_text(groups: &[Group<'_>], options: &Options, delay: Duration, charset: Charset) -> String {
    let all_threads = || groups.iter().flat_map(|group| &group.threads);
    if groups.is_empty() {
        return "No thread stays in state D.\n".into();
    }
    let mut out = format!(
        "{} in state D in two samples, {:?} apart.\n",
        counted(all_threads().count(), "thread"),
        delay
    );
    let name = |name: &[u8]| {
        let mut shown = sanitize(name, charset).into_bytes();
        let cells = text::fit(&mut shown, 0, usize::MAX, charset);
        text::push_spaces(&mut shown, MAX_NAME_BYTES.saturating_sub(cells));
        String::from_utf8_lossy(&shown).into_owned()
    };
    for Group {
        functions, threads, ..
    } in groups
    {
        let innermost = functions
            .first()
            .map_or("a place that is hidden from you", String::as_str);
        let _ = writeln!(
            out,
            "\n{} in {}",
            counted(threads.len(), "thread"),
            sanitize(innermost.as_bytes(), charset)
        );
        for caller in functions.iter().skip(1) {
            let _ = writeln!(out, "    from {}", sanitize(caller.as_bytes(), charset));
        }
        out += "      PID     TID PROCESS         THREAD          SYSCALL         RAN CGROUP\n";
        for Thread {
            task,
            process,
            system_call,
            has_run,
            ..
        } in threads.iter().take(options.max_shown())
        {
            // `-` means that the thread is in no system call, and `?` that this could not be read.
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
                system_call.as_deref().unwrap_or(no_call),
                has_run.map_or("?", |has_run| if has_run { "yes" } else { "no" }),
                sanitize(cgroup::main_path(task.cgroup).unwrap_or(b"?"), charset),
            );
        }
        out += &options.omitted(threads.len());
    }
    if all_threads().any(|thread| !thread.task.fields.contains(Fields::KERNEL_STACK)) {
        out += "\nKernel stacks could not be read, which takes root. Wait channels stand in for them.\n";
    }
    out
}

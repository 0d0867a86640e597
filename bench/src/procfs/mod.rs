//! Ingo Molnar's experiment of 2003: reading `/proc` while one process has very many threads.

mod skip_and_sum;
mod tools;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use throng_kernel::flags::THREAD;
use throng_kernel::id::Bounds;
use throng_kernel::procfs::{Cursor, Procfs, SystemInfo, Task, Tasks, Ticks};
use throng_kernel::{Kernel, procfs};
use throng_testkit::{MockHost, MockThread};

use crate::harness::by_size::{self, Sampler};
use crate::harness::options::Options;
use crate::harness::progress::Progress;
use crate::harness::report::{OURS, Report, TIME};
use crate::harness::rounds::Budget;

const SIZES: [usize; 4] = [1_000, 10_000, 100_000, 1_000_000];
/// About as many directory entries as fit in the 32 KiB that glibc's `readdir` reads at a time.
const ENTRIES_IN_BUFFER: usize = 1_024;
const MIN_SAMPLE_TIME: Duration = Duration::from_millis(20);
/// The target for the time at the largest size, divided by the time at the smallest.
const MAX_GROWTH: f64 = 1.5;

/// An in-memory `throng-kernel` whose PID 1 has `threads` threads, each of which has run for a tick.
/// No real thread is created.
fn kernel_with_threads(threads: usize) -> Result<&'static Kernel<MockHost>> {
    let kernel = Box::leak(Box::new(Kernel::new(MockHost::default())?));
    kernel.set_pid_bounds(None, Bounds::MAX_PIDS)?;
    let leader = kernel.spawn(MockThread::new("crowd", 0))?;
    leader.charge_user(Ticks(1));
    for _ in 1..threads {
        kernel
            .commit_clone(kernel.begin_clone(&leader, THREAD, MockThread::new("crowd", 0))?)?
            .charge_user(Ticks(1));
    }
    Ok(kernel)
}

pub fn run(options: &Options) -> Result<Report> {
    let cases = options.select(
        ["processes", "threads"]
            .into_iter()
            .chain(tools::COMMANDS)
            .collect(),
    )?;
    let (commands, in_memory): (Vec<_>, Vec<_>) = cases
        .iter()
        .partition(|case| tools::COMMANDS.contains(case));
    let (mut report, progress) = (Report::default(), Progress::new(cases.len()));
    let budget = Budget {
        rounds: if options.quick { 3 } else { 7 },
        time: Duration::ZERO,
    };
    if !commands.is_empty() {
        match tools::prepare() {
            Ok(namespace) => {
                report.comparisons =
                    tools::compare(&namespace, &commands, options, budget, &progress)?
            }
            Err(cause) => report.left_out.push(format!("procps's tools: {cause}")),
        }
    }
    let kernels = SIZES
        .into_iter()
        .filter(|_| !in_memory.is_empty())
        .map(|size| Ok((size, kernel_with_threads(size)?)))
        .collect::<Result<Vec<_>>>()?;
    for case in in_memory {
        let both_samplers = |&(size, kernel): &(usize, &'static Kernel<MockHost>)| {
            [
                sampler(OURS, case, size, kernel.procfs(None)),
                sampler(
                    "skip and sum",
                    case,
                    size,
                    Procfs::new(skip_and_sum::List(vec![Ticks(1); size])),
                ),
            ]
        };
        let comparisons = by_size::compare(
            case,
            [(TIME, "ns")],
            kernels.iter().flat_map(both_samplers).collect(),
            budget,
            &progress,
        )?;
        let growth = by_size::growth(&comparisons, MAX_GROWTH);
        report
            .comparisons
            .extend(comparisons.into_iter().chain(growth));
    }
    report.about = [
        "one process has SIZE threads",
        "processes: list the root directory, and read each stat",
        "threads: the same in the task directory; the time is for one thread",
        "the commands are procps's, with a FUSE mount of the task table as their /proc",
    ]
    .map(Into::into)
    .into();
    Ok(report)
}

fn sampler<V: Tasks + SystemInfo + 'static>(
    subject: &'static str,
    case: &str,
    size: usize,
    proc: Procfs<V>,
) -> Sampler<1> {
    let (path, tasks) = if case == "threads" {
        ("1/task", size)
    } else {
        ("", 1)
    };
    let sample = move || {
        let (start, mut passes) = (Instant::now(), 0);
        while start.elapsed() < MIN_SAMPLE_TIME {
            ensure!(
                read_all(&proc, path)? == (tasks, size as u64),
                "{subject} listed the wrong tasks or times"
            );
            passes += 1;
        }
        Ok([Some(
            start.elapsed().as_nanos() as f64 / (passes * tasks) as f64,
        )])
    };
    Sampler {
        subject,
        size,
        sample: Box::new(sample),
    }
}

/// Lists a directory, and reads and parses the `stat` of each task in it. Returns the number of tasks,
/// and the sum of their user times in ticks.
fn read_all<V: Tasks + SystemInfo>(proc: &Procfs<V>, path: &str) -> Result<(usize, u64)> {
    let (directory, mut cursor) = (proc.resolve(path.as_bytes())?, Cursor::START);
    let (mut buffer, mut text, mut found) = (Vec::new(), Vec::new(), (0, 0));
    loop {
        let before = cursor;
        proc.list(directory, &mut cursor, |entry: procfs::Entry| {
            let fits = buffer.len() < ENTRIES_IN_BUFFER;
            buffer.extend((fits && entry.name[0].is_ascii_digit()).then_some(entry.node));
            fits
        })?;
        if cursor == before {
            return Ok(found);
        }
        for node in buffer.drain(..) {
            text.clear();
            proc.read(proc.look_up(node, b"stat")?, &mut |bytes: &[u8]| {
                text.extend_from_slice(bytes)
            })?;
            let mut task = Task::default();
            task.parse_stat(&text)?;
            found = (found.0 + 1, found.1 + task.cpu.user.0);
        }
    }
}

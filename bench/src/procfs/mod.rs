//! Ingo Molnar's experiment: reading `/proc` while one process has very many threads.

mod baseline;
mod tools;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use throng_kernel::flags::THREAD;
use throng_kernel::id::Bounds;
use throng_kernel::procfs::{Cursor, Facts, Procfs, Task, Tasks, Ticks};
use throng_kernel::{Kernel, procfs};
use throng_testkit::{MockHost, MockThread};

use crate::harness::field::{self, Entrant};
use crate::harness::options::Options;
use crate::harness::progress::Progress;
use crate::harness::report::{OURS, Report, TIME};
use crate::harness::rounds::Effort;

const SIZES: [usize; 4] = [1_000, 10_000, 100_000, 1_000_000];
/// As in the 32 KiB that the C library reads at a time.
const ENTRIES_IN_BUFFER: usize = 1_024;
const LEAST_SAMPLE: Duration = Duration::from_millis(20);
const MOST_GROWTH: f64 = 1.5;

/// A kernel whose init has so many threads, each of which has run for a tick.
fn crowd(threads: usize) -> Result<&'static Kernel<MockHost>> {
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
    let effort = Effort {
        rounds: if options.quick { 3 } else { 7 },
        time: Duration::ZERO,
    };
    if !commands.is_empty() {
        match tools::prepare() {
            Ok(namespace) => {
                report.comparisons =
                    tools::compare(&namespace, &commands, options, effort, &progress)?
            }
            Err(cause) => report.left_out.push(format!("the stock tools: {cause}")),
        }
    }
    let kernels = SIZES
        .into_iter()
        .filter(|_| !in_memory.is_empty())
        .map(|size| Ok((size, crowd(size)?)))
        .collect::<Result<Vec<_>>>()?;
    for case in in_memory {
        let enter_both = |&(size, kernel): &(usize, &'static Kernel<MockHost>)| {
            [
                enter(OURS, case, size, kernel.procfs(None)),
                enter(
                    "skip and sum",
                    case,
                    size,
                    Procfs::new(baseline::List(vec![Ticks(1); size])),
                ),
            ]
        };
        let comparisons = field::compare(
            case,
            [(TIME, "ns")],
            kernels.iter().flat_map(enter_both).collect(),
            effort,
            &progress,
        )?;
        let growth = field::growth(&comparisons, MOST_GROWTH);
        report
            .comparisons
            .extend(comparisons.into_iter().chain(growth));
    }
    report.about = [
        "one process has SIZE threads",
        "processes: list the root, and read each stat; threads: the same in task, for each thread",
        "the commands are procps's, on a throng-mount of that table",
    ]
    .map(Into::into)
    .into();
    Ok(report)
}

fn enter<V: Tasks + Facts + 'static>(
    subject: &'static str,
    case: &str,
    size: usize,
    proc: Procfs<V>,
) -> Entrant<1> {
    let (path, tasks) = if case == "threads" {
        ("1/task", size)
    } else {
        ("", 1)
    };
    let sample = move || {
        let (start, mut passes) = (Instant::now(), 0);
        while start.elapsed() < LEAST_SAMPLE {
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
    Entrant {
        subject,
        size,
        sample: Box::new(sample),
    }
}

/// Returns how many tasks a directory has, and the sum of their times.
fn read_all<V: Tasks + Facts>(proc: &Procfs<V>, path: &str) -> Result<(usize, u64)> {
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

//! One program's System V calls, on the kernel and under `throng run`.
//!
//! Each sample is a new process in a new IPC namespace. That process is fakeroot, or a *worker*: this
//! program, run again to do one case.

mod calls;
mod workloads;

use std::env;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use throng_testkit::{CrowdLock, Namespace, allowed_cpus};

use crate::harness::binary;
use crate::harness::by_size::{self, Sampler};
use crate::harness::options::Options;
use crate::harness::progress::Progress;
use crate::harness::report::{Report, TIME, Target};

/// Set in a worker process, to the name of the case that it is to run.
const VARIABLE: &str = "THRONG_BENCH_IPC_CASE";
const FAKEROOT: &str = "/usr/bin/fakeroot-sysv";
/// How many files `find` examines under fakeroot.
const FILES: usize = 10_000;
/// A target ratio that allows throng to take 1.5 times as long as the kernel.
const UP_TO_50_PERCENT_SLOWER: Option<f64> = Some(0.67);

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    size: usize,
    /// The least that the kernel's time divided by ours should be.
    target: Option<f64>,
    /// Returns the nanoseconds for one unit of work. `None` means that the case runs fakeroot instead.
    work: Option<fn() -> Result<f64>>,
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, {}", self.name, self.size)
    }
}

const fn case(
    name: &'static str,
    size: usize,
    target: Option<f64>,
    work: fn() -> Result<f64>,
) -> Case {
    Case {
        name,
        size,
        target,
        work: Some(work),
    }
}

const TWO_CORES: &str = "round trip, two cores";
const IN_A_CROWD: &str = "semop in a crowd";
const QUEUE: &str = "queue for a SEM_UNDO mutex";

const CASES: [Case; 15] = {
    use self::calls::SEM_UNDO;
    use self::workloads::*;
    [
        // A real program comes first, so that the table shows it next to `semop`, throng's best case.
        Case {
            name: "fakeroot find, each file",
            size: FILES,
            target: None,
            work: None,
        },
        case("semop", 1, Some(20.0), || up_and_down(0)),
        case("semop with SEM_UNDO", 1, Some(20.0), || {
            up_and_down(SEM_UNDO)
        }),
        case("msgsnd + msgrcv", 64, Some(10.0), send_and_receive),
        case("semget, look up", KEYS, Some(10.0), || {
            keys().map(|[_, look_up]| look_up)
        }),
        case("semget, create", KEYS, Some(3.0), || {
            keys().map(|[create, _]| create)
        }),
        case(TWO_CORES, 2, Some(5.0), || round_trip(1)),
        case("round trip, one core", 2, UP_TO_50_PERCENT_SLOWER, || {
            round_trip(0)
        }),
        case("one semaphore", CONTENDERS, UP_TO_50_PERCENT_SLOWER, || {
            contend(0, 0)
        }),
        case(
            "one semaphore with SEM_UNDO",
            CONTENDERS,
            UP_TO_50_PERCENT_SLOWER,
            || contend(SEM_UNDO, 0),
        ),
        case(
            "one semaphore, held for 2 us",
            CONTENDERS,
            UP_TO_50_PERCENT_SLOWER,
            || contend(0, 2),
        ),
        case("semget in a new process", 1, None, first_call),
        case(IN_A_CROWD, ATTACHED, None, among_attached),
        case(QUEUE, QUEUED, Some(0.33), queue_for_mutex),
        case("shmat + shmdt", ATTACHMENTS, Some(0.5), attach_many),
    ]
};

/// Runs a case, if that is what this process was started for.
pub fn run_as_worker() -> Option<Result<()>> {
    let name = env::var(VARIABLE).ok()?;
    let work = CASES
        .iter()
        .find(|case| case.name == name)
        .and_then(|case| case.work);
    Some(
        work.context("no such case")
            .and_then(|work| work())
            .map(|nanoseconds| println!("{nanoseconds}")),
    )
}

pub fn run(options: &Options) -> Result<Report> {
    let mut cases = CASES.to_vec();
    // A quick run leaves out the cases in which each sample forks thousands of processes.
    cases.retain(|case| !(options.quick && [IN_A_CROWD, QUEUE].contains(&case.name)));
    let (mut cases, throng) = (options.select(cases)?, options.throng()?);
    let mut report = Report::default();
    cases.retain(|case| {
        let reason = match () {
            () if case.work.is_none() && !Path::new(FAKEROOT).exists() => {
                "it needs Debian's package fakeroot"
            }
            () if case.name == TWO_CORES && allowed_cpus().len() < 2 => "it needs two cores",
            () => return true,
        };
        report.left_out.push(format!("{}: {reason}", case.name));
        false
    });
    let _lock = CrowdLock::acquire()?;
    let namespace = Namespace::enter()
        .context("cannot create a private namespace (run as root, or allow user namespaces)")?;
    let scratch = namespace.scratch();
    // Each subject's name, and the `throng` that runs the program. The subject `kernel` has no `throng`.
    let builds = binary::install(&namespace, &throng, options)?.into_iter();
    let subjects: Vec<_> = builds
        .map(|build| (build.subject, Some(build.path)))
        .chain(options.baseline.is_none().then_some(("kernel", None)))
        .collect();
    fs::create_dir(scratch.join("files"))?;
    (0..FILES)
        .try_for_each(|number| File::create(scratch.join(format!("files/{number}"))).map(drop))?;

    let budget = options.rounds(15, 3);
    let progress = Progress::new(cases.len());
    for case in cases {
        let samplers = subjects.iter().cloned().map(|(subject, throng)| Sampler {
            subject,
            size: case.size,
            sample: Box::new(move || {
                sample(case, throng.as_deref(), scratch).map(|time| [Some(time)])
            }),
        });
        for mut comparison in by_size::compare(
            case.name,
            [(TIME, "ns")],
            samplers.collect(),
            budget,
            &progress,
        )? {
            comparison.target = case.target.map(Target::Ratio);
            report.comparisons.push(comparison);
        }
    }
    report.about = [
        &options.against("the kernel"),
        "A time is for one call, or for the calls in the case's name",
        "one semaphore: one down and one up, among SIZE processes that use it as a mutex",
        "semop in a crowd: SIZE sleeping processes hold an undo entry on the semaphore, and a segment",
        "queue for a SEM_UNDO mutex: SIZE sleeping processes each take it, release it and exit; the time for one",
        "shmat + shmdt: one segment is attached SIZE times, and then detached",
        "fakeroot find: the whole command, including throng run, divided by SIZE files",
    ]
    .map(Into::into)
    .into();
    Ok(report)
}

/// Runs the case once, under `throng run` if `throng` is given, and returns its nanoseconds.
fn sample(case: Case, throng: Option<&Path>, scratch: &Path) -> Result<f64> {
    let program: PathBuf = if case.work.is_some() {
        env::current_exe()?
    } else {
        FAKEROOT.into()
    };
    let mut command = Command::new(throng.unwrap_or(&program));
    if throng.is_some() {
        command
            .args(["run", "--"])
            .arg(program)
            .env("THRONG_TMPDIR", scratch);
    }
    if case.work.is_none() {
        command
            .arg("find")
            .arg(scratch.join("files"))
            .args(["-type", "f", "-printf", "%U"]);
    }
    // SAFETY: the closure makes one system call, which takes no pointer.
    unsafe { command.pre_exec(|| calls::check(libc::unshare(libc::CLONE_NEWIPC)).map(drop)) };
    let start = Instant::now();
    let output = command.env(VARIABLE, case.name).output()?;
    let took = start.elapsed();
    // This process is the namespace's PID 1, so it must reap fakeroot's daemon.
    while let Ok(Some(_)) = rustix::process::wait(rustix::process::WaitOptions::empty()) {}
    ensure!(
        output.status.success(),
        "{case}: {}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    if case.work.is_some() {
        return Ok(String::from_utf8(output.stdout)?.trim().parse()?);
    }
    ensure!(
        output.stdout == [b'0'; FILES],
        "find did not see every file as root's"
    );
    Ok(took.as_nanos() as f64 / FILES as f64)
}

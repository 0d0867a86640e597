//! One program, natively and under `throng run`. Each sample is a new process in a new namespace.

mod calls;
mod workloads;

use std::env;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use throng_testkit::{CrowdLock, Namespace, allowed_cpus};

use crate::harness::field::{self, Entrant};
use crate::harness::options::Options;
use crate::harness::progress::Progress;
use crate::harness::report::{OURS, Report, TIME, Target};
use crate::harness::rounds::Effort;

/// Holds the name of the case that this process is to be.
const VARIABLE: &str = "THRONG_BENCH_IPC_CASE";
const FAKEROOT: &str = "/usr/bin/fakeroot-sysv";
const FILES: usize = 10_000;
const AT_MOST_HALF_SLOWER: Option<f64> = Some(0.67);

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    size: usize,
    target: Option<f64>,
    /// Returns nanoseconds for one unit of the work. Without it, the case is fakeroot's.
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

const CASES: [Case; 13] = {
    use self::calls::SEM_UNDO;
    use self::workloads::*;
    [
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
        case("round trip, one core", 2, AT_MOST_HALF_SLOWER, || {
            round_trip(0)
        }),
        case("one semaphore", CONTENDERS, AT_MOST_HALF_SLOWER, || {
            contend(0, 0)
        }),
        case(
            "one semaphore with SEM_UNDO",
            CONTENDERS,
            AT_MOST_HALF_SLOWER,
            || contend(SEM_UNDO, 0),
        ),
        case(
            "one semaphore, held for 2 us",
            CONTENDERS,
            AT_MOST_HALF_SLOWER,
            || contend(0, 2),
        ),
        case("semget in a new process", 1, None, first_call),
        case("semop in a crowd", ATTACHED, None, among_attached),
        Case {
            name: "fakeroot find, each file",
            size: FILES,
            target: None,
            work: None,
        },
    ]
};

/// Runs a case, if that is what this process was started for.
pub fn work_if_asked() -> Option<Result<()>> {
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
    let (mut cases, throng) = (options.select(CASES.to_vec())?, options.throng()?);
    let mut report = Report::default();
    cases.retain(|case| {
        let lack = match () {
            () if case.work.is_none() && !Path::new(FAKEROOT).exists() => {
                "it needs Debian's package fakeroot"
            }
            () if case.name == TWO_CORES && allowed_cpus().len() < 2 => "it needs two cores",
            () => return true,
        };
        report.left_out.push(format!("{}: {lack}", case.name));
        false
    });
    let _lock = CrowdLock::acquire()?;
    let namespace = Namespace::enter()
        .context("cannot create a private namespace (run as root, or allow user namespaces)")?;
    let (throng, scratch) = (namespace.install(throng, "throng")?, namespace.scratch());
    fs::create_dir(scratch.join("files"))?;
    (0..FILES)
        .try_for_each(|number| File::create(scratch.join(format!("files/{number}"))).map(drop))?;

    let effort = Effort {
        rounds: if options.quick { 3 } else { 15 },
        time: Duration::ZERO,
    };
    let progress = Progress::new(cases.len());
    for case in cases {
        let entrants =
            [(OURS, Some(throng.clone())), ("kernel", None)].map(|(subject, throng)| Entrant {
                subject,
                size: case.size,
                sample: Box::new(move || {
                    sample(case, throng.as_deref(), scratch).map(|time| [Some(time)])
                }),
            });
        for mut comparison in field::compare(
            case.name,
            [(TIME, "ns")],
            entrants.into(),
            effort,
            &progress,
        )? {
            comparison.target = case.target.map(Target::Ratio);
            report.comparisons.push(comparison);
        }
    }
    report.about = [
        "times are of one call, or of what the name says; on one semaphore, of one take and give by anyone",
        "semop in a crowd: SIZE sleeping processes hold an undo entry on the semaphore, and a segment",
        "fakeroot find: the whole command, throng run included, over SIZE",
    ]
    .map(Into::into)
    .into();
    Ok(report)
}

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
    // This process is the namespace's first, and so inherits fakeroot's daemon.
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

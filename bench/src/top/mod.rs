//! `throng top` against `top` and htop on a terminal, and `throng pgrep` against `pgrep`.

mod screens;

use std::fmt;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use throng_testkit::{Linkage, Shape, start_churn};

use crate::harness::crowd;
use crate::harness::listing::{named_times, run_in_turns};
use crate::harness::options::Options;
use crate::harness::procps::{PROCPS, Procps, Subjects};
use crate::harness::program::{Program, Runner};
use crate::harness::progress::Progress;
use crate::harness::report::{Comparison, Measurement, Report, Target, WALL_TIME};
use crate::harness::rounds::interleave;
use crate::harness::user::{Caller, runnable_cases};

const fn shape(processes: u32, threads: u32) -> Shape {
    Shape { processes, threads }
}

/// What a case runs and measures.
#[derive(Clone, Copy, PartialEq)]
enum Job {
    /// `top`'s time to its first screen, and its CPU time for each refresh after that.
    Watch,
    /// Like `Watch`, but while one thread of each process wakes five times a second.
    WatchActive,
    /// Keypress latency, while `top` rereads the tasks with no delay between refreshes.
    Keys,
    /// `pgrep`: its arguments, how many processes match, and its target ratios as root and as a user,
    /// which are for a statically linked crowd.
    Pgrep(&'static [&'static str], usize, [f64; 2]),
    /// `top`'s memory over a thousand refreshes, while other tasks keep exiting and being replaced.
    Churn,
}

#[derive(Clone, Copy)]
struct Case {
    job: Job,
    shape: Shape,
    linkage: Linkage,
    caller: Caller,
}

/// Every case. Those that share a crowd are adjacent. `Job::Churn` comes last, because its tasks cannot
/// be stopped until the namespace ends.
fn cases(options: &Options) -> Vec<Case> {
    let mut jobs = vec![
        (Job::Watch, shape(200, 80)),
        (Job::WatchActive, shape(200, 80)),
        (Job::Keys, shape(200, 80)),
        (Job::Watch, shape(1, 16_000)),
        (
            Job::Pgrep(&["-f", "bench.* top"], 1, [40.0, 8.0]),
            shape(16_000, 1),
        ),
        (
            Job::Pgrep(&["throng-bench"], 1, [40.0, 10.0]),
            shape(16_000, 1),
        ),
        (
            Job::Pgrep(&["-f", "testproc crowd"], 16_000, [40.0, 8.0]),
            shape(16_000, 1),
        ),
        (
            Job::Pgrep(&["crowd"], 16_000, [40.0, 10.0]),
            shape(16_000, 1),
        ),
        (Job::Churn, shape(200, 80)),
    ];
    if options.quick {
        jobs = [0, 4, 5].map(|index| jobs[index]).into();
    }
    let mut cases = Vec::new();
    for on_one_shape in jobs.chunk_by(|a, b| a.1 == b.1) {
        let linkages = match (on_one_shape[0].0, options.quick) {
            (Job::Pgrep(..), true) => &[Linkage::Static][..],
            (Job::Pgrep(..), false) => &[Linkage::Static, Linkage::Dynamic],
            _ => &[Linkage::Dynamic],
        };
        for &linkage in linkages {
            for &(job, shape) in on_one_shape {
                cases.extend([Caller::Root, Caller::User].map(|caller| Case {
                    job,
                    shape,
                    linkage,
                    caller,
                }));
            }
        }
    }
    // The last case runs as an ordinary user, and so without BPF. A thousand refreshes of a large
    // crowd would then take many minutes.
    if let Some(last) = cases.last_mut().filter(|last| last.job == Job::Churn) {
        last.shape = shape(25, 80);
    }
    cases
}

impl Case {
    fn name(self) -> String {
        let what = match self.job {
            Job::Watch => "top -H".into(),
            Job::WatchActive => "top -H, active".into(),
            Job::Keys => "top -H -d0".into(),
            Job::Pgrep(arguments, matches, _) => format!(
                "pgrep {}, {}",
                if arguments[0] == "-f" { "-f" } else { "NAME" },
                if matches == 1 {
                    "one match"
                } else {
                    "all match"
                }
            ),
            Job::Churn => "top -H with churn".into(),
        };
        format!(
            "{what}, {}, {}",
            crowd::name(self.shape, self.linkage),
            self.caller.name()
        )
    }

    fn crowd(self) -> (Shape, Linkage) {
        (self.shape, self.linkage)
    }

    /// Compares the programs by one number that `read` takes from each of their samples.
    fn compare<S>(
        self,
        quantity: (&str, &str),
        programs: &[Program],
        samples: &[Vec<S>],
        read: impl Fn(&S) -> f64,
    ) -> Comparison {
        let subjects = programs.iter().zip(samples).map(|(program, samples)| {
            (program.subject, Measurement::of(samples.iter().map(&read)))
        });
        Comparison::new(
            &self.name(),
            self.shape.tasks() as usize,
            quantity,
            subjects,
        )
    }

    /// The one of the two target ratios that applies to this case's caller.
    fn target(self, [as_root, as_user]: [f64; 2]) -> Option<Target> {
        Some(Target::Ratio(if self.caller == Caller::Root {
            as_root
        } else {
            as_user
        }))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.name(), self.shape.tasks())
    }
}

struct Bench<'a> {
    top: Subjects,
    pgrep: Subjects,
    htop: Option<Program>,
    options: &'a Options,
}

/// Runs the benchmark. It returns as PID 1 of a private namespace.
pub fn run(options: &Options) -> Result<Report> {
    let mut report = Report::default();
    let cases = runnable_cases(
        options.select(cases(options))?,
        |case| case.caller,
        &mut report,
    )?;
    let (top, pgrep, throng) = (
        Procps::find("top")?,
        Procps::find("pgrep")?,
        options.throng()?,
    );
    let htop = screens::htop().filter(|_| options.baseline.is_none());
    if htop.is_none() && options.baseline.is_none() {
        report.left_out.push("htop (install it to have it)".into());
    }
    let peers = match &htop {
        Some((_, version)) => format!("{} and {version}", top.version),
        None => top.version.clone(),
    };
    report.about = vec![
        options.against(&peers),
        "A crowd is PROCESSES x THREADS. Screens show threads, on a terminal of 160 x 50".into(),
    ];

    let namespace = crowd::enter_namespace()?;
    let bench = Bench {
        top: Subjects::install(&namespace, &throng, &top, options)?,
        pgrep: Subjects::install(&namespace, &throng, &pgrep, options)?,
        htop: htop.map(|htop| htop.0),
        options,
    };
    let progress = Progress::new(cases.len());
    let (mut lock, mut is_churning) = (crowd::lock(&progress)?, false);
    for on_one_crowd in cases
        .chunk_by(|a, b| a.crowd() == b.crowd() && (a.job == Job::Churn) == (b.job == Job::Churn))
    {
        if on_one_crowd[0].job == Job::Churn && !std::mem::replace(&mut is_churning, true) {
            start_churn(&namespace, &mut lock)?;
        }
        let crowd = crowd::start(&namespace, &mut lock, on_one_crowd[0].crowd(), &progress)?;
        for cases in on_one_crowd.chunk_by(|a, b| a.job == b.job) {
            let case = cases[0];
            progress.show(&case.to_string());
            let measure = || bench.measure(cases);
            let measured = if case.job == Job::WatchActive {
                while_waking(crowd.waker(), measure)
            } else {
                measure()
            };
            report
                .comparisons
                .extend(measured.with_context(|| case.to_string())?);
            cases.iter().for_each(|_| progress.advance());
        }
    }
    Ok(report)
}

/// Calls `wake` five times a second, for as long as `body` takes.
fn while_waking<T>(wake: impl Fn() + Send, body: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        let (_running, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            while done.recv_timeout(Duration::from_millis(200))
                == Err(mpsc::RecvTimeoutError::Timeout)
            {
                wake();
            }
        });
        body()
    })
}

impl Bench<'_> {
    /// Measures `cases`, which differ only in their caller.
    fn measure(&self, cases: &[Case]) -> Result<Vec<Comparison>> {
        let measure = match cases[0].job {
            Job::Watch | Job::WatchActive => Self::watch,
            Job::Keys => Self::keys,
            Job::Churn => Self::churn,
            Job::Pgrep(arguments, matches, ratios) => {
                return self.pgrep(cases, arguments, matches, ratios);
            }
        };
        let mut comparisons = Vec::new();
        for &case in cases {
            comparisons.extend(case.caller.run(|| measure(self, case))?);
        }
        Ok(comparisons)
    }

    /// Samples each program once a round, however long a sample takes.
    fn sample<S>(
        &self,
        programs: &[Program],
        [rounds, quick_rounds]: [usize; 2],
        sample: impl Fn(&Program) -> Result<S>,
    ) -> Result<Vec<Vec<S>>> {
        let budget = self.options.rounds(rounds, quick_rounds);
        interleave(programs.len(), budget, |subject| {
            Ok((Duration::from_secs(1), sample(&programs[subject])?))
        })
    }

    fn watch(&self, case: Case) -> Result<Vec<Comparison>> {
        let mut programs = self.top.builds(&["top", "-H", "-d1"]);
        programs.extend(self.top.peer("top", &["-H", "-d1"]));
        programs.extend(self.htop.clone());
        let refreshes = if self.options.quick { 2 } else { 6 };
        let rounds = if self.options.baseline.is_some() {
            7
        } else {
            3
        };
        let watches = self.sample(&programs, [rounds, 1], |program| {
            screens::watch(program, case.shape.tasks(), refreshes)
        })?;
        let compare = |quantity, read: fn(&screens::Watch) -> f64| {
            case.compare((quantity, "ms"), &programs, &watches, read)
        };
        Ok(vec![
            compare("CPU for each refresh", |watch| watch.cpu_ms)
                .with_target(case.target([20.0, 4.0])),
            compare("first screen", |watch| watch.first_screen_ms)
                .with_target((case.caller == Caller::Root).then_some(Target::Ratio(10.0))),
        ])
    }

    fn keys(&self, case: Case) -> Result<Vec<Comparison>> {
        const KEYS: usize = 100;
        let programs = self.top.builds(&["top", "-H", "-d0"]);
        // Without a baseline, one run takes every keypress. With one, the two binaries take turns.
        let rounds = if programs.len() == 1 { 1 } else { 4 };
        let runs = self.sample(&programs, [rounds; 2], |program| {
            screens::key_delays_ms(program, KEYS / rounds)
        })?;
        let delays: Vec<_> = runs.iter().map(|runs| runs.concat()).collect();
        let comparison = case.compare(("answer to a key", "ms"), &programs, &delays, |&ms| ms);
        Ok(vec![comparison.with_target(Some(Target::AtMost(50.0)))])
    }

    fn churn(&self, case: Case) -> Result<Vec<Comparison>> {
        let programs = self.top.builds(&["top", "-H", "-d0", "-n1000"]);
        let sizes = self.sample(&programs, [1, 1], screens::resident_mib)?;
        let compare = |quantity, read: fn(&(f64, f64)) -> f64| {
            case.compare((quantity, "MiB"), &programs, &sizes, read)
        };
        Ok(vec![
            compare("peak memory", |&(early, late)| early.max(late)),
            compare("growth in memory", |&(early, late)| (late - early).max(0.0))
                .with_target(Some(Target::AtMost(1.0))),
        ])
    }

    fn pgrep(
        &self,
        cases: &[Case],
        arguments: &[&str],
        matches: usize,
        ratios: [f64; 2],
    ) -> Result<Vec<Comparison>> {
        let (programs, mut runner) = (self.pgrep.programs(arguments), Runner::new()?);
        let callers: Vec<_> = cases.iter().map(|case| case.caller).collect();
        let mut run = |budget| {
            run_in_turns(
                &mut runner,
                &callers,
                &programs,
                Some(PROCPS),
                matches,
                budget,
            )
        };
        // Warm up: the first open of a task's files in `/proc` has to create their inodes.
        run(self.options.rounds(1, 1))?;
        let runs = run(self.options.rounds(15, 2))?;
        let compare = |(case, runs): (&Case, &Vec<_>)| {
            let (size, times) = (case.shape.tasks() as usize, named_times(&programs, runs));
            let target = case
                .target(ratios)
                .filter(|_| case.linkage == Linkage::Static);
            Comparison::new(&case.name(), size, (WALL_TIME, "ms"), times).with_target(target)
        };
        Ok(cases.iter().zip(&runs).map(compare).collect())
    }
}

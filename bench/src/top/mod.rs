//! `throng top` against `top` and htop on a terminal, and `throng pgrep` against `pgrep`.

mod screens;

use std::fmt;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use throng_testkit::{Shape, start_churn};

use crate::harness::crowd;
use crate::harness::listing::{run_in_turns, times};
use crate::harness::options::Options;
use crate::harness::procps::{Procps, Subjects};
use crate::harness::program::{Program, Runner};
use crate::harness::progress::Progress;
use crate::harness::report::{Comparison, Figures, Report, Target};
use crate::harness::rounds::{Effort, interleave};
use crate::harness::user::{Caller, within_reach};

const fn shape(processes: u32, threads: u32) -> Shape {
    Shape { processes, threads }
}

#[derive(Clone, Copy, PartialEq)]
enum Job {
    /// The first screen, and the refreshes after it.
    Watch,
    /// The same, while a thread of each process runs now and then.
    WatchRestless,
    /// Keys during scans that never pause.
    Keys,
    /// Its arguments, how many lines it must print, and its targets as root and otherwise.
    Pgrep(&'static [&'static str], usize, [f64; 2]),
    /// A thousand refreshes, while tasks come and go.
    Churn,
}

#[derive(Clone, Copy)]
struct Case {
    job: Job,
    shape: Shape,
    caller: Caller,
}

/// Those that share a crowd are adjacent. Churn cannot be stopped, so it comes last.
fn cases(options: &Options) -> Vec<Case> {
    let mut jobs = vec![
        (Job::Watch, shape(200, 80)),
        (Job::WatchRestless, shape(200, 80)),
        (Job::Keys, shape(200, 80)),
        (Job::Watch, shape(1, 16_000)),
        (
            Job::Pgrep(&["-f", "bench.* top"], 1, [20.0, 6.0]),
            shape(16_000, 1),
        ),
        (
            Job::Pgrep(&["throng-bench"], 1, [40.0, 10.0]),
            shape(16_000, 1),
        ),
        (
            Job::Pgrep(&["-f", "testproc crowd"], 16_000, [20.0, 6.0]),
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
    let both =
        |(job, shape)| [Caller::Root, Caller::User].map(|caller| Case { job, shape, caller });
    let mut cases: Vec<_> = jobs.into_iter().flat_map(both).collect();
    // Without BPF, a thousand scans of a large crowd take many minutes.
    if let Some(last) = cases.last_mut().filter(|last| last.job == Job::Churn) {
        last.shape = shape(25, 80);
    }
    cases
}

impl Case {
    fn name(self) -> String {
        let what = match self.job {
            Job::Watch => "top -H".into(),
            Job::WatchRestless => "top -H, restless".into(),
            Job::Keys => "top -H -d0".into(),
            Job::Pgrep(arguments, ..) => format!("pgrep {}", arguments.join(" ")),
            Job::Churn => "top -H with churn".into(),
        };
        format!(
            "{what}, {} x {}, {}",
            self.shape.processes,
            self.shape.threads,
            self.caller.name()
        )
    }

    fn comparison(
        self,
        quantity: (&str, &str),
        samples: impl IntoIterator<Item = f64>,
        target: Option<Target>,
    ) -> Comparison {
        Comparison {
            target,
            ..Comparison::alone(&self.name(), self.shape.tasks() as usize, quantity, samples)
        }
    }

    fn ratio(self, [as_root, as_user]: [f64; 2]) -> Option<Target> {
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

struct Bench {
    top: Subjects,
    pgrep: Subjects,
    htop: Option<Program>,
    is_quick: bool,
}

/// Runs the benchmark. It returns inside the namespace.
pub fn run(options: &Options) -> Result<Report> {
    let mut report = Report::default();
    let cases = within_reach(
        options.select(cases(options))?,
        |case| case.caller,
        &mut report,
    )?;
    let (top, pgrep, throng) = (
        Procps::find("top")?,
        Procps::find("pgrep")?,
        options.throng()?,
    );
    let htop = screens::htop();
    if htop.is_none() {
        report.left_out.push("htop (install it to have it)".into());
    }
    let peers = [Some(&top.version), htop.as_ref().map(|htop| &htop.1)];
    report.about = vec![
        format!(
            "Against {}",
            peers
                .into_iter()
                .flatten()
                .cloned()
                .collect::<Vec<_>>()
                .join(" and ")
        ),
        "A crowd is PROCESSES x THREADS. Screens show threads, on a terminal of 160 x 50".into(),
    ];

    let namespace = crowd::enter_namespace()?;
    let bench = Bench {
        top: Subjects::install(&namespace, &throng, &top)?,
        pgrep: Subjects::install(&namespace, &throng, &pgrep)?,
        htop: htop.map(|htop| htop.0),
        is_quick: options.quick,
    };
    let progress = Progress::new(cases.len());
    let (mut lock, mut is_churning) = (crowd::lock(&progress)?, false);
    for on_one_crowd in
        cases.chunk_by(|a, b| a.shape == b.shape && (a.job == Job::Churn) == (b.job == Job::Churn))
    {
        if on_one_crowd[0].job == Job::Churn && !std::mem::replace(&mut is_churning, true) {
            start_churn(&namespace, &mut lock)?;
        }
        let crowd = crowd::start(&namespace, &mut lock, on_one_crowd[0].shape, &progress)?;
        for &case in on_one_crowd {
            progress.show(&case.to_string());
            let measure = || case.caller.run(|| bench.measure(case));
            let measured = if case.job == Job::WatchRestless {
                stirring(crowd.waker(), measure)
            } else {
                measure()
            };
            report
                .comparisons
                .extend(measured.with_context(|| case.to_string())?);
            progress.advance();
        }
    }
    Ok(report)
}

/// Calls `stir` five times a second, for as long as `body` takes.
fn stirring<T>(stir: impl Fn() + Send, body: impl FnOnce() -> T) -> T {
    std::thread::scope(|scope| {
        let (_running, over) = mpsc::channel::<()>();
        scope.spawn(move || {
            while over.recv_timeout(Duration::from_millis(200))
                == Err(mpsc::RecvTimeoutError::Timeout)
            {
                stir();
            }
        });
        body()
    })
}

impl Bench {
    fn effort(&self, rounds: usize, quick_rounds: usize) -> Effort {
        Effort {
            rounds: if self.is_quick { quick_rounds } else { rounds },
            time: Duration::ZERO,
        }
    }

    fn tops(&self, arguments: &[&str]) -> [Program; 2] {
        self.top
            .programs(arguments.iter().map(|&word| word.into()).collect())
    }

    fn measure(&self, case: Case) -> Result<Vec<Comparison>> {
        Ok(match case.job {
            Job::Watch | Job::WatchRestless => self.watch(case)?,
            Job::Keys => {
                let delays = screens::key_delays_ms(&self.tops(&["-H", "-d0"])[0])?;
                vec![case.comparison(
                    ("answer to a key", "ms"),
                    delays,
                    Some(Target::AtMost(50.0)),
                )]
            }
            Job::Churn => {
                let (early, late) = screens::resident_mib(&self.tops(&["-H", "-d0", "-n1000"])[0])?;
                vec![
                    case.comparison(("peak memory", "MiB"), [early.max(late)], None),
                    case.comparison(
                        ("growth in memory", "MiB"),
                        [(late - early).max(0.0)],
                        Some(Target::AtMost(1.0)),
                    ),
                ]
            }
            Job::Pgrep(arguments, lines, ratios) => {
                let programs = self
                    .pgrep
                    .programs(arguments.iter().map(|&word| word.into()).collect());
                let mut runner = Runner::new()?;
                // Whoever first opens a task's files in `/proc` pays for making their inodes.
                run_in_turns(&mut runner, &programs, lines, self.effort(1, 1))?;
                let runs = run_in_turns(&mut runner, &programs, lines, self.effort(15, 2))?;
                vec![Comparison {
                    ours: times(&runs[0]),
                    peers: vec![("procps".into(), times(&runs[1]))],
                    ..case.comparison(("wall time", "ms"), [0.0], case.ratio(ratios))
                }]
            }
        })
    }

    fn watch(&self, case: Case) -> Result<Vec<Comparison>> {
        let programs: Vec<_> = self
            .tops(&["-H", "-d1"])
            .into_iter()
            .chain(self.htop.clone())
            .collect();
        let refreshes = if self.is_quick { 2 } else { 6 };
        let watches = interleave(programs.len(), self.effort(3, 1), |subject| {
            let watch = screens::watch(&programs[subject], case.shape.tasks(), refreshes)?;
            Ok((Duration::from_secs(1), watch))
        })?;
        let compare = |quantity, read: fn(&screens::Watch) -> f64, target| {
            let figures = watches[1..]
                .iter()
                .map(|watches| Figures::of(watches.iter().map(read)));
            Comparison {
                peers: ["top".into(), "htop".into()]
                    .into_iter()
                    .zip(figures)
                    .collect(),
                ..case.comparison((quantity, "ms"), watches[0].iter().map(read), target)
            }
        };
        let has_target = case.caller == Caller::Root && self.htop.is_some();
        let mut first = compare(
            "first screen",
            |watch| watch.first_screen_ms,
            has_target.then_some(Target::Ratio(10.0)),
        );
        first.set_aside(|name| name == "top");
        Ok(vec![
            compare(
                "CPU for each refresh",
                |watch| watch.cpu_ms,
                case.ratio([20.0, 2.5]),
            ),
            first,
        ])
    }
}

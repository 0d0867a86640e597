//! `throng snapshot` against `ps -eLf`, and loading large files.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use throng_testkit::Shape;

use crate::harness::listing::times;
use crate::harness::options::Options;
use crate::harness::procps::{Procps, Subjects};
use crate::harness::program::{Program, Runner};
use crate::harness::progress::Progress;
use crate::harness::report::{Comparison, Report, TIME, Target};
use crate::harness::rounds::{Effort, interleave};
use crate::harness::user::{Caller, within_reach};
use crate::harness::{crowd, field};

const CROWD: Shape = Shape {
    processes: 200,
    threads: 80,
};
const PROCESSES: Shape = Shape {
    processes: 16_000,
    threads: 1,
};
/// Threads in a file that is loaded.
const SIZES: [u32; 3] = [100_000, 300_000, 1_000_000];
/// Of the time for each thread.
const MOST_GROWTH: f64 = 1.5;

#[derive(Clone, Copy, PartialEq)]
enum Case {
    Take(Shape, Caller),
    Load,
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Take(shape, caller) => write!(
                f,
                "snapshot, {} x {}, {}",
                shape.processes,
                shape.threads,
                caller.name()
            ),
            Self::Load => f.write_str("load"),
        }
    }
}

struct Bench {
    subjects: Subjects,
    /// On the file system that holds temporary files, which is usually a disk.
    directory: PathBuf,
    is_quick: bool,
}

/// Runs the benchmark. It returns inside the namespace.
pub fn run(options: &Options) -> Result<Report> {
    let mut report = Report::default();
    let shapes = if options.quick {
        &[CROWD][..]
    } else {
        &[CROWD, PROCESSES]
    };
    let takes = shapes
        .iter()
        .flat_map(|&shape| [Caller::Root, Caller::User].map(|caller| Case::Take(shape, caller)));
    let caller = |case: &Case| {
        if let Case::Take(_, caller) = case {
            *caller
        } else {
            Caller::User
        }
    };
    let cases = within_reach(
        options.select(takes.chain([Case::Load]).collect())?,
        caller,
        &mut report,
    )?;
    let (ps, throng) = (Procps::find("ps")?, options.throng()?);
    report.about = vec![
        format!(
            "snapshot -o FILE, with its fdatasync, against ps -eLf of {}",
            ps.version
        ),
        format!(
            "load is ps -eL -o tid= --from FILE, on copies of a process of {} threads; its time is for each thread",
            CROWD.threads
        ),
    ];

    let namespace = crowd::enter_namespace()?;
    let directory = tempfile::tempdir().context("cannot make a temporary directory")?;
    fs::set_permissions(
        &directory,
        std::os::unix::fs::PermissionsExt::from_mode(0o777),
    )?;
    let bench = Bench {
        subjects: Subjects::install(&namespace, &throng, &ps)?,
        directory: directory.path().into(),
        is_quick: options.quick,
    };
    let progress = Progress::new(cases.len());
    let mut lock = crowd::lock(&progress)?;
    let shape_of = |case: &Case| {
        if let Case::Take(shape, _) = case {
            *shape
        } else {
            Shape {
                processes: 1,
                ..CROWD
            }
        }
    };
    for on_one_crowd in cases.chunk_by(|a, b| shape_of(a) == shape_of(b)) {
        let _crowd = crowd::start(&namespace, &mut lock, shape_of(&on_one_crowd[0]), &progress)?;
        for &case in on_one_crowd {
            progress.show(&case.to_string());
            let measured = match case {
                Case::Take(shape, caller) => caller
                    .run(|| bench.take(case, shape))
                    .map(|comparison| vec![comparison]),
                Case::Load => bench.load(),
            };
            report
                .comparisons
                .extend(measured.with_context(|| case.to_string())?);
            progress.advance();
        }
    }
    Ok(report)
}

/// One at a time, since whatever we hold counts towards the peak memory of the programs that we start.
fn lines_of(file: &Path) -> Result<impl Iterator<Item = Result<Value>>> {
    let lines = BufReader::new(File::open(file)?).lines();
    Ok(lines.map(|line| Ok(serde_json::from_str(&line?)?)))
}

impl Bench {
    fn throng(&self, words: &str, file: &Path) -> Program {
        let [mut program, _] = self.subjects.programs(Vec::new());
        program.args = words
            .split(' ')
            .map(String::from)
            .chain([file.display().to_string()])
            .collect();
        program
    }

    fn effort(&self, rounds: usize, quick_rounds: usize) -> Effort {
        Effort {
            rounds: if self.is_quick { quick_rounds } else { rounds },
            time: Duration::ZERO,
        }
    }

    fn take(&self, case: Case, shape: Shape) -> Result<Comparison> {
        let file = self.directory.join("taken.jsonl");
        let [_, ps] = self.subjects.programs(vec!["-eLf".into()]);
        let (programs, mut runner) = ([self.throng("snapshot -o", &file), ps], Runner::new()?);
        let runs = interleave(2, self.effort(15, 3), |subject| {
            runner.time(&programs[subject]).map(|run| (run.wall, run))
        })?;
        // Each lists itself, and `ps` has a header.
        let saved = lines_of(&file)?
            .map(|line| Ok(usize::from(line?["type"] == "task")))
            .sum::<Result<usize>>()?;
        ensure!(
            saved > shape.tasks() as usize && runs[1].iter().all(|run| run.lines == saved + 1),
            "the file has {saved} tasks, and ps lists others"
        );
        let target = (case == Case::Take(CROWD, Caller::Root)).then_some(Target::Ratio(10.0));
        Ok(Comparison {
            ours: times(&runs[0]),
            peers: vec![("ps -eLf".into(), times(&runs[1]))],
            target,
            ..Comparison::alone(
                &case.to_string(),
                shape.tasks() as usize,
                ("wall time", "ms"),
                [0.0],
            )
        })
    }

    fn load(&self) -> Result<Vec<Comparison>> {
        let (seed, mut runner) = (self.directory.join("seed.jsonl"), Runner::new()?);
        runner.time(&self.throng("snapshot -o", &seed))?;
        let seed = lines_of(&seed)?.collect::<Result<Vec<_>>>()?;
        let mut programs = Vec::new();
        for size in SIZES {
            let file = self.directory.join(format!("{size}.jsonl"));
            multiply(&seed, size, &file)?;
            programs.push(self.throng("ps -eL -o tid= --from", &file));
        }
        let runs = interleave(SIZES.len(), self.effort(5, 1), |subject| {
            let run = runner.time(&programs[subject])?;
            ensure!(
                run.lines == SIZES[subject] as usize,
                "`{}` lists {} threads",
                programs[subject],
                run.lines
            );
            // Equal turns, however long each takes.
            Ok((Duration::from_secs(1), run))
        })?;
        let (mut each, mut peaks) = (Vec::new(), Vec::new());
        for ((size, program), runs) in SIZES.into_iter().zip(&programs).zip(&runs) {
            let micros = runs
                .iter()
                .map(|run| run.wall.as_secs_f64() * 1e6 / f64::from(size));
            each.push(Comparison::alone(
                "load",
                size as usize,
                (TIME, "us"),
                micros,
            ));
            let peak = Comparison::alone(
                "load",
                size as usize,
                ("peak memory", "MiB"),
                runner.peaks_mib(program, runs)?,
            );
            peaks.push(Comparison {
                target: (size == 1_000_000).then_some(Target::AtMost(1024.0)),
                ..peak
            });
        }
        let growth = field::growth(&each, MOST_GROWTH);
        Ok(each.into_iter().chain(growth).chain(peaks).collect())
    }
}

/// Writes the seed's header, and its crowd again and again under new numbers.
fn multiply(seed: &[Value], threads: u32, file: &Path) -> Result<()> {
    let mut out = BufWriter::new(File::create(file)?);
    let mut process: Vec<_> = seed
        .iter()
        .filter(|line| line["comm"] == "crowd")
        .cloned()
        .collect();
    ensure!(
        process.len() == CROWD.threads as usize,
        "the seed lacks the crowd"
    );
    writeln!(out, "{}", seed[0])?;
    for index in 0..threads {
        let place = index % CROWD.threads;
        let line = &mut process[place as usize];
        (line["pid"], line["tid"]) = (json!(1000 + index - place), json!(1000 + index));
        writeln!(out, "{line}")?;
    }
    writeln!(
        out,
        "{}",
        json!({"type": "end", "tasks": threads, "evidence": 0})
    )?;
    Ok(out.flush()?)
}

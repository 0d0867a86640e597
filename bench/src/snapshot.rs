//! `throng snapshot` against `ps -eLf`, and the time and memory to load large snapshot files.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use throng_testkit::{Linkage, Shape};

use crate::harness::callers::interleave_callers;
use crate::harness::listing::named_times;
use crate::harness::options::Options;
use crate::harness::procps::{Procps, Subjects};
use crate::harness::program::{Program, Runner};
use crate::harness::progress::Progress;
use crate::harness::report::{Comparison, Measurement, Report, TIME, Target, WALL_TIME};
use crate::harness::rounds::interleave;
use crate::harness::user::{Caller, runnable_cases};
use crate::harness::{by_size, crowd};

/// A crowd of 16,000 tasks that are mostly threads.
const MIXED: Shape = Shape {
    processes: 200,
    threads: 80,
};
/// A crowd of 16,000 tasks that are all processes.
const PROCESSES: Shape = Shape {
    processes: 16_000,
    threads: 1,
};
/// The number of threads in each file that is loaded.
const SIZES: [u32; 3] = [100_000, 300_000, 1_000_000];
/// The target for the load time per thread in the largest file, divided by that in the smallest.
const MAX_GROWTH: f64 = 1.5;

#[derive(Clone, Copy, PartialEq)]
enum Case {
    /// Taking a snapshot of a crowd.
    Take(Shape, Linkage, Caller),
    /// Listing the threads of large snapshot files.
    Load,
}

impl Case {
    fn crowd(self) -> (Shape, Linkage) {
        match self {
            Self::Take(shape, linkage, _) => (shape, linkage),
            Self::Load => (
                Shape {
                    processes: 1,
                    ..MIXED
                },
                Linkage::Dynamic,
            ),
        }
    }

    fn caller(&self) -> Caller {
        match *self {
            Self::Take(.., caller) => caller,
            Self::Load => Caller::User,
        }
    }

    fn target(self) -> Option<Target> {
        match self {
            Self::Take(MIXED, _, Caller::Root)
            | Self::Take(PROCESSES, Linkage::Static, Caller::Root) => Some(Target::Ratio(10.0)),
            Self::Take(PROCESSES, Linkage::Static, Caller::User) => Some(Target::Ratio(1.0)),
            _ => None,
        }
    }
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Take(shape, linkage, caller) => write!(
                f,
                "snapshot, {}, {}",
                crowd::name(*shape, *linkage),
                caller.name()
            ),
            Self::Load => f.write_str("load"),
        }
    }
}

struct Bench<'a> {
    subjects: Subjects,
    /// Where snapshots are written: on the file system that holds temporary files, which is usually a disk.
    directory: PathBuf,
    options: &'a Options,
}

/// Runs the benchmark. It returns as PID 1 of a private namespace.
pub fn run(options: &Options) -> Result<Report> {
    let mut report = Report::default();
    let mut crowds = vec![(MIXED, Linkage::Dynamic), (PROCESSES, Linkage::Static)];
    crowds.extend((!options.quick).then_some((PROCESSES, Linkage::Dynamic)));
    let takes = crowds.into_iter().flat_map(|(shape, linkage)| {
        [Caller::Root, Caller::User].map(|caller| Case::Take(shape, linkage, caller))
    });
    let cases = runnable_cases(
        options.select(takes.chain([Case::Load]).collect())?,
        Case::caller,
        &mut report,
    )?;
    let (ps, throng) = (Procps::find("ps")?, options.throng()?);
    report.about = vec![
        options.against(&format!("ps -eLf of {}", ps.version)),
        "snapshot is snapshot -o FILE, including its fdatasync".into(),
        format!(
            "load is ps -eL -o tid= --from FILE, on copies of a process of {} threads; its time is for each thread",
            MIXED.threads
        ),
    ];

    let namespace = crowd::enter_namespace()?;
    let directory = tempfile::tempdir().context("cannot make a temporary directory")?;
    fs::set_permissions(
        &directory,
        std::os::unix::fs::PermissionsExt::from_mode(0o777),
    )?;
    let bench = Bench {
        subjects: Subjects::install(&namespace, &throng, &ps, options)?,
        directory: directory.path().into(),
        options,
    };
    let progress = Progress::new(cases.len());
    let mut lock = crowd::lock(&progress)?;
    for on_one_crowd in cases.chunk_by(|a, b| a.crowd() == b.crowd()) {
        let case = on_one_crowd[0];
        let _crowd = crowd::start(&namespace, &mut lock, case.crowd(), &progress)?;
        progress.show(&case.to_string());
        let measured = match case {
            Case::Take(shape, ..) => bench.take(on_one_crowd, shape),
            Case::Load => bench.load(),
        };
        report
            .comparisons
            .extend(measured.with_context(|| case.to_string())?);
        on_one_crowd.iter().for_each(|_| progress.advance());
    }
    Ok(report)
}

/// Parses a snapshot file one line at a time, because this process's memory counts toward the peak of
/// the programs that it starts.
fn lines_of(file: &Path) -> Result<impl Iterator<Item = Result<Value>>> {
    let lines = BufReader::new(File::open(file)?).lines();
    Ok(lines.map(|line| Ok(serde_json::from_str(&line?)?)))
}

impl Bench<'_> {
    /// `throng WORDS FILE`, for this build and then for the baseline.
    fn builds(&self, words: &str, file: &Path) -> Vec<Program> {
        let file = file.to_string_lossy();
        let args: Vec<_> = words.split(' ').chain([&*file]).collect();
        self.subjects.builds(&args)
    }

    /// Measures `cases`, which differ only in their caller.
    fn take(&self, cases: &[Case], shape: Shape) -> Result<Vec<Comparison>> {
        let callers: Vec<_> = cases.iter().map(Case::caller).collect();
        let file_of = |caller: Caller| self.directory.join(format!("{}.jsonl", caller.name()));
        let peer = self.subjects.peer("ps -eLf", &["-eLf"]);
        let programs_of = |&caller: &Caller| {
            let mut programs = self.builds("snapshot -o", &file_of(caller));
            programs.extend(peer.clone());
            programs
        };
        let programs: Vec<_> = callers.iter().map(programs_of).collect();
        let subjects = programs[0].len();
        let shared = peer.is_some().then_some(subjects - 1);

        // Every subject must see the same tasks, itself among them. `ps` also prints a header.
        let (mut runner, mut counts) = (Runner::new()?, vec![Vec::new(); callers.len()]);
        let budget = self.options.rounds(15, 3);
        let runs = interleave_callers(&callers, subjects, shared, budget, |caller, program| {
            let run = runner.time(&programs[caller][program])?;
            counts[caller].extend((shared == Some(program)).then(|| run.lines.saturating_sub(1)));
            Ok(run)
        })?;

        let mut comparisons = Vec::new();
        for (index, mut counts) in counts.into_iter().enumerate() {
            let (case, programs) = (cases[index], &programs[index]);
            for program in &programs[..shared.unwrap_or(subjects)] {
                case.caller().run(|| runner.time(program))?;
                let file = file_of(case.caller());
                let tasks = lines_of(&file)?.map(|line| Ok(usize::from(line?["type"] == "task")));
                counts.push(tasks.sum::<Result<usize>>()?);
            }
            counts.dedup();
            ensure!(
                counts.len() == 1 && counts[0] > shape.tasks() as usize,
                "the subjects found these numbers of tasks, in a crowd of {}: {counts:?}",
                shape.tasks()
            );
            let (name, size) = (case.to_string(), shape.tasks() as usize);
            let times = named_times(programs, &runs[index]);
            comparisons.push(
                Comparison::new(&name, size, (WALL_TIME, "ms"), times).with_target(case.target()),
            );
        }
        Ok(comparisons)
    }

    fn load(&self) -> Result<Vec<Comparison>> {
        let (seed, mut runner) = (self.directory.join("seed.jsonl"), Runner::new()?);
        // The seed is a real snapshot, which `multiply` enlarges. If there is a baseline, that binary
        // writes it, since only the older binary's files are sure to open in both.
        let writers = self.builds("snapshot -o", &seed);
        runner.time(&writers[writers.len() - 1])?;
        let seed = lines_of(&seed)?.collect::<Result<Vec<_>>>()?;
        let mut loads = Vec::new();
        // `--quick --baseline` loads only the smallest file, but for many rounds.
        let (sizes, budget) = match self.options.quick && self.options.baseline.is_some() {
            true => (&SIZES[..1], self.options.rounds(11, 11)),
            false => (&SIZES[..], self.options.rounds(5, 1)),
        };
        for &size in sizes {
            let file = self.directory.join(format!("{size}.jsonl"));
            multiply(&seed, size, &file)?;
            let programs = self.builds("ps -eL -o tid= --from", &file);
            loads.extend(programs.into_iter().map(|program| (size as usize, program)));
        }
        let runs = interleave(loads.len(), budget, |index| {
            let (size, program) = &loads[index];
            let run = runner.time(program)?;
            ensure!(
                run.lines == *size,
                "`{program}` lists {} threads",
                run.lines
            );
            // Give `interleave` a constant time, so that it runs each program only once a round.
            Ok((Duration::from_secs(1), run))
        })?;

        let (mut times, mut peaks) = (Vec::new(), Vec::new());
        for (loads, runs) in loads.chunks(writers.len()).zip(runs.chunks(writers.len())) {
            let size = loads[0].0;
            let (mut time, mut peak) = (Vec::new(), Vec::new());
            for ((_, program), runs) in loads.iter().zip(runs) {
                let micros = runs
                    .iter()
                    .map(|run| run.wall.as_secs_f64() * 1e6 / size as f64);
                time.push((program.subject, Measurement::of(micros)));
                peak.push((
                    program.subject,
                    Measurement::of(runner.peaks_mib(program, runs)?),
                ));
            }
            times.push(Comparison::new("load", size, (TIME, "us"), time));
            let target = (size == 1_000_000).then_some(Target::AtMost(1024.0));
            peaks.push(
                Comparison::new("load", size, ("peak memory", "MiB"), peak).with_target(target),
            );
        }
        let growth = by_size::growth(&times, MAX_GROWTH);
        Ok(times.into_iter().chain(growth).chain(peaks).collect())
    }
}

/// Writes a snapshot of `threads` threads: the header of the snapshot `seed`, and then copies of the
/// seed's crowd process with new PIDs.
fn multiply(seed: &[Value], threads: u32, file: &Path) -> Result<()> {
    let mut out = BufWriter::new(File::create(file)?);
    let mut process: Vec<_> = seed
        .iter()
        .filter(|line| line["comm"] == "crowd")
        .cloned()
        .collect();
    ensure!(
        process.len() == MIXED.threads as usize,
        "the seed lacks the crowd"
    );
    writeln!(out, "{}", seed[0])?;
    for index in 0..threads {
        let offset = index % MIXED.threads;
        let line = &mut process[offset as usize];
        (line["pid"], line["tid"]) = (json!(1000 + index - offset), json!(1000 + index));
        writeln!(out, "{line}")?;
    }
    writeln!(
        out,
        "{}",
        json!({"type": "end", "tasks": threads, "evidence": 0})
    )?;
    Ok(out.flush()?)
}

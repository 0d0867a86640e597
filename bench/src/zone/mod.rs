//! throng's allocators against mallocs. A *zone* allocates objects of one size, like a slab cache, and
//! *the heap* is the general-purpose allocator. Each sample is a process of its own, which measures one
//! allocator.

mod allocators;
mod buckets;
mod from_c;
mod subjects;
mod worker;
mod workloads;

use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use throng_testkit::{CrowdLock, Namespace, allowed_cpus};

use self::subjects::Subject;
use self::worker::Job;
pub use self::worker::run_as_worker;
use crate::harness::by_size::{self, Sampler};
use crate::harness::options::Options;
use crate::harness::progress::Progress;
use crate::harness::report::{Comparison, Report, TIME, Target};
use crate::harness::rounds::Budget;

/// A workload. [`Case::about`] describes each.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Case {
    Batch,
    FromC,
    Filled,
    TwoThreads,
    ProducerConsumer,
    Mixed,
    Crowd,
    Burst,
}

impl Case {
    const ALL: [Self; 8] = [
        Self::Batch,
        Self::FromC,
        Self::Filled,
        Self::TwoThreads,
        Self::ProducerConsumer,
        Self::Mixed,
        Self::Crowd,
        Self::Burst,
    ];

    fn about(self) -> &'static str {
        match self {
            Self::Batch => {
                "allocate SIZE objects of 512 bytes, writing a word to each, then free them"
            }
            Self::FromC => "batch, in a C program that is linked with libthrong.a",
            Self::Filled => "as batch, but writing all 512 bytes",
            Self::TwoThreads => "batch on two CPUs at once",
            Self::ProducerConsumer => {
                "one CPU allocates and writes SIZE at a time, and another reads and frees"
            }
            Self::Mixed => {
                "of SIZE blocks of 8 to 2,048 bytes, replace a random one; ours is the heap"
            }
            Self::Crowd => {
                "SIZE live threads each allocate 64 objects and free them; ours is the heap"
            }
            Self::Burst => "allocate SIZE MiB of objects, free them and reclaim; ours is the heap",
        }
    }

    fn sizes(self) -> &'static [usize] {
        match self {
            Self::Batch
            | Self::FromC
            | Self::Filled
            | Self::TwoThreads
            | Self::ProducerConsumer => &[1, 10, 100, 1_000],
            Self::Mixed => &[1_000, 100_000],
            Self::Crowd => &[10_000],
            Self::Burst => &[1_024],
        }
    }

    fn target(self) -> Option<Target> {
        match self {
            Self::Batch => Some(Target::Ratio(1.25)),
            Self::FromC | Self::TwoThreads | Self::ProducerConsumer => Some(Target::Ratio(1.0)),
            Self::Crowd | Self::Burst => Some(Target::AtMost(4.0)),
            Self::Filled | Self::Mixed => None,
        }
    }

    /// Whether the case measures time. The others measure the memory that stays resident.
    fn is_timed(self) -> bool {
        !matches!(self, Self::Crowd | Self::Burst)
    }

    /// Whether ours is the heap, and not a zone.
    fn is_for_heap(self) -> bool {
        matches!(self, Self::Mixed | Self::Crowd | Self::Burst)
    }

    /// Whether `subject` is measured in this case.
    fn includes(self, subject: Subject) -> bool {
        match subject {
            Subject::Ours => true,
            _ if self == Self::Burst => false,
            _ if self == Self::FromC => subject.library().is_some(),
            Subject::Heap => !self.is_for_heap(),
            Subject::SplitBuckets | Subject::LifoBuckets => {
                matches!(self, Self::Batch | Self::Filled)
            }
            _ => true,
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Batch => "batch",
            Self::FromC => "from C",
            Self::Filled => "filled",
            Self::TwoThreads => "two threads",
            Self::ProducerConsumer => "producer-consumer",
            Self::Mixed => "mixed",
            Self::Crowd => "crowd",
            Self::Burst => "burst",
        })
    }
}

pub fn run(options: &Options) -> Result<Report> {
    let mut report = Report::default();
    let mut cases = options.select(Case::ALL.into())?;
    if allowed_cpus().len() < 2 {
        let needs_two = |case: &mut Case| matches!(case, Case::TwoThreads | Case::ProducerConsumer);
        report.left_out.extend(
            cases
                .extract_if(.., needs_two)
                .map(|case| format!("{case}: it needs two CPUs")),
        );
    }
    let subjects = Subject::available(&mut report.left_out)?;
    report.about.push(
        "times are of one allocation and one free; ratios are to the best of the mallocs".into(),
    );
    report
        .about
        .extend(cases.iter().map(|case| format!("{case}: {}", case.about())));

    let directory = tempfile::tempdir()?;
    let build = || {
        from_c::build(
            &options.throng()?.with_file_name("libthrong.a"),
            directory.path(),
        )
    };
    let c_program = cases.contains(&Case::FromC).then(build).transpose()?;

    let _namespace = (cases
        .contains(&Case::Crowd)
        .then(Namespace::enter)
        .transpose())
    .context("cannot create a private PID namespace (run as root, or allow user namespaces)")?;
    let progress = Progress::new(cases.len());
    for case in cases {
        report.comparisons.extend(measure(
            case,
            &subjects,
            c_program.as_deref(),
            options,
            &progress,
        )?);
    }
    Ok(report)
}

fn measure(
    case: Case,
    subjects: &[Subject],
    c_program: Option<&Path>,
    options: &Options,
    progress: &Progress,
) -> Result<Vec<Comparison>> {
    let _lock = (case == Case::Crowd).then(CrowdLock::acquire).transpose()?;
    let mut samplers = Vec::new();
    for &size in case.sizes() {
        for &subject in subjects.iter().filter(|&&subject| case.includes(subject)) {
            let c_program = c_program
                .filter(|_| case == Case::FromC)
                .map(Path::to_owned);
            let sample = Box::new(move || {
                Ok([Some(match &c_program {
                    Some(program) => from_c::sample(program, subject, size)?,
                    None => Job {
                        case,
                        size,
                        subject,
                    }
                    .sample()?,
                })])
            });
            samplers.push(Sampler {
                subject: subject.name(),
                size,
                sample,
            });
        }
    }
    let (quantity, rounds) = match case.is_timed() {
        true => ((TIME, "ns"), if options.quick { 3 } else { 15 }),
        false => (("memory kept", "MiB"), if options.quick { 1 } else { 5 }),
    };
    let budget = Budget {
        rounds,
        time: Duration::ZERO,
    };
    let mut comparisons =
        by_size::compare(&case.to_string(), [quantity], samplers, budget, progress)?;
    for comparison in &mut comparisons {
        comparison.target = case.target();
    }
    Ok(comparisons)
}

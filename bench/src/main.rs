//! throng's benchmarks, each against its peers.
//!
//! ```text
//! cargo run --release -p throng-bench -- ps --quick
//! ```
//!
//! A *subject* is a program, library or design that a benchmark measures. *Ours* is throng's own
//! subject. A *peer* is a subject that throng competes with, and every ratio is against the best peer.
//! A *case* is one piece of work that each subject does, at one or more *sizes*. A *sample* is one
//! measurement of one subject. A *target* is the result that the project aims for. A *crowd* is a large
//! set of sleeping tasks.
//!
//! A benchmark is a function from [`Options`] to a [`Report`], and one row of [`BENCHMARKS`]. It
//! samples its subjects in turn with [`harness::rounds`], and records each case as a comparison with an
//! optional target. The [`harness`], which is the code that all benchmarks share, prints the
//! comparisons as tables or as JSON Lines. [`publish`] puts them in the docs.
//!
//! A missed target is a result, and the exit status is still 0. A subject that fails, or that does
//! different work from its peer, is an error, and no figures are printed.

mod boot;
mod fork_wait;
mod harness;
mod ipc_keys;
mod ipc_ops;
mod kernel;
mod pid;
mod procfs;
mod ps;
mod publish;
mod record;
mod report;
mod snapshot;
mod strategies;
mod top;
mod zone;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::harness::options::Options;
use crate::harness::report::Report;
use crate::harness::{host, json, table};

struct Benchmark {
    name: &'static str,
    about: &'static str,
    run: fn(&Options) -> Result<Report>,
}

const ALL: &str = "all";

/// The benchmarks that run the `throng` binary, and so can compare it with an earlier release's.
const ACCEPT_BASELINE: [&str; 5] = ["ps", "ps-pid", "top", "snapshot", "ipc-ops"];

const BENCHMARKS: &[Benchmark] = &[
    Benchmark {
        name: "ps",
        about: "throng ps against procps, on crowds of 10 to 16,000 tasks",
        run: ps::run,
    },
    Benchmark {
        name: "ps-pid",
        about: "throng ps -p against procps's ps -p and ps -q, among 1,000 to 16,000 processes",
        run: ps::run_one_pid,
    },
    Benchmark {
        name: "top",
        about: "throng top against top and htop, and throng pgrep against pgrep, on 16,000 tasks",
        run: top::run,
    },
    Benchmark {
        name: "snapshot",
        about: "throng snapshot against ps -eLf, and loading files of up to 1,000,000 threads",
        run: snapshot::run,
    },
    Benchmark {
        name: "report",
        about: "the CPU time of throng report against one ps -eLf, on 16,000 tasks",
        run: report::run,
    },
    Benchmark {
        name: "record",
        about: "throng record against atop on 16,000 threads, and reading a day of its samples",
        run: record::run,
    },
    Benchmark {
        name: "pid",
        about: "PID allocators, with 100 to 32,767 numbers in use",
        run: pid::run,
    },
    Benchmark {
        name: "fork-wait",
        about: "fork, exit and wait on the task table, with 100 to 1,000,000 children",
        run: fork_wait::run,
    },
    Benchmark {
        name: "kernel",
        about: "throng-task and throng-kernel against starry-process, and on each number of CPUs",
        run: kernel::run,
    },
    Benchmark {
        name: "zone",
        about: "zones and the heap against mallocs, in time and in memory kept",
        run: zone::run,
    },
    Benchmark {
        name: "ipc-keys",
        about: "System V keys in both stores, against the kernel and a linear scan",
        run: ipc_keys::run,
    },
    Benchmark {
        name: "ipc-ops",
        about: "one program's System V calls, under throng run and on the kernel",
        run: ipc_ops::run,
    },
    Benchmark {
        name: "procfs",
        about: "throng-procfs on one process of 1,000 to 1,000,000 threads, and stock tools on it",
        run: procfs::run,
    },
    Benchmark {
        name: "boot",
        about: "the five experiments under QEMU, on the example kernel and on Linux",
        run: boot::run,
    },
];

#[global_allocator]
static HEAP: throng_testkit::CountingAllocator = throng_testkit::CountingAllocator;

/// Runs one of throng's benchmarks against its peers.
#[derive(Debug, Parser)]
struct Arguments {
    /// The benchmark to run
    #[arg(value_parser = names())]
    name: String,

    /// Print one JSON object a line instead of tables
    #[arg(long)]
    json: bool,

    /// Rewrite the benchmark's tables and plots in DIR; for all, the default is the workspace's docs
    #[arg(long, value_name = "DIR", conflicts_with_all = ["only", "baseline"])]
    docs: Option<PathBuf>,

    #[command(flatten)]
    options: Options,
}

fn names() -> PossibleValuesParser {
    let name = |benchmark: &Benchmark| PossibleValue::new(benchmark.name).help(benchmark.about);
    let all = PossibleValue::new(ALL).help("each of those in turn, to update the docs");
    PossibleValuesParser::new(BENCHMARKS.iter().map(name).chain([all]))
}

fn main() -> ExitCode {
    // Two benchmarks take each sample in a worker: this program, run again with a variable set.
    match zone::run_as_worker()
        .or_else(ipc_ops::run_as_worker)
        .unwrap_or_else(|| run(&Arguments::parse()))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("throng-bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// Runs each benchmark in its own process, because a benchmark may enter a namespace and never leave
/// it. A benchmark that fails leaves its tables unchanged.
fn run_all(arguments: &Arguments) -> Result<()> {
    ensure!(
        arguments.options.only.is_empty(),
        "--only needs the name of one benchmark"
    );
    let docs = arguments
        .docs
        .clone()
        .unwrap_or(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs").into());
    publish::read_pages(&docs)?;
    let (throng, mut failed) = (arguments.options.throng()?, Vec::new());
    let static_throng = arguments.options.static_throng()?;
    for Benchmark { name, .. } in BENCHMARKS {
        eprintln!("throng-bench: {name}");
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args([name, "--docs"])
            .arg(&docs)
            .arg("--throng")
            .arg(&throng);
        if let Some(path) = &static_throng {
            command.arg("--throng-static").arg(path);
        }
        command
            .args(arguments.json.then_some("--json"))
            .args(arguments.options.quick.then_some("--quick"));
        failed.extend((!command.status()?.success()).then_some(*name));
    }
    ensure!(
        failed.is_empty(),
        "these failed, and keep their old tables: {}",
        failed.join(", ")
    );
    Ok(())
}

fn run(arguments: &Arguments) -> Result<()> {
    ensure!(
        arguments.options.baseline.is_none() || ACCEPT_BASELINE.contains(&arguments.name.as_str()),
        "--baseline works only with these benchmarks: {}",
        ACCEPT_BASELINE.join(", ")
    );
    if arguments.name == ALL {
        return run_all(arguments);
    }
    arguments
        .docs
        .as_deref()
        .map(publish::read_pages)
        .transpose()?;
    let benchmark = BENCHMARKS
        .iter()
        .find(|benchmark| benchmark.name == arguments.name);
    let benchmark = benchmark.expect("the parser accepts only these names");
    let host = host::describe();
    let report = (benchmark.run)(&arguments.options)?;
    let text = if arguments.json {
        json::render(benchmark.name, &report)?
    } else {
        table::render(&host, &report)
    };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        written => written.context("cannot write the results")?,
    }
    for part in &report.left_out {
        eprintln!("throng-bench: left out {part}");
    }
    let host = if arguments.options.quick {
        format!("{host}\nThis was a quick run")
    } else {
        host
    };
    arguments.docs.as_deref().map_or(Ok(()), |docs| {
        publish::write(docs, benchmark.name, &host, report)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_name_is_refused_with_the_known_ones() {
        let error = Arguments::try_parse_from(["throng-bench", "nonesuch"]).unwrap_err();
        let text = error.to_string();
        assert!(
            text.contains("'nonesuch'") && text.contains("possible values: ps"),
            "{text}"
        );
    }

    #[test]
    fn a_comparison_with_the_baseline_is_never_published() {
        let parse = |line: &str| Arguments::try_parse_from(line.split(' '));
        let error = parse("throng-bench ps --baseline old --docs docs").unwrap_err();
        assert_eq!(error.kind(), clap::error::ErrorKind::ArgumentConflict);
        // `all` publishes even without `--docs`.
        let error = run(&parse("throng-bench all --baseline old").unwrap()).unwrap_err();
        assert!(
            error.to_string().contains("--baseline works only"),
            "{error}"
        );
    }

    #[test]
    fn a_filter_may_look_like_an_option() {
        let arguments = Arguments::parse_from(["throng-bench", "ps", "--only", "-eLf", "--json"]);
        assert_eq!(
            arguments.options.select(vec!["ps -eLf", "ps aux"]).unwrap(),
            ["ps -eLf"]
        );
        assert!(arguments.json);
    }
}

//! What a sample of the live host costs.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use throng_archive::recording::{Player, Recording, Sample};
use throng_scan::{Fields, Scan, Scope};

use super::{Case, Work};
use crate::harness::options::Options;
use crate::harness::program::{Program, Run, Runner};
use crate::harness::report::{Comparison, Measurement, OURS, Target};
use crate::harness::rounds::interleave;

const MAX_IDLE_KB: f64 = 2.0;
const MAX_MIB: f64 = 64.0;

pub struct Subjects {
    pub throng: Program,
    pub atop: PathBuf,
    pub directory: tempfile::TempDir,
}

/// atop's path and version.
pub fn find_atop() -> Result<(PathBuf, String)> {
    let path = ["/usr/bin/atop", "/usr/local/bin/atop"]
        .map(PathBuf::from)
        .into_iter()
        .find(|path| path.exists());
    let path = path.context("atop is missing (install Debian's package)")?;
    let said = String::from_utf8(Command::new(&path).arg("-V").output()?.stdout)?;
    Ok((
        path,
        said.split(' ')
            .nth(1)
            .context("atop -V gave no version")?
            .into(),
    ))
}

impl Subjects {
    /// Records this many samples, and checks that none lacks a thread.
    pub fn record(
        &self,
        case: Case,
        samples: usize,
        delay: &str,
    ) -> Result<(Run, Arc<Recording>, Vec<Sample>)> {
        let directory = self.directory.path().join("live");
        let _ = fs::remove_dir_all(&directory);
        let args = [
            "record",
            "--dir",
            &directory.to_string_lossy(),
            "-n",
            &samples.to_string(),
            "-d",
            delay,
        ];
        let run = Runner::new()?.time(&self.throng.with_args(&args))?;
        let recording = Arc::new(Recording::open(&directory).map_err(anyhow::Error::msg)?);
        let all = Vec::from_iter(recording.samples());
        let is_whole =
            |one: &Sample| one.summary.counts[1] > case.0.tasks() && one.summary.dropped == 0;
        ensure!(
            all.len() == samples && all.iter().all(is_whole),
            "the recording lacks samples, threads or events"
        );
        Ok((run, recording, all))
    }

    /// The CPU time and the size of a log of this many samples, a second apart.
    fn atop(&self, samples: usize) -> Result<(Duration, u64)> {
        let log = self.directory.path().join("atop.log");
        let _ = fs::remove_file(&log);
        // It makes System V semaphores. With `ATOPACCT` empty, it leaves process accounting off.
        let start = [
            "--ipc",
            "--net",
            "env",
            "ATOPACCT=",
            &self.atop.to_string_lossy(),
            "-w",
            &log.to_string_lossy(),
            "1",
            &samples.to_string(),
        ];
        let program = Program {
            subject: "atop",
            path: "/usr/bin/unshare".into(),
            args: start.map(String::from).into(),
        };
        Ok((Runner::new()?.time(&program)?.cpu, log.metadata()?.len()))
    }
}

/// Calls `step` again and again on another thread, while `body` runs.
fn beside<T>(mut step: impl FnMut() + Send, body: impl FnOnce() -> T) -> T {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                step();
            }
        });
        let result = body();
        is_done.store(true, Relaxed);
        result
    })
}

/// Returns a function that wakes every tenth thread of the crowd, and then waits for a moment.
fn waker(work: Work) -> Result<impl FnMut() + Send> {
    let all = Scan::new(Fields::START_TIME).scope(Scope::Threads).run()?;
    let chosen = all
        .iter()
        .filter(|task| task.pid.0 != std::process::id() && work == Work::TenthRuns);
    let chosen = Vec::from_iter(chosen.step_by(10).map(|task| (task.pid.0, task.tid.0)));
    Ok(move || {
        for &(pid, tid) in &chosen {
            // SAFETY: it takes only numbers. The crowd has an empty handler for this signal.
            unsafe { libc::syscall(libc::SYS_tgkill, pid, tid, libc::SIGURG) };
        }
        thread::sleep(Duration::from_millis(400));
    })
}

/// The CPU time and the size of a sample, and the recorder's memory.
pub fn cost(case: Case, subjects: &Subjects, options: &Options) -> Result<Vec<Comparison>> {
    let (name, size) = (case.to_string(), case.0.tasks() as usize);
    let (ours, theirs) = if options.quick { (5, 2) } else { (10, 3) };
    let (mut resident, mut atop_kb) = (Vec::new(), Vec::new());
    // Neither is charged for starting, or for its first sample.
    let sample = |index| {
        if index == 1 {
            let ((first_cpu, first_bytes), (cpu, bytes)) =
                (subjects.atop(1)?, subjects.atop(1 + theirs)?);
            atop_kb.push((bytes - first_bytes) as f64 / 1e3 / theirs as f64);
            return Ok((
                Duration::from_secs(1),
                cpu.saturating_sub(first_cpu) / theirs as u32,
            ));
        }
        // A sample's cost counts from the same point of the sample before, so the second has the
        // writing of the first.
        let (_, recording, samples) = subjects.record(case, 2 + ours, "1")?;
        let mut player = Player::new(recording, &samples[ours]).map_err(anyhow::Error::msg)?;
        player
            .go_to(&samples[ours + 1])
            .map_err(anyhow::Error::msg)?;
        let changed = player.changed().count();
        ensure!(
            case.1 == Work::Idle || changed >= size / 10,
            "only {changed} tasks had run"
        );
        resident.extend(
            samples
                .iter()
                .map(|one| f64::from(one.summary.resident_kib) / 1024.0)
                .reduce(f64::max),
        );
        Ok((
            Duration::from_secs(1),
            samples[2..]
                .iter()
                .map(|one| one.summary.cost)
                .sum::<Duration>()
                / ours as u32,
        ))
    };
    let times = beside(waker(case.1)?, || {
        interleave(2, options.rounds(2, 1), sample)
    })?;
    let milliseconds =
        |times: Vec<Duration>| Measurement::of(times.iter().map(|time| time.as_secs_f64() * 1e3));
    let times = [OURS, "atop"]
        .into_iter()
        .zip(times.into_iter().map(milliseconds));
    let target = Target::Ratio(if case.1 == Work::Idle { 80.0 } else { 40.0 });
    let mut all = vec![
        Comparison::new(&name, size, ("CPU time of a sample", "ms"), times)
            .with_target(Some(target)),
    ];

    if case.1 == Work::Idle {
        let (_, recording, samples) =
            subjects.record(case, 300, if options.quick { "0.02" } else { "0.1" })?;
        let sizes = [
            (
                OURS,
                Measurement::of([recording.bytes() as f64 / 1e3 / samples.len() as f64]),
            ),
            ("atop", Measurement::of(atop_kb)),
        ];
        all.push(
            Comparison::new(&name, size, ("size of a sample", "KB"), sizes)
                .with_target(Some(Target::AtMost(MAX_IDLE_KB))),
        );
    }
    all.push(
        Comparison::of_ours(&name, size, ("resident size", "MiB"), resident)
            .with_target(Some(Target::AtMost(MAX_MIB))),
    );
    Ok(all)
}

/// The recorder's resident size early and late in a long run, while processes and threads come and go.
pub fn memory(case: Case, subjects: &Subjects, options: &Options) -> Result<Vec<Comparison>> {
    let churn = || {
        // Some live long enough to be sampled, and each has a command line of its own.
        let script = format!(
            "sleep 0.03; /bin/true {0}; /bin/true {0}",
            fastrand::u64(..)
        );
        let _ = Command::new("/bin/sh").args(["-c", &script]).status();
        thread::scope(|scope| {
            (0..8).for_each(|_| _ = scope.spawn(|| thread::sleep(Duration::from_millis(20))))
        });
    };
    let count = if options.quick { 2000 } else { 10_000 };
    let (_, _, samples) = beside(churn, || subjects.record(case, count, "0.01"))?;
    let ended: u32 = samples.iter().map(|one| one.summary.exits).sum();
    ensure!(ended as usize > count, "only {ended} tasks ended");
    let of_tenth = |tenth: usize| {
        let (first, last) = (tenth * count / 10, (tenth + 1) * count / 10);
        let sizes = samples[first..last]
            .iter()
            .map(|one| f64::from(one.summary.resident_kib) / 1024.0);
        let name = format!("{case}, samples {} to {last}", first + 1);
        Comparison::of_ours(
            &name,
            case.0.tasks() as usize,
            ("resident size", "MiB"),
            sizes,
        )
        .with_target(Some(Target::AtMost(MAX_MIB)))
    };
    Ok([1, 9].map(of_tenth).into())
}

//! Reading a day of samples, which are generated from one sample of the crowd.

use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Error, Result, ensure};
use throng_archive::recording::{Contents, ExitList, Player, Retention, Summary, Writer};
use throng_scan::{Subject, Task};

use super::Case;
use super::live::Subjects;
use crate::harness::options::Options;
use crate::harness::program::Runner;
use crate::harness::report::{Comparison, Target};

const HOUR: u32 = 3600;
const SECOND: Duration = Duration::from_secs(1);

/// Writes samples a second apart. In each, every process and a random tenth of the threads have run.
fn generate(player: &Player, seconds: u32, directory: &Path) -> Result<()> {
    let (first, metadata) = (*player.sample(), player.metadata().map_err(Error::msg)?);
    let everything = Retention {
        max_bytes: u64::MAX,
        max_age: Duration::MAX,
    };
    let mut writer = Writer::open(directory, everything, first.origin, SystemTime::UNIX_EPOCH)?;
    let (mut tasks, mut random) = (
        Vec::from_iter(player.table().tasks()),
        fastrand::Rng::with_seed(1),
    );
    writer.update(tasks.iter().copied(), &[]);
    for second in 0..seconds {
        let summary = Summary::at(
            first.summary.time + second * SECOND,
            first.summary.uptime + second * SECOND,
            SECOND,
        );
        writer.append(&Contents {
            summary,
            metadata: &metadata,
            notes: &[],
            exits: &ExitList::default(),
        })?;
        let changed = tasks.iter_mut().filter_map(|task| {
            let has_run = task.subject == Subject::Process || random.u8(..10) == 0;
            if has_run {
                run(task, &mut random);
            }
            // An update has the leader of each of its processes.
            (has_run || task.tid.0 == task.pid.0).then_some(*task)
        });
        writer.update(changed, &[]);
    }
    Ok(())
}

fn run(task: &mut Task<'_>, random: &mut fastrand::Rng) {
    task.context_switches.voluntary += random.u64(1..20);
    task.run_delay_ns += random.u64(..100_000);
    task.cpu.user.0 += u64::from(random.u8(..20) == 0);
    task.processor = random.u32(..2);
}

pub fn measure(case: Case, subjects: &Subjects, options: &Options) -> Result<Vec<Comparison>> {
    let (_, recording, samples) = subjects.record(case, 1, "1")?;
    let (hours, directory) = (
        if options.quick { 2 } else { 24 },
        subjects.directory.path().join("generated"),
    );
    generate(
        &Player::new(recording, &samples[0]).map_err(Error::msg)?,
        hours * HOUR,
        &directory,
    )?;

    let start = samples[0]
        .summary
        .time
        .duration_since(SystemTime::UNIX_EPOCH)?
        .as_secs()
        + 1;
    let at = |second: u32| format!("@{}", start + u64::from(second));
    let (size, from, mut runner) = (
        case.0.tasks() as usize,
        directory.to_string_lossy(),
        Runner::new()?,
    );
    let (mut moments, mut reports) = (Vec::new(), Vec::new());
    // A segment has 300 samples, and its last takes the longest.
    for second in
        (0..20).map(|index| index * hours * HOUR / 6000 * 300 + [299, 150][index as usize % 2])
    {
        let run = runner.time(&subjects.throng.with_args(&[
            "ps",
            "-eLf",
            "--from",
            &from,
            "--at",
            &at(second),
        ]))?;
        ensure!(run.lines > size, "ps listed {} threads", run.lines);
        moments.push(run.wall.as_secs_f64());
    }
    for second in [0, hours * HOUR / 4, (hours - 1) * HOUR] {
        let args = [
            "report",
            "--from",
            &from,
            "--since",
            &at(second),
            "--until",
            &at(second + HOUR),
        ];
        reports.push(
            runner
                .time(&subjects.throng.with_args(&args))?
                .wall
                .as_secs_f64(),
        );
    }
    let result = |what: &str, times, cap| {
        let name = format!(
            "{what} of {hours} hours, {}",
            case.to_string().trim_start_matches("reading, ")
        );
        Comparison::of_ours(&name, size, ("wall time", "s"), times)
            .with_target(Some(Target::AtMost(cap)))
    };
    Ok(vec![
        result("ps -eLf at a moment", moments, 0.5),
        result("report on an hour", reports, 5.0),
    ])
}

//! The kernel crates beside `starry-process`, the process table of StarryOS: a fork, an exit and a wait
//! among more and more siblings, and three calls on more and more CPUs.

mod subjects;

use std::sync::Barrier;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use throng_testkit::{allowed_cpus, pin_to_cpu};

use self::subjects::{Machine, Work, repeat, starry};
use crate::fork_wait::cycle_with_bitmap;
use crate::harness::by_size::{self, Sampler};
use crate::harness::options::Options;
use crate::harness::progress::Progress;
use crate::harness::report::{Comparison, Measurement, OURS, Report, TIME, Target};
use crate::harness::rounds::{self, Budget, interleave};

pub const SPEED_UP: &str = "speed-up over one CPU";
const TIME_BY_CPUS: &str = "time by CPUs";

const PEER: &str = "starry-process";
const SIBLINGS: [usize; 4] = [0, 100, 10_000, 1_000_000];
/// The peer's wait is linear in the siblings.
const MAX_PEER_SIBLINGS: usize = 10_000;
/// A sample takes at least this long.
const SAMPLE_TIME: Duration = Duration::from_millis(20);

pub fn run(options: &Options) -> Result<Report> {
    let names = ["throng-task", "throng-kernel", "cycle", "getppid", "semop"];
    let (names, budget) = (options.select(names.into())?, options.rounds(61, 15));
    let (progress, mut report) = (Progress::new(names.len()), Report::default());
    let (mut times, mut speed_ups) = (Vec::new(), Vec::new());
    for name in names {
        let by_cpus = |ours, peer, target| by_cpus(name, ours, peer, target, budget);
        progress.show(name);
        let [time, speed_up] = match name {
            "throng-task" => {
                let ours = |size| Ok(repeat(cycle_with_bitmap(size)?));
                (report.comparisons).extend(by_siblings(name, ours, 0.84, budget, &progress)?);
                continue;
            }
            "throng-kernel" => {
                let ours = |size| Machine::boot(size)?.cycle(size);
                (report.comparisons).extend(by_siblings(name, ours, 0.5, budget, &progress)?);
                continue;
            }
            "cycle" => by_cpus(|it| it.cycle(0), Some(|| starry::cycle(0)), 1.5)?,
            "getppid" => by_cpus(Machine::getppid, Some(starry::getppid), 1.8)?,
            _ => by_cpus(Machine::semop, None, 1.8)?,
        };
        times.extend(time);
        speed_ups.extend(speed_up);
        progress.advance();
    }
    (report.comparisons).sort_by_key(|it| it.quantity != TIME);
    report
        .comparisons
        .extend(times.into_iter().chain(speed_ups));
    report.about = vec![
        "throng-task, throng-kernel: fork, exit and wait for any child, beside SIZE other children".into(),
        "cycle, getppid, semop: throng-kernel on SIZE CPUs, each with a process of its own; the time is for one call".into(),
    ];
    if allowed_cpus().len() == 1 {
        report
            .left_out
            .push("the speed-ups, for want of a second CPU".into());
    }
    Ok(report)
}

/// Runs `work` for about [`SAMPLE_TIME`], and returns how many operations it did in a nanosecond.
fn rate_of(work: &mut Work) -> Result<f64> {
    rounds::mean_ns(SAMPLE_TIME, work).map(f64::recip)
}

/// `ratio` is the target with no siblings.
fn by_siblings(
    case: &str,
    ours: impl Fn(usize) -> Result<Work>,
    ratio: f64,
    budget: Budget,
    progress: &Progress,
) -> Result<Vec<Comparison>> {
    let mut samplers = Vec::new();
    for size in SIBLINGS {
        let peer = (size <= MAX_PEER_SIBLINGS).then(|| (PEER, starry::cycle(size)));
        for (subject, mut work) in [(OURS, ours(size)?)].into_iter().chain(peer) {
            let sample = Box::new(move || Ok([Some(rate_of(&mut work)?.recip())]));
            samplers.push(Sampler {
                subject,
                size,
                sample,
            });
        }
    }
    let mut comparisons = by_size::compare(case, [(TIME, "ns")], samplers, budget, progress)?;
    comparisons[0].target = Some(Target::Ratio(ratio));
    comparisons.extend(by_size::growth(&comparisons, 2.0));
    Ok(comparisons)
}

/// Runs each piece of work on a CPU of its own, and returns the sum of their rates.
fn rate_of_all(cpus: &[usize], works: &mut [Work]) -> Result<f64> {
    let start = &Barrier::new(works.len());
    thread::scope(|scope| {
        let spawn = |(work, &cpu)| {
            scope.spawn(move || {
                pin_to_cpu(cpu);
                start.wait();
                rate_of(work)
            })
        };
        let threads: Vec<_> = works.iter_mut().zip(cpus).map(spawn).collect();
        (threads
            .into_iter()
            .map(|it| it.join().expect("no work panics")))
        .sum()
    })
}

/// The times and the speed-ups for each number of CPUs. `speed_up` is the target for two.
fn by_cpus(
    case: &str,
    ours: fn(&Machine) -> Result<Work>,
    peer: Option<fn() -> Work>,
    speed_up: f64,
    budget: Budget,
) -> Result<[Vec<Comparison>; 2]> {
    let (cpus, mut subjects) = (allowed_cpus(), Vec::<Vec<Work>>::new());
    for count in 1..=cpus.len() {
        // A kernel of its own, so that contention on more CPUs does not change how it gives out PIDs.
        let machine = Machine::boot(0)?;
        subjects.push((0..count).map(|_| ours(&machine)).collect::<Result<_>>()?);
        subjects.extend(peer.map(|new| (0..count).map(|_| new()).collect()));
    }
    // The CPUs of a virtual machine differ in speed from moment to moment. So each leads in turn.
    let mut orders = vec![cpus.clone(); subjects.len()];
    let times = interleave(subjects.len(), budget, |index| {
        orders[index].rotate_left(1);
        Ok((
            SAMPLE_TIME,
            rate_of_all(&orders[index], &mut subjects[index])?.recip(),
        ))
    })?;
    let (mut by_time, mut speed_ups) = (Vec::new(), Vec::new());
    for (of_count, count) in times.chunks(times.len() / cpus.len()).zip(1..) {
        let subjects = of_count
            .iter()
            .map(|it| Measurement::of(it.iter().copied()));
        by_time.push(Comparison::new(
            case,
            count,
            (TIME_BY_CPUS, "ns"),
            [OURS, PEER].into_iter().zip(subjects),
        ));
        let of_rounds = times[0]
            .iter()
            .zip(&of_count[0])
            .map(|(one, many)| one / many);
        let target = (count == 2).then_some(Target::AtLeast(speed_up));
        speed_ups
            .push(Comparison::of_ours(case, count, (SPEED_UP, "x"), of_rounds).with_target(target));
    }
    Ok([by_time, speed_ups])
}

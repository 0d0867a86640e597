//! Taking frames.

use std::sync::Arc;
use std::time::{Duration, Instant};

use throng_scan::{Fields, Pid, Scope, Snapshot, State, Subject, Task, Ticks};

use super::history::{History, Mark, Sample};
use super::machine::{Cpu, Machine};
use crate::columns::{Context, Modifiers};
use crate::limits::{self, Limit};
use crate::locale::Charset;
use crate::origin::Origin;

/// The time between the first two scans, which is the least that gives a useful percentage.
pub const FIRST_INTERVAL: Duration = Duration::from_millis(200);
/// A scan sooner than this after the last does not start a new interval.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(500);

const ALWAYS: Fields = Fields::STATE
    .union(Fields::CPU_TIME)
    .union(Fields::START_TIME)
    .union(Fields::THREAD_COUNT);

/// How often something is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Upkeep {
    Never,
    /// As often as costs next to nothing.
    Thrifty,
    Always,
}

/// What a frame must hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wants {
    pub fields: Fields,
    pub threads: Upkeep,
    pub limit: Upkeep,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub total: u32,
    pub running: u32,
    pub uninterruptible: u32,
    pub stopped: u32,
    pub zombie: u32,
}

impl Counts {
    fn add(&mut self, state: State) {
        self.total += 1;
        match state {
            State::RUNNING => self.running += 1,
            State::UNINTERRUPTIBLE => self.uninterruptible += 1,
            State::STOPPED | State::TRACED => self.stopped += 1,
            State::ZOMBIE => self.zombie += 1,
            _ => {}
        }
    }

    /// All but the running, the stopped and the zombies.
    pub fn asleep(&self) -> u32 {
        self.total - self.running - self.stopped - self.zombie
    }
}

pub struct Frame {
    pub snapshot: Arc<Snapshot>,
    pub context: Context,
    /// What was asked for.
    pub fields: Fields,
    pub has_threads: bool,
    /// Each record's share of one CPU over the interval, or NaN before there is one.
    pub percents: Vec<f32>,
    pub machine: Machine,
    pub processes: Counts,
    /// In a frame without threads, their states are those of the last frame that had them.
    pub threads: Counts,
    /// How long ago that was.
    pub thread_states_age: Duration,
    /// Whether some of its rows have no interval behind them yet.
    pub is_first: bool,
    pub nearest_limit: Option<Limit>,
}

impl Frame {
    pub fn task(&self, index: u32) -> Task<'_> {
        self.snapshot
            .get(index as usize)
            .expect("rows are made from the frame")
    }

    pub fn is_process(&self, index: u32) -> bool {
        self.snapshot.subject(index as usize) == Some(Subject::Process)
    }

    /// A process that no thread follows stands for its only one.
    pub fn is_thread(&self, index: u32) -> bool {
        stands_for_thread(&self.snapshot, index as usize)
    }

    pub fn satisfies(&self, wants: Wants) -> bool {
        self.fields.contains(wants.fields) && (self.has_threads || wants.threads < Upkeep::Always)
    }
}

fn stands_for_thread(snapshot: &Snapshot, index: usize) -> bool {
    // A file can have threads whose process is missing.
    let pid = |index| snapshot.get(index).map(|task| task.pid);
    snapshot.subject(index) == Some(Subject::Thread)
        || snapshot.subject(index + 1) != Some(Subject::Thread)
        || pid(index) != pid(index + 1)
}

/// Work that is put off so that it takes a small share of the time, but is never put off for long.
#[derive(Default)]
struct Chore {
    due: Option<Instant>,
}

impl Chore {
    const REST_FACTOR: u32 = 200;
    const LONGEST_REST: Duration = Duration::from_secs(30);

    fn is_wanted(&self, upkeep: Upkeep) -> bool {
        upkeep == Upkeep::Always
            || (upkeep == Upkeep::Thrifty && self.due.is_none_or(|due| Instant::now() >= due))
    }

    fn did(&mut self, began: Instant) {
        self.due = Some(began + (began.elapsed() * Self::REST_FACTOR).min(Self::LONGEST_REST));
    }
}

pub struct Sampler {
    pub origin: Origin,
    pids: Vec<Pid>,
    shortest: Duration,
    charset: Charset,
    processes: History,
    threads: History,
    cpu_ticks: Vec<Cpu<u64>>,
    /// Of the last scan that had threads.
    with_threads: Option<Arc<Snapshot>>,
    thread_counts: Counts,
    threads_counted: Instant,
    nearest_limit: Option<Limit>,
    counting_threads: Chore,
    finding_limit: Chore,
}

impl Sampler {
    /// It samples these processes, or all if there are none.
    pub fn new(origin: &Origin, pids: &[Pid], delay: Duration, charset: Charset) -> Self {
        Self {
            origin: origin.clone(),
            pids: pids.into(),
            shortest: SHORTEST_INTERVAL.min(delay / 2),
            charset,
            processes: History::default(),
            threads: History::default(),
            cpu_ticks: Vec::new(),
            with_threads: None,
            thread_counts: Counts::default(),
            threads_counted: Instant::now(),
            nearest_limit: None,
            counting_threads: Chore::default(),
            finding_limit: Chore::default(),
        }
    }

    pub fn take(&mut self, wants: Wants) -> Result<Frame, throng_scan::Error> {
        let has_threads = self.counting_threads.is_wanted(wants.threads);
        // Nobody waits for a frame, and a second core would cost a third more CPU time.
        let mut scan = self.origin.scan(wants.fields | ALWAYS).cores(1);
        if has_threads {
            scan = scan.scope(Scope::ProcessesAndThreads);
        }
        if !self.pids.is_empty() {
            scan = scan.pids(self.pids.iter().copied());
        }
        let machine = Machine::read(&self.origin, &mut self.cpu_ticks);
        let began = Instant::now();
        let snapshot = Arc::new(match &self.with_threads {
            Some(earlier) => scan.run_after(earlier)?,
            None => scan.run()?,
        });
        let took = began.elapsed();

        let (mut processes, mut threads, mut all_threads) =
            (Counts::default(), Counts::default(), 0u32);
        let (mut process_marks, mut thread_marks) = (Vec::new(), Vec::new());
        for (index, task) in snapshot.iter().enumerate() {
            if task.subject == Subject::Process {
                processes.add(task.state);
                all_threads = all_threads.saturating_add(task.threads);
                process_marks.push(Mark::of(&task, index, task.threads));
            }
            if has_threads && stands_for_thread(&snapshot, index) {
                threads.add(task.state);
                thread_marks.push(Mark::of(&task, index, 1));
            }
        }

        let uptime = snapshot.host().uptime.saturating_sub(took);
        let sample = |marks| Sample {
            taken: began + took / 2,
            uptime: Ticks((uptime.as_secs_f64() * Ticks::PER_SECOND as f64) as u64),
            marks,
        };
        let mut percents = vec![f32::NAN; snapshot.len()];
        let is_first = self.processes.is_empty()
            || (wants.threads == Upkeep::Always && self.threads.is_empty());
        if has_threads {
            self.threads_counted = began;
            self.threads
                .measure(sample(thread_marks), self.shortest, &mut percents);
            (self.with_threads, self.thread_counts) = (Some(snapshot.clone()), threads);
            self.counting_threads.did(began);
        } else {
            // The next interval of threads must not reach back over this frame.
            self.threads = History::default();
            threads = Counts {
                total: all_threads,
                ..self.thread_counts
            };
        }
        self.processes
            .measure(sample(process_marks), self.shortest, &mut percents);

        if let Some(recording) = self.origin.recording() {
            percents = snapshot
                .iter()
                .map(|task| recording.facts.percent(&task))
                .collect();
        }

        if self.finding_limit.is_wanted(wants.limit) {
            let began = Instant::now();
            self.nearest_limit = limits::nearest(&self.origin);
            self.finding_limit.did(began);
        }
        Ok(Frame {
            context: Context::new(
                &self.origin,
                snapshot.host(),
                Modifiers::default(),
                self.charset,
            ),
            snapshot,
            fields: wants.fields,
            has_threads,
            percents,
            machine,
            processes,
            threads,
            thread_states_age: began - self.threads_counted,
            is_first,
            nearest_limit: self.nearest_limit.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_of_threads_does_not_reach_back_over_frames_without_them() {
        let mut sampler = Sampler::new(
            &Origin::local(),
            &[Pid(std::process::id())],
            Duration::ZERO,
            Charset::Ascii,
        );
        let mut is_first = |threads| {
            sampler
                .take(Wants {
                    fields: Fields::empty(),
                    threads,
                    limit: Upkeep::Never,
                })
                .unwrap()
                .is_first
        };
        let frames = [
            Upkeep::Always,
            Upkeep::Always,
            Upkeep::Never,
            Upkeep::Always,
            Upkeep::Always,
        ];
        assert_eq!(frames.map(&mut is_first), [true, false, false, true, false]);
    }
}

//! Where the threads of one process spent their time.
//!
//! The time running and the time waiting for a CPU are the kernel's own counts. The rest of a thread's
//! time is shared out among its waits, in proportion to the samples that found it in each.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use throng_archive::recording::{Exit, Player, Recording, Sample};
use throng_scan::{Pid, State, Subject, Task, Ticks, Tid};

use crate::groups::names;
use crate::report::words::text;
use crate::wait::{SystemCall, Wait};

/// What a thread can spend time on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Activity {
    /// Running on a CPU.
    Running,
    /// Waiting for one.
    RunQueue,
    /// A wait that a sample found it in.
    Wait {
        /// Its state.
        state: State,
        /// Its system call.
        call: Option<SystemCall>,
        /// Its wait channel.
        wchan: Option<String>,
    },
    /// Waits that no sample found it in.
    Unsampled,
}

/// The threads whose names differ only in their numbers.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    /// Their name, with `*` for each number if there are several threads.
    pub name: Vec<u8>,
    /// The first of them.
    pub tid: Tid,
    /// How many there were.
    pub threads: usize,
    /// Their time together, in seconds, for each activity. Running and waiting for a CPU come first, and
    /// then the longest waits.
    pub seconds: Vec<(Activity, f64)>,
}

#[derive(Default)]
struct TimeSpent {
    pid: Pid,
    architecture: String,
    /// When the present run of samples began, and the time of the sample before the player's.
    began: Duration,
    previous: Duration,
    /// The threads that a sample has shown, until their exits are listed or the run ends.
    threads: HashMap<(Tid, Ticks), Thread>,
    /// The start time of the thread that has each TID now.
    living: HashMap<Tid, Ticks>,
    /// Of the threads of earlier runs that lived on: they are counted only once.
    counted: foldhash::HashSet<(Tid, Ticks)>,
    pools: BTreeMap<Vec<u8>, (Pool, BTreeMap<Activity, f64>)>,
}

#[derive(Default)]
struct Thread {
    name: Vec<u8>,
    /// The part of the run in which it lived, so far.
    from: Duration,
    to: Duration,
    /// Its CPU time and run delay at its last record, in seconds, and their rise.
    totals: [f64; 2],
    used: [f64; 2],
    /// Whether its last record was its process's, whose totals include the threads that have ended.
    subject: Subject,
    /// Where the last sample found it asleep.
    wait: Option<Activity>,
    waits: BTreeMap<Activity, f64>,
}

fn seconds(ticks: Ticks) -> f64 {
    ticks.0 as f64 / Ticks::PER_SECOND as f64
}

impl Thread {
    fn new(task: &Task<'_>, run_began: Duration, is_new: bool) -> Self {
        let started =
            Duration::from_millis(task.started.0.saturating_mul(1000 / Ticks::PER_SECOND));
        let from = if is_new {
            started.max(run_began)
        } else {
            run_began
        };
        let totals = if is_new {
            [0.0; 2]
        } else {
            Self::totals_of(task)
        };
        Self {
            from,
            to: from,
            totals,
            subject: task.subject,
            ..Self::default()
        }
    }

    fn totals_of(task: &Task<'_>) -> [f64; 2] {
        [seconds(task.cpu.total()), task.run_delay_ns as f64 / 1e9]
    }

    /// Counts the time up to `time` for the wait that it was last found in.
    fn stay_until(&mut self, time: Duration) {
        if let Some(wait) = self.wait.as_ref().filter(|_| time > self.to) {
            let stay = (time - self.to).as_secs_f64();
            match self.waits.get_mut(wait) {
                Some(total) => *total += stay,
                None => drop(self.waits.insert(wait.clone(), stay)),
            }
        }
        self.to = self.to.max(time);
    }

    fn count(&mut self, task: &Task<'_>, totals: [f64; 2]) {
        if std::mem::replace(&mut self.subject, task.subject) == task.subject {
            self.used =
                std::array::from_fn(|i| self.used[i] + (totals[i] - self.totals[i]).max(0.0));
        }
        self.totals = totals;
        task.name.clone_into(&mut self.name);
    }
}

/// Counts the time of the process with this PID in some runs. The report tells of any damage.
pub fn read(recording: &Arc<Recording>, runs: &[&[Sample]], pid: Pid) -> Vec<Pool> {
    let mut spent = TimeSpent {
        pid,
        ..TimeSpent::default()
    };
    for run in runs.iter().filter(|run| run.len() > 1) {
        _ = spent.add_run(recording, run);
        spent.end_run();
    }
    spent.finish()
}

impl TimeSpent {
    fn add_run(&mut self, recording: &Arc<Recording>, run: &[Sample]) -> Result<(), String> {
        let mut player = Player::new(recording.clone(), &run[0])?;
        self.architecture = player.metadata()?.architecture;
        [self.began, self.previous] = [run[0].summary.uptime; 2];
        player
            .table()
            .tasks()
            .for_each(|task| self.add_record(&task, false));
        for sample in &run[1..] {
            player.go_to(sample)?;
            let table = player.table();
            for (tid, _) in player
                .gone()
                .filter(|&(tid, _)| table.thread(tid).is_none())
            {
                let key = self.living.remove(&tid).map(|started| (tid, started));
                if let Some(thread) = key.and_then(|key| self.threads.get_mut(&key)) {
                    thread.stay_until(self.previous);
                }
            }
            let pid = self.pid;
            player
                .changed_in(pid)
                .for_each(|task| self.add_record(&task, true));
            self.previous = sample.summary.uptime;
            player
                .exits()?
                .for_each(|task, exit| self.add_exit(task, exit));
        }
        Ok(())
    }

    fn is_own_thread(&self, task: &Task<'_>) -> bool {
        task.pid == self.pid && (task.subject == Subject::Thread || task.threads <= 1)
    }

    fn add_record(&mut self, task: &Task<'_>, is_new: bool) {
        if !self.is_own_thread(task) || matches!(task.state, State::ZOMBIE | State::DEAD) {
            return;
        }
        self.living.insert(task.tid, task.started);
        let thread = (self.threads.entry((task.tid, task.started)))
            .or_insert_with(|| Thread::new(task, self.began, is_new));
        // A sample stands for the time since the one before.
        thread.stay_until(self.previous);
        thread.count(task, Thread::totals_of(task));
        let Wait {
            state,
            system_call: call,
            wchan,
            ..
        } = Wait::of(task, &self.architecture);
        let wchan = wchan.map(|name| text(name).into());
        thread.wait = (state != State::RUNNING).then_some(Activity::Wait { state, call, wchan });
    }

    fn add_exit(&mut self, task: &Task<'_>, exit: &Exit) {
        if !self.is_own_thread(task) || exit.ended < self.began {
            return;
        }
        let key = (task.tid, task.started);
        let mut thread = self
            .threads
            .remove(&key)
            .unwrap_or_else(|| Thread::new(task, self.began, true));
        thread.stay_until(exit.ended);
        thread.count(
            task,
            [exit.cpu.as_secs_f64(), task.run_delay_ns as f64 / 1e9],
        );
        self.add_to_pool(key, thread);
        self.counted.remove(&key);
    }

    fn end_run(&mut self) {
        let mut threads = Vec::from_iter(self.threads.drain());
        threads.sort_unstable_by_key(|(key, _)| *key);
        for ((tid, started), mut thread) in threads {
            if self.living.get(&tid) == Some(&started) {
                thread.stay_until(self.previous);
            }
            self.add_to_pool((tid, started), thread);
        }
        self.living.clear();
    }

    fn add_to_pool(&mut self, key: (Tid, Ticks), thread: Thread) {
        let pattern = names::pattern(&thread.name);
        let (pool, totals) = self.pools.entry(pattern.clone()).or_default();
        pool.threads += usize::from(self.counted.insert(key));
        match pool.threads {
            ..=1 => (pool.name, pool.tid) = (thread.name, key.0),
            _ if pool.name != thread.name => pool.name = names::display(&pattern),
            _ => {}
        }
        let [running, delayed] = thread.used;
        let asleep = ((thread.to - thread.from).as_secs_f64() - running - delayed).max(0.0);
        let sampled: f64 = thread.waits.values().sum();
        let waits = thread
            .waits
            .into_iter()
            .map(|(wait, stay)| (wait, asleep * stay / sampled));
        let unsampled = (sampled == 0.0).then_some((Activity::Unsampled, asleep));
        for (activity, time) in [(Activity::Running, running), (Activity::RunQueue, delayed)]
            .into_iter()
            .chain(waits)
            .chain(unsampled)
        {
            *totals.entry(activity).or_default() += time;
        }
    }

    fn finish(self) -> Vec<Pool> {
        let with_times = |(mut pool, totals): (Pool, BTreeMap<Activity, f64>)| {
            pool.seconds.extend(
                totals
                    .into_iter()
                    .filter(|(activity, time)| *time > 0.0 || *activity <= Activity::RunQueue),
            );
            pool.seconds[2..].sort_by(|a, b| b.1.total_cmp(&a.1));
            pool
        };
        let mut pools = Vec::from_iter(self.pools.into_values().map(with_times));
        let runnable = |pool: &Pool| pool.seconds[0].1 + pool.seconds[1].1;
        pools.sort_by(|a, b| runnable(b).total_cmp(&runnable(a)));
        pools
    }
}

//! Series of scans of a real process, on this kernel and on imitations of others.

// `Rerun::of` takes the name of the test from the type of its closure.
#![allow(clippy::redundant_closure)]

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::{Mutex, mpsc};
use std::thread;

use throng_testkit::{Rerun, skip};

use super::*;
use crate::scheduler::{LiveScheduler, Schedstat};
use crate::{Reader, Scan};

const WORKERS: usize = 40;
const FIELDS: Fields = Fields::STAT
    .union(Fields::EFFECTIVE_USER)
    .union(Fields::CONTEXT_SWITCHES);

/// The body of the scanned process. It reads lines of a worker's number and a command for it, and
/// starts that worker if it is new. The worker obeys, and answers with its TID.
fn serve() {
    let mut workers = Vec::new();
    for line in std::io::stdin().lines().map(Result::unwrap) {
        let (number, command) = line.split_once(' ').unwrap();
        let number: usize = number.parse().unwrap();
        if number == workers.len() {
            let (commands, received) = mpsc::channel();
            thread::spawn(|| work(received));
            workers.push(commands);
        }
        workers[number].send(command.to_owned()).unwrap();
    }
}

fn work(commands: mpsc::Receiver<String>) {
    for command in commands {
        match command.as_str() {
            "rename" => rustix::thread::set_name(c"renamed").unwrap(),
            "grow" => std::mem::forget(std::hint::black_box(Vec::<u8>::with_capacity(1 << 28))),
            _ => {}
        }
        eprintln!("{}", rustix::thread::gettid().as_raw_nonzero());
        match command.as_str() {
            "exit" => return,
            "exec" => panic!("{}", Command::new("sleep").arg("1000").exec()),
            "spin" => loop {
                std::hint::spin_loop();
            },
            _ => {}
        }
    }
}

/// How the scheduler's counters differ from this kernel's.
#[derive(Default)]
struct Imitation {
    /// As on gVisor, or with `nohz_full`.
    lacks_clock: bool,
    lacks_schedstat: bool,
    /// A thread that counts as not having run, as if it were waiting for a CPU.
    waiting: Option<Tid>,
    /// Time to add to every thread's wait for a CPU, whenever it has run.
    wait_ns_each_run: u64,
    is_overloaded: bool,
    /// The threads whose `schedstat` was read, with the result.
    readings: Mutex<Vec<(Tid, Option<Schedstat>)>>,
}

impl Scheduler for (LiveScheduler<'_>, &Imitation) {
    fn process_clock(&self, pid: Pid) -> Option<u64> {
        self.0.process_clock(pid).filter(|_| !self.1.lacks_clock)
    }

    fn has_schedstat(&self) -> bool {
        !self.1.lacks_schedstat
    }

    fn schedstat(&self, pid: Pid, tid: Tid, text: &mut Vec<u8>) -> Option<Schedstat> {
        let mut readings = self.1.readings.lock().unwrap();
        if self.1.waiting == Some(tid) {
            return readings.iter().rfind(|reading| reading.0 == tid).unwrap().1;
        }
        let mut counts = self.0.schedstat(pid, tid, text);
        if let Some(counts) = &mut counts {
            counts.wait_ns = counts.times_on_cpu * self.1.wait_ns_each_run;
        }
        readings.push((tid, counts));
        counts
    }

    fn is_overloaded(&self) -> bool {
        self.1.is_overloaded
    }
}

/// A process of [`WORKERS`] sleeping workers, and a series of scans of it.
struct Watched {
    child: Child,
    answers: BufReader<ChildStderr>,
    scope: Scope,
    kernel: Imitation,
    table: Table,
}

impl Watched {
    /// Returns `None` in the scanned process, or if this kernel lacks the counters.
    fn start(rerun: Option<Rerun>) -> Option<Self> {
        let mut command = rerun?.command(&[]);
        let root = Root::open(Path::new("/proc"), 1).unwrap();
        let live = LiveScheduler::new(&root);
        if !live.has_schedstat() || live.process_clock(Pid(std::process::id())).is_none() {
            skip("needs schedstat, and precise CPU clocks without nohz_full");
            return None;
        }
        command.stdin(Stdio::piped()).stdout(Stdio::null());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut watched = Self {
            answers: BufReader::new(child.stderr.take().unwrap()),
            child,
            scope: Scope::ProcessesAndThreads,
            kernel: Imitation::default(),
            table: Table::default(),
        };
        (0..WORKERS).for_each(|worker| _ = watched.tell(worker, "wake"));
        Some(watched)
    }

    fn pid(&self) -> Pid {
        Pid(self.child.id())
    }

    /// Has a worker obey a command, and returns its TID once every thread is off its CPU again,
    /// unless the command is to spin.
    fn tell(&mut self, worker: usize, command: &str) -> Tid {
        writeln!(self.child.stdin.as_ref().unwrap(), "{worker} {command}").unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        let tid = Tid(answer.trim().parse().unwrap());
        let tasks = format!("/proc/{}/task", self.pid());
        // Reading `syscall` waits until a thread that is going to sleep has left its CPU.
        let is_asleep = |task: fs::DirEntry| {
            let read = |name| fs::read_to_string(task.path().join(name)).unwrap_or_default();
            (command == "spin" && task.file_name() == *tid.to_string())
                || (read("stat").contains(") S ") && !read("syscall").starts_with("running"))
        };
        while matches!(command, "exit" | "exec") && Path::new(&format!("{tasks}/{tid}")).exists() {
            thread::yield_now();
        }
        while !fs::read_dir(&tasks).unwrap().flatten().all(is_asleep) {
            thread::yield_now();
        }
        tid
    }

    /// Takes the next scan. Returns the number of records of which it read something, other than on
    /// their turn to be read in full.
    fn scan(&mut self) -> usize {
        let root = Arc::new(Root::open(Path::new("/proc"), 1).unwrap());
        let held = HeldFiles::begin_scan(&root).unwrap();
        root.hold_files_in(held.clone());
        let (scheduler, what) = (
            (LiveScheduler::new(&root), &self.kernel),
            (self.scope, FIELDS),
        );
        let plan = Plan::new(&root, &scheduler, &[self.pid()], what, &self.table).unwrap();
        let is_read = |step: &&Step| !step.reads.is_empty() && !plan.is_due(step.key.tid);
        let reads = plan.steps.iter().filter(is_read).count();
        self.table = plan.run(&root, None).unwrap();
        self.table.idle_history.held = Some(held);
        reads
    }

    /// Scans until every thread's counts are known.
    fn warm_up(&mut self) {
        for _ in 0..3 {
            self.scan();
            self.tell(WORKERS - 1, "wake");
        }
        self.scan();
    }

    /// Scans, and checks every record against a scan that copies nothing.
    #[track_caller]
    fn assert_current(&mut self) -> usize {
        let reads = self.scan();
        let scan = Scan::new(FIELDS).scope(self.scope).pids([self.pid()]);
        let expected = scan.reader(Reader::Proc).run().unwrap();
        assert_eq!(self.table.entries.len(), expected.len());
        for (index, expected) in expected.iter().enumerate() {
            assert_eq!(self.table.task(index), expected);
        }
        reads
    }

    /// Makes the next scan one in which this thread does not have its turn to be read in full.
    fn avoid_turn_of(&mut self, tid: Tid) {
        self.table.idle_history.scan_number = turn(tid);
    }

    fn record(&self, tid: Tid) -> Task<'_> {
        let mut records = (0..self.table.entries.len()).map(|index| self.table.task(index));
        records.find(|task| task.tid == tid).unwrap()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

#[test]
fn only_the_threads_that_ran_are_read() {
    let Some(mut watched) = Watched::start(Rerun::of(|| serve())) else {
        return;
    };
    watched.warm_up();
    // The leader has two records.
    assert!(watched.assert_current() <= 2);
    let mut readings = Vec::new();
    for _ in 0..12 {
        watched.kernel.readings.lock().unwrap().clear();
        watched.tell(WORKERS - 2, "wake");
        // The worker ran, and so did the thread that passed it the command.
        assert!(watched.assert_current() <= 4);
        readings.push(watched.kernel.readings.lock().unwrap().len());
    }
    // Once the worker is known to be active, the idle threads' counts are not read either. They
    // are if the active threads do not account for the process's clock, which happens now and then.
    let searches = readings[1..].iter().filter(|&&count| count > 4).count();
    assert!(searches <= 2, "{readings:?}");
}

/// Checks that what threads do to themselves and to their process shows in the very next scan.
fn assert_changes_show_at_once(watched: &mut Watched) {
    watched.warm_up();
    let changes = [
        (3, "rename"),
        (4, "grow"),
        (WORKERS, "wake"),
        (5, "exit"),
        (WORKERS, "rename"),
    ];
    for (worker, command) in changes {
        watched.tell(worker, command);
        watched.assert_current();
        watched.assert_current();
    }
    // The number of threads stays the same.
    watched.tell(6, "exit");
    watched.tell(WORKERS + 1, "wake");
    watched.assert_current();

    let spinner = watched.tell(7, "spin");
    // A tick has to pass before the clock shows a thread that is still on its CPU.
    let counts = format!("/proc/{}/task/{spinner}/schedstat", watched.pid());
    let before = fs::read(&counts).unwrap();
    while !watched.kernel.lacks_clock && fs::read(&counts).unwrap() == before {}
    watched.avoid_turn_of(spinner);
    watched.scan();
    assert!(watched.scope == Scope::Processes || watched.record(spinner).state == State::RUNNING);
}

#[test]
fn changes_show_at_once_in_every_scope() {
    for scope in [
        Scope::Processes,
        Scope::Threads,
        Scope::ProcessesAndOtherThreads,
        Scope::ProcessesAndThreads,
    ] {
        let Some(mut watched) = Watched::start(Rerun::of(|| serve())) else {
            return;
        };
        watched.scope = scope;
        assert_changes_show_at_once(&mut watched);
    }
}

#[test]
fn changes_show_at_once_with_nohz_full_on_gvisor_and_without_schedstat() {
    for lacks in [(true, false), (true, true), (false, true)] {
        let Some(mut watched) = Watched::start(Rerun::of(|| serve())) else {
            return;
        };
        (watched.kernel.lacks_clock, watched.kernel.lacks_schedstat) = lacks;
        assert_changes_show_at_once(&mut watched);
    }
}

#[test]
fn a_woken_thread_that_waits_for_a_cpu_is_runnable_on_an_overloaded_host_or_if_throttled() {
    const HOUR_NS: u64 = 3600 * 1_000_000_000;
    for (signs, expected) in [
        ((true, 0), State::RUNNING),
        ((false, HOUR_NS), State::RUNNING),
        // Without either sign the record is copied, so the counters alone do not show the thread.
        ((false, 0), State::SLEEPING),
    ] {
        let Some(mut watched) = Watched::start(Rerun::of(|| serve())) else {
            return;
        };
        (
            watched.kernel.is_overloaded,
            watched.kernel.wait_ns_each_run,
        ) = signs;
        watched.warm_up();
        let waiting = watched.tell(7, "spin");
        watched.kernel.waiting = Some(waiting);
        watched.avoid_turn_of(waiting);
        watched.scan();
        assert_eq!(watched.record(waiting).state, expected, "{signs:?}");
    }
}

#[test]
fn what_another_process_does_to_an_idle_thread_shows_within_ten_scans() {
    let Some(mut watched) = Watched::start(Rerun::of(|| serve())) else {
        return;
    };
    let worker = watched.tell(3, "wake");
    watched.warm_up();
    let renice = |tid: u32| {
        let tid = rustix::process::Pid::from_raw(tid as i32);
        rustix::process::setpriority_process(tid, 19).unwrap();
    };
    renice(watched.pid().0);
    watched.assert_current();
    renice(worker.0);
    (1..FULL_READ_PERIOD).for_each(|_| _ = watched.scan());
    watched.assert_current();
}

#[test]
fn counts_are_not_read_while_nearly_every_thread_keeps_running() {
    let Some(mut watched) = Watched::start(Rerun::of(|| serve())) else {
        return;
    };
    for _ in 0..6 {
        watched.kernel.readings.lock().unwrap().clear();
        (0..WORKERS).for_each(|worker| _ = watched.tell(worker, "wake"));
        watched.assert_current();
    }
    assert_eq!(watched.kernel.readings.lock().unwrap().len(), 0);
}

#[test]
fn a_thread_that_execs_takes_the_place_of_its_leader() {
    let Some(mut watched) = Watched::start(Rerun::of(|| serve())) else {
        return;
    };
    // Every thread's `stat` is then read in each scan, and so held.
    watched.kernel.is_overloaded = true;
    watched.warm_up();
    watched.tell(3, "exec");
    watched.assert_current();
    assert_eq!(watched.table.entries.len(), 1);
    assert_eq!(watched.table.task(0).name, b"sleep");
}

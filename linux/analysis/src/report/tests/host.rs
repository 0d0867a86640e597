//! A made-up host, whose tasks are functions of time.

use std::time::Duration;

use throng_scan::{Pid, State, Subject, Task, Ticks, Tid};

use crate::delta::CpuTimes;
use crate::report::history::History;
use crate::report::{Finding, Kind, Query};

/// The host has been up this long at the first sample.
pub const START: Duration = Duration::from_secs(1000);
/// The samples are a quarter of a second apart, over five seconds.
pub const SAMPLES: u64 = 21;

/// A sleeping process of one thread, which started at boot and whose parent is PID 1.
pub fn process(pid: u32, name: &'static str) -> Task<'static> {
    let mut task = Task::default();
    (task.pid, task.tid, task.inner_tid) = (Pid(pid), Tid(pid), Tid(pid));
    (task.parent, task.threads) = (Pid(u32::from(pid != 1)), 1);
    (task.fields, task.name, task.state) = (History::FIELDS, name.as_bytes(), State::SLEEPING);
    task
}

/// A process's record, followed by those of a sleeping main thread and of these other threads. Each
/// of those is made by [`process`], with its TID for the PID.
pub fn with_threads(
    main: Task<'static>,
    others: impl IntoIterator<Item = Task<'static>>,
) -> Vec<Task<'static>> {
    let mut tasks = vec![main, main];
    tasks.extend(others);
    let (count, cpu) = (
        tasks.len() as u32 - 1,
        tasks[1..].iter().map(|one| one.cpu.user.0).sum(),
    );
    for task in &mut tasks {
        (task.pid, task.subject, task.threads) = (main.pid, Subject::Thread, count);
    }
    (tasks[0].subject, tasks[0].cpu.user) = (Subject::Process, Ticks(cpu));
    tasks
}

/// The task, having used and waited for these percentages of a CPU up to this sample.
pub fn running(mut task: Task<'static>, sample: u64, used: u64, delayed: u64) -> Task<'static> {
    task.cpu.user = Ticks(sample * used / 4);
    task.run_delay_ns = sample * delayed * 2_500_000;
    task.context_switches.voluntary = sample;
    task
}

/// The task, asleep on a condition variable or a semaphore at this address.
pub fn in_futex(mut task: Task<'static>, address: u64) -> Task<'static> {
    const FUTEX: u32 = 202;
    const WAIT_BITSET_PRIVATE_REALTIME: u64 = 9 | 128 | 256;
    (task.system_call, task.system_call_argument) = (Some(FUTEX), address);
    task.later_arguments.second = WAIT_BITSET_PRIVATE_REALTIME;
    task
}

/// The history of a container on a busy host of four CPUs. It has PID 1, and in each sample the
/// tasks that `tasks` gives for its number.
pub fn history(tasks: impl Fn(u64) -> Vec<Task<'static>>) -> History {
    let mut history = History::new("x86_64", Vec::new());
    for sample in 0..SAMPLES {
        let all = [process(1, "init")].into_iter().chain(tasks(sample));
        history.add_sample(START + Duration::from_millis(250 * sample), all);
    }
    for (reading, ticks) in history.host.iter_mut().zip([0, 500]) {
        let lines = ["", "0", "1", "2", "3"].map(|cpu| format!("cpu{cpu} {ticks} 0 0 0\n"));
        reading.cpus = CpuTimes::parse(&lines.concat());
        (reading.memory.total_kib, reading.memory.available_kib) = (16 << 20, 8 << 20);
    }
    history
}

pub fn findings(history: History) -> Vec<Finding> {
    Query::default().report(history).unwrap().findings
}

/// The kind and the PID of each finding.
pub fn culprits(history: History) -> Vec<(Kind, u32)> {
    let culprit = |finding: &Finding| (finding.kind, finding.pid.map_or(0, |pid| pid.0));
    findings(history).iter().map(culprit).collect()
}

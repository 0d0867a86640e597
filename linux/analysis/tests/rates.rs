//! Rates between two snapshots.

use std::sync::Arc;
use std::time::Duration;

use throng_analysis::Delta;
use throng_analysis::delta::{Counter, Sample, Series};
use throng_scan::{Fields, Pid, Scan, Scope, Snapshot, Subject, Task, Ticks, Tid, stored};

/// A snapshot of process 10 at an uptime in seconds. Each thread is its TID, its start in seconds,
/// and one number that serves as every one of its counters.
fn snapshot(uptime: u64, scope: Scope, threads: &[(u32, u64, u64)]) -> Snapshot {
    let record = |subject, (tid, started, count): (u32, u64, u64), written| {
        let mut task = Task::default();
        (task.subject, task.pid, task.tid) = (subject, Pid(10), Tid(tid));
        task.fields = Delta::FIELDS | Fields::IO | Fields::RUN_DELAY | Fields::DESCRIPTORS;
        task.started = Ticks(started * Ticks::PER_SECOND);
        (task.threads, task.descriptors) = (threads.len() as u32, count as u32);
        (task.run_delay_ns, task.io.written_bytes) = (count, written);
        task
    };
    let mut builder = stored::Builder::default();
    let total = threads.iter().map(|thread| thread.2).sum();
    builder.push(&record(Subject::Process, threads[0], total), 0);
    for (&thread, position) in threads.iter().zip(0..).filter(|_| threads.len() > 1) {
        builder.push(&record(Subject::Thread, thread, thread.2), position);
    }
    let uptime = Duration::from_secs(uptime);
    let host = stored::host(uptime, uptime, None, None).unwrap();
    let stored = Arc::new(builder.finish(host, Vec::new()));
    let scan = Scan::new(Fields::all()).scope(scope).stored(stored);
    scan.run().unwrap()
}

/// The rate of each record, when the threads change from `then` to `now` in two seconds.
fn rates(
    counter: Counter,
    scope: Scope,
    then: &[(u32, u64, u64)],
    now: &[(u32, u64, u64)],
) -> Vec<Option<f64>> {
    let later = snapshot(102, scope, now);
    let delta = Delta::between(&snapshot(100, scope, then), &later).unwrap();
    (0..later.len()).map(|at| delta.rate(at, counter)).collect()
}

const BOTH: Scope = Scope::ProcessesAndThreads;

#[test]
fn a_process_has_the_sum_of_what_linux_counts_only_for_threads() {
    let (then, now) = ([(10, 1, 4), (11, 1, 10)], [(10, 1, 6), (11, 1, 30)]);
    for counter in [Counter::RunDelay, Counter::WrittenBytes] {
        let expected = [11.0, 1.0, 10.0].map(Some);
        assert_eq!(rates(counter, BOTH, &then, &now), expected);
    }
    let of_process = |counter| rates(counter, Scope::Processes, &then, &now);
    assert_eq!(of_process(Counter::WrittenBytes), [Some(11.0)]);
    assert_eq!(of_process(Counter::RunDelay), [None]);
}

#[test]
fn a_task_with_a_reused_id_has_only_its_own_counts_and_no_growth() {
    let rate = |counter| rates(counter, BOTH, &[(10, 1, 500)], &[(10, 101, 8)]);
    assert_eq!(rate(Counter::WrittenBytes), [Some(4.0)]);
    assert_eq!(rate(Counter::Descriptors), [None]);
}

#[test]
fn growth_can_be_negative_and_what_was_not_read_has_no_rate() {
    let rate = |counter| rates(counter, BOTH, &[(10, 1, 20)], &[(10, 1, 8)]);
    assert_eq!(rate(Counter::Descriptors), [Some(-6.0)]);
    assert_eq!(rate(Counter::WrittenBytes), [Some(0.0)]);
    assert_eq!(rate(Counter::MajorFaults), [None]);
}

#[test]
fn a_counter_that_is_added_to_a_series_has_a_rate_from_the_next_sample_however_early() {
    let (mut series, counters) = (Series::new(Duration::from_secs(5)), [Counter::WrittenBytes]);
    let mut push = |uptime, counters: &[Counter]| {
        let snapshot = snapshot(uptime, BOTH, &[(10, 1, 3 * uptime)]);
        let delta = series.push(Sample::with_counters(&snapshot, BOTH, counters));
        delta.rate(0, Counter::WrittenBytes)
    };
    assert_eq!([push(100, &[]), push(110, &[])], [None, None]);
    assert_eq!(
        [push(111, &counters), push(112, &counters)],
        [None, Some(3.0)]
    );
}

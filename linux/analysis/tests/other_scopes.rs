//! Snapshots that are not what a function expects give no result, rather than a wrong one.

use std::time::Duration;

use throng_analysis::{Delta, stuck};
use throng_scan::{Fields, Pid, Scan, Scope, Snapshot};

/// A snapshot of this process, at a time when it has several threads.
fn own(scope: Scope) -> Snapshot {
    let scan = Scan::new(Delta::FIELDS | stuck::FIRST_FIELDS | Fields::NAME);
    let scan = scan.pids([Pid(std::process::id())]).scope(scope);
    std::thread::sleep(Duration::from_millis(20));
    std::thread::scope(|threads| threads.spawn(|| scan.run().unwrap()).join().unwrap())
}

#[test]
fn processes_have_no_usage_after_a_snapshot_of_only_threads() {
    let (earlier, later) = (own(Scope::Threads), own(Scope::ProcessesAndThreads));
    let delta = Delta::between(&earlier, &later).unwrap();
    assert_eq!(delta.processes(&later).count(), 0);
    assert!(delta.threads(&later).count() >= 2);
}

#[test]
fn threads_have_no_usage_after_a_snapshot_of_only_processes() {
    let (earlier, later) = (own(Scope::Processes), own(Scope::ProcessesAndThreads));
    let delta = Delta::between(&earlier, &later).unwrap();
    assert_eq!(delta.processes(&later).count(), 1);
    assert_eq!(delta.threads(&later).count(), 0);
}

#[test]
#[should_panic = "not the delta's later snapshot"]
fn a_delta_is_not_matched_with_another_snapshot() {
    let (earlier, later) = (own(Scope::Processes), own(Scope::ProcessesAndThreads));
    _ = Delta::between(&earlier, &later)
        .unwrap()
        .processes(&earlier);
}

#[test]
fn sleeping_threads_are_not_stuck() {
    let (first, second) = (own(Scope::Threads), own(Scope::Threads));
    let asleep = second.iter().filter(|task| task.state.0 == b'S');
    let stuck = stuck::still_uninterruptible(first.iter(), &second);
    let asleep: Vec<_> = asleep.map(|task| task.tid).collect();
    assert!(!asleep.is_empty() && !asleep.iter().any(|tid| stuck.contains_key(tid)));
}

//! Reports on made-up recordings.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use throng_archive::Metadata;
use throng_archive::recording::{Contents, Origin, Recording, Retention, Summary, Writer};
use throng_scan::{Fields, State, Task, Tid, stored};

use super::host::{START, process, running};
use crate::report::{Finding, Kind, Query};

/// The findings of 401 samples, a second apart, in which PID 5 is as `task` gives it for that second.
fn findings(task: impl Fn(u64) -> Option<Task<'static>>) -> Vec<Finding> {
    let (directory, booted) = (tempfile::tempdir().unwrap(), SystemTime::UNIX_EPOCH);
    let everything = Retention {
        max_bytes: u64::MAX,
        max_age: Duration::MAX,
    };
    let mut writer = Writer::open(directory.path(), everything, Origin::default(), booted).unwrap();
    for second in 0..=400 {
        let (uptime, task) = (START + Duration::from_secs(second), task(second));
        let tasks = [process(1, "init")].into_iter().chain(task).map(|mut one| {
            one.fields |= Fields::CREDENTIALS;
            one
        });
        writer.update(tasks, &Vec::from_iter(task.is_none().then_some(Tid(5))));
        let contents = Contents {
            summary: Summary::at(booted + uptime, uptime, Duration::from_secs(1)),
            metadata: &Metadata::new(stored::host(uptime, uptime, None, None).unwrap()),
            notes: &[],
            exits: &Default::default(),
        };
        writer.append(&contents).unwrap();
    }
    let recording = Arc::new(Recording::open(directory.path()).unwrap());
    let samples = Vec::from_iter(recording.samples());
    let read = Query::default().read(&recording, &samples);
    read.unwrap().report.findings
}

/// Its kind, the seconds at which it began, ended and is shown, and for how many it held.
fn period(findings: &[Finding]) -> (Kind, [u64; 4]) {
    let [finding] = findings else {
        panic!("{findings:#?}");
    };
    let period = finding.period.unwrap();
    let second =
        |time: SystemTime| (time.duration_since(SystemTime::UNIX_EPOCH).unwrap() - START).as_secs();
    let [began, ended, shown] = [period.began, period.ended, period.worst].map(second);
    (finding.kind, [began, ended, shown, period.held.as_secs()])
}

fn with_descriptors(count: impl Fn(u64) -> Option<u64>) -> Vec<Finding> {
    findings(|second| {
        let mut task = process(5, "app");
        task.fields |= Fields::DESCRIPTORS | Fields::DESCRIPTOR_LIMIT;
        (task.descriptors, task.descriptor_limit) = (count(second)? as _, 1000);
        Some(task)
    })
}

#[test]
fn a_stall_is_found_though_it_is_over_before_its_window_ends() {
    let found = findings(|second| {
        let mut task = process(5, "db");
        task.context_switches.voluntary = second.min(112) + second.saturating_sub(117);
        if (112..=117).contains(&second) {
            task.state = State::UNINTERRUPTIBLE;
        }
        Some(task)
    });
    assert_eq!(period(&found), (Kind::Stuck, [110, 120, 117, 10]));
    assert!(
        found[0]
            .summary
            .ends_with("for at least 5.0 s without running.")
    );
}

#[test]
fn the_next_command_looks_at_a_sample_in_which_the_culprit_lived() {
    let spins = |second: u64| running(process(5, "spin"), 4 * second.saturating_sub(110), 100, 0);
    let found = findings(|second| (second < 119).then(|| spins(second)));
    assert_eq!(period(&found), (Kind::Cpu, [110, 120, 118, 10]));
    assert!(found[0].next.throng.contains(&"5".into()));
}

#[test]
fn a_leak_that_only_some_windows_show_held_all_the_time_at_its_overall_rate() {
    let found = with_descriptors(|second| Some(second / 20 * 10 + (second % 20).min(10)));
    assert_eq!(period(&found), (Kind::Descriptors, [0, 400, 400, 400]));
    assert_eq!(found[0].number("per_second"), Some(0.5));
    assert_eq!(found[0].number("seconds_left"), Some(1600.0));
}

#[test]
fn a_forecast_that_the_recording_disproves_is_dropped() {
    let forecast = |count: fn(u64) -> Option<u64>| {
        let found = with_descriptors(count);
        let leak = found.iter().find(|one| one.kind == Kind::Descriptors);
        let leak = leak.unwrap();
        assert_eq!(
            leak.summary.contains("At this rate"),
            leak.number("seconds_left").is_some_and(|left| left > 0.0)
        );
        leak.details
            .first()
            .cloned()
            .unwrap_or(leak.summary.clone())
    };
    // The second ends where a part of the recording does.
    assert_eq!(
        forecast(|second| Some(second.min(30))),
        "The growth then stopped."
    );
    assert_eq!(
        forecast(|second| Some(second.min(100))),
        "The growth then stopped."
    );
    assert!(forecast(|second| Some((second + 19) % 20 * 5)).contains("may be no leak"));
    assert!(forecast(|second| (second <= 30).then_some(second)).contains("At this rate"));
    assert!(forecast(|second| Some((second * 25).min(1000))).contains("It has reached"));
}

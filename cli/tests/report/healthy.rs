//! Healthy workloads give no finding.

use std::time::{Duration, Instant};

use serde_json::Value;
use throng_testkit::{Launch, Need, NestedProc, require};

use crate::sandbox::Run;
use crate::stage::{BOTH, Caller, JAVA, PGBENCH, Stage, findings, json};

/// Whether a finding is about the machine that the test runs on: other programs keep the workload
/// waiting for a CPU.
fn is_from_outside(finding: &Value) -> bool {
    let summary = finding["summary"].as_str().unwrap();
    summary.contains("goes to tasks outside this PID namespace")
}

/// A report with few samples proves little.
fn assert_silence(stage: &Stage) {
    for &caller in BOTH {
        stage.report_until(caller, |report| {
            report["host"]["samples"].as_u64() >= Some(5)
                && findings(report).iter().all(is_from_outside)
        });
    }
}

/// Waits until the process has not been runnable for a while, and so has finished starting.
fn wait_until_settled(stage: &Stage, pid: u32) {
    let line = format!("ps -L -o stat= -p {pid}");
    let (start, mut quiet) = (Instant::now(), 0);
    while quiet < 5 && start.elapsed() < Duration::from_secs(60) {
        let is_running = stage.sandbox.line(&line).listing().contains('R');
        quiet = if is_running { 0 } else { quiet + 1 };
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn sleeping_pools_an_event_loop_and_a_grown_heap() {
    Stage::alone(|stage| {
        stage.python("healthy");
        assert_silence(stage);
    });
}

#[test]
fn an_idle_jvm() {
    require!(Need::File(JAVA));
    Stage::alone(|stage| {
        wait_until_settled(stage, stage.java(&[]).ids[0]);
        assert_silence(stage);
    });
}

#[test]
fn postgresql_under_a_light_load() {
    require!(Need::File(PGBENCH));
    Stage::alone(|stage| {
        stage.postgresql("echo $$");
        assert_silence(stage);
    });
}

#[test]
fn short_lived_tasks_outside_the_namespace_are_not_reported() {
    Stage::alone(|stage| {
        stage.shell("echo $$; while :; do seq 1 99999 >/dev/null; done");
        let report = json(
            stage
                .throng(Caller::Root, "report --json -d 1")
                .nested(NestedProc::Own),
        );
        assert_eq!(findings(&report), [] as [Value; 0]);
        assert!(
            !report["unseen"].to_string().contains("events"),
            "{report:#}"
        );
    });
}

//! A report must work on a host that is in trouble.

use throng_testkit::{Launch, Need, Stuck, require};

use crate::stage::{BOTH, Caller, ROOT, Stage, findings, json, says};

#[test]
fn it_works_when_no_thread_can_start() {
    Stage::run(|stage| {
        let ids = stage.python("mutex").ids;
        // Its workers may not have reached the mutex yet.
        stage.assert_first(ROOT, "lock", &ids[..1], |it| says(it, "4 threads"));
        for &caller in BOTH {
            let report = json(stage.throng(caller, "report --json -d 0.5").out_of_pids());
            assert_eq!(report["findings"][0]["tid"], ids[1], "{report:#}");
        }
    });
}

#[test]
fn it_works_beside_a_stuck_process_with_or_without_threads() {
    require!(Need::Fuse);
    Stage::alone(|stage| {
        let pid = Stuck::start(stage.sandbox.namespace).unwrap().pid();
        for can_start_threads in [true, false] {
            let mut command = stage.throng(Caller::Root, "report --json -d 0.5");
            if !can_start_threads {
                command.out_of_pids();
            }
            // The process stops being stuck after 40 seconds, so a report that waited would miss it.
            let report = json(&mut command);
            let is_it = |one: &serde_json::Value| one["kind"] == "stuck" && one["pid"] == pid;
            assert!(findings(&report).first().is_some_and(is_it), "{report:#}");
        }
    });
}

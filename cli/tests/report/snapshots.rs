//! `--from A --to B`.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::sandbox::{Run, text};
use crate::stage::{self, Caller, Stage, findings};

#[test]
fn two_snapshots_give_findings_and_what_appeared_ended_and_grew() {
    Stage::alone(|stage| {
        let (earlier, later) = (stage.scratch("a"), stage.scratch("b's file"));
        let take = |file| {
            stage
                .throng(Caller::Root, "snapshot --full -o")
                .arg(file)
                .output()
                .unwrap()
        };
        let compare = |line, from, to| {
            let mut command = stage.throng(Caller::Root, line);
            command.arg("--from").arg(from).arg("--to").arg(to);
            command
        };
        let leak = stage.python("thread_leak").ids[0];
        let mut ending = stage.shell("echo $$; exec sleep 999");
        let count = || {
            stage
                .sandbox
                .ps(&format!("-o nlwp= -p {leak}"))
                .listing()
                .trim()
                .parse::<u32>()
                .unwrap()
        };

        take(&earlier);
        let (before, start) = (count(), Instant::now());
        ending.child.kill().unwrap();
        ending.child.wait().unwrap();
        let stuck = stage.python("vfork fifo").ids[0];
        let is_stuck = || stage.sandbox.ps(&format!("-o s= -p {stuck}")).listing() == "D\n";
        while count() < before + 10 || !is_stuck() {
            assert!(start.elapsed() < Duration::from_secs(60));
        }
        take(&later);

        let report = stage::json(&mut compare("report --json", &earlier, &later));
        let culprits: Vec<_> = findings(&report)
            .iter()
            .map(|one| json!([one["kind"], one["pid"]]))
            .collect();
        assert_eq!(culprits[0], json!(["stuck", stuck]), "{report:#}");
        assert!(culprits.contains(&json!(["threads", leak])), "{report:#}");
        for finding in findings(&report) {
            assert!(
                finding["next"].as_str().unwrap().contains(" --from '"),
                "{finding:#}"
            );
            stage.run_next(Caller::Root, finding);
        }
        let has = |list: &str, is_it: &dyn Fn(&Value) -> bool| {
            report["changes"][list]
                .as_array()
                .unwrap()
                .iter()
                .any(is_it)
        };
        assert!(
            has("appeared", &|one| one["pids"][0] == stuck),
            "{report:#}"
        );
        assert!(
            has("ended", &|one| one["pids"] == json!(ending.ids)),
            "{report:#}"
        );
        assert!(
            has("grew", &|one| one["pid"] == leak
                && one["what"] == "threads"),
            "{report:#}"
        );

        let listing = text(&compare("report", &earlier, &later).output().unwrap().stdout);
        assert!(
            listing.contains("\nAppeared  2 named python3\n"),
            "{listing}"
        );
        let error = compare("report", &later, &earlier).error_line();
        assert!(error.contains("not taken after the first"), "{error}");
    });
}

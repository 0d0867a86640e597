//! The options, the text and the errors.

use serde_json::Value;

use crate::sandbox::{Reader, Run, THRONG, command, text};
use crate::stage::{Caller, Stage, cgroup, culprits, findings, json};

fn keys(object: &Value) -> Vec<&str> {
    object
        .as_object()
        .unwrap()
        .keys()
        .map(String::as_str)
        .collect()
}

#[test]
fn an_empty_host_has_no_findings_and_a_user_is_told_what_was_not_seen() {
    Stage::alone(|stage| {
        let listing = stage.throng(Caller::Root, "report -d 0.2").listing();
        assert!(
            listing.starts_with("Tasks     1 thread in 1 process"),
            "{listing}"
        );
        assert!(listing.contains("\nNo findings.\n"), "{listing}");

        let unseen = |caller| {
            let report = json(&mut stage.throng(caller, "report --json -d 0.2"));
            assert_eq!(keys(&report), ["host", "findings", "unseen"]);
            let all = report["unseen"]
                .as_array()
                .unwrap()
                .iter()
                .map(|one| &one["what"]);
            ["events", "traced"].map(|what| all.clone().any(|one| one == what))
        };
        assert_eq!(
            [Caller::Root, Caller::User].map(unseen),
            [[false; 2], [true; 2]]
        );
    });
}

#[test]
fn pid_and_cgroup_keep_only_the_findings_that_involve_them() {
    Stage::alone(|stage| {
        let Some(cgroup) = cgroup("pids", "focus") else {
            return;
        };
        let full = stage.python_in(&cgroup, "descriptors_used_up").ids[0];
        let [locker, holder] = stage.python("ofd_lock file").ids.try_into().unwrap();
        let report = stage.report_until(Caller::Root, |report| culprits(report) == [full, holder]);
        let expected = "kind pid tid comm cgroup args ancestors summary details evidence next";
        assert_eq!(keys(&report["findings"][0]).join(" "), expected);

        let pids = |option: &str, value: &std::ffi::OsStr| {
            let report = json(
                stage
                    .throng(Caller::Root, "report --json -d 0.5")
                    .arg(option)
                    .arg(value),
            );
            Vec::from_iter(findings(&report).iter().map(|one| one["pid"].clone()))
        };
        assert_eq!(pids("-p", locker.to_string().as_ref()), [holder]);
        assert_eq!(pids("--cgroup", cgroup.0.as_ref()), [full]);
        let path = report["findings"][0]["cgroup"].as_str().unwrap();
        assert_eq!(pids("--cgroup", path.as_ref()), [full]);
    });
}

#[test]
fn names_and_arguments_stay_text() {
    Stage::alone(|stage| {
        stage.shell(
            r"IFS=; file=$(printf '\033[2J\nx')
            flock $file sh -c 'IFS=; flock $0 true & echo $PPID; exec sleep 999' $file",
        );
        stage.report_until(Caller::Root, |report| {
            report["findings"][0]["kind"] == "lock"
        });
        let output = stage
            .throng(Caller::Root, "report -d 0.5")
            .output()
            .unwrap();
        let listing = text(&output.stdout);
        assert!(
            listing.contains("1. lock: ") && listing.contains("[2J"),
            "{listing}"
        );
        assert!(
            !listing.contains(|c: char| c.is_control() && c != '\n'),
            "{listing:?}"
        );
    });
}

#[test]
fn errors_have_status_2_and_say_what_is_wrong() {
    for (line, words) in [
        ("-d 0.01", "from 0.2 up"),
        ("-d soon", "a number of seconds"),
        ("-p 4,11", "one PID"),
        ("-p 4999999", "there is no process 4999999"),
        ("--cgroup /no/such", "cgroup \"/no/such\""),
        ("--from /etc/passwd", "with --to"),
        ("--from /no/a", "/no/a"),
        ("--since 03:14", "need --from DIR"),
        ("--from a --to b -d 1", "cannot be used with"),
        ("--from /no/a --to /no/b", "/no/a"),
    ] {
        let mut throng = command(THRONG, Reader::Automatic);
        let output = throng.arg("report").args(line.split(' ')).output().unwrap();
        let error = text(&output.stderr);
        assert!(
            output.status.code() == Some(2) && error.contains(words),
            "{line}: {error}"
        );
        assert_eq!(text(&output.stdout), "");
    }
}

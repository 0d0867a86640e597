//! What every command that reads must cope with.

use throng_testkit::{Launch, Zoo};

use crate::assert_harmless;
use crate::stage::{LARGE, Reader, Run, Stage, text};

on_both_readers!(
    no_control_reaches_the_terminal,
    each_works_when_no_thread_can_start
);

/// Each command, and something that it prints of the exhibit `blocked`.
const READERS: [(&str, &str); 7] = [
    ("top -bn1 -H -c -w512", "exhibit blocked"),
    ("top -bn1 -w512 --by name", "in-state-d in blocked (1100)"),
    ("top --json -n1 -c", "exhibit blocked"),
    ("pgrep -a .", "exhibit blocked"),
    ("pgrep -lw .", "1101 in-state-d"),
    ("limits --json", "\"name\":\"b"),
    ("stuck -d0.01", "in-state-d"),
];

fn assert_all_work(stage: &Stage, more: &str, prepare: impl Fn(&mut std::process::Command)) {
    for (line, expected) in READERS {
        let mut command = stage.line(&format!("{line} {more}"));
        prepare(&mut command);
        let output = command.output().unwrap();
        assert_harmless(&output.stdout);
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        assert!(
            stdout.contains(expected) && stderr.is_empty(),
            "{line}: {stderr}{stdout}"
        );
    }
}

fn no_control_reaches_the_terminal(stage: &Stage) {
    Zoo::open(stage.namespace).unwrap();
    for locale in ["C.UTF-8", "C"] {
        assert_all_work(stage, "", |command| _ = command.env("LANG", locale));
    }
}

fn each_works_when_no_thread_can_start(stage: &Stage) {
    stage.zoo(&["blocked"]);
    stage.with_crowd(LARGE, |_| {
        assert_all_work(stage, "", |command| _ = command.out_of_pids())
    });
}

#[test]
fn each_reads_another_procfs() {
    Stage::run(Reader::Automatic, |stage| {
        stage.zoo(&["blocked"]);
        let directory = stage.namespace.scratch().join("host-proc");
        stage.namespace.bind_proc(&directory).unwrap();
        let own = throng_testkit::NestedProc::Own;
        assert_all_work(
            stage,
            &format!("--proc {}", directory.display()),
            |command| _ = command.nested(own),
        );
    });
}

#[test]
fn hidden_processes_are_left_out_without_an_error() {
    Stage::run(Reader::Proc, |stage| {
        stage.zoo(&["users"]);
        for hiding in ["hidepid=1", "hidepid=2"] {
            stage.namespace.remount_proc(hiding).unwrap();
            for line in ["top -bn1", "top -bn1 -H", "pgrep -l ."] {
                let listing = stage.line(line).by_visitor().listing();
                assert!(
                    listing.contains("guest") && !listing.contains("keeper"),
                    "{line}: {listing}"
                );
            }
            let limits = text(&stage.line("limits").by_visitor().output().unwrap().stdout);
            assert!(
                limits.contains("other users' processes are hidden"),
                "{limits}"
            );
        }
    });
}

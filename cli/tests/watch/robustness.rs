//! Conditions that every command which reads `/proc` must cope with.

use throng_testkit::{Fixtures, Launch};

use crate::assert_no_control_bytes;
use crate::sandbox::{LARGE, Reader, Run, Sandbox, text};

on_both_readers!(
    no_control_byte_reaches_the_terminal,
    each_works_when_no_thread_can_start
);

/// Each command, and something that it prints of the fixture `blocked`.
const COMMANDS: [(&str, &str); 7] = [
    ("top -bn1 -H -c -w512", "fixture blocked"),
    ("top -bn1 -w512 --by name", "in-state-d in blocked (1100)"),
    ("top --json -n1 -c", "fixture blocked"),
    ("pgrep -a .", "fixture blocked"),
    ("pgrep -lw .", "1101 in-state-d"),
    ("limits --json", "\"name\":\"b"),
    ("stuck -d0.01", "in-state-d"),
];

/// Checks each of [`COMMANDS`], with the arguments `more` added and after `prepare` has adjusted
/// it.
fn assert_all_work(sandbox: &Sandbox, more: &str, prepare: impl Fn(&mut std::process::Command)) {
    for (line, expected) in COMMANDS {
        let mut command = sandbox.line(&format!("{line} {more}"));
        prepare(&mut command);
        let output = command.output().unwrap();
        assert_no_control_bytes(&output.stdout);
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        assert!(
            stdout.contains(expected) && stderr.is_empty(),
            "{line}: {stderr}{stdout}"
        );
    }
}

fn no_control_byte_reaches_the_terminal(sandbox: &Sandbox) {
    Fixtures::start_all(sandbox.namespace).unwrap();
    for locale in ["C.UTF-8", "C"] {
        assert_all_work(sandbox, "", |command| _ = command.env("LANG", locale));
    }
}

fn each_works_when_no_thread_can_start(sandbox: &Sandbox) {
    sandbox.fixtures(&["blocked"]);
    sandbox.with_crowd(LARGE, |_| {
        assert_all_work(sandbox, "", |command| _ = command.out_of_pids())
    });
}

#[test]
fn each_reads_another_procfs() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        sandbox.fixtures(&["blocked"]);
        let directory = sandbox.namespace.scratch().join("host-proc");
        sandbox.namespace.bind_proc(&directory).unwrap();
        let own = throng_testkit::NestedProc::Own;
        assert_all_work(
            sandbox,
            &format!("--proc {}", directory.display()),
            |command| _ = command.nested(own),
        );
    });
}

#[test]
fn hidden_processes_are_left_out_without_an_error() {
    Sandbox::run(Reader::Proc, |sandbox| {
        sandbox.fixtures(&["users"]);
        for hiding in ["hidepid=1", "hidepid=2"] {
            sandbox.namespace.remount_proc(hiding).unwrap();
            for line in ["top -bn1", "top -bn1 -H", "pgrep -l ."] {
                let listing = sandbox.line(line).unprivileged().listing();
                assert!(
                    listing.contains("guest") && !listing.contains("launcher"),
                    "{line}: {listing}"
                );
            }
            let limits = text(
                &sandbox
                    .line("limits")
                    .unprivileged()
                    .output()
                    .unwrap()
                    .stdout,
            );
            assert!(
                limits.contains("other users' processes are hidden"),
                "{limits}"
            );
        }
    });
}

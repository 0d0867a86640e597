//! Context switches in `ps`, `top` and snapshots, and `top --fields`, which shows any column of `ps`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use throng_testkit::VirtualTerminal;

use crate::fake_proc::{FakeProc, PLAIN, Process};
use crate::objects;
use crate::sandbox::{Reader, Run, Sandbox, THRONG, command, rows, text};

on_both_readers!(
    context_switches_are_those_of_status_live_and_in_a_snapshot,
    the_screen_shows_and_sorts_by_an_extra_column,
);

/// The TID, voluntary and involuntary context switches of each thread, from the kernel's files.
fn switches_in_status(pid: u32) -> Vec<[u64; 3]> {
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let status = text(&fs::read(entry.unwrap().path().join("status")).unwrap());
        [
            "Pid:",
            "voluntary_ctxt_switches:",
            "nonvoluntary_ctxt_switches:",
        ]
        .map(|key| {
            let value = status.lines().find_map(|line| line.strip_prefix(key));
            value.unwrap().trim().parse().unwrap()
        })
    };
    let mut threads: Vec<_> = fs::read_dir(format!("/proc/{pid}/task"))
        .unwrap()
        .map(read)
        .collect();
    threads.sort_unstable();
    threads
}

fn context_switches_are_those_of_status_live_and_in_a_snapshot(sandbox: &Sandbox) {
    let pid = sandbox.fixtures(&["threads"]).pid("threads");
    let file = sandbox.namespace.scratch().join("switches.jsonl");
    sandbox.line("snapshot -d0.01 -o").arg(&file).listing();
    // The threads are asleep, so their counts stand still.
    let expected = switches_in_status(pid);
    assert!(
        expected.len() > 1 && expected.iter().all(|thread| thread[1] > 0),
        "{expected:?}"
    );
    let as_rows: Vec<_> = expected
        .iter()
        .map(|[tid, a, b]| format!("{tid} {a} {b}"))
        .collect();

    for origin in [String::new(), format!("--from {}", file.display())] {
        let listing = |line: &str| sandbox.line(&format!("{line} -p {pid} {origin}")).listing();
        let mut from_ps = rows(&listing("ps -L -o tid,nvcsw,nivcsw"));
        assert_eq!(from_ps.remove(0), "TID VCSW IVCSW");
        assert_eq!(from_ps, as_rows, "{origin}");

        let frame = &objects(&listing("top --json -n1 -H -o -PID --fields nvcsw,nivcsw"))[0];
        let thread = |task: &Value| {
            [
                &task["tid"],
                &task["fields"]["nvcsw"],
                &task["fields"]["nivcsw"],
            ]
            .map(|value| value.as_u64().unwrap())
        };
        let from_top: Vec<_> = frame["tasks"]
            .as_array()
            .unwrap()
            .iter()
            .map(thread)
            .collect();
        assert_eq!(from_top, expected, "{origin}");
    }
}

fn the_screen_shows_and_sorts_by_an_extra_column(sandbox: &Sandbox) {
    let pid = sandbox.fixtures(&["threads"]).pid("threads");
    let most = switches_in_status(pid)
        .into_iter()
        .map(|thread| thread[1])
        .max()
        .unwrap();
    let top = sandbox.line(&format!("top -H -p {pid} --fields nvcsw -o nvcsw"));
    let mut terminal = VirtualTerminal::open(top, 80, 24).unwrap();
    let lines = rows(&terminal.until(|screen| screen.contains("% of ")));
    assert_eq!(lines[5], "PID USER NI RES S %CPU TIME+ VCSW▽COMMAND");
    assert_eq!(
        lines[6].split(' ').nth(7),
        Some(&most.to_string()[..]),
        "{lines:?}"
    );
}

/// Process 1 has large counts, and process 2 a `status` file without any.
fn fake_host(root: &Path) -> impl Fn(&str) -> std::process::Command {
    let fake = FakeProc::new(root.into());
    fake.add(1, PLAIN);
    fake.add(
        2,
        Process {
            name: b"e\x1b[2J",
            ..PLAIN
        },
    );
    let status = fs::read_to_string(root.join("1/status")).unwrap();
    fake.set(
        "1/status",
        status + "voluntary_ctxt_switches:\t123456789012\nnonvoluntary_ctxt_switches:\t7\n",
    );
    move |line| {
        let mut throng = command(THRONG, Reader::Automatic);
        throng.args(line.split(' ')).arg("--proc").arg(&fake.root);
        throng
    }
}

#[test]
fn extra_columns_are_as_wide_as_their_values_and_keep_the_command_in_a_batch() {
    let root = tempfile::tempdir().unwrap();
    let frame =
        fake_host(root.path())("top -bn1 -o -PID --fields nvcsw,ppid,comm,RES,nvcsw").listing();
    let table: Vec<_> = frame.lines().skip(6).collect();
    let ends = [
        "         VCSW PPID COMMAND COMMAND",
        " 123456789012    1 plain   plain",
        "            -    1 e?[2J   e?[2J",
    ];
    assert_eq!(table.len(), ends.len(), "{frame}");
    for (line, end) in table.iter().zip(ends) {
        assert!(line.ends_with(end), "{frame}");
    }
}

#[test]
fn a_short_line_keeps_the_extra_columns_and_the_command() {
    let root = tempfile::tempdir().unwrap();
    let throng = fake_host(root.path());
    fs::write(
        root.path().join("1/cgroup"),
        format!("0::/{}\n", "x".repeat(99)),
    )
    .unwrap();
    let table = |width| {
        let frame = throng(&format!(
            "top -bn1 -o -PID -w{width} --fields nvcsw,CGROUPS,nivcsw"
        ))
        .listing();
        assert!(frame.lines().all(|line| line.len() <= width), "{frame}");
        rows(&frame).split_off(6)
    };
    assert_eq!(
        table(80)[..2],
        [
            "PID USER RES S %CPU VCSW CGROUPS IVCSW COMMAND",
            "1 root 4000 S 0.0 123456789012 0::/x…xxxxxxxxxx 7 plain"
        ]
    );
    assert_eq!(table(40)[0], "PID %CPU VCSW COMMAND");
}

#[test]
fn json_has_the_names_that_were_given_and_tops_fields_have_tops_units() {
    let root = tempfile::tempdir().unwrap();
    let throng = fake_host(root.path());
    let frame = &objects(
        &throng("top --json -n1 -o -PID --fields rss,RES,ppid,Flags,STARTED,elapsed").listing(),
    )[0];
    let expected = json!({"rss": 4000, "RES": 4000, "ppid": 1, "Flags": "00400100", "STARTED": 5.12, "elapsed": 994.88});
    assert_eq!(frame["tasks"][0]["fields"], expected);
    let frame = throng("top -bn1 -o -PID -em --fields rss,swap,started").listing();
    assert!(
        rows(&frame)[7].ends_with(" 3.9m 0.0m 0:05.12 plain"),
        "{frame}"
    );
}

#[test]
fn counts_that_are_unknown_are_null_in_json() {
    let root = tempfile::tempdir().unwrap();
    let throng = fake_host(root.path());
    let frame = &objects(&throng("top --json -n1 -o -PID --fields nivcsw").listing())[0];
    assert_eq!(
        [0, 1].map(|row| &frame["tasks"][row]["fields"]),
        [&json!({"nivcsw": 7}), &json!({"nivcsw": null})]
    );
    assert_eq!(
        objects(&throng("ps -e -o nivcsw --json").listing()),
        [json!({"nivcsw": 7}), json!({"nivcsw": null})]
    );
}

#[test]
fn every_field_that_top_or_ps_lists_can_be_shown_and_no_other() {
    let root = tempfile::tempdir().unwrap();
    let throng = fake_host(root.path());
    let list = |arguments: [&str; 2]| command(THRONG, Reader::Automatic).args(arguments).listing();
    let both = list(["top", "-O"]) + &list(["ps", "L"]);
    let names: Vec<_> = both
        .lines()
        .filter_map(|line| line.split(' ').next())
        .collect();
    let names = names.join(",");
    assert!(
        throng(&format!("top -bn1 --fields {names}"))
            .listing()
            .contains("123456789012")
    );
    let frame = &objects(&throng(&format!("top --json -n1 --fields {names}")).listing())[0];
    assert!(
        frame["tasks"][0]["fields"].as_object().unwrap().len() > 150,
        "{frame}"
    );

    for name in ["nonesuch", "cwd", ""] {
        let message = throng(&format!("top -bn1 --fields={name}")).error_line();
        assert!(
            message.contains(&format!("cannot show {name:?}")),
            "{message}"
        );
    }
}

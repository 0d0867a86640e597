//! `--from` prints what would have been printed live.

use serde_json::Value;
use throng_testkit::{Fixtures, Launch, Shape, USER_ID, VirtualTerminal, Workload};

use crate::sandbox::{Reader, Run, Sandbox, numbers, text};
use crate::{VIEWER, objects, other_rows, take};

on_both_readers!(
    every_column_of_every_task_equals_its_live_value,
    commands_print_what_they_printed_live,
    the_threads_of_a_zombie_leader_keep_their_descriptors
);

/// Columns that change with time, or with which other processes map the same libraries.
const VOLATILE: &str = "%cpu c cp cuc cuu etime etimes lifetime pcpu util pss uss oom";

/// Columns that a snapshot has only with `--full`, or never.
const UNSAVED: [&str; 3] = ["environ", "htprv", "htshr"];

fn every_column_of_every_task_equals_its_live_value(sandbox: &Sandbox) {
    Fixtures::start_all(sandbox.namespace).unwrap();
    let table = sandbox.ps("L").listing();
    let keywords = table.lines().filter_map(|row| row.split(' ').next());
    let keywords: Vec<_> = keywords
        .filter(|keyword| !VOLATILE.split(' ').any(|own| own == *keyword))
        .filter(|keyword| !UNSAVED.contains(keyword))
        .collect();
    assert!(keywords.len() > 150);
    let file = take(sandbox, "");
    for mode in ["-e", "-eL"] {
        let line = format!("{mode} --json -o {}", keywords.join(","));
        sandbox.namespace.set_next_pid(VIEWER).unwrap();
        let live = objects(&sandbox.ps(&line).listing());
        let saved = objects(&sandbox.ps(&line).arg("--from").arg(&file).listing());
        assert!(live.len() == saved.len() && live.len() > 80);
        for (live, saved) in live
            .iter()
            .zip(&saved)
            .filter(|pair| pair.0["pid"] != VIEWER)
        {
            for (key, value) in live.as_object().unwrap() {
                assert_eq!(&saved[key], value, "{key} of {}", live["tid"]);
            }
        }
    }
}

fn the_threads_of_a_zombie_leader_keep_their_descriptors(sandbox: &Sandbox) {
    let fixtures = sandbox.fixtures(&["zombie-leader", "large-fd-table"]);
    let file = take(sandbox, "");
    for (fixture, open) in [("zombie-leader", 1), ("large-fd-table", 2)] {
        let mut ps = sandbox.ps(&format!("-L -p {} -o fds=", fixtures.pid(fixture)));
        assert_eq!(numbers(&ps.listing()), [0, open, open], "{fixture}, live");
        let saved = ps.arg("--from").arg(&file).listing();
        assert_eq!(numbers(&saved), [0, open, open], "{fixture}, saved");
    }
}

fn commands_print_what_they_printed_live(sandbox: &Sandbox) {
    Fixtures::start_all(sandbox.namespace).unwrap();
    let mut hog = Workload::start(sandbox.namespace, "hog", |command| {
        std::os::unix::process::CommandExt::uid(command.args(["0", "hog"]), USER_ID + 1)
            .task_limit(5000);
    });
    let hog = hog.as_mut().unwrap().pid();
    throng_testkit::wait_until_idle(sandbox.namespace).unwrap();
    let file = take(sandbox, "-d0.05");
    let lines = "ps; ps x; ps -ejH; ps axm; ps axf; ps -eT; ps axs; ps -t pts/0; ps -t 1; ps -u regular,jürgen; ps -G regulars; \
        ps -C zombie; ps -q 1300,100; ps -N -p 1 -o pid,user --sort=user,-pid; ps -p 99999; pgrep -a .; pgrep -lw a; pgrep -f testproc; \
        pgrep -n .; pgrep -t pts/0; pgrep -u regular -l; pgrep -r D -w; pgrep --ns 1 -c; pgrep -P 1; stuck -d0.05; stuck --json -d0.05";
    for line in lines.split("; ") {
        sandbox.namespace.set_next_pid(VIEWER).unwrap();
        let live = sandbox.line(line).output().unwrap();
        let saved = sandbox
            .line(line)
            .arg("--from")
            .arg(&file)
            .output()
            .unwrap();
        assert_eq!(
            (saved.status, text(&saved.stderr)),
            (live.status, String::new()),
            "{line}"
        );
        assert_eq!(
            other_rows(&saved.stdout),
            other_rows(&live.stdout),
            "{line}"
        );
    }

    let both = |line: &str| {
        sandbox.namespace.set_next_pid(VIEWER).unwrap();
        [
            sandbox.line(line).listing(),
            sandbox.line(line).arg("--from").arg(&file).listing(),
        ]
        .map(|json| objects(&json).remove(0))
    };
    let stable = |array: &Value, is_kept: &dyn Fn(&Value) -> bool| {
        Vec::from_iter(
            array
                .as_array()
                .unwrap()
                .iter()
                .filter(|item| is_kept(item))
                .cloned(),
        )
    };
    let [live, saved] = both("top --json -n1 -H -c -o PID");
    assert_eq!(
        stable(&saved["tasks"], &|task| task["pid"] != VIEWER),
        stable(&live["tasks"], &|task| task["pid"] != VIEWER)
    );
    assert_eq!(
        (&saved["threads"], &saved["memory"]["total"]),
        (&live["threads"], &live["memory"]["total"])
    );
    // Other tests change the host-wide counts and the cgroups, so only these limits are compared.
    let [live, saved] = both(&format!("limits --json -p {hog}"));
    let is_own = |limit: &Value| {
        ["RLIMIT_NPROC", "max_map_count", "shmall"].contains(&limit["limit"].as_str().unwrap())
    };
    assert_eq!(stable(&live["limits"], &is_own).len(), 3);
    assert_eq!(
        stable(&saved["limits"], &is_own),
        stable(&live["limits"], &is_own)
    );
    assert_eq!(
        (&saved["zombie_parents"], &saved["unseen"]),
        (&live["zombie_parents"], &live["unseen"])
    );
}

#[test]
fn top_has_percentages_only_if_they_were_measured() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let half = Workload::start(sandbox.namespace, "half", |_| {})
            .unwrap()
            .pid();
        let percent = |options| {
            let output = sandbox
                .line(&format!("top --json -p {half} --from"))
                .arg(take(sandbox, options))
                .output()
                .unwrap();
            let frames = objects(&text(&output.stdout));
            assert_eq!(frames.len(), 1);
            (
                frames[0]["tasks"][0]["pcpu"].as_f64(),
                frames[0]["cpu"]["user"].as_f64(),
                text(&output.stderr),
            )
        };
        let (task, machine, message) = percent("");
        assert!(
            task.is_none() && machine.is_none() && message.contains("lacks %CPU"),
            "{message}"
        );
        let (task, machine, message) = percent("-d1");
        assert!(
            (25.0..=60.0).contains(&task.unwrap()) && machine.unwrap() > 0.0 && message.is_empty(),
            "{task:?} {message}"
        );
    });
}

#[test]
fn what_a_file_lacks_is_reported() {
    Sandbox::run(Reader::Proc, |sandbox| {
        sandbox.with_crowd(
            Shape {
                processes: 2,
                threads: 600,
            },
            |crowd| {
                let file = take(sandbox, "--no-args");
                let from = |line: &str| {
                    let mut command = sandbox.line(line);
                    command.arg("--from").arg(&file);
                    command
                };
                for (line, lacking) in [
                    ("ps axe", "environments"),
                    ("ps -eo pss", "pss"),
                    ("pgrep -f crowd", "command lines"),
                    ("pgrep --env A", "environments"),
                ] {
                    assert!(
                        from(line)
                            .error_line()
                            .contains(&format!("lacks {lacking}")),
                        "{line}"
                    );
                }
                for (line, lacking, shown) in [
                    ("ps -ef", "command lines", "[crowd]"),
                    ("ps -eo environ", "environments", "\n-\n"),
                    ("ps -eL -o wchan", "some columns of threads", "\n-\n"),
                ] {
                    let output = from(line).output().unwrap();
                    assert!(
                        text(&output.stderr).contains(lacking)
                            && text(&output.stdout).contains(shown),
                        "{line}"
                    );
                }
                assert_eq!(from("pgrep -cw crowd").listing(), "1200\n");

                take(sandbox, "--full");
                let rows = from(&format!("ps -L -o wchan=,pss= -p {}", crowd.pid())).listing();
                assert!(
                    rows.lines().count() == 600 && !rows.contains('-') && !rows.contains(" 0\n"),
                    "{rows}"
                );
            },
        );
    });
}

#[test]
fn no_command_sends_a_signal_when_it_reads_a_file() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let fixtures = sandbox.fixtures(&["threads"]);
        let (file, pid) = (take(sandbox, ""), fixtures.pid("threads"));
        assert_eq!(
            sandbox
                .line("pkill -9 threads --from")
                .arg(&file)
                .output()
                .unwrap()
                .status
                .code(),
            Some(2)
        );
        let mut top = sandbox.line(&format!("top -p {pid} --from"));
        top.arg(&file);
        let mut terminal = VirtualTerminal::open(top, 100, 24).unwrap();
        assert!(
            terminal
                .until_it_shows("Snapshot of")
                .contains("without %CPU")
        );
        terminal.press("k");
        terminal.until_it_shows("no signal can reach them");
        terminal.press("q");
        assert!(terminal.end().success());
        assert_eq!(sandbox.ps(&format!("-o s= -p {pid}")).listing(), "S\n");
    });
}

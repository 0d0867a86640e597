//! `--from` prints what would have been printed live.

use serde_json::Value;
use throng_testkit::{Antic, Launch, Shape, VISITOR, VirtualTerminal, Zoo};

use crate::stage::{Reader, Run, Stage, text};
use crate::{VIEWER, objects, others, take};

on_both_readers!(
    every_column_of_every_task_is_as_it_was,
    commands_print_what_they_printed_live
);

/// They go by the clock, or by who maps the same libraries.
const RESTLESS: &str = "%cpu c cp cuc cuu etime etimes pcpu util pss uss oom";

fn every_column_of_every_task_is_as_it_was(stage: &Stage) {
    Zoo::open(stage.namespace).unwrap();
    let table = stage.ps("L").listing();
    let keywords = table.lines().filter_map(|row| row.split(' ').next());
    let keywords: Vec<_> = keywords
        .filter(|keyword| !RESTLESS.split(' ').any(|own| own == *keyword))
        .collect();
    assert!(keywords.len() > 150);
    let file = take(stage, "");
    for mode in ["-e", "-eL"] {
        let line = format!("{mode} --json -o {}", keywords.join(","));
        stage.namespace.set_next_pid(VIEWER).unwrap();
        let live = objects(&stage.ps(&line).listing());
        let saved = objects(&stage.ps(&line).arg("--from").arg(&file).listing());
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

fn commands_print_what_they_printed_live(stage: &Stage) {
    Zoo::open(stage.namespace).unwrap();
    let mut hog = Antic::start(stage.namespace, "hog", |command| {
        std::os::unix::process::CommandExt::uid(command.args(["0", "hog"]), VISITOR + 1)
            .task_limit(5000);
    });
    let hog = hog.as_mut().unwrap().pid();
    throng_testkit::settle(stage.namespace).unwrap();
    let file = take(stage, "-d0.05");
    let lines = "ps; ps x; ps -ejH; ps axm; ps axf; ps -eT; ps axs; ps -t pts/0; ps -t 1; ps -u visitor,jürgen; ps -G visitors; \
        ps -C zombie; ps -q 1300,100; ps -N -p 1 -o pid,user --sort=user,-pid; ps -p 99999; pgrep -a .; pgrep -lw a; pgrep -f actor; \
        pgrep -n .; pgrep -t pts/0; pgrep -u visitor -l; pgrep -r D -w; pgrep --ns 1 -c; pgrep -P 1; stuck -d0.05; stuck --json -d0.05";
    for line in lines.split("; ") {
        stage.namespace.set_next_pid(VIEWER).unwrap();
        let live = stage.line(line).output().unwrap();
        let saved = stage.line(line).arg("--from").arg(&file).output().unwrap();
        assert_eq!(
            (saved.status, text(&saved.stderr)),
            (live.status, String::new()),
            "{line}"
        );
        assert_eq!(others(&saved.stdout), others(&live.stdout), "{line}");
    }

    let both = |line: &str| {
        stage.namespace.set_next_pid(VIEWER).unwrap();
        [
            stage.line(line).listing(),
            stage.line(line).arg("--from").arg(&file).listing(),
        ]
        .map(|json| objects(&json).remove(0))
    };
    let steady = |array: &Value, is_kept: &dyn Fn(&Value) -> bool| {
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
        steady(&saved["tasks"], &|task| task["pid"] != VIEWER),
        steady(&live["tasks"], &|task| task["pid"] != VIEWER)
    );
    assert_eq!(
        (&saved["threads"], &saved["memory"]["total"]),
        (&live["threads"], &live["memory"]["total"])
    );
    // Other tests come and go in the whole host's counts, and in its cgroups.
    let [live, saved] = both(&format!("limits --json -p {hog}"));
    let is_own = |limit: &Value| {
        ["RLIMIT_NPROC", "max_map_count", "shmall"].contains(&limit["limit"].as_str().unwrap())
    };
    assert_eq!(steady(&live["limits"], &is_own).len(), 3);
    assert_eq!(
        steady(&saved["limits"], &is_own),
        steady(&live["limits"], &is_own)
    );
    assert_eq!(
        (&saved["zombie_parents"], &saved["unseen"]),
        (&live["zombie_parents"], &live["unseen"])
    );
}

#[test]
fn top_has_percentages_only_if_they_were_measured() {
    Stage::run(Reader::Automatic, |stage| {
        let half = Antic::start(stage.namespace, "half", |_| {}).unwrap().pid();
        let percent = |options| {
            let output = stage
                .line(&format!("top --json -p {half} --from"))
                .arg(take(stage, options))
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
        let (task, machine, said) = percent("");
        assert!(
            task.is_none() && machine.is_none() && said.contains("lacks %CPU"),
            "{said}"
        );
        let (task, machine, said) = percent("-d1");
        assert!(
            (25.0..=60.0).contains(&task.unwrap()) && machine.unwrap() > 0.0 && said.is_empty(),
            "{task:?} {said}"
        );
    });
}

#[test]
fn what_a_file_lacks_is_said() {
    Stage::run(Reader::Automatic, |stage| {
        stage.with_crowd(
            Shape {
                processes: 2,
                threads: 600,
            },
            |crowd| {
                let file = take(stage, "--no-args");
                let from = |line: &str| {
                    let mut command = stage.line(line);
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
                        from(line).complaint().contains(&format!("lacks {lacking}")),
                        "{line}"
                    );
                }
                for (line, lacking, shown) in [
                    ("ps -ef", "command lines", "[crowd]"),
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

                take(stage, "--full");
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
fn nothing_read_from_a_file_sends_a_signal() {
    Stage::run(Reader::Automatic, |stage| {
        let zoo = stage.zoo(&["threads"]);
        let (file, pid) = (take(stage, ""), zoo.pid("threads"));
        assert_eq!(
            stage
                .line("pkill -9 threads --from")
                .arg(&file)
                .output()
                .unwrap()
                .status
                .code(),
            Some(2)
        );
        let mut top = stage.line(&format!("top -p {pid} --from"));
        top.arg(&file);
        let mut window = VirtualTerminal::open(top, 100, 24).unwrap();
        assert!(
            window
                .until_it_shows("Snapshot of")
                .contains("without %CPU")
        );
        window.press("k");
        window.until_it_shows("no signal can reach them");
        window.press("q");
        assert!(window.end().success());
        assert_eq!(stage.ps(&format!("-o s= -p {pid}")).listing(), "S\n");
    });
}

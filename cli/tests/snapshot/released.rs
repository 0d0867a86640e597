//! A snapshot that the last release wrote reads exactly as it does in that release.
//!
//! The released binary takes each snapshot. Then it and this build run the same command lines with
//! `--from`, and their exit status, standard output and standard error must be the same bytes. A frame
//! of `top --json` may have more keys, but must have every row and every value of the release's.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;
use throng_testkit::{Fixtures, Launch, Need, USER_ID, Workload, released_throng, require};

use crate::sandbox::{Reader, Run, Sandbox, command, text};

/// Command lines that print something from a snapshot of any kind. `--by name` leaves out zombies
/// and interpreters, which the release did not tell apart.
const LINES: &str = "\
    ps; ps -e; ps aux; ps auxww; ps -ef; ps -eLf; ps -elLF; ps axm; ps axs; ps axv S; ps axjf; \
    ps -ejH; ps -eT --sort=-time,comm; ps aux --sort=-%cpu,-rss; ps axn --cols 70; ps -t pts/0; \
    ps -u regular,jürgen -f; ps -G regulars; ps -C zombie; ps -q 1300,100; ps -N --ppid 2; \
    ps aux --json; ps -eLf --json; ps axf --json; \
    top -b; top -b -w512 -c; top -bH -w200; top -b1 -w200; top -bS -o TIME+; top -b -o -RES -Eg -em; \
    top -b -u regular; top -bH -p 1100,700; top --json; top --json -H -c; \
    top -b -w200 --by name -p 1100,1300,109; top -b -w200 --by user; \
    top --json --by name -p 1100,1300,109; top --json --by user; top --json --by cgroup; \
    pgrep -a .; pgrep -lw .; pgrep -f fixture; pgrep -n .; pgrep -o -u regular; pgrep -t pts/0; \
    pgrep -r D -w; pgrep --ns 1 -c; pgrep -P 2 -d,; \
    limits; limits --all; limits --json; limits --prometheus; limits -p 1300; \
    stuck; stuck --json";

/// Command lines that fail, or that fail on a snapshot taken without `--full`.
const FAILING_LINES: &str = "ps axe; ps -u nonesuch; pgrep nonesuch; ps -eL -o pid,pss,uss";

/// Lines of `ps` that together show every column that the release has.
fn column_lines(released: &Path) -> Vec<String> {
    let table = command(released, Reader::Automatic)
        .args(["ps", "L"])
        .listing();
    let keywords: Vec<_> = table
        .lines()
        .filter_map(|row| row.split(' ').next())
        .filter(|keyword| !["pss", "uss"].contains(keyword))
        .collect();
    assert!(keywords.len() > 150, "{table}");
    let keywords = keywords.join(",");
    ["-e", "-eL", "axm", "-e --json", "-eL --json"]
        .map(|mode| format!("ps {mode} -ww -o {keywords}"))
        .into()
}

/// The first thing in which two runs differ.
fn first_difference(released: &Output, current: &Output) -> Option<String> {
    if released.status != current.status {
        return Some(format!(
            "  released: {}\n  current:  {}: {}",
            released.status,
            current.status,
            text(&current.stderr)
        ));
    }
    let [old, new] = [
        [&released.stderr, &current.stderr],
        [&released.stdout, &current.stdout],
    ]
    .into_iter()
    .find(|[old, new]| old != new)?;
    let offset = old.iter().zip(new).take_while(|(a, b)| a == b).count();
    let excerpt = |bytes: &[u8]| {
        let around = offset.saturating_sub(100)..bytes.len().min(offset + 100);
        bytes[around].escape_ascii().to_string()
    };
    Some(format!(
        "  near byte {offset}\n  released: {}\n  current:  {}",
        excerpt(old),
        excerpt(new)
    ))
}

/// Removes from `current` the keys of objects that `released` lacks, at every depth.
fn keep_released_keys(released: &Value, current: &mut Value) {
    match (released, current) {
        (Value::Object(old), Value::Object(new)) => new.retain(|key, value| {
            old.get(key)
                .map(|old| keep_released_keys(old, value))
                .is_some()
        }),
        (Value::Array(old), Value::Array(new)) => {
            (old.iter().zip(new)).for_each(|(old, new)| keep_released_keys(old, new));
        }
        _ => {}
    }
}

/// Has the release save the fixtures in `name`, and compares every command line on that file.
fn assert_reads_as_released(options: &[&str], name: &str) {
    require!(Need::Released);
    Sandbox::run(Reader::Automatic, |sandbox| {
        let namespace = sandbox.namespace;
        let released = namespace.install(released_throng(), "released").unwrap();
        Fixtures::start_all(namespace).unwrap();
        // One process has a limit on tasks for `limits` to show, and one uses CPU time for `top`.
        let limit = |command: &mut Command| _ = command.uid(USER_ID + 1).task_limit(5000);
        let _limited = Workload::start(namespace, "catch", limit).unwrap();
        let busy = Workload::start(namespace, "half", |_| {}).unwrap();

        let file = namespace.scratch().join(name);
        command(&released, Reader::Automatic)
            .arg("snapshot")
            .args(options)
            .arg("-o")
            .arg(&file)
            .listing();
        busy.reap().unwrap();

        let column_lines = column_lines(&released);
        let printing = LINES
            .split("; ")
            .chain(column_lines.iter().map(String::as_str));
        let lines = printing
            .map(|line| (line, true))
            .chain(FAILING_LINES.split("; ").map(|line| (line, false)));
        let mut failures = Vec::new();
        for (line, must_print) in lines {
            let [mut old, mut new] =
                [command(&released, Reader::Automatic), sandbox.throng()].map(|mut throng| {
                    throng.arg0("throng").args(line.split(' '));
                    throng.arg("--from").arg(&file).output().unwrap()
                });
            // Otherwise a mistyped line would pass, by failing in both binaries.
            assert!(!must_print || !old.stdout.is_empty(), "{line}: {old:?}");
            // A frame of `top` has gained keys.
            if line.starts_with("top --json") {
                let [released, mut current] =
                    [&old, &new].map(|run| serde_json::from_slice(&run.stdout).expect(line));
                keep_released_keys(&released, &mut current);
                [old.stdout, new.stdout] =
                    [released, current].map(|frame| frame.to_string().into());
            }
            failures.extend(first_difference(&old, &new).map(|how| format!("{line:.80}\n{how}")));
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    });
}

#[test]
fn a_plain_snapshot_reads_as_it_did_in_the_release() {
    assert_reads_as_released(&[], "plain.jsonl");
}

#[test]
fn a_gzipped_snapshot_reads_as_it_did_in_the_release() {
    assert_reads_as_released(&[], "compressed.jsonl.gz");
}

#[test]
fn a_full_snapshot_reads_as_it_did_in_the_release() {
    assert_reads_as_released(&["--full"], "full.jsonl");
}

#[test]
fn a_snapshot_with_an_interval_reads_as_it_did_in_the_release() {
    assert_reads_as_released(&["-d0.3"], "interval.jsonl");
}

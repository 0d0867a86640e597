//! The stored sample of format version 1: as it is, and after other tools have changed it.
//!
//! The sample never changes, so these tests use the process names that it holds.

use std::io::{Seek, Write};
use std::process::{Command, Output};

use serde_json::{Value, json};
use throng_testkit::{Need, require};

use crate::objects;
use crate::sandbox::{Reader, THRONG, command, listing_of};

pub const SAMPLE: &str = include_str!("version-1.jsonl");

fn piped(command: &mut Command, input: &[u8]) -> Output {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input).and_then(|()| file.rewind()).unwrap();
    command.stdin(file).output().unwrap()
}

/// Runs the command `line` with the snapshot `file` on its standard input.
pub fn throng(line: &str, file: impl AsRef<[u8]>) -> (Command, Output) {
    let mut throng = command(THRONG, Reader::Automatic);
    let output = piped(
        throng.args(line.split(' ')).args(["--from", "-"]),
        file.as_ref(),
    );
    (throng, output)
}

#[track_caller]
pub fn listing(line: &str, file: impl AsRef<[u8]>) -> String {
    let (command, output) = throng(line, file);
    listing_of(&command, &output)
}

/// The sample after `edit` has changed its lines, which `edit` gets as JSON objects.
pub fn edited(edit: impl FnOnce(&mut Vec<Value>)) -> String {
    let mut lines = objects(SAMPLE);
    edit(&mut lines);
    lines.iter().map(|line| format!("{line}\n")).collect()
}

/// The sample without some tasks, and with the count of tasks in its last line corrected.
pub fn without(tids: &[u32]) -> String {
    edited(|lines| {
        lines.retain(|line| line["type"] != "task" || tids.iter().all(|tid| line["tid"] != *tid));
        lines.last_mut().unwrap()["tasks"] = lines
            .iter()
            .filter(|line| line["type"] == "task")
            .count()
            .into();
    })
}

#[test]
fn every_field_of_version_1_is_read() {
    let again = objects(&listing("snapshot", SAMPLE));
    let holds = |new: &Value, old: &Value| {
        old.as_object()
            .unwrap()
            .iter()
            .all(|(key, value)| key == "version" || new[key] == *value)
    };
    for old in objects(SAMPLE) {
        assert!(again.iter().any(|new| holds(new, &old)), "{old}");
    }
}

#[test]
fn commands_print_the_stored_transcript_from_version_1() {
    let transcript = include_str!("version-1.txt");
    for (line, expected) in transcript
        .split("$ throng ")
        .skip(1)
        .filter_map(|part| part.split_once('\n'))
    {
        let (_, output) = throng(line, SAMPLE);
        assert_eq!(
            crate::sandbox::text(&[output.stderr, output.stdout].concat()),
            expected,
            "{line}"
        );
    }
    assert_eq!(transcript.matches("$ throng ").count(), 6);
}

#[test]
fn it_reads_the_same_after_an_editor_mail_or_jq() {
    require!(Need::File("/usr/bin/jq"));
    let through = |script| piped(Command::new("sh").args(["-c", script]), SAMPLE.as_bytes()).stdout;
    let shuffled = edited(|lines| {
        let last = lines.len() - 1;
        fastrand::Rng::with_seed(3).shuffle(&mut lines[1..last]);
    });
    let extended = edited(|lines| {
        lines
            .iter_mut()
            .for_each(|line| line["note"] = json!({"pid": [1, {"comm": null}]}));
        lines.insert(5, json!({"type": "of a later release"}));
    });
    let expected = listing("snapshot", SAMPLE);
    for (what, file) in [
        ("CRLF", SAMPLE.replace('\n', "\r\n").into_bytes()),
        ("a byte-order mark", format!("\u{feff}{SAMPLE}").into()),
        (
            "blank lines",
            format!("\n \r\n{}", SAMPLE.replace('\n', " \n\t\n  ")).into(),
        ),
        ("no last newline", SAMPLE.trim_end().into()),
        ("another order", shuffled.into()),
        ("unknown keys and types", extended.into()),
        ("jq", through("jq -c .")),
        ("sorted keys, in ASCII", through("jq -caS .")),
        ("gzip", through("gzip")),
    ] {
        assert!(listing("snapshot", file) == expected, "{what}");
    }
}

#[test]
fn a_missing_parent_or_leader_is_normal() {
    let file = without(&[1, 1100]);
    assert_eq!(
        listing("ps -L -p 1100 -o pid=,tid=,comm=", &file)
            .split_whitespace()
            .collect::<Vec<_>>(),
        ["1100", "1101", "in-state-d"]
    );
    assert!(!listing("ps -e -o pid=", &file).contains("1100"));
    for line in [
        "ps -C in-state-d m -o tid,comm",
        "top -bH -w200",
        "top -b --by name",
        "pgrep -lw in-",
        "stuck",
        "snapshot",
    ] {
        assert!(
            listing(line, &file).contains(if line.starts_with("ps") {
                "1101"
            } else {
                "in-state-d"
            }),
            "{line}"
        );
    }
    // The thread without a leader is not attached to the process before it.
    let threads = |file: &str| listing("top -bH", file).lines().count();
    assert_eq!(threads(&file), threads(SAMPLE) - 2);
    assert_eq!(
        listing("ps axf", &file).lines().count(),
        listing("ps axf", SAMPLE).lines().count() - 2
    );
}

#[test]
fn system_calls_are_named_for_the_architecture_of_the_snapshot() {
    let call = |arch: &str| {
        objects(&listing(
            "stuck --json",
            edited(|lines| lines[0]["arch"] = arch.into()),
        ))[0]["syscall"]
            .clone()
    };
    assert_eq!(
        ["x86_64", "aarch64", "vax"].map(call),
        ["clone", "openat", "56"]
    );
}

#[test]
fn the_threads_of_a_dead_leader_share_one_copy_of_their_arguments() {
    assert_eq!(
        listing("snapshot", SAMPLE)
            .matches(r#""exhibit","headless""#)
            .count(),
        1
    );
    assert_eq!(
        listing("ps -L -p 700 -o args=", SAMPLE)
            .matches("exhibit headless")
            .count(),
        2
    );
}

#[test]
fn a_frame_of_json_need_not_fit_in_memory() {
    const THREADS: u32 = 1000;
    let argument = "x".repeat(100_000);
    let file = edited(|lines| {
        lines.retain(|line| line["type"] != "task" || line["tid"] == 1);
        let mut thread = lines[1].clone();
        lines[1]["args"] = json!([argument]);
        thread.as_object_mut().unwrap().remove("args");
        for tid in 2..=THREADS {
            (thread["tid"], thread["place"]) = (tid.into(), tid.into());
            lines.insert(2, thread.clone());
        }
        lines.last_mut().unwrap()["tasks"] = THREADS.into();
    });
    // The frame has 100 MB, and the process may have 64 MiB of data.
    let mut top = command("/bin/sh", Reader::Automatic);
    top.args([
        "-c",
        r#"ulimit -d 65536; exec "$0" top --json -Hc --from -"#,
        THRONG,
    ]);
    let output = piped(&mut top, file.as_bytes());
    let frame = &objects(&listing_of(&top, &output))[0];
    let tasks = frame["tasks"].as_array().unwrap();
    assert_eq!(tasks.len(), THREADS as usize);
    assert!(tasks.iter().all(|task| task["args"] == argument[..]));
}

#[test]
fn what_was_edited_out_or_never_there_is_reported() {
    let bare = edited(|lines| {
        lines.iter_mut().for_each(|line| {
            line.as_object_mut()
                .unwrap()
                .retain(|key, _| !key.starts_with("args") && key != "others")
        })
    });
    for (line, file, message) in [
        ("pgrep -f zoo", &bare[..], "lacks command lines"),
        ("ps -u daemon", SAMPLE, "has no task of the user"),
    ] {
        let (command, output) = throng(line, file);
        assert!(
            crate::sandbox::error_line_of(&command, &output).contains(message),
            "{line}"
        );
    }
}

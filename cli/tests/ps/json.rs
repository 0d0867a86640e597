//! `--json`: one object a line, keyed by column.

use std::process::Command;

use serde_json::{Value, json};

use crate::sandbox::{Run, Sandbox, listing_of};

on_both_readers!(
    numbers_are_numbers_and_absent_values_are_null,
    every_row_of_a_standard_format_is_one_object,
    text_is_neither_truncated_nor_sanitized,
    invalid_bytes_are_kept_in_a_hex_field,
);

pub fn objects(command: &mut Command) -> Vec<Value> {
    let output = command.arg("--json").output().unwrap();
    assert!(
        str::from_utf8(&output.stdout).is_ok(),
        "{command:?} is not UTF-8"
    );
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
    listing_of(command, &output).lines().map(parse).collect()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn numbers_are_numbers_and_absent_values_are_null(sandbox: &Sandbox) {
    let parent = sandbox.fixtures(&["scheduling"]).pid("scheduling");
    let shown = objects(&mut sandbox.ps("-C nice-minus-20 -o pid,ppid,ni,user,tty,args"));
    let expected = json!({
        "pid": parent + 3,
        "ppid": parent,
        "ni": -20,
        "user": "root",
        "tty": null,
        "args": "/usr/bin/app fixture scheduling",
    });
    assert_eq!(shown, [expected]);

    let sizes = objects(&mut sandbox.ps("-p 1 -o rss,vsz,pcpu,pmem,etimes,nlwp,uid"));
    let sizes = sizes[0].as_object().unwrap();
    assert!(
        sizes.len() == 7 && sizes.values().all(Value::is_number),
        "{sizes:?}"
    );
}

fn every_row_of_a_standard_format_is_one_object(sandbox: &Sandbox) {
    sandbox.fixtures(&["names", "arguments", "threads", "zombie"]);
    for arguments in ["-e", "aux", "-eLf", "axf"] {
        let rows = sandbox
            .ps(arguments)
            .arg("--no-headers")
            .listing()
            .lines()
            .count();
        let objects = objects(&mut sandbox.ps(arguments));
        assert_eq!(objects.len(), rows, "ps {arguments}");
        assert!(
            objects.iter().all(|object| object["pid"].is_u64()),
            "ps {arguments}"
        );
    }
}

fn text_is_neither_truncated_nor_sanitized(sandbox: &Sandbox) {
    let fixtures = sandbox.fixtures(&["names", "long", "users"]);
    let shown =
        |arguments: &str| objects(sandbox.ps(arguments).env("COLUMNS", "20").env("LANG", "C"));
    for (offset, name) in [
        (3, "a) R 1\nb) S 2"),
        (7, "tab\tback\\slash"),
        (9, "日本語の名"),
    ] {
        let pid = fixtures.pid("names") + offset;
        assert_eq!(shown(&format!("-o comm -p {pid}")), [json!({"comm": name})]);
    }
    let owner = json!({"user": "a-twenty-letter-name", "comm": "twenty"});
    assert_eq!(shown("-C twenty -o user,comm"), [owner]);
    let long = shown("-C long-5k -o args,pid");
    assert_eq!(
        long[0]["args"].as_str().unwrap().len(),
        "long-5k ".len() + 5000 + " end".len()
    );
}

fn invalid_bytes_are_kept_in_a_hex_field(sandbox: &Sandbox) {
    let fixtures = sandbox.fixtures(&["names", "arguments"]);
    let shown = |column, pid: u32| objects(&mut sandbox.ps(&format!("-o {column} -p {pid}")));

    let name = json!({"comm": "bad\u{fffd}byte", "comm_hex": hex(b"bad\xffbyte")});
    assert_eq!(shown("comm", fixtures.pid("names") + 4), [name]);

    // Two bytes of a three-byte character: each is replaced.
    let cut = &"cut-日本語の".as_bytes()[..15];
    let name = json!({"comm": "cut-日本語\u{fffd}\u{fffd}", "comm_hex": hex(cut)});
    assert_eq!(shown("comm", fixtures.pid("names") + 10), [name]);

    let arguments = json!({
        "args": "arg-ff before\u{fffd}after café",
        "args_hex": hex(b"arg-ff before\xffafter caf\xc3\xa9"),
    });
    assert_eq!(shown("args", fixtures.pid("arguments") + 1), [arguments]);
}

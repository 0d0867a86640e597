//! `throng top`, `pgrep`, `pkill`, `pidwait`, `limits` and `stuck`, tested from outside.
//!
//! They share the sandbox of the `ps` tests, and the terms that `ps/main.rs` defines.
//!
//! Most tests need root, for a private PID namespace. They say so when they skip.

#[macro_use]
#[allow(dead_code)]
#[path = "../ps/sandbox.rs"]
mod sandbox;

mod batch;
mod causes;
mod columns;
mod compare;
mod fake_proc;
mod fields;
mod frames;
mod groups;
mod held;
mod invisible;
mod keys;
mod limit_kinds;
mod limit_namespaces;
mod limits;
mod locale;
mod origins;
mod pgrep;
mod pidwait;
mod pkill;
mod python;
mod renice;
mod robustness;
mod saved;
mod screen;
mod stuck;
mod toprc;

use serde_json::Value;

/// Parses each line of a command's output as JSON.
#[track_caller]
fn objects(lines: &str) -> Vec<Value> {
    lines
        .lines()
        .map(|line| serde_json::from_str(line).expect(line))
        .collect()
}

/// The first member of an array that has this value under `key`.
#[track_caller]
fn find_by<'a>(array: &'a Value, key: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    let found = array
        .as_array()
        .and_then(|array| array.iter().find(|member| member[key] == value));
    found.unwrap_or_else(|| panic!("no {key} is {value} in {array}"))
}

#[track_caller]
fn assert_no_control_bytes(output: &[u8]) {
    let text = str::from_utf8(output).expect("the output is UTF-8");
    assert!(
        !text.contains(|c: char| c.is_control() && c != '\n'),
        "{text:?}"
    );
}

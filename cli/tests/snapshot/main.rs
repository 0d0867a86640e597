//! `throng snapshot`, `--from` and `throng replay`, tested from outside.
//!
//! `version-1.jsonl` is a file as the first release wrote it. It never changes, and every release must
//! read all of it. `version-1.txt` is what some commands print from it.

#[macro_use]
#[allow(dead_code)]
#[path = "../ps/sandbox.rs"]
mod sandbox;

mod damage;
mod from;
mod memory;
mod mounting;
mod released;
mod replay;
mod sample;
mod taking;

use std::path::PathBuf;

use sandbox::{Run, Sandbox};
use serde_json::Value;

/// The PID of the viewer: the program that lists or saves the fixtures. The tests recognize the
/// viewer's own row by this PID.
const VIEWER: u32 = 29_999;

/// Takes a snapshot of the sandbox, in a file that anyone can read.
fn take(sandbox: &Sandbox, options: &str) -> PathBuf {
    let file = sandbox.namespace.scratch().join("taken.jsonl");
    sandbox.namespace.set_next_pid(VIEWER).unwrap();
    sandbox
        .line(&format!("snapshot {options} -o"))
        .arg(&file)
        .listing();
    std::fs::set_permissions(&file, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    file
}

#[track_caller]
fn objects(lines: &str) -> Vec<Value> {
    lines
        .lines()
        .map(|line| serde_json::from_str(line).expect(line))
        .collect()
}

/// The rows of a listing, without the viewer's own row or, under `m`, the row of its thread.
fn other_rows(listing: &[u8]) -> Vec<String> {
    let (viewer, mut column) = (VIEWER.to_string(), None);
    let rows = listing
        .split(|&byte| byte == b'\n')
        .map(|row| row.escape_ascii().to_string());
    rows.filter(|row| {
        let is_its_thread = column.is_some_and(|at| row.split_whitespace().nth(at) == Some("-"));
        column = row.split_whitespace().position(|word| word == viewer);
        column.is_none() && !is_its_thread
    })
    .collect()
}

//! `throng snapshot`, `--from` and `throng replay`, tested from outside.
//!
//! `version-1.jsonl` is a file as the first release wrote it. It never changes, and every release must read it whole.

#[macro_use]
#[allow(dead_code)]
#[path = "../ps/stage.rs"]
mod stage;

mod damage;
mod from;
mod mounting;
mod released;
mod replay;
mod sample;
mod taking;

use std::path::PathBuf;

use serde_json::Value;
use stage::{Run, Stage};

/// Whatever lists or saves the zoo has this number, so that its own row can be told apart.
const VIEWER: u32 = 29_999;

/// Saves the stage in a file that anyone can read.
fn take(stage: &Stage, options: &str) -> PathBuf {
    let file = stage.namespace.scratch().join("taken.jsonl");
    stage.namespace.set_next_pid(VIEWER).unwrap();
    stage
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

/// The rows of a listing but the viewer's, and under `m` its thread's.
fn others(listing: &[u8]) -> Vec<String> {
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

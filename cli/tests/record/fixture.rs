//! A recording of format 1, which every later release must read as this one does.
//!
//! `version-1` must never change. `version-1.txt` has commands, each after `$ `, and what they print.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::sandbox::{Reader, THRONG, command, text};

pub fn throng(line: &str) -> Command {
    let mut throng = command(THRONG, Reader::Automatic);
    throng
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/record"))
        .args(line.split(' '));
    throng.arg0("throng");
    throng
}

#[test]
fn a_recording_of_format_1_is_read_whole() {
    let cases = Vec::from_iter(include_str!("version-1.txt").split("$ throng ").skip(1));
    assert!(cases.len() >= 8);
    for (line, expected) in cases.iter().map(|case| case.split_once('\n').unwrap()) {
        let output = throng(line).output().unwrap();
        assert_eq!(
            text(&output.stderr) + &text(&output.stdout),
            expected,
            "{line}"
        );
    }
}

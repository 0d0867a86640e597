//! Reading a command's environment, and its arguments with clap. `ps` has grammars of its own.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// `words` starts with the command's name. Help ends the process, and so does a mistake, with this status.
pub fn parse<T: clap::Parser>(words: &[Vec<u8>], mistake_status: i32) -> T {
    T::try_parse_from(words.iter().map(|word| OsStr::from_bytes(word))).unwrap_or_else(|error| {
        let _ = error.print();
        std::process::exit(if error.use_stderr() {
            mistake_status
        } else {
            0
        })
    })
}

/// An empty variable counts as unset.
pub fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// A length of time, with a point or a comma before its fraction.
pub fn seconds(word: &str) -> Result<std::time::Duration, String> {
    /// So that no clock overflows.
    const MOST: f64 = 1e9;
    let seconds = word.replace(',', ".").parse::<f64>().ok();
    (seconds
        .filter(|seconds| (0.0..=MOST).contains(seconds))
        .map(|seconds| std::time::Duration::from_secs_f64(seconds.abs())))
    .ok_or_else(|| "it must be a number of seconds, from 0 up".into())
}

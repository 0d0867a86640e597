//! Parsing a command's arguments with clap, and reading environment variables.
//!
//! `ps` has its own parser, because clap cannot express its option syntaxes.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use super::text;

/// Parses `args`, of which the first is the command's name.
///
/// It exits the process with status 0 after printing help, and with `usage_status` after a usage
/// error.
pub fn parse<T: clap::Parser>(args: &[Vec<u8>], usage_status: i32) -> T {
    T::try_parse_from(args.iter().map(|arg| OsStr::from_bytes(arg))).unwrap_or_else(|error| {
        if error.use_stderr() {
            let _ = io::stderr().write_all(text::sanitize_message(&error.to_string()).as_bytes());
        } else {
            let _ = error.print();
        }
        std::process::exit(if error.use_stderr() { usage_status } else { 0 })
    })
}

/// Lets an option be given again, with its last value winning, as in procps. It is for clap's
/// `mut_args`. The exceptions are `--from`, `--at` and `--proc`, because the user who names two origins
/// expects both to be read, and options that collect all their values.
pub fn allow_repetition(option: clap::Arg) -> clap::Arg {
    let is_origin = matches!(option.get_long(), Some("from" | "proc" | "at"));
    let is_list = matches!(option.get_action(), clap::ArgAction::Append);
    if is_origin || is_list || option.is_positional() {
        return option;
    }
    let id = option.get_id().clone();
    option.overrides_with(id)
}

/// Returns an environment variable. An empty one counts as unset.
pub fn env_var(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

/// Parses a number of seconds. The decimal separator can be a point or a comma.
pub fn seconds(arg: &str) -> Result<std::time::Duration, String> {
    /// About 31 years. Adding a much longer duration to an `Instant` could overflow.
    const MAX_SECONDS: f64 = 1e9;
    let seconds = arg.replace(',', ".").parse::<f64>().ok();
    (seconds
        .filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds))
        .map(|seconds| std::time::Duration::from_secs_f64(seconds.abs())))
    .ok_or_else(|| "it must be a number of seconds, from 0 up".into())
}

//! Reading a command's arguments with clap. `ps` has grammars of its own.

use std::ffi::OsStr;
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

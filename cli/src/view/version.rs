//! What `--version` prints.

use std::process::ExitCode;

use throng_scan::{Fields, Scan, Scope};

use super::{Failure, output};

/// Prints the version, and whether a listing of threads would be read from `/proc` or with BPF.
pub fn print() -> Result<ExitCode, Failure> {
    output::print(concat!("throng ", env!("CARGO_PKG_VERSION"), "\n"))?;
    let choice = Scan::new(Fields::STAT).scope(Scope::Threads).choice()?;
    output::print(&format!("reader: {} ({})\n", choice.reader, choice.reason))
}

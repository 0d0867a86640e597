//! What `--version` prints.

use std::process::ExitCode;

use throng_scan::{Fields, Scan, Scope};

use super::linkage::Linkage;
use super::{Failure, output, procps};

const NAME_AND_VERSION: &str = concat!("throng ", env!("CARGO_PKG_VERSION"));

/// Prints the version for a command that replaces one of procps's.
///
/// Scripts search this output for `procps`, and take its last word for procps's version. So it is
/// one line, which ends as procps's does.
pub fn print() -> Result<ExitCode, Failure> {
    procps::choose_version()?;
    let imitated = procps::VERSION.get();
    output::print(&format!(
        "{NAME_AND_VERSION} compatible with procps-ng {imitated}\n"
    ))
}

/// Prints the version, and whether a listing of threads would be read from `/proc` or with BPF.
pub fn print_with_reader() -> Result<ExitCode, Failure> {
    output::print(&format!("{NAME_AND_VERSION}\n"))?;
    if Linkage::is_static() {
        output::print(
            "static build: lacks NSS, so names come only from /etc/passwd and /etc/group\n",
        )?;
    }
    let choice = Scan::new(Fields::STAT).scope(Scope::Threads).choice()?;
    output::print(&format!("reader: {} ({})\n", choice.reader, choice.reason))
}

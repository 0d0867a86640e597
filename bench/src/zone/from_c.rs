//! Builds and runs `c/batch.c`, a C program that is linked with `libthrong.a`. It times either a zone
//! or whichever malloc it has loaded.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::subjects::Subject;
use super::worker;

/// Compiles the program into `directory`. It is linked with the library as it is installed, which
/// is after `capi/localize-symbols` has hidden the symbols of Rust's standard library.
pub fn build(library: &Path, directory: &Path) -> Result<PathBuf> {
    let (source, program) = (
        Path::new(env!("CARGO_MANIFEST_DIR")),
        directory.join("batch"),
    );
    let installed = directory.join("libthrong.a");
    let localized = Command::new(source.join("../capi/localize-symbols"))
        .arg(library)
        .arg(&installed)
        .status();
    ensure!(
        localized
            .context("cannot run capi/localize-symbols")?
            .success(),
        "cannot localize the symbols of {}",
        library.display()
    );
    let mut compiler = Command::new("cc");
    compiler
        .args(["-O2", "-Wall", "-I"])
        .arg(source.join("../capi/include"))
        .arg(source.join("c/batch.c"));
    let status = compiler
        .arg(installed)
        .args(["-lpthread", "-ldl", "-o"])
        .arg(&program)
        .status();
    ensure!(
        status.context("cannot run cc")?.success(),
        "cannot build the C program with {}",
        library.display()
    );
    Ok(program)
}

pub fn sample(program: &Path, subject: Subject, size: usize) -> Result<f64> {
    let mut command = Command::new(program);
    command.env_clear().args([
        size.to_string().as_str(),
        subject.library().map_or("zone", |library| library.0),
    ]);
    worker::run_and_parse(subject, &mut command)
}

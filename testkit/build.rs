//! Compiles `c/*.c` into `testproc`, the program that this crate's test processes all run. It is
//! linked twice: dynamically, and statically for crowds that must not map the C library.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=c");
    println!("cargo::rerun-if-env-changed=CC");
    println!("cargo::rerun-if-env-changed=CI");

    let mut sources: Vec<PathBuf> = fs::read_dir("c")
        .expect("list c/")
        .map(|entry| entry.expect("list c/").path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "c"))
        .collect();
    sources.sort();

    let compiler = env::var("CC").unwrap_or_else(|_| "cc".into());
    let mut words = compiler.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or("cc"));
    command.args(words);
    command.args(["-std=gnu11", "-D_GNU_SOURCE", "-O1", "-pthread"]);
    command.args(["-Wall", "-Wextra"]);
    if env::var("CI").is_ok_and(|value| value == "true") {
        command.arg("-Werror");
    }
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    command.args(sources);

    // Not every machine has a static C library. The file is then empty, and only a static crowd fails.
    let static_program = out_dir.join("static-testproc");
    let mut link_statically = Command::new(command.get_program());
    link_statically.args(command.get_args());
    link_statically.args(["-static", "-o"]).arg(&static_program);
    let output = link_statically.output().expect("run the C compiler");
    if !output.status.success() {
        fs::write(static_program, "").expect("write to OUT_DIR");
    }

    command.arg("-o").arg(out_dir.join("testproc"));
    let output = command.output().expect("run the C compiler");
    for line in String::from_utf8_lossy(&output.stderr).lines() {
        println!("cargo::warning={line}");
    }
    assert!(output.status.success(), "{command:?} failed");
}

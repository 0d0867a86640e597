//! The header and both libraries, as a C compiler sees them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use throng_testkit::{Need, require};

/// The example that calls every function of the header.
const TOUR: &str = include_str!("../examples/tour.c");

/// Cargo leaves the libraries beside the test.
fn library(name: &str) -> PathBuf {
    env::current_exe().unwrap().with_file_name(name)
}

/// Runs the command, which must succeed with nothing on standard error, and returns its output.
fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

/// The static library as it is installed, with only throng's symbols left global.
fn localized(directory: &Path) -> PathBuf {
    let localized = directory.join("libthrong.a");
    output(
        Command::new("./localize-symbols")
            .arg(library("libthrong.a"))
            .arg(&localized),
    );
    localized
}

/// The `throng_` functions that some C source calls or declares.
fn functions(text: &str) -> BTreeSet<&str> {
    let called = text.split('(').filter_map(|before| {
        before
            .rsplit(|c: char| !c.is_alphanumeric() && c != '_')
            .next()
    });
    called.filter(|name| name.starts_with("throng_")).collect()
}

#[test]
fn the_header_is_what_the_source_generates() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let mut generated = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src("src/lib.rs")
        .generate()
        .unwrap()
        .write(&mut generated);
    if env::var_os("UPDATE").is_some() {
        fs::write("include/throng.h", &generated).unwrap();
    }
    assert!(
        fs::read("include/throng.h").unwrap() == generated,
        "it is stale: run this test with UPDATE=1"
    );
    assert!(include_str!("../throng.pc").contains(concat!(
        "Version: ",
        env!("CARGO_PKG_VERSION"),
        "\n"
    )));
}

#[test]
fn the_libraries_export_what_is_declared_and_the_tour_calls_it_all() {
    require!(Need::File("/usr/bin/nm"));
    let header = fs::read_to_string("include/throng.h").unwrap();
    let directory = tempfile::tempdir().unwrap();
    for (table, library) in [
        ("-D", library("libthrong.so")),
        ("-g", localized(directory.path())),
    ] {
        let symbols = output(
            Command::new("nm")
                .args([table, "--defined-only", "-j"])
                .arg(library),
        );
        assert_eq!(symbols.lines().collect::<BTreeSet<_>>(), functions(&header));
    }
    // This section holds the ELF constructor that registers the `fork` handlers.
    assert!(
        output(
            Command::new("objdump")
                .arg("-h")
                .arg(directory.path().join("libthrong.a"))
        )
        .contains(".init_array.00200")
    );
    assert_eq!(functions(TOUR), functions(&header));
}

#[test]
fn the_tour_is_clean_under_the_sanitizers_on_either_library_and_either_path() {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("tour");
    for linked in [localized(directory.path()), library("libthrong.so")] {
        let mut compiler = Command::new("cc");
        compiler.args("-std=c11 -pedantic -Wall -Wextra -Werror -g -fsanitize=address,undefined -Iinclude examples/tour.c".split(' '));
        output(
            compiler
                .arg(&linked)
                .args(["-lpthread", "-ldl", "-o"])
                .arg(&program),
        );
        for tunables in ["", "glibc.pthread.rseq=0"] {
            let mut tour = Command::new(&program);
            assert_eq!(
                output(
                    tour.env("LD_LIBRARY_PATH", library(""))
                        .env("GLIBC_TUNABLES", tunables)
                ),
                "ok\n",
                "{linked:?} {tunables}"
            );
        }
    }
}

#[test]
fn a_destroyed_zone_leaves_no_memory_behind() {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("destroy");
    output(
        Command::new("cc")
            .args(["-Iinclude", "tests/destroy.c"])
            .arg(localized(directory.path()))
            .args(["-lpthread", "-ldl", "-o"])
            .arg(&program),
    );
    let kib: u32 = output(&mut Command::new(program)).parse().unwrap();
    assert!(kib < 4096, "{kib} KiB");
}

#[test]
fn the_header_stands_alone_in_c99_and_in_cpp() {
    require!(Need::File("/usr/bin/g++"));
    for (language, standard) in [("c", "-std=c99"), ("c++", "-std=c++11")] {
        output(
            Command::new("cc")
                .args([
                    "-fsyntax-only",
                    "-pedantic",
                    "-Wall",
                    "-Werror",
                    standard,
                    "-x",
                    language,
                ])
                .arg(Path::new("include/throng.h")),
        );
    }
}

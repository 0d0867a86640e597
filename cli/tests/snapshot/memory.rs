//! A small compressed file cannot take much memory.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit};
use serde_json::json;
use tempfile::NamedTempFile;

use crate::damage::gzipped;
use crate::objects;
use crate::sample::SAMPLE;
use crate::sandbox::{Run, host_ps};

const MIB: usize = 1 << 20;

/// A gzip file of `count` lines between a header and a closing line. Each line is the text that
/// `around` gives for its number, with `filler` in place of the `@`.
fn file_of(count: usize, filler: &str, around: impl Fn(usize) -> String) -> NamedTempFile {
    let mut best = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    std::io::Write::write_all(&mut best, filler.as_bytes()).unwrap();
    let filler = best.finish().unwrap();
    let mut bytes = gzipped(format!("{}\n", objects(SAMPLE)[0]).as_bytes());
    for line in (1..=count).map(around) {
        let (before, after) = line.split_once('@').unwrap();
        bytes.extend(gzipped(before.as_bytes()));
        bytes.extend(&filler);
        bytes.extend(gzipped(format!("{after}\n").as_bytes()));
    }
    let end = json!({"type": "end", "tasks": count, "evidence": 0});
    bytes.extend(gzipped(end.to_string().as_bytes()));
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    file
}

/// The line of a process, with these further keys.
fn task(pid: usize, keys: &str) -> String {
    format!(
        r#"{{"type":"task","pid":{pid},"tid":{pid},"ppid":0,"comm":"c","state":"S","ruid":0,"euid":0,"suid":0,"fsuid":0,"rgid":0,"egid":0,"sgid":0,"fsgid":0,{keys}}}"#
    )
}

/// `ps` on the file, with `RLIMIT_DATA` set to `mib`.
fn capped_ps(arguments: &str, file: &NamedTempFile, mib: usize) -> Command {
    let mut ps = host_ps(arguments);
    let limit = Rlimit {
        current: Some((mib * MIB) as u64),
        maximum: Some((mib * MIB) as u64),
    };
    // SAFETY: one system call, which allocates nothing.
    unsafe { ps.pre_exec(move || Ok(setrlimit(Resource::Data, limit)?)) };
    ps.arg("--from").arg(file.path());
    ps
}

#[test]
fn a_long_value_that_tasks_repeat_is_held_once() {
    let filler = "x".repeat(MIB / 4);
    for keys in [r#""args":["@"]"#, r#""cgroup":"@","own":{}"#] {
        let file = file_of(120, &filler, |pid| task(pid, keys));
        let listing = capped_ps("-e -o pid=", &file, 24).listing();
        assert_eq!(listing.lines().count(), 120);
    }
}

#[test]
fn a_file_that_unpacks_to_too_much_is_refused_with_the_limit() {
    let filler = "x".repeat(MIB);
    let lines: [&dyn Fn(usize) -> String; 3] = [
        &|pid| task(pid, &format!(r#""exe":"{pid}@""#)),
        &|n| format!(r#"{{"type":"file","path":"f{n}","text":"@"}}"#),
        &|_| {
            r#"{"type":"cgroup","path":"@","directory":"","current":0,"max":0,"failures":0}"#.into()
        },
    ];
    for line in lines {
        let error_line = capped_ps("-e", &file_of(1000, &filler, line), 160).error_line();
        assert!(
            error_line.contains("64 MiB of memory plus 200 times"),
            "{error_line}"
        );
    }
}

#[test]
fn a_header_that_unpacks_to_too_much_is_refused_with_the_limit() {
    let mut bytes = gzipped(br#"{"type":"header","host":""#);
    bytes.extend(gzipped(&vec![b'x'; MIB]).repeat(60));
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    let error_line = capped_ps("-e", &file, 160).error_line();
    assert!(
        error_line.contains("line 1: a gzip file may take"),
        "{error_line}"
    );
}

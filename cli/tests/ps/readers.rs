//! Whether throng reads tasks from `/proc` or with BPF, and which system calls each reader makes.

use std::process::Command;

use throng_testkit::{Call, Need, require};

use crate::sandbox::{LARGE, Reader, Run, Sandbox, THRONG, command, host_ps, listing_of};

/// The system calls of a successful run, and the number of rows that it printed.
fn calls_of(sandbox: &Sandbox, command: &mut Command) -> (Vec<Call>, usize) {
    let mut calls = Vec::new();
    let output = sandbox
        .namespace
        .trace(command, |call| calls.push(call))
        .unwrap();
    (calls, listing_of(command, &output).lines().count())
}

fn count_opens(calls: &[Call]) -> usize {
    calls
        .iter()
        .filter(|call| matches!(call, Call::Open(_)))
        .count()
}

/// The second line of `--version`, once the first is checked.
fn reader_line(throng: &mut Command) -> String {
    let output = throng.arg("--version").listing();
    let mut lines = output.lines();
    assert_eq!(
        lines.next(),
        Some(concat!("throng ", env!("CARGO_PKG_VERSION")))
    );
    lines.next().expect("a line about the reader").to_owned()
}

#[track_caller]
fn assert_names_with_reason(line: &str, reader: &str) {
    let reason = line.strip_prefix(&format!("reader: {reader}"));
    assert!(
        reason.is_some_and(|reason| reason.contains(char::is_alphabetic)),
        "{line}"
    );
}

#[test]
fn bpf_opens_no_file_for_each_task() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        sandbox.with_crowd(LARGE, |_| {
            for arguments in ["-eLf", "aux"] {
                sandbox.namespace.set_next_pid(20_000).unwrap();
                let (mut calls, rows) = calls_of(sandbox, &mut sandbox.ps(arguments));
                // When its worker threads are slow, as under emulation, throng's watchdog reads their
                // state and starts more. Those opens do not count.
                calls.retain(|call| !matches!(call, Call::Open(Some(path)) if path.starts_with("/proc/20000/task") || path.as_os_str() == "/proc"));
                assert!(rows > LARGE.processes as usize,
                    "ps {arguments} has {rows} rows"
                );
                // The loader, the locale and the user database account for a few dozen.
                assert!(count_opens(&calls) < 100, "ps {arguments}: {calls:#?}");

                let mut control = sandbox.ps(arguments);
                let (calls, _) = calls_of(sandbox, control.env("THRONG_READER", "proc"));
                assert!(
                    count_opens(&calls) >= LARGE.processes as usize,
                    "the tracer misses opens"
                );
            }
        });
    });
}

#[test]
fn root_gets_bpf_for_a_large_crowd() {
    require!(Need::Bpf);
    Sandbox::run(Reader::Automatic, |sandbox| {
        sandbox.with_crowd(LARGE, |_| {
            let (calls, _) = calls_of(sandbox, &mut sandbox.ps("aux"));
            assert!(calls.contains(&Call::START_ITERATOR));
        });
    });
}

#[test]
fn the_proc_reader_never_calls_bpf() {
    Sandbox::run(Reader::Proc, |sandbox| {
        sandbox.with_crowd(LARGE, |_| {
            for arguments in ["ps -eLf", "ps aux", "--version"] {
                let (calls, _) = calls_of(sandbox, sandbox.throng().args(arguments.split(' ')));
                assert!(count_opens(&calls) > 0, "the tracer misses calls");
                let call = calls.iter().find(|call| matches!(call, Call::Bpf(_)));
                assert_eq!(call, None, "throng {arguments}");
            }
        });
    });
}

#[test]
fn forcing_bpf_on_an_ordinary_user_fails_in_one_line() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let error_line = sandbox
            .ps("-e")
            .env("THRONG_READER", "bpf")
            .unprivileged()
            .error_line();
        assert!(error_line.contains("BPF"), "{error_line}");
    });
}

#[test]
fn an_ordinary_user_falls_back_silently() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        sandbox.with_crowd(LARGE, |_| {
            let listing = sandbox.ps("-eL -o comm=").unprivileged().listing();
            assert_eq!(listing.matches("crowd\n").count(), LARGE.tasks() as usize);
        });
    });
}

#[test]
fn an_unknown_reader_is_an_error() {
    let error_line = host_ps("-e").env("THRONG_READER", "sysfs").error_line();
    assert!(error_line.contains("THRONG_READER"), "{error_line}");
}

#[test]
fn version_names_a_forced_reader() {
    assert_names_with_reason(&reader_line(&mut command(THRONG, Reader::Proc)), "proc");
}

#[test]
fn version_says_why_an_ordinary_user_gets_proc() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        assert_names_with_reason(&reader_line(sandbox.throng().unprivileged()), "proc");
    });
}

#[test]
fn version_says_why_root_gets_bpf() {
    require!(Need::Bpf);
    Sandbox::run(Reader::Automatic, |sandbox| {
        sandbox.with_crowd(LARGE, |_| {
            assert_names_with_reason(&reader_line(&mut sandbox.throng()), "bpf");
        });
    });
}

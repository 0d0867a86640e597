//! Which reader is used, and what each does to the kernel.

use std::process::Command;

use throng_testkit::{Call, Need, require};

use crate::stage::{LARGE, Reader, Run, Stage, THRONG, command, host_ps, listing_in};

/// The calls of a successful run, and the number of rows that it printed.
fn calls_of(stage: &Stage, command: &mut Command) -> (Vec<Call>, usize) {
    let mut calls = Vec::new();
    let output = stage
        .namespace
        .trace(command, |call| calls.push(call))
        .unwrap();
    (calls, listing_in(command, &output).lines().count())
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
    Stage::run(Reader::Bpf, |stage| {
        stage.with_crowd(LARGE, |_| {
            for arguments in ["-eLf", "aux"] {
                stage.namespace.set_next_pid(20_000).unwrap();
                let (mut calls, rows) = calls_of(stage, &mut stage.ps(arguments));
                // While its helpers are slow, as under emulation, it looks at them and starts more.
                calls.retain(|call| !matches!(call, Call::Open(Some(path)) if path.starts_with("/proc/20000/task") || path.as_os_str() == "/proc"));
                assert!( rows > LARGE.processes as usize,
                    "ps {arguments} has {rows} rows"
                );
                // The loader, the locale and the user database account for a few dozen.
                assert!(count_opens(&calls) < 100, "ps {arguments}: {calls:#?}");

                let mut control = stage.ps(arguments);
                let (calls, _) = calls_of(stage, control.env("THRONG_READER", "proc"));
                assert!(
                    count_opens(&calls) >= LARGE.processes as usize,
                    "opens go unseen"
                );
            }
        });
    });
}

#[test]
fn root_gets_bpf_for_a_large_crowd() {
    require!(Need::Bpf);
    Stage::run(Reader::Automatic, |stage| {
        stage.with_crowd(LARGE, |_| {
            let (calls, _) = calls_of(stage, &mut stage.ps("aux"));
            assert!(calls.contains(&Call::START_ITERATOR));
        });
    });
}

#[test]
fn the_proc_reader_never_calls_bpf() {
    Stage::run(Reader::Proc, |stage| {
        stage.with_crowd(LARGE, |_| {
            for arguments in ["ps -eLf", "ps aux", "--version"] {
                let (calls, _) = calls_of(stage, stage.throng().args(arguments.split(' ')));
                assert!(count_opens(&calls) > 0, "calls go unseen");
                let call = calls.iter().find(|call| matches!(call, Call::Bpf(_)));
                assert_eq!(call, None, "throng {arguments}");
            }
        });
    });
}

#[test]
fn forcing_bpf_on_an_ordinary_user_fails_in_one_line() {
    Stage::run(Reader::Automatic, |stage| {
        let complaint = stage
            .ps("-e")
            .env("THRONG_READER", "bpf")
            .by_visitor()
            .complaint();
        assert!(complaint.contains("BPF"), "{complaint}");
    });
}

#[test]
fn an_ordinary_user_falls_back_silently() {
    Stage::run(Reader::Automatic, |stage| {
        stage.with_crowd(LARGE, |_| {
            let listing = stage.ps("-eL -o comm=").by_visitor().listing();
            assert_eq!(listing.matches("crowd\n").count(), LARGE.tasks() as usize);
        });
    });
}

#[test]
fn an_unknown_reader_is_an_error() {
    let complaint = host_ps("-e").env("THRONG_READER", "sysfs").complaint();
    assert!(complaint.contains("THRONG_READER"), "{complaint}");
}

#[test]
fn version_names_a_forced_reader() {
    assert_names_with_reason(&reader_line(&mut command(THRONG, Reader::Proc)), "proc");
}

#[test]
fn version_says_why_an_ordinary_user_gets_proc() {
    Stage::run(Reader::Automatic, |stage| {
        assert_names_with_reason(&reader_line(stage.throng().by_visitor()), "proc");
    });
}

#[test]
fn version_says_why_root_gets_bpf() {
    require!(Need::Bpf);
    Stage::run(Reader::Automatic, |stage| {
        stage.with_crowd(LARGE, |_| {
            assert_names_with_reason(&reader_line(&mut stage.throng()), "bpf");
        });
    });
}

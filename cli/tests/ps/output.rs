//! How `throng ps` starts and ends. These need no privilege: they list the test's own process.

use std::fs::File;
use std::os::unix::fs::symlink;
use std::os::unix::process::{ExitStatusExt, parent_id};
use std::{io, process};

use crate::sandbox::{Reader, Run, THRONG, command, host_ps, numbers, text};

const SIGPIPE: i32 = 13;

fn own_row() -> String {
    format!("-o pid=,ppid= -p {}", process::id())
}

#[test]
fn a_process_is_listed_with_its_parent() {
    assert_eq!(
        numbers(&host_ps(&own_row()).listing()),
        [process::id(), parent_id()]
    );
}

#[test]
fn a_symlink_named_ps_is_throng_ps() {
    let directory = tempfile::tempdir().unwrap();
    let link = directory.path().join("ps");
    symlink(THRONG, &link).unwrap();
    let listing = command(link, Reader::Automatic)
        .args(own_row().split(' '))
        .listing();
    assert_eq!(listing, host_ps(&own_row()).listing());
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    for arguments in [own_row(), own_row() + " --json"] {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let output = host_ps(&arguments).stdout(writer).output().unwrap();
        assert_eq!(text(&output.stderr), "");
        let status = output.status;
        assert!(
            status.success() || status.signal() == Some(SIGPIPE),
            "{status}"
        );
    }
}

#[test]
fn a_full_disk_is_an_error() {
    for arguments in [own_row(), own_row() + " --json"] {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let error_line = host_ps(&arguments).stdout(full).error_line();
        assert!(error_line.contains("No space left"), "{error_line}");
    }
}

#[test]
fn an_error_names_what_was_not_understood() {
    for arguments in [
        "--nonesuch",
        "-o pid,nonesuch",
        "--sort=nonesuch",
        "-u nonesuch",
    ] {
        let error_line = host_ps(arguments).error_line();
        assert!(
            error_line.contains("nonesuch"),
            "ps {arguments}: {error_line}"
        );
    }
}

#[test]
fn an_error_beside_bsd_options_with_a_dash_names_the_bad_argument() {
    for arguments in [
        "-aux --sort=nonesuch",
        "-axo nonesuch",
        "-ax -p nonesuch",
        "-u nonesuch",
    ] {
        let error_line = host_ps(arguments).error_line();
        assert!(
            error_line.contains("nonesuch"),
            "ps {arguments}: {error_line}"
        );
    }
}

#[test]
fn an_error_under_a_personality_names_the_variable_that_chose_it() {
    for variable in ["PS_PERSONALITY", "CMD_ENV", "I_WANT_A_BROKEN_PS"] {
        let error = |arguments| host_ps(arguments).env(variable, "bsd").error_line();
        assert!(error("-A").contains(variable), "{}", error("-A"));
        assert!(!error("--from /nonexistent").contains(variable));
    }
    let unknown = host_ps("--nonesuch").env("CMD_ENV", "other").error_line();
    assert_eq!(unknown, host_ps("--nonesuch").error_line());
}

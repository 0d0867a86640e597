//! Running with few file descriptors.

use std::os::unix::process::CommandExt;
use std::process::Command;

use throng_testkit::Launch;

use crate::sandbox::{Run, Sandbox, error_line_of, listing_of, text};

on_both_readers!(
    a_listing_is_right_or_names_the_descriptor_limit,
    every_command_works_or_names_the_descriptor_limit,
);

/// From 4, since the dynamic loader needs one descriptor.
const LIMITS: [u64; 12] = [4, 5, 6, 7, 8, 10, 11, 12, 16, 27, 32, 70];

/// The output, or `None` if the command failed and named the limit.
#[track_caller]
fn output_or_refusal(command: &mut Command) -> Option<String> {
    let output = command.output().unwrap();
    if text(&output.stderr).contains("RLIMIT_NOFILE") {
        error_line_of(command, &output);
        return None;
    }
    Some(listing_of(command, &output))
}

fn a_listing_is_right_or_names_the_descriptor_limit(sandbox: &Sandbox) {
    sandbox.fixtures(&["threads", "users"]);
    for line in [
        "ps -N -C throng -L -o pid,tid,user,group,tty,pmem,cgroup,args",
        "pgrep -u root -a -f testproc",
    ] {
        let expected = sandbox.line(line).listing();
        let outputs = LIMITS.map(|n| output_or_refusal(sandbox.line(line).descriptor_limit(n)));
        assert!(outputs.iter().flatten().all(|output| *output == expected));
        assert!(outputs[0].is_none() && outputs[LIMITS.len() - 2].is_some());
    }
}

fn every_command_works_or_names_the_descriptor_limit(sandbox: &Sandbox) {
    for line in [
        "top -b -c -n 2 -d 0",
        "top --json -n 1",
        "pkill -0 -u root",
        "limits",
        "stuck -d 0",
        "snapshot",
    ] {
        let outputs = LIMITS.map(|n| output_or_refusal(sandbox.line(line).descriptor_limit(n)));
        assert!(outputs[LIMITS.len() - 2].is_some(), "{line}");
    }
}

#[test]
fn inherited_descriptors_count_against_the_limit() {
    let mut ps = crate::sandbox::host_ps("-e");
    let fill = || {
        for number in (3..200).filter(|&number| number != 100) {
            // SAFETY: it takes no pointer. It may replace the pipe that reports a failure of `exec`.
            unsafe { libc::dup2(0, number) };
        }
        Ok(())
    };
    // SAFETY: `fill` allocates nothing.
    let error_line = unsafe { ps.descriptor_limit(200).pre_exec(fill) }.error_line();
    assert!(error_line.contains("RLIMIT_NOFILE is 200, which leaves 1 free"));
}

//! Fork, exec and exit events, from the running kernel.

use std::process::Command;
use std::time::Duration;

use throng_scan::events::{Change, Events, MAX_ARGUMENT_BYTES};
use throng_scan::{Fields, Pid, Scan};
use throng_testkit::{Need, require};

#[test]
fn a_process_is_seen_to_fork_exec_and_exit_with_its_arguments_and_status() {
    require!(Need::Bpf);
    let uptime = || {
        Scan::new(Fields::empty())
            .pids([])
            .run()
            .unwrap()
            .host()
            .uptime
    };
    let (mut events, long) = (
        Events::open(16 << 20).unwrap(),
        "x".repeat(2 * MAX_ARGUMENT_BYTES),
    );
    let before = uptime();
    let mut child = Command::new("/bin/sh")
        .args(["-c", "exit 3", &long])
        .spawn()
        .unwrap();
    child.wait().unwrap();
    let during = before..uptime();

    let mut seen = Vec::new();
    events.drain(|event| {
        if event.pid != Pid(child.id()) {
            return;
        }
        assert_eq!(
            (event.tid.0, event.parent.0),
            (child.id(), std::process::id())
        );
        assert!(during.contains(&event.time));
        seen.push(match event.change {
            Change::Fork => "fork",
            Change::Exec { cmdline } => {
                assert!(cmdline.starts_with(b"/bin/sh\0-c\0exit 3\0xxx"));
                assert_eq!(
                    (event.name, cmdline.len()),
                    (&b"sh"[..], MAX_ARGUMENT_BYTES)
                );
                "exec"
            }
            Change::Exit(exit) => {
                assert_eq!(exit.status, Some(3 << 8));
                assert!(during.contains(&exit.started));
                assert!((Duration::ZERO..event.time - exit.started).contains(&exit.cpu));
                "exit"
            }
            Change::Free { .. } => unreachable!("it has no PID"),
        });
    });
    assert_eq!(seen, ["fork", "exec", "exit"]);
}

#[test]
fn events_that_do_not_fit_are_counted_and_the_buffer_is_used_again() {
    require!(Need::Bpf);
    let mut events = Events::open(4096).unwrap();
    for _ in 0..3 {
        let (dropped, mut kept) = (events.dropped(), 0);
        for _ in 0..20 {
            Command::new("/bin/true").status().unwrap();
        }
        events.drain(|_| kept += 1);
        let dropped = events.dropped() - dropped;
        assert!(
            kept > 0 && dropped > 0 && kept + dropped >= 60,
            "{kept} and {dropped}"
        );
    }
}

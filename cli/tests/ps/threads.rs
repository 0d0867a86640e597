//! The threads that are listed, and throng's own threads.

use std::process::Command;

use throng_testkit::{Launch, Shape};

use crate::sandbox::{LARGE, Reader, Run, Sandbox, command, numbers, rows};

on_both_readers!(
    threads_come_in_order_of_creation_after_pids_wrap,
    a_blocked_thread_shows_under_its_sleeping_leader,
    thread_names_are_cut_at_fifteen_bytes,
    throngs_own_threads_are_never_listed,
    a_host_out_of_pids_is_still_listed,
);

fn threads_come_in_order_of_creation_after_pids_wrap(sandbox: &Sandbox) {
    let pid = sandbox.fixtures(&["wrapped"]).pid("wrapped");
    let created = [pid, pid + 10, pid - 20, pid + 5, pid - 1430];
    assert_eq!(
        numbers(&sandbox.ps(&format!("-L -o tid= -p {pid}")).listing()),
        created
    );
    let all = numbers(&sandbox.ps("-eL -o tid=").listing());
    assert!(
        all.windows(created.len()).any(|run| run == created),
        "{all:?}"
    );
}

fn a_blocked_thread_shows_under_its_sleeping_leader(sandbox: &Sandbox) {
    let pid = sandbox.fixtures(&["blocked"]).pid("blocked");
    let listing = sandbox.ps(&format!("-L -o s=,comm= -p {pid}")).listing();
    assert_eq!(listing, "S blocked\nD in-state-d\n");
}

fn thread_names_are_cut_at_fifteen_bytes(sandbox: &Sandbox) {
    let pid = sandbox.fixtures(&["threads"]).pid("threads");
    let names = rows(&sandbox.ps(&format!("-L -o comm= -p {pid}")).listing());
    assert_eq!(
        names[1..4],
        ["pool-9-thread-1", "pool-12-thread-", "io-7c9e6679-742"]
    );
}

fn throngs_own_threads_are_never_listed(sandbox: &Sandbox) {
    for shape in [
        Shape {
            processes: 1,
            threads: 2000,
        },
        LARGE,
    ] {
        sandbox.with_crowd(shape, |_| {
            for arguments in [
                "-eL -o pid=,nlwp=,stat=",
                "-eL -o pid=,nlwp=,stat=,args=",
                "-e -o pid=,nlwp=,stat=,args=",
            ] {
                sandbox.namespace.set_next_pid(9000).unwrap();
                let mut own = rows(&sandbox.ps(arguments).new_session().listing());
                own.retain(|row| row.starts_with("9000 "));
                let state: Vec<_> = own.iter().flat_map(|row| row.split(' ').take(3)).collect();
                assert_eq!(state, ["9000", "1", "Rs"], "ps {arguments}");
            }
        });
    }
}

fn a_host_out_of_pids_is_still_listed(sandbox: &Sandbox) {
    assert_lists_without_threads(sandbox, |command| command.out_of_pids());
}

#[test]
fn a_user_at_their_task_limit_can_still_list() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        assert_lists_without_threads(sandbox, |command| command.unprivileged().task_limit(1));
    });
}

/// Checks that `ps` lists a whole crowd although `restrict` keeps it from starting any thread.
fn assert_lists_without_threads(sandbox: &Sandbox, restrict: fn(&mut Command) -> &mut Command) {
    let mut shell = command("/bin/sh", Reader::Automatic);
    let forked = restrict(shell.args(["-c", "(:); :"])).output().unwrap();
    assert!(
        !forked.status.success(),
        "the restriction lets a shell fork"
    );

    sandbox.with_crowd(LARGE, |_| {
        for (arguments, expected) in [("-eLf", LARGE.tasks()), ("aux", LARGE.processes)] {
            let listing = restrict(&mut sandbox.ps(arguments)).listing();
            let members = listing.lines().filter(|row| row.contains("testproc crowd"));
            assert_eq!(members.count(), expected as usize, "ps {arguments}");
        }
    });
}

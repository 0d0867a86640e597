//! Threads: those listed, and throng's own.

use std::process::Command;

use throng_testkit::{Launch, Shape};

use crate::stage::{LARGE, Reader, Run, Stage, command, numbers, rows};

on_both_readers!(
    threads_come_in_order_of_birth_after_pids_wrap,
    a_blocked_thread_shows_under_its_sleeping_leader,
    thread_names_are_cut_at_fifteen_bytes,
    throngs_own_threads_are_never_listed,
    a_host_out_of_pids_is_still_listed,
);

fn threads_come_in_order_of_birth_after_pids_wrap(stage: &Stage) {
    let pid = stage.zoo(&["wrapped"]).pid("wrapped");
    let born = [pid, pid + 10, pid - 20, pid + 5, pid - 1430];
    assert_eq!(
        numbers(&stage.ps(&format!("-L -o tid= -p {pid}")).listing()),
        born
    );
    let all = numbers(&stage.ps("-eL -o tid=").listing());
    assert!(all.windows(born.len()).any(|run| run == born), "{all:?}");
}

fn a_blocked_thread_shows_under_its_sleeping_leader(stage: &Stage) {
    let pid = stage.zoo(&["blocked"]).pid("blocked");
    let listing = stage.ps(&format!("-L -o s=,comm= -p {pid}")).listing();
    assert_eq!(listing, "S blocked\nD in-state-d\n");
}

fn thread_names_are_cut_at_fifteen_bytes(stage: &Stage) {
    let pid = stage.zoo(&["threads"]).pid("threads");
    let names = rows(&stage.ps(&format!("-L -o comm= -p {pid}")).listing());
    assert_eq!(
        names[1..4],
        ["pool-9-thread-1", "pool-12-thread-", "io-7c9e6679-742"]
    );
}

fn throngs_own_threads_are_never_listed(stage: &Stage) {
    for shape in [
        Shape {
            processes: 1,
            threads: 2000,
        },
        LARGE,
    ] {
        stage.with_crowd(shape, |_| {
            for arguments in [
                "-eL -o pid=,nlwp=,stat=",
                "-eL -o pid=,nlwp=,stat=,args=",
                "-e -o pid=,nlwp=,stat=,args=",
            ] {
                stage.namespace.set_next_pid(9000).unwrap();
                let mut own = rows(&stage.ps(arguments).new_session().listing());
                own.retain(|row| row.starts_with("9000 "));
                let state: Vec<_> = own.iter().flat_map(|row| row.split(' ').take(3)).collect();
                assert_eq!(state, ["9000", "1", "Rs"], "ps {arguments}");
            }
        });
    }
}

fn a_host_out_of_pids_is_still_listed(stage: &Stage) {
    assert_lists_without_threads(stage, |command| command.out_of_pids());
}

#[test]
fn a_user_at_their_task_limit_can_still_list() {
    Stage::run(Reader::Automatic, |stage| {
        assert_lists_without_threads(stage, |command| command.by_visitor().task_limit(1));
    });
}

fn assert_lists_without_threads(stage: &Stage, restrict: fn(&mut Command) -> &mut Command) {
    let mut shell = command("/bin/sh", Reader::Automatic);
    let forked = restrict(shell.args(["-c", "(:); :"])).output().unwrap();
    assert!(
        !forked.status.success(),
        "the restriction lets a shell fork"
    );

    stage.with_crowd(LARGE, |_| {
        for (arguments, expected) in [("-eLf", LARGE.tasks()), ("aux", LARGE.processes)] {
            let listing = restrict(&mut stage.ps(arguments)).listing();
            let members = listing.lines().filter(|row| row.contains("actor crowd"));
            assert_eq!(members.count(), expected as usize, "ps {arguments}");
        }
    });
}

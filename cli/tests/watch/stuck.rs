//! `throng stuck`, on threads that really are in state D.

use std::os::unix::process::CommandExt;

use throng_testkit::{Call, Need, Stuck, VISITOR, require};

use crate::objects;
use crate::stage::{Reader, Run, Stage, listing_in, rows};

on_both_readers!(
    threads_in_vfork_are_one_group_with_their_stack,
    a_thread_that_leaves_d_between_the_samples_is_not_listed,
    it_takes_no_memory_lock,
);

fn threads_in_vfork_are_one_group_with_their_stack(stage: &Stage) {
    assert_eq!(
        stage.line("stuck").listing(),
        "No thread stays in state D.\n"
    );
    stage.zoo(&["vfork", "blocked", "stopped", "zombie"]);
    let found = objects(&stage.line("stuck --json -d0.05").listing());
    let names: Vec<_> = found
        .iter()
        .map(|thread| [&thread["process"], &thread["thread"]])
        .collect();
    assert_eq!(names, [["vfork", "vfork"], ["blocked", "in-state-d"]]);
    for thread in &found {
        assert!(
            thread["group"] == 0 && thread["syscall"] == "clone" && thread["ran"] == false,
            "{thread}"
        );
        assert!(
            thread["stack"].to_string().contains("clone") && thread["cgroup"].is_string(),
            "{thread}"
        );
    }
    let text = stage.line("stuck -d0.05").listing();
    assert!(
        text.starts_with("2 threads in state D") && text.contains("\n    from "),
        "{text}"
    );
    assert!(
        rows(&text)
            .iter()
            .any(|row| row.starts_with("1100 1101 blocked in-state-d clone no /")),
        "{text}"
    );
}

fn a_thread_that_leaves_d_between_the_samples_is_not_listed(stage: &Stage) {
    stage.zoo(&["vfork", "blocked"]);
    let (mut stuck, mut is_freed) = (stage.line("stuck --json -d0.2"), false);
    // That file is the last that a scan reads.
    let output = stage.namespace.trace(&mut stuck, |call| {
        if call == Call::Open(Some("/proc/meminfo".into()))
            && !std::mem::replace(&mut is_freed, true)
        {
            stage.line("pkill -9 -P 1000").listing();
        }
    });
    let found = objects(&listing_in(&stuck, &output.unwrap()));
    assert_eq!(
        found
            .iter()
            .map(|thread| &thread["tid"])
            .collect::<Vec<_>>(),
        [1101]
    );
}

fn it_takes_no_memory_lock(stage: &Stage) {
    require!(Need::File("/dev/fuse"));
    let pid = Stuck::start(stage.namespace).unwrap().pid();
    // Had a read blocked, there would be a warning.
    let found = objects(&stage.line("stuck --json -d0.05").listing());
    assert!(found.iter().any(|thread| thread["pid"] == pid), "{found:?}");
}

#[test]
fn without_privilege_threads_are_grouped_by_wait_channel() {
    Stage::run(Reader::Proc, |stage| {
        stage.zoo(&["vfork"]);
        // `vfork` suspends the parent while its child waits to open a FIFO.
        let fifo = stage.namespace.scratch().join("fifo");
        rustix::fs::mkfifoat(
            rustix::fs::CWD,
            &fifo,
            rustix::fs::Mode::from_raw_mode(0o444),
        )
        .unwrap();
        let script = format!(
            "import os; os.posix_spawn('/bin/true', ['true'], {{}}, file_actions=[(os.POSIX_SPAWN_OPEN, 5, {fifo:?}, 0, 0)])"
        );
        require!(Need::File("/usr/bin/python3"));
        let mut own = std::process::Command::new("/usr/bin/python3")
            .args(["-c", &script])
            .uid(VISITOR)
            .gid(VISITOR)
            .spawn()
            .unwrap();
        let is_both = |text: &String| text.starts_with("2 threads");
        let text = (0..200)
            .map(|_| stage.line("stuck -d0.05").by_visitor().listing())
            .find(is_both)
            .unwrap();
        assert!(
            text.contains("1 thread in a place that is hidden from you"),
            "{text}"
        );
        assert!(
            text.contains("1 thread in kernel_clone")
                || text.contains("1 thread in wait_for_vfork_done"),
            "{text}"
        );
        assert!(
            text.contains("takes root") && !text.contains("    from "),
            "{text}"
        );
        own.kill().unwrap();
        own.wait().unwrap();
    });
}

#[test]
fn hidden_processes_get_no_all_clear() {
    Stage::run(Reader::Proc, |stage| {
        stage.namespace.remount_proc("hidepid=2").unwrap();
        assert!(
            stage
                .line("stuck")
                .by_visitor()
                .listing()
                .contains("processes are hidden")
        );
    });
}

//! `throng stuck`, on threads that really are in state D.

use std::os::unix::process::CommandExt;

use throng_testkit::{Call, Cgroup, Need, Stuck, USER_ID, Workload, require, skip};

use crate::objects;
use crate::sandbox::{Reader, Run, Sandbox, listing_of, rows};

on_both_readers!(
    threads_in_vfork_are_one_group_with_their_stack,
    a_thread_that_leaves_d_between_the_samples_is_not_listed,
    it_takes_no_mmap_lock,
    a_stack_from_a_later_sleep_is_not_shown,
);

fn threads_in_vfork_are_one_group_with_their_stack(sandbox: &Sandbox) {
    assert_eq!(
        sandbox.line("stuck").listing(),
        "No thread stays in state D.\n"
    );
    sandbox.fixtures(&["vfork", "blocked", "stopped", "zombie"]);
    let found = objects(&sandbox.line("stuck --json -d0.05").listing());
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
    let text = sandbox.line("stuck -d0.05").listing();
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

fn a_thread_that_leaves_d_between_the_samples_is_not_listed(sandbox: &Sandbox) {
    sandbox.fixtures(&["vfork", "blocked"]);
    let (mut stuck, mut is_unblocked) = (sandbox.line("stuck --json -d0.2"), false);
    // A scan reads `meminfo` last, so its first open is the end of the first sample.
    let output = sandbox.namespace.trace(&mut stuck, |call| {
        if call == Call::Open(Some("/proc/meminfo".into()))
            && !std::mem::replace(&mut is_unblocked, true)
        {
            sandbox.line("pkill -9 -P 1000").listing();
        }
    });
    let found = objects(&listing_of(&stuck, &output.unwrap()));
    assert_eq!(
        found
            .iter()
            .map(|thread| &thread["tid"])
            .collect::<Vec<_>>(),
        [1101]
    );
}

fn it_takes_no_mmap_lock(sandbox: &Sandbox) {
    require!(Need::File("/dev/fuse"));
    let pid = Stuck::start(sandbox.namespace).unwrap().pid();
    // Had a read blocked, there would be a warning.
    let found = objects(&sandbox.line("stuck --json -d0.05").listing());
    assert!(found.iter().any(|thread| thread["pid"] == pid), "{found:?}");
}

#[test]
fn without_privilege_threads_are_grouped_by_wait_channel() {
    Sandbox::run(Reader::Proc, |sandbox| {
        sandbox.fixtures(&["vfork"]);
        // `vfork` suspends the parent while its child waits to open a FIFO.
        let fifo = sandbox.namespace.scratch().join("fifo");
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
            .uid(USER_ID)
            .gid(USER_ID)
            .spawn()
            .unwrap();
        let is_both = |text: &String| text.starts_with("2 threads");
        let text = (0..200)
            .map(|_| sandbox.line("stuck -d0.05").unprivileged().listing())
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
fn it_says_when_processes_are_hidden() {
    Sandbox::run(Reader::Proc, |sandbox| {
        sandbox.namespace.remount_proc("hidepid=2").unwrap();
        assert!(
            sandbox
                .line("stuck")
                .unprivileged()
                .listing()
                .contains("processes are hidden")
        );
    });
}

fn a_stack_from_a_later_sleep_is_not_shown(sandbox: &Sandbox) {
    sandbox.fixtures(&["vfork"]);
    let (mut stuck, mut is_unblocked) = (sandbox.line("stuck --json -d0.05"), false);
    // The thread is in state D in both samples, and moves on just before its stack is read.
    let output = sandbox.namespace.trace(&mut stuck, |call| {
        if matches!(call, Call::Open(Some(path)) if path.ends_with("stack"))
            && !std::mem::replace(&mut is_unblocked, true)
        {
            sandbox.line("pkill -9 -P 1000").listing();
            while sandbox.ps("-o s= -p 1000").listing() != "S\n" {}
        }
    });
    assert!(is_unblocked);
    assert_eq!(listing_of(&stuck, &output.unwrap()), "");
}

#[test]
fn a_frozen_cgroup_of_either_version_is_named() {
    Sandbox::run(Reader::Proc, |sandbox| {
        let name = format!("throng-test-frozen-{}", std::process::id());
        let versions = [
            ("freezer", "freezer.state", "FROZEN", "THAWED"),
            ("", "cgroup.freeze", "1", "0"),
        ];
        let mut has_run = false;
        for (controller, file, freeze, thaw) in versions {
            let made = Cgroup::make_for(controller, &name);
            let Some(outer) = made.filter(|cgroup| cgroup.0.join(file).exists()) else {
                continue;
            };
            let inner = Cgroup::make_for(controller, &format!("{name}/inner")).unwrap();
            let process = Workload::start(sandbox.namespace, "catch", |_| {}).unwrap();
            inner.add(process.outer_pid());
            outer.set([(file, freeze)]);
            let saved = sandbox.namespace.scratch().join("saved");
            let is_frozen =
                |text: &String| text.contains(&format!("{name} is frozen, with 1 thread."));
            let text = (0..200)
                .map(|_| sandbox.line("stuck -d0.01").listing())
                .find(is_frozen);
            let json = sandbox.line("stuck -d0.01 --json").listing();
            sandbox.line("snapshot -d0.01 -o").arg(&saved).listing();
            outer.set([(file, thaw)]);

            let (text, pid) = (text.unwrap(), process.pid());
            let remedy = format!("write {thaw} to {}\n", outer.0.join(file).display());
            assert!(
                text.contains(&remedy) && rows(&text).contains(&format!("{pid} 1 catcher")),
                "{text}"
            );
            let [thread] = &objects(&json)[..] else {
                panic!("{json}")
            };
            assert!(thread["tid"] == pid && thread["frozen"].as_str().unwrap().ends_with(&name));
            assert!(is_frozen(
                &sandbox.line("stuck --from").arg(&saved).listing()
            ));
            assert!(!is_frozen(&sandbox.line("stuck -d0.01").listing()));
            process.reap().unwrap();
            has_run = true;
        }
        if !has_run {
            skip("needs to make a cgroup that can be frozen");
        }
    });
}

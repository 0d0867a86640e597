//! `throng run` itself: exit statuses, signals, and when a namespace is created and removed.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::{chown, symlink};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;

use throng_testkit::{Need, require};

use crate::test_dir::*;

#[test]
fn the_status_is_the_commands_in_either_kind_of_namespace() {
    let dir = TestDir::new();
    for option in ["--", "--namespace=ipc"] {
        let status = |script| {
            dir.throng(&["run", option, "sh", "-c", script])
                .status()
                .unwrap()
        };
        assert_eq!(status("exit 42").code(), Some(42));
        assert_eq!(status("kill -USR1 $$").signal(), Some(libc::SIGUSR1));
        assert_eq!(
            succeed(&mut dir.throng(&["run", option, "echo", "--strict", "-h"])),
            "--strict -h\n"
        );
        fail(
            &mut dir.throng(&["run", option, "nonesuch"]),
            127,
            "not on PATH",
        );
        fail(
            &mut dir.throng(&["run", option, "./nonesuch"]),
            127,
            "No such file",
        );
        fail(
            &mut dir.throng(&["run", option, "/etc/passwd"]),
            126,
            "Permission denied",
        );
    }
    fail(&mut dir.throng(&["run"]), 125, "<COMMAND>");
    fail(
        &mut dir.throng(&["run", "--nonesuch", "true"]),
        125,
        "--nonesuch",
    );
    fail(
        &mut dir.throng(&["run", "--namespace=/etc/passwd", "true"]),
        125,
        "/etc/passwd",
    );
    assert_eq!(dir.private_namespaces(), 0);
}

#[test]
fn signals_are_passed_on() {
    let dir = TestDir::new();
    let script =
        "trap 'echo hup' HUP; trap 'exit 9' TERM; echo ready; while :; do sleep 0.01; done";
    let mut run = dir
        .throng(&["run", "sh", "-c", script])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(run.stdout.take().unwrap()).lines();
    for (line, signal) in [("ready", libc::SIGHUP), ("hup", libc::SIGTERM)] {
        assert_eq!(lines.next().unwrap().unwrap(), line);
        // SAFETY: `kill` takes no pointer, and the process is not reaped yet.
        unsafe { libc::kill(run.id() as i32, signal) };
    }
    assert_eq!(
        (run.wait().unwrap().code(), dir.private_namespaces()),
        (Some(9), 0)
    );
}

#[test]
fn a_signal_for_the_group_arrives_once() {
    let dir = TestDir::new();
    let mut run = dir
        .shell("exec $throng run $scenario count_signals")
        .process_group(0)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (pid, mut lines) = (
        run.id() as i32,
        BufReader::new(run.stdout.take().unwrap()).lines(),
    );
    lines.next();
    for (target, offset) in [(-pid, 0), (pid, 0), (-pid, 0), (pid, 1)] {
        // SAFETY: `kill` takes no pointer, and the process is not reaped yet.
        unsafe { libc::kill(target, libc::SIGRTMIN() + offset) };
    }
    assert_eq!(lines.next().unwrap().unwrap(), "3");
    assert!(run.wait().unwrap().success());
}

#[test]
fn run_stops_when_the_command_does_and_killing_it_kills_the_command() {
    let script = "set -m +e; $throng run sh -c 'kill -TSTP $$; echo continued'; echo stopped $?; kill -CONT %1; wait -f %1
        $throng run sh -c 'kill -KILL $PPID; sleep 1; echo survived' | cat";
    assert_eq!(
        succeed(&mut TestDir::new().shell(script)),
        "stopped 148\ncontinued\n"
    );
}

#[test]
fn the_command_inherits_ignored_signals_and_other_preloads() {
    let dir = TestDir::new();
    for traps in ["", "trap '' PIPE CHLD HUP;"] {
        let [native, private, shared] =
            ["", "$throng run", "$throng run --namespace=ipc"].map(|run| {
                succeed(&mut dir.shell(&format!("{traps} exec {run} $scenario show_signals")))
            });
        assert_eq!([&private, &shared], [&native; 2]);
    }
    let preloads =
        succeed(&mut dir.shell("LD_PRELOAD=libm.so.6 $throng run $throng run printenv LD_PRELOAD"));
    assert!(
        preloads.starts_with("libm.so.6:/") && preloads.matches(':').count() == 1,
        "{preloads}"
    );
}

#[test]
fn a_private_namespace_is_private_and_a_named_one_lasts() {
    let dir = TestDir::new();
    let script = "$throng run sh -c '$scenario make_the_set; $scenario print_the_value; $throng run $scenario print_the_value'
        $throng run $scenario print_the_value
        $throng run --namespace 'a b:c' $scenario make_the_set
        $throng run --namespace 'a b:c' sh -c 'cd /; $scenario print_the_value'";
    assert_eq!(succeed(&mut dir.shell(script)), "7\nENOENT\nENOENT\n7\n");
    assert_eq!(dir.private_namespaces(), 0);
}

#[test]
fn a_descendant_keeps_the_namespace_until_it_ends() {
    for _ in 0..10 {
        let dir = TestDir::new();
        let mut command = dir.throng(&[
            "run",
            "sh",
            "-c",
            "$scenario make_the_set; exec $scenario leave_a_daemon",
        ]);
        let mut run = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (mut input, mut output) = (run.stdin.take().unwrap(), String::new());
        assert!(run.wait().unwrap().success());
        succeed(&mut dir.throng(&["run", "true"]));
        assert_eq!(dir.private_namespaces(), 1);
        input.write_all(b"\n").unwrap();
        run.stdout.unwrap().read_to_string(&mut output).unwrap();
        assert_eq!(output, "7\n");
        wait_until(|| {
            succeed(&mut dir.throng(&["run", "true"])).is_empty() && dir.private_namespaces() == 0
        });
    }
}

#[test]
fn a_descendant_without_the_library_counts_as_a_user() {
    let dir = TestDir::new();
    let script = "$scenario make_the_set; exec 3<&0; back=\"LD_PRELOAD=$LD_PRELOAD THRONG_NAMESPACE=$THRONG_NAMESPACE\"
        THRONG_LEAVE=1 sh -c \"echo; read line <&3; $back $scenario print_the_value\" &";
    let mut run = dir
        .throng(&["run", "sh", "-c", script])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (input, mut lines) = (
        run.stdin.take(),
        BufReader::new(run.stdout.take().unwrap()).lines(),
    );
    assert!(run.wait().unwrap().success() && lines.next().is_some());
    succeed(&mut dir.throng(&["run", "true"]));
    drop(input);
    assert_eq!(lines.next().unwrap().unwrap(), "7");
}

#[test]
fn the_namespace_of_a_killed_run_is_removed() {
    let dir = TestDir::new();
    let mut run = dir.throng(&["run", "sh", "-c", "kill -KILL $PPID"]);
    assert_eq!(run.status().unwrap().signal(), Some(libc::SIGKILL));
    wait_until(|| dir.private_namespaces() == 0);
}

#[test]
fn a_home_directory_that_another_user_could_control_is_refused() {
    let dir = TestDir::new();
    let refused = |cause| fail(&mut dir.throng(&["run", "true"]), 125, cause);
    symlink(dir.path(""), dir.per_user_dir()).unwrap();
    refused("is not a directory");
    fs::remove_file(dir.per_user_dir()).unwrap();
    fs::create_dir(dir.per_user_dir()).unwrap();
    set_mode(dir.per_user_dir(), 0o777);
    refused("can be written by others");
    require!(Need::Root);
    set_mode(dir.per_user_dir(), 0o711);
    chown(dir.per_user_dir(), Some(1000), None).unwrap();
    refused("belongs to user 1000");
    assert_eq!(fs::read_dir(dir.per_user_dir()).unwrap().count(), 0);
}

#[test]
fn a_damaged_library_is_replaced_and_a_bad_place_for_it_is_explained() {
    let dir = TestDir::new();
    let library = succeed(&mut dir.throng(&["run", "printenv", "LD_PRELOAD"]));
    set_mode(library.trim(), 0o644);
    fs::write(library.trim(), "damage").unwrap();
    assert_eq!(
        succeed(&mut dir.shell("$throng run $scenario print_the_value")),
        "ENOENT\n"
    );
    fs::create_dir(dir.path("a b")).unwrap();
    fail(
        dir.throng(&["run", "true"]).env("THRONG_TMPDIR", "a b"),
        125,
        "no space",
    );
}

#[test]
fn the_directorys_permissions_say_who_may_join() {
    require!(Need::Root);
    let dir = TestDir::new();
    succeed(&mut dir.shell("cp $throng $scenario .; chmod 1777 .; mkdir -m 770 ipc; chgrp 1000 ipc; chmod g+s ipc; ./throng run --namespace=ipc ./scenario make_the_set"));
    let as_user = |id| {
        let mut command = dir.command("./throng");
        without_kernel_ipc(
            command
                .args(["run", "--namespace=ipc", "./scenario", "print_the_value"])
                .uid(id)
                .gid(id),
        );
        command
    };
    assert_eq!(succeed(&mut as_user(1000)), "7\n");
    fail(&mut as_user(1001), 125, "Permission denied");
}

#[test]
fn strict_keeps_an_escaped_descendant_from_the_kernel() {
    require!(Need::Root);
    let dir = TestDir::new();
    let script = "$scenario make_the_set
        for option in -- --strict; do $throng run $option sh -c '$scenario print_the_value; THRONG_LEAVE=1 $scenario print_the_value'; done";
    assert_eq!(
        succeed(with_private_kernel_ipc(
            dir.command("sh").args(["-ec", script])
        )),
        "ENOENT\n7\nENOENT\nENOSYS\n"
    );
}

#[test]
fn a_program_that_has_lost_its_namespace_is_told_why() {
    let dir = TestDir::new();
    let said = succeed(
        &mut dir.shell("$throng run env THRONG_NAMESPACE=relative $scenario print_the_value 2>&1"),
    );
    assert!(
        said.contains("THRONG_NAMESPACE does not name") && said.ends_with("ENOSYS\n"),
        "{said}"
    );
}

//! How the file is written, on a healthy host and on one with stuck or exiting processes.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Command;

use throng_testkit::{CrowdLock, Launch, Need, Stuck, VirtualTerminal, require, start_churn};

use crate::sandbox::{Reader, Run, Sandbox, text};
use crate::{objects, take};

on_both_readers!(
    a_stuck_process_is_saved_without_its_arguments,
    files_taken_during_churn_load,
    it_works_when_no_thread_can_start
);

/// A shell script that runs in a directory of its own, with `throng` on its path.
fn script(sandbox: &Sandbox, script: &str) -> Command {
    let directory = sandbox.namespace.scratch().join("out");
    let _ = fs::create_dir(&directory);
    let mut shell = crate::sandbox::command("/bin/sh", sandbox.reader);
    shell.env(
        "PATH",
        format!("{}:/usr/bin:/bin", sandbox.namespace.scratch().display()),
    );
    shell.current_dir(directory).args(["-c", script]);
    shell
}

/// As under `nsenter --mount --wd`, the directory's absolute path leads somewhere else.
#[test]
fn a_relative_path_is_within_a_working_directory_that_a_mount_has_covered() {
    Sandbox::run(Reader::Proc, |sandbox| {
        let lines = r#"set -e; echo old >target; ln -s target middle; ln -s middle link
            mount -t tmpfs cover "$PWD"
            throng snapshot -o new; throng snapshot -o link
            ls -AF; ls -A "$PWD"; head -qc 17 new target"#;
        assert_eq!(
            script(sandbox, lines).listing(),
            "link@\nmiddle@\nnew\ntarget\n".to_owned() + &r#"{"type":"header","#.repeat(2)
        );
    });
}

#[test]
fn a_file_is_private_and_appears_whole_or_not_at_all() {
    Sandbox::run(Reader::Proc, |sandbox| {
        let run = |line| script(sandbox, line);
        assert_eq!(run("echo old >a; chmod 666 a; ln a b; umask 777; throng snapshot -o a; stat -c %a a; cat b").listing(), "600\nold\n");
        let message = run("ulimit -f 1; throng snapshot -o b").error_line();
        assert!(
            message.contains("cannot write \"b\": File too large"),
            "{message}"
        );
        assert_eq!(run("cat b; ls -A").listing(), "old\na\nb\n");
        for (line, cause) in [
            ("-o none/a", "No such file"),
            ("-o .", "Is a directory"),
            ("-o /dev/full", "No space"),
            ("-o a/", "Not a directory"),
        ] {
            assert!(
                script(sandbox, &format!("throng snapshot {line}"))
                    .error_line()
                    .contains(cause),
                "{line}"
            );
        }
    });
}

#[test]
fn output_can_go_to_a_symlink_a_pipe_a_gz_file_or_a_default_name() {
    Sandbox::run(Reader::Proc, |sandbox| {
        let directory = sandbox.namespace.scratch();
        fs::write(directory.join("target"), "old").unwrap();
        symlink("target", directory.join("link")).unwrap();
        sandbox
            .line("snapshot -o")
            .arg(directory.join("link"))
            .listing();
        assert!(
            directory.join("link").is_symlink()
                && fs::metadata(directory.join("target")).unwrap().mode() == 0o100_600
        );
        for line in [
            "throng snapshot | throng ps -o pid= -p 1 --from -",
            "throng snapshot -o /dev/stdout | throng ps -o pid= -p 1 --from /dev/stdin",
            "echo 1 >log; throng snapshot -o /dev/stdout >>log; throng snapshot -o /dev/fd/3 3>>log; head -1 log",
            "throng snapshot -o a.gz; gzip -dc a.gz | throng ps -o pid= -p 1 --from -",
        ] {
            assert_eq!(script(sandbox, line).listing().trim(), "1", "{line}");
        }
        let mut terminal = VirtualTerminal::open(
            script(
                sandbox,
                "throng snapshot; throng snapshot; ls throng-*.jsonl | wc -l",
            ),
            80,
            24,
        )
        .unwrap();
        assert!(terminal.end().success());
        assert!(
            terminal.text().contains("saved \"throng-2") && terminal.text().trim().ends_with("\n2"),
            "{}",
            terminal.text()
        );
    });
}

#[test]
fn no_environment_is_saved_and_no_args_leaves_out_command_lines() {
    Sandbox::run(Reader::Proc, |sandbox| {
        let mut sleeper = sandbox.namespace.spawn_sleeping(
            Command::new("/bin/sleep")
                .arg("777")
                .env("TOKEN", "hush-hush"),
        );
        let whole = fs::read_to_string(take(sandbox, "--full")).unwrap();
        assert!(whole.contains(r#""args":["/bin/sleep","777"]"#) && !whole.contains("hush"));
        let again = sandbox
            .line("snapshot --no-args --from")
            .arg(take(sandbox, ""))
            .listing();
        for saved in [
            again,
            fs::read_to_string(take(sandbox, "--no-args")).unwrap(),
        ] {
            assert!(
                saved.contains(r#""comm":"sleep""#)
                    && !saved.contains(r#""args"#)
                    && !saved.contains("\"777\"")
            );
        }
        sleeper.kill().and_then(|()| sleeper.wait()).unwrap();
    });
}

fn a_stuck_process_is_saved_without_its_arguments(sandbox: &Sandbox) {
    require!(Need::File("/dev/fuse"));
    let (pid, file) = (
        Stuck::start(sandbox.namespace).unwrap().pid(),
        sandbox.namespace.scratch().join("file"),
    );
    let taken = sandbox.line("snapshot -o").arg(&file).output().unwrap();
    let shown = sandbox
        .ps(&format!("-o args= -p {pid} --from"))
        .arg(&file)
        .output()
        .unwrap();
    for output in [&taken, &shown] {
        assert!(
            output.status.success()
                && text(&output.stderr).contains(&format!("process {pid} is stuck")),
            "{output:?}"
        );
    }
    assert_eq!(text(&shown.stdout), "[stuck]\n");
    assert!(
        objects(&sandbox.line("stuck --json --from").arg(&file).listing())
            .iter()
            .any(|thread| thread["pid"] == pid)
    );
}

fn files_taken_during_churn_load(sandbox: &Sandbox) {
    let mut lock = CrowdLock::acquire().unwrap();
    start_churn(sandbox.namespace, &mut lock).unwrap();
    for _ in 0..5 {
        let count = sandbox
            .line("pgrep -cw churn --from")
            .arg(take(sandbox, "-d0"))
            .listing();
        assert!(count.trim().parse::<u32>().unwrap() >= 300, "{count}");
    }
}

fn it_works_when_no_thread_can_start(sandbox: &Sandbox) {
    sandbox.fixtures(&["threads", "vfork"]);
    let file = sandbox.namespace.scratch().join("file");
    sandbox
        .line("snapshot -d0 -o")
        .arg(&file)
        .out_of_pids()
        .listing();
    assert!(
        sandbox
            .line("stuck --from")
            .arg(&file)
            .out_of_pids()
            .listing()
            .starts_with("1 thread in state D")
    );
}

//! How the file is written, on a well host and a troubled one.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Command;

use throng_testkit::{CrowdLock, Launch, Need, Stuck, VirtualTerminal, require, start_churn};

use crate::stage::{Reader, Run, Stage, text};
use crate::{objects, take};

on_both_readers!(
    a_stuck_process_is_saved_without_its_arguments,
    files_taken_during_churn_load,
    no_thread_is_needed
);

/// A program in a directory of its own, with `throng` on its path.
fn script(stage: &Stage, script: &str) -> Command {
    let directory = stage.namespace.scratch().join("out");
    let _ = fs::create_dir(&directory);
    let mut shell = crate::stage::command("/bin/sh", stage.reader);
    shell.env(
        "PATH",
        format!("{}:/usr/bin:/bin", stage.namespace.scratch().display()),
    );
    shell.current_dir(directory).args(["-c", script]);
    shell
}

#[test]
fn a_file_is_private_and_appears_whole_or_not_at_all() {
    Stage::run(Reader::Proc, |stage| {
        let run = |line| script(stage, line);
        assert_eq!(run("echo old >a; chmod 666 a; ln a b; umask 777; throng snapshot -o a; stat -c %a a; cat b").listing(), "600\nold\n");
        let said = run("ulimit -f 1; throng snapshot -o b").complaint();
        assert!(
            said.contains("cannot write \"b\": File too large"),
            "{said}"
        );
        assert_eq!(run("cat b; ls -A").listing(), "old\na\nb\n");
        for (line, cause) in [
            ("-o none/a", "No such file"),
            ("-o .", "Is a directory"),
            ("-o /dev/full", "No space"),
            ("-o a/", "Not a directory"),
        ] {
            assert!(
                script(stage, &format!("throng snapshot {line}"))
                    .complaint()
                    .contains(cause),
                "{line}"
            );
        }
    });
}

#[test]
fn links_pipes_and_packed_names_do_what_they_should() {
    Stage::run(Reader::Proc, |stage| {
        let directory = stage.namespace.scratch();
        fs::write(directory.join("target"), "old").unwrap();
        symlink("target", directory.join("link")).unwrap();
        stage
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
            assert_eq!(script(stage, line).listing().trim(), "1", "{line}");
        }
        let mut window = VirtualTerminal::open(
            script(
                stage,
                "throng snapshot; throng snapshot; ls throng-*.jsonl | wc -l",
            ),
            80,
            24,
        )
        .unwrap();
        assert!(window.end().success());
        assert!(
            window.text().contains("saved \"throng-2") && window.text().trim().ends_with("\n2"),
            "{}",
            window.text()
        );
    });
}

#[test]
fn no_environment_is_saved_and_no_args_leaves_out_command_lines() {
    Stage::run(Reader::Proc, |stage| {
        let mut keeper = Command::new("/bin/sleep")
            .arg("777")
            .env("TOKEN", "hush-hush")
            .spawn()
            .unwrap();
        let whole = fs::read_to_string(take(stage, "--full")).unwrap();
        assert!(whole.contains(r#""args":["/bin/sleep","777"]"#) && !whole.contains("hush"));
        let again = stage
            .line("snapshot --no-args --from")
            .arg(take(stage, ""))
            .listing();
        for saved in [again, fs::read_to_string(take(stage, "--no-args")).unwrap()] {
            assert!(
                saved.contains(r#""comm":"sleep""#)
                    && !saved.contains(r#""args"#)
                    && !saved.contains("\"777\"")
            );
        }
        keeper.kill().and_then(|()| keeper.wait()).unwrap();
    });
}

fn a_stuck_process_is_saved_without_its_arguments(stage: &Stage) {
    require!(Need::File("/dev/fuse"));
    let (pid, file) = (
        Stuck::start(stage.namespace).unwrap().pid(),
        stage.namespace.scratch().join("file"),
    );
    let taken = stage.line("snapshot -o").arg(&file).output().unwrap();
    let shown = stage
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
        objects(&stage.line("stuck --json --from").arg(&file).listing())
            .iter()
            .any(|thread| thread["pid"] == pid)
    );
}

fn files_taken_during_churn_load(stage: &Stage) {
    let mut lock = CrowdLock::acquire().unwrap();
    start_churn(stage.namespace, &mut lock).unwrap();
    for _ in 0..5 {
        let count = stage
            .line("pgrep -cw churn --from")
            .arg(take(stage, "-d0"))
            .listing();
        assert!(count.trim().parse::<u32>().unwrap() >= 300, "{count}");
    }
}

fn no_thread_is_needed(stage: &Stage) {
    stage.zoo(&["threads", "vfork"]);
    let file = stage.namespace.scratch().join("file");
    stage
        .line("snapshot -d0 -o")
        .arg(&file)
        .out_of_pids()
        .listing();
    assert!(
        stage
            .line("stuck --from")
            .arg(&file)
            .out_of_pids()
            .listing()
            .starts_with("1 thread in state D")
    );
}

//! When `pidwait` returns, and what it prints.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use throng_testkit::{Launch, Need, Procps, require};

use crate::sandbox::{Reader, Sandbox, command, text};

on_both_readers!(
    it_waits_for_every_match_though_they_outnumber_its_descriptors,
    a_process_that_reuses_a_matched_pid_is_not_waited_for,
);

/// The PID that `pidwait` is given.
const WAITER: u32 = 900;

/// Starts `count` processes named `cat`, with PIDs from `first` up. Each exits when its input is
/// closed, as `Child::wait` does.
fn cats(sandbox: &Sandbox, first: u32, count: usize) -> Vec<Child> {
    sandbox.namespace.set_next_pid(first).unwrap();
    let cat = |_| {
        sandbox
            .namespace
            .spawn_sleeping(Command::new("cat").stdin(Stdio::piped()))
    };
    (0..count).map(cat).collect()
}

/// Starts a `pidwait -c`, and returns once it has found `count` matches.
fn start(sandbox: &Sandbox, pidwait: &mut Command, count: usize) -> Child {
    sandbox.namespace.set_next_pid(WAITER).unwrap();
    let mut pidwait = pidwait.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(pidwait.stdout.take().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), count.to_string());
    pidwait
}

/// Returns once `pidwait` has turned to this process, and checks that it stays there. Also returns
/// whether it waits on a pidfd.
fn assert_waits_for(pidwait: &mut Child, pid: u32) -> bool {
    let holds = |wanted: &str| {
        let all = fs::read_dir(format!("/proc/{WAITER}/fd"))
            .into_iter()
            .flatten();
        (all.flatten()).any(|fd| fs::read_link(fd.path()).is_ok_and(|to| to == Path::new(wanted)))
    };
    loop {
        let has_turned = holds(&format!("/proc/{pid}"));
        sleep(Duration::from_millis(10));
        assert_eq!(pidwait.try_wait().unwrap(), None);
        if has_turned {
            return holds("anon_inode:[pidfd]");
        }
    }
}

fn it_waits_for_every_match_though_they_outnumber_its_descriptors(sandbox: &Sandbox) {
    for has_pidfd in [true, false] {
        let mut cats = cats(sandbox, 500, 60);
        let mut shell = command("/bin/sh", sandbox.reader);
        shell.args(["-c", r#"ulimit -n 32 && exec "$0" pidwait -c -x cat"#]);
        shell.arg(sandbox.throng().get_program());
        if !has_pidfd {
            shell.without_syscall(libc::SYS_pidfd_open);
        }
        let mut pidwait = start(sandbox, &mut shell, cats.len());
        let mut last = cats.pop().unwrap();
        cats.iter_mut().for_each(|cat| drop(cat.wait()));
        assert_eq!(assert_waits_for(&mut pidwait, 559), has_pidfd);
        // It exits, but is not reaped.
        drop(last.stdin.take());
        assert!(pidwait.wait().unwrap().success());
        last.wait().unwrap();
    }
}

fn a_process_that_reuses_a_matched_pid_is_not_waited_for(sandbox: &Sandbox) {
    let mut matched = cats(sandbox, 500, 2);
    let mut pidwait = start(sandbox, &mut sandbox.line("pidwait -c -x cat"), 2);
    assert_waits_for(&mut pidwait, 500);
    matched[1].wait().unwrap();
    let mut successor = cats(sandbox, 501, 1);
    matched[0].wait().unwrap();
    assert!(pidwait.wait().unwrap().success());
    assert!(Path::new("/proc/501").exists());
    successor[0].wait().unwrap();
}

#[test]
fn it_prints_and_exits_as_procps_does() {
    let version = Procps::V4_0_6;
    require!(Need::ProcpsVersion(version));
    Sandbox::run(Reader::Automatic, |sandbox| {
        let mut zombies = cats(sandbox, 500, 2);
        zombies.iter_mut().for_each(|cat| drop(cat.stdin.take()));
        let link = sandbox.link().with_file_name("pidwait");
        symlink("throng", &link).unwrap();
        for (line, status) in [
            ("cat", 0),
            ("-e cat", 0),
            ("-ec -x cat", 0),
            ("-e -p 501 cat", 0),
            ("-e --list-full -r Z cat", 0),
            ("-c nonesuch", 1),
            ("-e", 2),
            ("-9 cat", 2),
        ] {
            let [ours, theirs] = [&link, &version.program("pidwait")].map(|program| {
                let mut pidwait = command(program, sandbox.reader);
                let output = pidwait.args(line.split(' ')).output().unwrap();
                assert_eq!(output.status.code(), Some(status), "{pidwait:?}");
                (status != 2).then(|| text(&output.stdout))
            });
            assert_eq!(ours, theirs, "{line}");
        }
        zombies.iter_mut().for_each(|cat| drop(cat.wait()));
    });
}

//! The host's own tools, such as procps's `ps`, under `throng replay`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::fs::{CWD, FileType, Mode};
use rustix::process::{Pid, Signal, kill_process};
use throng_testkit::{Fixtures, Launch, Need, USER_ID, VirtualTerminal, require};

use crate::sample::{SAMPLE, without};
use crate::sandbox::{Reader, Run, Sandbox, command, rows, text};
use crate::{VIEWER, other_rows, take};

on_both_readers!(stock_tools_print_what_they_printed_live);

/// Options of `ps` that print no column which changes with time.
const FORMATS: &str = "-e; ax; -ej; axj; -ejH; axf; axjf; -eH; -eL; -eT; axH; axm; -em; axs; axl; axX; axZ; -eM; -eLj; -eP; -ec; \
    -u regular; -U root -j; -G regulars; -C zombie; -p 1100 -L; -N --ppid 1; -t pts/0; ax --sort=-rss,pid -o pid,rss,vsz,sz,%mem,trs,drs,size; \
    axww -o pid,user:24,ruser,suser,fuser,group,rgroup,supgrp,supgid,luid,args; -eL -o pid,tid,nlwp,stat,cls,pri,ni,rtprio,psr,wchan:24,comm; \
    -eL -o pid,tid,min_flt,maj_flt,time,lstart,pending,blocked,rchars,wops; -eo pid,exe,cgroup,oomadj,ag_id,ag_nice,pidns,mntns,netns,userns,rsz; \
    axf -o pid,ppid,pgid,sid,tpgid,tty,f,stat,cputimes,cmd; axS -o pid,bsdtime,min_flt";

/// Options whose columns do not depend on who owns `/proc/PID`.
const OWNERLESS: &str = "-e; axf -o pid,ppid,ruid,ruser,stat,args; -eL";

/// Runs `test` in a sandbox, if FUSE and procps are available.
pub fn with_fuse(test: impl FnOnce(&Sandbox) + Send) {
    require!(Need::Fuse, Need::Procps);
    Sandbox::run(Reader::Automatic, test);
}

/// Sets the mode of `/dev/fuse`, in this sandbox only. Most hosts have 0666.
pub fn set_fuse_mode(sandbox: &Sandbox, mode: u32) {
    let node = sandbox.namespace.scratch().join(format!("fuse-{mode:o}"));
    let device = rustix::fs::stat("/dev/fuse").unwrap().st_rdev;
    rustix::fs::mknodat(CWD, &node, FileType::CharacterDevice, Mode::empty(), device).unwrap();
    rustix::fs::chmod(&node, Mode::from_raw_mode(mode)).unwrap();
    rustix::mount::mount_bind(node, "/dev/fuse").unwrap();
}

/// Writes the text `file` to a file in the sandbox, and returns its path.
pub fn save_file(sandbox: &Sandbox, file: &str) -> std::path::PathBuf {
    let path = sandbox.namespace.scratch().join("saved.jsonl");
    fs::write(&path, file).unwrap();
    path
}

/// A command that runs a shell script with the snapshot `file` as its `/proc`.
fn replay(sandbox: &Sandbox, file: &Path, script: &str) -> Command {
    let mut replay = sandbox.line("replay");
    replay
        .env("PATH", "/usr/bin:/bin")
        .arg(file)
        .args(["--", "sh", "-c", script]);
    replay
}

/// The output of a shell script that sees the sandbox's real `/proc`.
fn live(sandbox: &Sandbox, script: &str) -> Vec<u8> {
    sandbox.namespace.set_next_pid(VIEWER).unwrap();
    let output = command("/bin/sh", Reader::Automatic)
        .args(["-c", &format!("exec {script}")])
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{script}: {output:?}"
    );
    output.stdout
}

/// Compares procps's `ps` under replay with the live one. `prepare` sets the user who replays, and
/// `warning` is the one warning that they must get, if any.
fn assert_ps_agrees(
    sandbox: &Sandbox,
    file: &Path,
    formats: &str,
    prepare: fn(&mut Command) -> &mut Command,
    warning: Option<&str>,
) {
    for format in formats.split("; ") {
        let script = format!("ps {format}");
        let replayed = prepare(&mut replay(sandbox, file, &script))
            .output()
            .unwrap();
        let message = text(&replayed.stderr);
        assert!(
            replayed.status.success()
                && message.lines().count() == warning.iter().count()
                && message.contains(warning.unwrap_or("")),
            "{script}: {message}"
        );
        let (replayed, live) = (
            other_rows(&replayed.stdout),
            other_rows(&live(sandbox, &script)),
        );
        assert!(live.len() > 2, "{script}");
        assert_eq!(
            replayed
                .iter()
                .zip(&live)
                .find(|(replayed, live)| replayed != live),
            None,
            "{script}"
        );
        assert_eq!(replayed.len(), live.len(), "{script}");
    }
}

fn stock_tools_print_what_they_printed_live(sandbox: &Sandbox) {
    require!(
        Need::File("/dev/fuse"),
        Need::Procps,
        Need::File("/usr/lib/python3/dist-packages/psutil")
    );
    Fixtures::start_all(sandbox.namespace).unwrap();
    let file = take(sandbox, "");
    assert_ps_agrees(sandbox, &file, FORMATS, |root| root, None);

    let inspect = format!(
        "/usr/bin/python3 {}/tests/snapshot/list_processes.py",
        env!("CARGO_MANIFEST_DIR")
    );
    for (script, header) in [
        ("pgrep -a .", 0),
        ("pgrep -lw -u regular,0", 0),
        ("top -bH -n1 -c -w200 -o PID", 6),
        (&inspect, 0),
    ] {
        let [replayed, live] = [
            replay(sandbox, &file, &format!("exec {script}"))
                .output()
                .unwrap()
                .stdout,
            live(sandbox, script),
        ]
        .map(|output| {
            let mut rows = other_rows(&output).split_off(header);
            rows.retain(|row| !row.starts_with(&format!("[{VIEWER},")));
            rows
        });
        assert!(live.len() > 50, "{script}");
        assert_eq!(
            replayed
                .iter()
                .zip(&live)
                .find(|(replayed, live)| replayed != live),
            None,
            "{script}"
        );
        assert_eq!(replayed.len(), live.len(), "{script}");
    }
}

#[test]
fn an_ordinary_user_has_exact_owners_with_subordinate_ids_and_a_warning_without() {
    require!(Need::File("/usr/bin/newuidmap"));
    with_fuse(|sandbox| {
        Fixtures::start_all(sandbox.namespace).unwrap();
        set_fuse_mode(sandbox, 0o666);
        let file = take(sandbox, "");
        for (line, formats, warning) in [
            ("", OWNERLESS, Some("owners may be wrong")),
            ("regular:200000:65536\n", FORMATS, None),
        ] {
            sandbox
                .namespace
                .cover("/etc/subuid", line)
                .and_then(|()| sandbox.namespace.cover("/etc/subgid", line))
                .unwrap();
            assert_ps_agrees(sandbox, &file, formats, Command::unprivileged, warning);
        }
    });
}

#[test]
fn user_names_and_ages_come_from_the_snapshot() {
    with_fuse(|sandbox| {
        let file = save_file(sandbox, SAMPLE);
        let line = "ps -eo pid,user:24,group:24,lstart,etimes,pmem,args";
        assert_eq!(
            replay(sandbox, &file, line).listing(),
            crate::sample::listing(line, SAMPLE)
        );
        // The boot clock continues from the snapshot's uptime.
        let uptime = crate::objects(SAMPLE)[0]["uptime"].as_f64().unwrap();
        let clock = replay(
            sandbox,
            &file,
            "/usr/bin/python3 -c 'import time; print(time.clock_gettime(time.CLOCK_BOOTTIME))'",
        )
        .listing();
        assert!(
            (0.0..60.0).contains(&(clock.trim().parse::<f64>().unwrap() - uptime)),
            "{clock}"
        );
    });
}

#[test]
fn threads_whose_leader_is_missing_get_a_leader_in_state_x() {
    with_fuse(|sandbox| {
        let listing = replay(
            sandbox,
            &save_file(sandbox, &without(&[1100])),
            "ps -L -p 1100 -o tid=,s=",
        )
        .listing();
        assert_eq!(rows(&listing), ["1100 X", "1101 D"]);
    });
}

#[test]
fn a_kill_from_htop_reaches_no_live_process() {
    require!(Need::File("/usr/bin/htop"));
    with_fuse(|sandbox| {
        let pid = sandbox.fixtures(&["threads", "users"]).pid("threads");
        let file = take(sandbox, "");
        let mut terminal = VirtualTerminal::open(
            replay(sandbox, &file, &format!("HOME=/nowhere exec htop -p {pid}")),
            120,
            30,
        )
        .unwrap();
        terminal.until_it_shows(&format!("{pid} root"));
        terminal.press("k");
        terminal.until_it_shows("SIGKILL");
        terminal.press("\r");
        terminal.until(|screen| !screen.contains("SIGKILL"));
        terminal.press("q");
        assert!(terminal.end().success());

        let script = "for pid in $(ps -eL -o tid=); do [ $pid = 1 ] || ! kill -0 $pid 2>&- || echo $pid; done; kill -9 1; ps -o comm= -p 1";
        assert_eq!(
            replay(sandbox, &file, script).listing(),
            sandbox.ps("-o comm= -p 1").listing()
        );
        assert_eq!(sandbox.ps(&format!("-o s= -p {pid}")).listing(), "S\n");
    });
}

#[test]
fn viewers_have_their_own_directories_and_numbers_that_the_snapshot_does_not_use() {
    with_fuse(|sandbox| {
        let script = "echo $$; readlink /proc/self/exe; echo message >/dev/stdout; true & wait; ls -d /proc/$! 2>&1; grep -c ^throng /proc/mounts";
        let output = replay(sandbox, &save_file(sandbox, SAMPLE), script).listing();
        let lines: Vec<_> = output.lines().collect();
        assert!(
            !SAMPLE.contains(&format!("id\":{},", lines[0]))
                && lines[0].parse::<u32>().unwrap() >= 300,
            "{output}"
        );
        assert!(
            lines[1].ends_with("/readlink")
                && lines[2] == "message"
                && lines[3].contains("No such file")
                && lines[4] != "0",
            "{output}"
        );
    });
}

#[test]
fn status_and_signals_are_the_commands_and_nothing_outlives_it() {
    with_fuse(|sandbox| {
        let file = save_file(sandbox, SAMPLE);
        let before = (
            sandbox.namespace.tasks().len(),
            fs::read("/proc/1/mounts").unwrap(),
        );
        assert_eq!(
            replay(sandbox, &file, "sleep 999 >&- 2>&- & exit 7")
                .status()
                .unwrap()
                .code(),
            Some(7)
        );
        assert_eq!(sandbox.namespace.tasks().len(), before.0);
        for (line, status) in [
            ("-- /nowhere", 127),
            ("-- /etc/passwd", 126),
            ("", 125),
            ("--mount /nowhere", 125),
        ] {
            assert_eq!(
                sandbox
                    .line(&format!("replay {} {line}", file.display()))
                    .output()
                    .unwrap()
                    .status
                    .code(),
                Some(status),
                "{line}"
            );
        }
        for signal in [Signal::TERM, Signal::KILL] {
            let mut child = replay(
                sandbox,
                &file,
                "setsid sleep 999 & echo ready; exec sleep 999",
            )
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
            let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
            lines.next().unwrap().unwrap();
            kill_process(Pid::from_child(&child), signal).unwrap();
            assert_eq!(child.wait().unwrap().signal(), Some(signal.as_raw()));
            // Both sleepers held the pipe.
            assert!(lines.next().is_none());
        }
        assert_eq!(fs::read("/proc/1/mounts").unwrap(), before.1);
    });
}

#[test]
fn it_says_whether_fuse_or_user_namespaces_are_unavailable() {
    with_fuse(|sandbox| {
        let file = save_file(sandbox, SAMPLE);
        set_fuse_mode(sandbox, 0o600);
        assert!(
            replay(sandbox, &file, "true")
                .unprivileged()
                .error_line()
                .contains("FUSE is closed")
        );
        set_fuse_mode(sandbox, 0o666);
        let mut filtered = replay(sandbox, &file, "true");
        // SAFETY: it makes only system calls.
        unsafe {
            filtered.uid(USER_ID).pre_exec(|| {
                throng_testkit::forbid(
                    &[libc::SYS_unshare],
                    throng_testkit::SeccompAction::Errno(libc::EPERM),
                )
            })
        };
        assert!(
            filtered
                .time_limit(60)
                .error_line()
                .contains("user namespaces are closed")
        );
    });
}

#[test]
fn a_kill_of_group_0_reaches_no_live_process_and_pkill_sends_nothing() {
    with_fuse(|sandbox| {
        let file = save_file(sandbox, SAMPLE);
        let script = format!(
            "sleep 999 & $0 replay {} -- sh -c 'kill $(ps -o ppid= -p 1)'; echo $?; kill -9 $!; wait $!; echo $?",
            file.display()
        );
        let mut shell = command("/bin/sh", Reader::Automatic);
        let output = shell
            .args(["-c", &script])
            .arg(sandbox.throng().get_program())
            .new_session()
            .output()
            .unwrap();
        assert_eq!(text(&output.stdout), "143\n137\n");
        // The sample has a process named `actor`.
        let pkill = format!("{} pkill actor", sandbox.throng().get_program().display());
        assert!(
            replay(sandbox, &file, &pkill)
                .error_line()
                .contains("no signal can reach")
        );
    });
}

#[test]
fn it_takes_the_terminal_from_a_shell_and_gives_it_back() {
    with_fuse(|sandbox| {
        let mut shell = command("/bin/bash", Reader::Automatic);
        let replay = format!(
            "{} replay {}",
            sandbox.throng().get_program().display(),
            save_file(sandbox, SAMPLE).display()
        );
        shell
            .arg("--norc")
            .env("PS1", "outer> ")
            .env("R", replay)
            .env("PATH", "/usr/bin:/bin")
            .env("HISTFILE", "");
        let mut terminal = VirtualTerminal::open(shell, 200, 100).unwrap();
        for (keys, shown) in [
            ("", "outer>"),
            // An interactive shell, under a script that reads the terminal afterwards.
            (
                "sh -c 'PS1=inner$((1 + 1)) $R -- sh; echo ended $?; read word; echo got $word'\r",
                "inner2",
            ),
            ("exit\r", "ended 0"),
            ("more\r", "got more"),
            // Wait for the command to start. Text typed while bash's line editor has the terminal in raw
            // mode would lose its newline.
            (
                "sh -c 'echo go $((1 + 1)); $R -- sed s/^/read-/; echo over $?'\r",
                "go 2",
            ),
            ("one\r", "read-one"),
            ("\x1a", "Stopped"),
            ("fg\r", "fg\nsh -c"),
            ("two\r", "read-two"),
            ("\x04", "over 0"),
            // A pager in the same pipeline keeps the terminal, and Ctrl-C still reaches the command.
            (
                "$R -- sh -c 'echo up; exec sleep 999' | { read it; echo is $it; read word </dev/tty; echo paged $word; }\r",
                "is up",
            ),
            ("three\r", "paged three"),
            ("\x03", "^C"),
            ("echo statuses ${PIPESTATUS[0]}\r", "statuses 130"),
            // In a pipeline, the command is given the terminal when it first reads from it.
            (
                "echo go $((1 + 2)); $R -- head -1 | sed s/^/piped-/\r",
                "go 3",
            ),
            ("four\r", "piped-four"),
        ] {
            terminal.press(keys);
            terminal.until_it_shows(shown);
        }
    });
}

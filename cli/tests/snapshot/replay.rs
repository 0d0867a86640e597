//! Stock tools under `throng replay`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::fs::{CWD, FileType, Mode};
use rustix::process::{Pid, Signal, kill_process};
use throng_testkit::{Launch, Need, VISITOR, VirtualTerminal, Zoo, require};

use crate::sample::{SAMPLE, without};
use crate::stage::{Reader, Run, Stage, command, rows, text};
use crate::{VIEWER, others, take};

on_both_readers!(stock_tools_print_what_they_printed_live);

/// None has a column that goes by the clock.
const FORMATS: &str = "-e; ax; -ej; axj; -ejH; axf; axjf; -eH; -eL; -eT; axH; axm; -em; axs; axl; axX; axZ; -eM; -eLj; -eP; -ec; \
    -u visitor; -U root -j; -G visitors; -C zombie; -p 1100 -L; -N --ppid 1; -t pts/0; ax --sort=-rss,pid -o pid,rss,vsz,sz,%mem,trs,drs,size; \
    axww -o pid,user:24,ruser,suser,fuser,group,rgroup,supgrp,supgid,luid,args; -eL -o pid,tid,nlwp,stat,cls,pri,ni,rtprio,psr,wchan:24,comm; \
    -eL -o pid,tid,min_flt,maj_flt,time,lstart,pending,blocked,rchars,wops; -eo pid,exe,cgroup,oomadj,ag_id,ag_nice,pidns,mntns,netns,userns,rsz; \
    axf -o pid,ppid,pgid,sid,tpgid,tty,f,stat,cputimes,cmd; axS -o pid,bsdtime,min_flt";

/// Those that need no owner of a directory.
const OWNERLESS: &str = "-e; axf -o pid,ppid,ruid,ruser,stat,args; -eL";

pub fn on_stage(test: impl FnOnce(&Stage) + Send) {
    require!(Need::Fuse, Need::Procps);
    Stage::run(Reader::Automatic, test);
}

/// Lets ordinary users open `/dev/fuse` on this stage, as most hosts do.
pub fn set_fuse_mode(stage: &Stage, mode: u32) {
    let node = stage.namespace.scratch().join(format!("fuse-{mode:o}"));
    let device = rustix::fs::stat("/dev/fuse").unwrap().st_rdev;
    rustix::fs::mknodat(CWD, &node, FileType::CharacterDevice, Mode::empty(), device).unwrap();
    rustix::fs::chmod(&node, Mode::from_raw_mode(mode)).unwrap();
    rustix::mount::mount_bind(node, "/dev/fuse").unwrap();
}

pub fn saved(stage: &Stage, file: &str) -> std::path::PathBuf {
    let path = stage.namespace.scratch().join("saved.jsonl");
    fs::write(&path, file).unwrap();
    path
}

fn replay(stage: &Stage, file: &Path, script: &str) -> Command {
    let mut replay = stage.line("replay");
    replay
        .env("PATH", "/usr/bin:/bin")
        .arg(file)
        .args(["--", "sh", "-c", script]);
    replay
}

fn live(stage: &Stage, script: &str) -> Vec<u8> {
    stage.namespace.set_next_pid(VIEWER).unwrap();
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

/// `prepare` makes each replay someone's, who may be warned once with this text.
fn assert_ps_agrees(
    stage: &Stage,
    file: &Path,
    formats: &str,
    prepare: fn(&mut Command) -> &mut Command,
    warning: Option<&str>,
) {
    for format in formats.split("; ") {
        let script = format!("ps {format}");
        let replayed = prepare(&mut replay(stage, file, &script)).output().unwrap();
        let said = text(&replayed.stderr);
        assert!(
            replayed.status.success()
                && said.lines().count() == warning.iter().count()
                && said.contains(warning.unwrap_or("")),
            "{script}: {said}"
        );
        let (replayed, live) = (others(&replayed.stdout), others(&live(stage, &script)));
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

fn stock_tools_print_what_they_printed_live(stage: &Stage) {
    require!(
        Need::File("/dev/fuse"),
        Need::Procps,
        Need::File("/usr/lib/python3/dist-packages/psutil")
    );
    Zoo::open(stage.namespace).unwrap();
    let file = take(stage, "");
    assert_ps_agrees(stage, &file, FORMATS, |root| root, None);

    let inspect = format!(
        "/usr/bin/python3 {}/tests/snapshot/list_processes.py",
        env!("CARGO_MANIFEST_DIR")
    );
    for (script, header) in [
        ("pgrep -a .", 0),
        ("pgrep -lw -u visitor,0", 0),
        ("top -bH -n1 -c -w200 -o PID", 6),
        (&inspect, 0),
    ] {
        let [replayed, live] = [
            replay(stage, &file, &format!("exec {script}"))
                .output()
                .unwrap()
                .stdout,
            live(stage, script),
        ]
        .map(|output| {
            let mut rows = others(&output).split_off(header);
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
    on_stage(|stage| {
        Zoo::open(stage.namespace).unwrap();
        set_fuse_mode(stage, 0o666);
        let file = take(stage, "");
        for (line, formats, warning) in [
            ("", OWNERLESS, Some("owners may be wrong")),
            ("visitor:200000:65536\n", FORMATS, None),
        ] {
            stage
                .namespace
                .cover("/etc/subuid", line)
                .and_then(|()| stage.namespace.cover("/etc/subgid", line))
                .unwrap();
            assert_ps_agrees(stage, &file, formats, Command::by_visitor, warning);
        }
    });
}

#[test]
fn names_and_ages_are_the_snapshots_on_any_host() {
    on_stage(|stage| {
        let file = saved(stage, SAMPLE);
        let line = "ps -eo pid,user:24,group:24,lstart,etimes,pmem,args";
        assert_eq!(
            replay(stage, &file, line).listing(),
            crate::sample::listing(line, SAMPLE)
        );
        // Time goes on from the snapshot's moment.
        let uptime = crate::objects(SAMPLE)[0]["uptime"].as_f64().unwrap();
        let clock = replay(
            stage,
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
fn threads_whose_leader_is_missing_are_listed_beneath_a_dead_one() {
    on_stage(|stage| {
        let listing = replay(
            stage,
            &saved(stage, &without(&[1100])),
            "ps -L -p 1100 -o tid=,s=",
        )
        .listing();
        assert_eq!(rows(&listing), ["1100 X", "1101 D"]);
    });
}

#[test]
fn a_kill_from_htop_reaches_no_live_process() {
    require!(Need::File("/usr/bin/htop"));
    on_stage(|stage| {
        let pid = stage.zoo(&["threads", "users"]).pid("threads");
        let file = take(stage, "");
        let mut window = VirtualTerminal::open(
            replay(stage, &file, &format!("HOME=/nowhere exec htop -p {pid}")),
            120,
            30,
        )
        .unwrap();
        window.until_it_shows(&format!("{pid} root"));
        window.press("k");
        window.until_it_shows("SIGKILL");
        window.press("\r");
        window.until(|screen| !screen.contains("SIGKILL"));
        window.press("q");
        assert!(window.end().success());

        let script = "for pid in $(ps -eL -o tid=); do [ $pid = 1 ] || ! kill -0 $pid 2>&- || echo $pid; done; kill -9 1; ps -o comm= -p 1";
        assert_eq!(
            replay(stage, &file, script).listing(),
            stage.ps("-o comm= -p 1").listing()
        );
        assert_eq!(stage.ps(&format!("-o s= -p {pid}")).listing(), "S\n");
    });
}

#[test]
fn viewers_have_their_own_directories_and_numbers_that_the_snapshot_does_not_use() {
    on_stage(|stage| {
        let script = "echo $$; readlink /proc/self/exe; echo said >/dev/stdout; true & wait; ls -d /proc/$! 2>&1; grep -c ^throng /proc/mounts";
        let said = replay(stage, &saved(stage, SAMPLE), script).listing();
        let lines: Vec<_> = said.lines().collect();
        assert!(
            !SAMPLE.contains(&format!("id\":{},", lines[0]))
                && lines[0].parse::<u32>().unwrap() >= 300,
            "{said}"
        );
        assert!(
            lines[1].ends_with("/readlink")
                && lines[2] == "said"
                && lines[3].contains("No such file")
                && lines[4] != "0",
            "{said}"
        );
    });
}

#[test]
fn status_and_signals_are_the_commands_and_nothing_outlives_it() {
    on_stage(|stage| {
        let file = saved(stage, SAMPLE);
        let before = (
            stage.namespace.tasks().len(),
            fs::read("/proc/1/mounts").unwrap(),
        );
        assert_eq!(
            replay(stage, &file, "sleep 999 >&- 2>&- & exit 7")
                .status()
                .unwrap()
                .code(),
            Some(7)
        );
        assert_eq!(stage.namespace.tasks().len(), before.0);
        for (line, status) in [
            ("-- /nowhere", 127),
            ("-- /etc/passwd", 126),
            ("", 125),
            ("--mount /nowhere", 125),
        ] {
            assert_eq!(
                stage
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
                stage,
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
fn it_says_whether_fuse_or_user_namespaces_are_closed() {
    on_stage(|stage| {
        let file = saved(stage, SAMPLE);
        set_fuse_mode(stage, 0o600);
        assert!(
            replay(stage, &file, "true")
                .by_visitor()
                .complaint()
                .contains("FUSE is closed")
        );
        set_fuse_mode(stage, 0o666);
        let mut filtered = replay(stage, &file, "true");
        // SAFETY: it makes only system calls.
        unsafe {
            filtered.uid(VISITOR).pre_exec(|| {
                throng_testkit::forbid(
                    &[libc::SYS_unshare],
                    throng_testkit::SeccompAction::Errno(libc::EPERM),
                )
            })
        };
        assert!(
            filtered
                .time_limit(60)
                .complaint()
                .contains("user namespaces are closed")
        );
    });
}

#[test]
fn a_kill_of_group_0_reaches_no_live_process_and_pkill_sends_nothing() {
    on_stage(|stage| {
        let file = saved(stage, SAMPLE);
        let script = format!(
            "sleep 999 & $0 replay {} -- sh -c 'kill $(ps -o ppid= -p 1)'; echo $?; kill -9 $!; wait $!; echo $?",
            file.display()
        );
        let mut shell = command("/bin/sh", Reader::Automatic);
        let output = shell
            .args(["-c", &script])
            .arg(stage.throng().get_program())
            .new_session()
            .output()
            .unwrap();
        assert_eq!(text(&output.stdout), "143\n137\n");
        let pkill = format!("{} pkill actor", stage.throng().get_program().display());
        assert!(
            replay(stage, &file, &pkill)
                .complaint()
                .contains("no signal can reach")
        );
    });
}

#[test]
fn a_shell_lends_it_the_terminal_and_gets_it_back() {
    on_stage(|stage| {
        let mut shell = command("/bin/bash", Reader::Automatic);
        let replay = format!(
            "{} replay {}",
            stage.throng().get_program().display(),
            saved(stage, SAMPLE).display()
        );
        shell
            .arg("--norc")
            .env("PS1", "outer> ")
            .env("R", replay)
            .env("PATH", "/usr/bin:/bin")
            .env("HISTFILE", "");
        let mut window = VirtualTerminal::open(shell, 200, 100).unwrap();
        for (keys, shown) in [
            ("", "outer>"),
            // An interactive shell, under a script that reads the terminal afterwards.
            (
                "sh -c 'PS1=inner$((1 + 1)) $R -- sh; echo ended $?; read word; echo got $word'\r",
                "inner2",
            ),
            ("exit\r", "ended 0"),
            ("more\r", "got more"),
            // What is typed before the command starts may meet the line editor's modes, and lose its newline.
            (
                "sh -c 'echo go $((1 + 1)); $R -- sed s/^/said-/; echo over $?'\r",
                "go 2",
            ),
            ("one\r", "said-one"),
            ("\x1a", "Stopped"),
            ("fg\r", "fg\nsh -c"),
            ("two\r", "said-two"),
            ("\x04", "over 0"),
            // A pager beside it keeps the terminal, and Ctrl-C still arrives.
            (
                "$R -- sh -c 'echo up; exec sleep 999' | { read it; echo is $it; read word </dev/tty; echo paged $word; }\r",
                "is up",
            ),
            ("three\r", "paged three"),
            ("\x03", "^C"),
            ("echo statuses ${PIPESTATUS[0]}\r", "statuses 130"),
            // It is given the terminal when it first needs it.
            (
                "echo go $((1 + 2)); $R -- head -1 | sed s/^/piped-/\r",
                "go 3",
            ),
            ("four\r", "piped-four"),
        ] {
            window.press(keys);
            window.until_it_shows(shown);
        }
    });
}

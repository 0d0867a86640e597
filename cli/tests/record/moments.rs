//! `ps --from DIR --at TIME` prints what procps printed at that time.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::SystemTime;

use rustix::process::{Pid, Signal, kill_process, setpriority_process};
use throng_testkit::{Fixtures, Need, Procps, procps, require, wait_until_idle};

use crate::recorder::{PYTHON, Recorder, unix, wait_until};
use crate::sandbox::{Run, Sandbox, command, numbers};

on_both_readers!(
    a_zoo_that_changes_is_listed_as_procps_listed_it,
    the_threads_of_a_zombie_leader_do_not_get_its_values,
    the_threads_of_a_leader_that_exits_stay_up_to_date
);

/// They leave out the two programs that look, and what depends on the time of day. PID 1 is the test's own
/// program, whose memory changes with the test's.
const LISTINGS: [&str; 4] = [
    "-N -C throng,ps -p 1 -ww -o pid,ppid,pgid,sid,tty,tpgid,user,ruser,group,supgrp,stat,ni,pri,cls,nlwp,vsz,rss,time,min_flt,comm,args",
    "-N -C throng,helper,names,sync,ps -p 1 -L -o pid,tid,ppid,uid,stat,ni,psr,time,pending,blocked,ignored,caught,wchan:30,comm",
    "-N -C throng,ps -p 1 -ww -o pid,exe,cgroup,oomadj,pidns,userns,rbytes,wchars,size,f",
    "-N -C throng,ps -p 1 f -ww -o pid,args",
];

fn a_zoo_that_changes_is_listed_as_procps_listed_it(sandbox: &Sandbox) {
    require!(Need::ProcpsVersion(Procps::V4_0_2), Need::File(PYTHON));
    let namespace = sandbox.namespace;
    Fixtures::start_all(namespace).unwrap();
    let mut recorder = Recorder::start(sandbox, "-d 0.05");
    let mut moments: Vec<(SystemTime, [String; 4])> = Vec::new();
    let mut look = || {
        let live = || {
            LISTINGS.map(|line| {
                command(procps().unwrap(), sandbox.reader)
                    .args(line.split(' '))
                    .listing()
            })
        };
        // Until nothing has changed across a sample.
        let moment = std::iter::repeat_with(|| {
            let (before, time) = (live(), recorder.next_sample());
            let after = live();
            let mut lines = before
                .iter()
                .zip(&after)
                .flat_map(|(a, b)| a.lines().zip(b.lines()));
            lines
                .find(|(a, b)| a != b)
                .inspect(|change| println!("not yet at rest: {change:?}"));
            (before == after).then_some((time, before))
        });
        let moment = moment
            .take(20)
            .flatten()
            .next()
            .expect("the zoo comes to rest");
        assert!(
            moments.last().is_none_or(|last| last.1 != moment.1),
            "the zoo has changed"
        );
        moments.push(moment);
    };
    let sleep = |seconds| {
        namespace.set_next_pid(20_000).unwrap();
        Command::new("/bin/sleep").arg(seconds).spawn().unwrap()
    };

    look();
    let mut first = sleep("1000");
    // It starts two threads, and ends one for each line of input.
    let program = "import os, threading\nfor _ in 1, 2: threading.Thread(target=os.read, args=(0, 1)).start()\nthreading.Event().wait()";
    let mut threads = Command::new(PYTHON)
        .args(["-c", program])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    look();
    for _ in 0..2 {
        threads.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
        look();
    }
    // None of these makes the process run.
    setpriority_process(Some(Pid::from_child(&first)), 7).unwrap();
    std::fs::write("/proc/20000/oom_score_adj", "321").unwrap();
    look();
    kill_process(Pid::from_child(&first), Signal::STOP).unwrap();
    look();
    first.kill().unwrap();
    wait_until_idle(namespace).unwrap();
    look();
    first.wait().unwrap();
    let mut second = sleep("2000");
    look();
    let mut shell = Command::new("/bin/sh");
    let shell = shell
        .args(["-c", "sleep 3000 & read line; exec sleep 4000"])
        .stdin(Stdio::piped());
    let mut shell = shell.spawn().unwrap();
    look();
    drop(shell.stdin.take());
    look();
    // Its child is reparented without running.
    for child in [&mut shell, &mut second, &mut threads] {
        child.kill().unwrap();
        child.wait().unwrap();
    }
    look();

    recorder.stop();
    for (step, (time, live)) in moments.iter().enumerate() {
        for (line, live) in LISTINGS.iter().zip(live) {
            let recorded = recorder
                .read(&format!("ps {line} --at {}", unix(*time)))
                .listing();
            let difference = recorded
                .lines()
                .zip(live.lines())
                .find(|(ours, theirs)| ours != theirs);
            assert_eq!(difference, None, "step {step}: {line}");
            assert_eq!(
                recorded.lines().count(),
                live.lines().count(),
                "step {step}: {line}"
            );
        }
    }
}

fn the_threads_of_a_zombie_leader_do_not_get_its_values(sandbox: &Sandbox) {
    let names = ["zombie-leader", "large-fd-table"];
    let fixtures = sandbox.fixtures(&names);
    let [small, large] = names.map(|name| fixtures.pid(name));
    let mut recorder = Recorder::start(sandbox, "-d 0.05");
    recorder.stop();
    let line = &format!(
        "ps -L -p {small},{large} -ww -o tid,fds,vsz,nlwp,sid,oomadj,netns,cgroup,exe,args"
    );
    let live = sandbox.line(line).listing();
    assert_eq!(live.matches("/usr/bin/app").count(), 4, "{live}");
    assert_eq!(recorder.read(line).listing(), live);
}

/// Its table of descriptors is large. The main thread exits at the first line of input. At each later one, the
/// second and third threads run and one opens a descriptor, except that at the line `end` the first thread ends.
const EXITING_LEADER: &str = r"
import ctypes, os, threading
os.dup2(0, 100)
idle, busy = os.pipe(), os.pipe()
def second():
    os.read(busy[0], 1)
    threading.Thread(target=third).start()
    while line := os.read(0, 9):
        os.write((idle if line == b'end' else busy)[1], b'x')
def third():
    while os.read(busy[0], 1):
        os.dup(0)
threading.Thread(target=os.read, args=(idle[0], 1)).start()
threading.Thread(target=second).start()
os.read(0, 9)
os.write(busy[1], b'x')
ctypes.CDLL(None).syscall(EXIT, 0)
";

fn the_threads_of_a_leader_that_exits_stay_up_to_date(sandbox: &Sandbox) {
    require!(Need::File(PYTHON));
    let mut recorder = Recorder::start(sandbox, "-d 0.05");
    let program = EXITING_LEADER.replace("EXIT", &libc::SYS_exit.to_string());
    sandbox.namespace.set_next_pid(20_000).unwrap();
    let mut python = Command::new(PYTHON);
    let python = python.args(["-c", &program]).stdin(Stdio::piped());
    let mut python = python.spawn().unwrap();
    let column = |name| sandbox.ps(&format!("-L -p 20000 -o {name}=")).listing();
    let states = || column("s").replace('\n', "");
    let descriptors = || *numbers(&column("fds")).last().unwrap();
    wait_until(|| states() == "SSS");
    recorder.next_sample();
    let open = descriptors();
    for (input, then, opened) in [
        ("exit", "ZSSS", 0),
        ("open", "ZSSS", 1),
        ("open", "ZSSS", 2),
        ("end", "ZSS", 2),
        ("open", "ZSS", 3),
    ] {
        let mut stdin = python.stdin.as_ref().unwrap();
        stdin.write_all(input.as_bytes()).unwrap();
        wait_until(|| states() == then && descriptors() == open + opened);
        let (line, time) = (
            "ps -L -p 20000 -o tid,fds,netns,exe",
            recorder.next_sample(),
        );
        let recorded = recorder
            .read(&format!("{line} --at {}", unix(time)))
            .listing();
        assert_eq!(recorded, sandbox.line(line).listing(), "{input}, {opened}");
    }
    python.kill().unwrap();
    python.wait().unwrap();
    recorder.stop();
}

//! Processes whose arguments cannot be read, because their `mmap_lock` is held.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use throng_testkit::{Call, Launch, Need, ShortLived, Stuck, require};

use crate::sandbox::{LARGE, Reader, Run, Sandbox, rows, text};

const FUSE: Need = Need::File("/dev/fuse");

on_both_readers!(
    a_stuck_process_is_shown_by_name_with_one_warning,
    several_stuck_processes_are_each_named_once,
    a_stuck_process_in_a_crowd_loses_no_other_row,
    a_stuck_process_that_is_not_read_causes_no_warning,
    more_stuck_processes_than_descriptors_lose_no_row,
    top_reads_a_stuck_process_once_and_the_others_in_every_frame,
    a_low_descriptor_limit_costs_no_healthy_process_its_arguments,
);

/// Runs `ps`, checks that each stuck process is shown by name with one warning, and returns the rows.
/// `arguments` must give rows that start with a PID and end with a command.
fn list_with_stuck(sandbox: &Sandbox, stuck: &[u32], arguments: &str) -> Vec<String> {
    let output = sandbox.ps(arguments).output().unwrap();
    let (rows, stderr) = (rows(&text(&output.stdout)), text(&output.stderr));
    assert!(
        output.status.success(),
        "ps {arguments}: {}: {stderr}",
        output.status
    );

    let names = |line: &str, pid: u32| {
        line.split(|c: char| !c.is_ascii_digit())
            .any(|number| number == pid.to_string())
    };
    for &pid in stuck {
        let own: Vec<_> = rows
            .iter()
            .filter(|row| row.starts_with(&format!("{pid} ")))
            .collect();
        let by_name = !own.is_empty() && own.iter().all(|row| row.ends_with(" [stuck]"));
        assert!(by_name, "ps {arguments} shows {pid} as {own:?}");
        let warnings = stderr.lines().filter(|line| names(line, pid));
        assert_eq!(warnings.count(), 1, "ps {arguments}, about {pid}: {stderr}");
    }
    let is_warning = |line| stuck.iter().any(|&pid| names(line, pid));
    assert!(stderr.lines().all(is_warning), "ps {arguments}: {stderr}");
    rows
}

/// Starts a stuck process with a PID near `near`, unlike any other number that a warning might hold.
fn start_stuck(sandbox: &Sandbox, near: u32) -> u32 {
    sandbox.namespace.set_next_pid(near).unwrap();
    Stuck::start(sandbox.namespace).unwrap().pid()
}

fn count_with_arguments(rows: &[String]) -> usize {
    rows.iter()
        .filter(|row| row.contains("testproc crowd"))
        .count()
}

fn a_stuck_process_is_shown_by_name_with_one_warning(sandbox: &Sandbox) {
    require!(FUSE);
    let pid = start_stuck(sandbox, 7310);
    ShortLived::start(sandbox.namespace).unwrap();
    for (arguments, bystanders) in [("ax", 1), ("axe", 1), ("-eL -o pid,rss,args", 2)] {
        let rows = list_with_stuck(sandbox, &[pid], arguments);
        assert_eq!(
            count_with_arguments(&rows),
            bystanders,
            "ps {arguments}: {rows:#?}"
        );
    }
    assert_eq!(
        list_with_stuck(sandbox, &[pid], &format!("-o pid=,args= -p {pid}")).len(),
        1
    );
}

fn several_stuck_processes_are_each_named_once(sandbox: &Sandbox) {
    require!(FUSE);
    let stuck = [7310, 7320, 7330, 7340, 7350].map(|near| {
        let pid = start_stuck(sandbox, near);
        ShortLived::start(sandbox.namespace).unwrap();
        pid
    });
    assert_eq!(
        count_with_arguments(&list_with_stuck(sandbox, &stuck, "ax")),
        stuck.len()
    );
}

fn a_stuck_process_in_a_crowd_loses_no_other_row(sandbox: &Sandbox) {
    require!(FUSE);
    sandbox.namespace.set_next_pid(8000).unwrap();
    sandbox.with_crowd(LARGE, |_| {
        let stuck = [7310, 17_310].map(|near| start_stuck(sandbox, near));
        let rows = list_with_stuck(sandbox, &stuck, "-eL -o pid,args");
        assert_eq!(count_with_arguments(&rows), LARGE.tasks() as usize);
    });
}

fn a_stuck_process_that_is_not_read_causes_no_warning(sandbox: &Sandbox) {
    require!(FUSE);
    let pid = start_stuck(sandbox, 7310);
    ShortLived::start(sandbox.namespace).unwrap();
    for selection in ["-C crowd".into(), format!("-N -p {pid}")] {
        let rows = rows(&sandbox.ps(&format!("-f {selection}")).listing());
        assert_eq!(
            count_with_arguments(&rows),
            1,
            "ps -f {selection}: {rows:#?}"
        );
    }
    let without_arguments = rows(&sandbox.ps("-e -o pid,comm").listing());
    assert!(
        without_arguments.contains(&format!("{pid} stuck")),
        "{without_arguments:#?}"
    );
}

fn more_stuck_processes_than_descriptors_lose_no_row(sandbox: &Sandbox) {
    require!(FUSE);
    let stuck = Stuck::start_many(sandbox.namespace, 90).unwrap();
    let mut ps = sandbox.ps("-e -o pid=,args=");
    let output = ps.descriptor_limit(160).output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    let rows = rows(&text(&output.stdout));
    for stuck in stuck {
        assert!(
            rows.contains(&format!("{} [stuck]", stuck.pid())),
            "{rows:#?}"
        );
    }
}

/// How many times `top -c` opens this file of process `pid` in five frames, and its rows.
fn opens_in_top(sandbox: &Sandbox, pid: u32, file: &str) -> (usize, Vec<String>) {
    let mut top = sandbox.line("top -b -c -n 5 -d 0.01 -w 200");
    let (path, mut opens) = (PathBuf::from(format!("/proc/{pid}/{file}")), 0);
    let output = sandbox.namespace.trace(&mut top, |call| {
        opens += usize::from(call == Call::Open(Some(path.clone())));
    });
    let output = output.unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    (opens, rows(&text(&output.stdout)))
}

fn top_reads_a_stuck_process_once_and_the_others_in_every_frame(sandbox: &Sandbox) {
    require!(FUSE);
    let pid = start_stuck(sandbox, 7310);
    ShortLived::start(sandbox.namespace).unwrap();
    let (opens, rows) = opens_in_top(sandbox, pid, "cmdline");
    let by_name = rows.iter().filter(|row| row.ends_with(" [stuck]"));
    assert_eq!(
        (opens, by_name.count(), count_with_arguments(&rows)),
        (1, 5, 5)
    );
}

fn a_low_descriptor_limit_costs_no_healthy_process_its_arguments(sandbox: &Sandbox) {
    require!(FUSE);
    start_stuck(sandbox, 7310);
    ShortLived::start(sandbox.namespace).unwrap();
    let mut top = sandbox.line("top -b -c -n 3 -d 0.01 -w 200");
    let output = top.descriptor_limit(100).output().unwrap();
    assert_eq!(count_with_arguments(&rows(&text(&output.stdout))), 3);
}

/// A FIFO mounted on `cmdline` makes it hang in a process that can still be killed and reaped.
#[test]
fn a_process_that_reuses_a_stuck_ones_pid_is_read() {
    Sandbox::run(Reader::Proc, |sandbox| {
        let start = || {
            sandbox.namespace.set_next_pid(7310).unwrap();
            ShortLived::start(sandbox.namespace).unwrap()
        };
        let mut top = sandbox.line("top -b -c -d 0.05 -w 200");
        let (first, fifo) = (start(), sandbox.namespace.scratch().join("fifo"));
        let pid = first.pid();
        rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, 0o644.into()).unwrap();
        rustix::mount::mount_bind(&fifo, format!("/proc/{pid}/cmdline")).unwrap();

        let mut top = (top.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()).unwrap();
        let lines = BufReader::new(top.stdout.take().unwrap()).lines();
        let mut own_rows = (lines.map(Result::unwrap))
            .filter(|line| line.trim_start().starts_with(&format!("{pid} ")));
        assert!(own_rows.next().unwrap().ends_with("[crowd]"));

        // `top` is stopped meanwhile, so that none of its helpers takes the PID.
        let signal = |signal| kill_process(Pid::from_child(&top), signal).unwrap();
        signal(Signal::STOP);
        waitpid(Some(Pid::from_child(&top)), WaitOptions::UNTRACED).unwrap();
        first.reap().unwrap();
        assert_eq!(start().pid(), pid);
        signal(Signal::CONT);
        // No more than this many frames fit in the pipe.
        assert!(own_rows.take(200).any(|row| row.contains("testproc crowd")));
        top.kill().and_then(|()| top.wait()).unwrap();
    });
}

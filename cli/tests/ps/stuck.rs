//! Processes whose arguments cannot be read, because their memory lock is held.

use std::os::unix::process::CommandExt;

use rustix::process::{Resource, Rlimit, setrlimit};
use throng_testkit::{Mayfly, Need, Stuck, require};

use crate::stage::{LARGE, Run, Stage, rows, text};

const FUSE: Need = Need::File("/dev/fuse");

on_both_readers!(
    a_stuck_process_is_shown_by_name_with_one_warning,
    several_stuck_processes_are_each_named_once,
    a_stuck_process_in_a_crowd_costs_no_other_row,
    a_stuck_process_that_is_not_read_draws_no_warning,
    more_stuck_processes_than_descriptors_cost_no_row,
);

/// Each row of `arguments` must start with a PID and end with a command. Returns the rows.
fn list_past(stage: &Stage, stuck: &[u32], arguments: &str) -> Vec<String> {
    let output = stage.ps(arguments).output().unwrap();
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

/// Its PID is unlike any other number that a warning might hold.
fn start_stuck(stage: &Stage, near: u32) -> u32 {
    stage.namespace.set_next_pid(near).unwrap();
    Stuck::start(stage.namespace).unwrap().pid()
}

fn count_with_arguments(rows: &[String]) -> usize {
    rows.iter()
        .filter(|row| row.contains("actor crowd"))
        .count()
}

fn a_stuck_process_is_shown_by_name_with_one_warning(stage: &Stage) {
    require!(FUSE);
    let pid = start_stuck(stage, 7310);
    Mayfly::start(stage.namespace).unwrap();
    for (arguments, bystanders) in [("ax", 1), ("axe", 1), ("-eL -o pid,rss,args", 2)] {
        let rows = list_past(stage, &[pid], arguments);
        assert_eq!(
            count_with_arguments(&rows),
            bystanders,
            "ps {arguments}: {rows:#?}"
        );
    }
    assert_eq!(
        list_past(stage, &[pid], &format!("-o pid=,args= -p {pid}")).len(),
        1
    );
}

fn several_stuck_processes_are_each_named_once(stage: &Stage) {
    require!(FUSE);
    let stuck = [7310, 7320, 7330, 7340, 7350].map(|near| {
        let pid = start_stuck(stage, near);
        Mayfly::start(stage.namespace).unwrap();
        pid
    });
    assert_eq!(
        count_with_arguments(&list_past(stage, &stuck, "ax")),
        stuck.len()
    );
}

fn a_stuck_process_in_a_crowd_costs_no_other_row(stage: &Stage) {
    require!(FUSE);
    stage.namespace.set_next_pid(8000).unwrap();
    stage.with_crowd(LARGE, |_| {
        let stuck = [7310, 17_310].map(|near| start_stuck(stage, near));
        let rows = list_past(stage, &stuck, "-eL -o pid,args");
        assert_eq!(count_with_arguments(&rows), LARGE.tasks() as usize);
    });
}

fn a_stuck_process_that_is_not_read_draws_no_warning(stage: &Stage) {
    require!(FUSE);
    let pid = start_stuck(stage, 7310);
    Mayfly::start(stage.namespace).unwrap();
    for selection in ["-C crowd".into(), format!("-N -p {pid}")] {
        let rows = rows(&stage.ps(&format!("-f {selection}")).listing());
        assert_eq!(
            count_with_arguments(&rows),
            1,
            "ps -f {selection}: {rows:#?}"
        );
    }
    let without_arguments = rows(&stage.ps("-e -o pid,comm").listing());
    assert!(
        without_arguments.contains(&format!("{pid} stuck")),
        "{without_arguments:#?}"
    );
}

fn more_stuck_processes_than_descriptors_cost_no_row(stage: &Stage) {
    require!(FUSE);
    let stuck = Stuck::start_many(stage.namespace, 90).unwrap();
    let mut ps = stage.ps("-e -o pid=,args=");
    let limit = Rlimit {
        current: Some(160),
        maximum: Some(160),
    };
    // SAFETY: one system call, which allocates nothing.
    unsafe { ps.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
    let output = ps.output().unwrap();
    assert!(output.status.success(), "{}", text(&output.stderr));
    let rows = rows(&text(&output.stdout));
    for stuck in stuck {
        assert!(
            rows.contains(&format!("{} [stuck]", stuck.pid())),
            "{rows:#?}"
        );
    }
}

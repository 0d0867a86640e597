//! What `top` computes from the change between two frames, and its groups.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::Value;
use throng_testkit::{ShortLived, Workload};

use crate::sandbox::{Run, Sandbox};
use crate::{find_by, objects};

on_both_readers!(
    a_busy_thread_shows_the_share_of_a_cpu_that_it_got,
    time_used_before_the_interval_does_not_count,
    exec_changes_the_name_and_the_arguments,
    a_process_that_reuses_a_pid_inherits_no_time,
    changes_to_a_process_that_was_idle_show,
    a_thread_in_d_under_a_sleeping_leader_is_counted,
    leaked_threads_are_one_growing_group_and_fixed_pools_do_not_grow,
    users_and_cgroups_are_groups,
);

/// A running `top --json`.
pub struct Frames(Child, Lines<BufReader<ChildStdout>>);

impl Frames {
    pub fn start(mut top: Command) -> Self {
        let mut child = top.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, lines)
    }

    pub fn next(&mut self) -> Value {
        serde_json::from_str(&self.1.next().unwrap().unwrap()).unwrap()
    }

    /// Reads frames until one satisfies `passes`, and returns it.
    pub fn when(&mut self, mut passes: impl FnMut(&Value) -> bool) -> Value {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            let frame = self.next();
            if passes(&frame) {
                return frame;
            }
            assert!(Instant::now() < deadline, "no frame passed: {frame}");
        }
    }

    /// Reads frames until this process's row satisfies `passes`, and returns that row.
    pub fn row_when(&mut self, pid: u32, passes: impl Fn(&Value) -> bool) -> Value {
        let row = |frame: Value| {
            frame["tasks"]
                .as_array()?
                .iter()
                .find(|row| row["pid"] == pid && passes(row))
                .cloned()
        };
        (0..200)
            .find_map(|_| row(self.next()))
            .expect("the row appears")
    }
}

impl Drop for Frames {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn a_busy_thread_shows_the_share_of_a_cpu_that_it_got(sandbox: &Sandbox) {
    let pid = Workload::start(sandbox.namespace, "half", |_| {})
        .unwrap()
        .pid();
    // The thread wants half a CPU, but gets less on a busy machine. So the kernel says what it got.
    let reading = || {
        let schedstat = std::fs::read_to_string(format!("/proc/{pid}/task/{}/schedstat", pid + 1));
        let nanoseconds = schedstat.unwrap().split(' ').next().unwrap().parse();
        (Instant::now(), Duration::from_nanos(nanoseconds.unwrap()))
    };
    for (options, name, row_count) in [("-H", "half-busy", 2), ("", "half", 1)] {
        let mut frames = Frames::start(sandbox.line(&format!("top --json -d1 -p {pid} {options}")));
        frames.next();
        let mut last = reading();
        let frame = frames.when(|frame| {
            let (then, before) = std::mem::replace(&mut last, reading());
            let got = 100.0 * (last.1 - before).div_duration_f64(last.0 - then);
            let shown = frame["tasks"][0]["pcpu"].as_f64().unwrap();
            got > 5.0 && (shown / got - 1.0).abs() <= 0.1
        });
        let tasks = frame["tasks"].as_array().unwrap();
        assert!(
            tasks.len() == row_count && tasks[0]["comm"] == name,
            "{frame}"
        );
        assert!(
            tasks[1..].iter().all(|leader| leader["pcpu"] == 0.0),
            "{frame}"
        );
    }
}

fn time_used_before_the_interval_does_not_count(sandbox: &Sandbox) {
    let pid = sandbox.fixtures(&["cpu-time"]).pid("cpu-time");
    let frame = &objects(&sandbox.line("top --json -n1").listing())[0];
    let row = find_by(&frame["tasks"], "pid", pid);
    assert!(
        row["time"].as_f64().unwrap() > 0.9 && row["pcpu"] == 0.0,
        "{row}"
    );
}

fn exec_changes_the_name_and_the_arguments(sandbox: &Sandbox) {
    sandbox.namespace.set_next_pid(500).unwrap();
    let mut shell = Command::new("sh");
    let mut shell = shell
        .args(["-c", "read line; exec sleep 99"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let mut frames = Frames::start(sandbox.line("top --json -c -d0.05"));
    assert_eq!(
        frames.row_when(500, |_| true)["args"],
        "sh -c read line; exec sleep 99"
    );
    shell.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    frames.row_when(500, |row| {
        row["comm"] == "sleep" && row["args"] == "sleep 99"
    });
    shell.kill().unwrap();
    shell.wait().unwrap();
}

fn a_process_that_reuses_a_pid_inherits_no_time(sandbox: &Sandbox) {
    sandbox.namespace.set_next_pid(500).unwrap();
    let half = Workload::start(sandbox.namespace, "half", |_| {}).unwrap();
    sleep(Duration::from_millis(500));
    let mut frames = Frames::start(sandbox.line("top --json -d1"));
    frames.row_when(500, |row| row["pcpu"].as_f64().unwrap() > 0.0);
    half.reap().unwrap();
    sandbox.namespace.set_next_pid(500).unwrap();
    assert_eq!(ShortLived::start(sandbox.namespace).unwrap().pid(), 500);
    let successor = frames.row_when(500, |row| row["comm"] == "crowd");
    assert!(
        successor["pcpu"].as_f64().unwrap() < 2.0 && successor["time"].as_f64().unwrap() < 0.02,
        "{successor}"
    );
}

fn changes_to_a_process_that_was_idle_show(sandbox: &Sandbox) {
    let pid = sandbox.fixtures(&["threads"]).pid("threads");
    let mut frames = Frames::start(sandbox.line(&format!("top --json -H -d0.02 -o -PID -p {pid}")));
    let first = frames.next()["tasks"].clone();
    for _ in 0..12 {
        assert_eq!(frames.next()["tasks"], first);
    }
    let last = first[6]["tid"].to_string();
    let renice = Command::new("renice").args(["17", &last]).output().unwrap();
    assert!(renice.status.success());
    frames.row_when(pid, |row| row["nice"] == 17);
    sandbox.line("pkill -STOP -x threads").listing();
    frames.row_when(pid, |row| row["state"] == "T");
    // That frame may have been taken when only some threads had stopped.
    frames.next();
    assert_eq!(frames.next()["threads"]["stopped"], 7);
}

fn a_thread_in_d_under_a_sleeping_leader_is_counted(sandbox: &Sandbox) {
    sandbox.fixtures(&["blocked"]);
    let frame = &objects(&sandbox.line("top --json -n1").listing())[0];
    assert_eq!(
        [
            &frame["processes"]["uninterruptible"],
            &frame["threads"]["uninterruptible"]
        ],
        [0, 1]
    );
    assert_eq!(
        frame["threads"]["total"],
        frame["processes"]["total"].as_u64().unwrap() + 1
    );
    assert!(
        frame["nearest_limit"]["used"].as_u64().unwrap() > 0,
        "{frame}"
    );
}

fn leaked_threads_are_one_growing_group_and_fixed_pools_do_not_grow(sandbox: &Sandbox) {
    let leaky = Workload::start(sandbox.namespace, "leak", |_| {}).unwrap();
    let line = format!("top --json --by name -d0.5 -p {}", leaky.pid());
    // If `top` is preempted for long during a scan, the leak seems to have paused in that frame.
    let frame = Frames::start(sandbox.line(&line)).when(|frame| {
        let leak = &frame["groups"][0];
        leak["name"] == "pool-*-thread-*"
            && (450.0..750.0).contains(&leak["new_per_minute"].as_f64().unwrap())
            && leak["growth"].as_i64().unwrap() >= 10
            && leak["growing"] == true
    });
    let groups = &frame["groups"];
    assert_eq!(groups.as_array().unwrap().len(), 4, "{groups}");
    assert!(
        groups[0]["cut"] == true && groups[0]["process"] == "leaky",
        "{groups}"
    );
    for (name, count, is_cut) in [
        ("http-exec-*", 30, false),
        ("job-*", 12, true),
        ("leaky", 1, false),
    ] {
        let pool = find_by(groups, "name", name);
        assert!(pool["count"] == count && pool["cut"] == is_cut, "{pool}");
        assert!(
            pool["growing"] == false && pool["growth"] == 0 && pool["new_per_minute"] == 0.0,
            "{pool}"
        );
    }

    let end = format!("█! pool-*-thread-*… in leaky ({})", leaky.pid());
    let mut texts = (0..5).map(|_| sandbox.line("top -bn1 -w100 --by name").listing());
    assert!(texts.any(|text| text.lines().nth(7).unwrap().ends_with(&end)));
}

fn users_and_cgroups_are_groups(sandbox: &Sandbox) {
    sandbox.fixtures(&["users"]);
    let frame =
        |by| objects(&sandbox.line(&format!("top --json -n1 --by {by}")).listing()).remove(0);
    let users = frame("user");
    let regular = find_by(&users["groups"], "name", "regular");
    assert_eq!([&regular["count"], &regular["processes"]], [3, 2]);
    assert_eq!(find_by(&users["groups"], "name", "4199")["count"], 1);
    let cgroups = frame("cgroup");
    assert_eq!(cgroups["groups"][0]["count"], cgroups["threads"]["total"]);
    assert!(
        cgroups["groups"][0]["name"]
            .as_str()
            .unwrap()
            .starts_with('/'),
        "{cgroups}"
    );
}

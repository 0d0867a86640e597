//! The example, and through it `Delta::between`, on snapshot files whose CPU times are known.

use std::fmt::Write;
use std::process::{Command, Output};

/// PID, TID, name, start time and CPU time. Times are in ticks of 10 ms.
type Thread = (u32, u32, &'static str, u64, u64);

/// A snapshot of a host that booted at `booted` and has been up for `uptime`, both in seconds.
fn snapshot(booted: u64, uptime: u64, threads: &[Thread]) -> String {
    let time = booted + uptime;
    let mut text = format!(
        r#"{{"type":"header","format":"throng-snapshot","version":1,"host":"h","arch":"x86_64","time":{time},"uptime":{uptime},"utc_offset":0,"memory":null,"cpus":8,"page_size":4096,"pid_max":null,"taken_by":null,"logins":0,"has_args":false,"has_pss":false,"has_thread_details":false,"watched":1,"users":{{}},"groups":{{}},"terminals":{{}},"numa":[],"blocked":[],"cgroups_unseen":[]}}"#
    );
    for (place, &(pid, tid, name, started, ticks)) in threads.iter().enumerate() {
        let process = || threads.iter().filter(|thread| thread.0 == pid);
        // A main thread's line has the process's total, and its own time under `own`.
        let times = if pid == tid {
            let (total, count) = (
                process().map(|thread| thread.4).sum::<u64>(),
                process().count(),
            );
            format!(
                r#""utime":{total},"stime":0,"threads":{count},"own":{{"utime":{ticks},"stime":0}}"#
            )
        } else {
            format!(r#""utime":{ticks},"stime":0,"place":{place}"#)
        };
        write!(
            text,
            "\n{}",
            format_args!(
                r#"{{"type":"task","pid":{pid},"tid":{tid},"ppid":0,"comm":"{name}","state":"S","ruid":0,"euid":0,"suid":0,"fsuid":0,"rgid":0,"egid":0,"sgid":0,"fsgid":0,"starttime":{started},{times}}}"#
            )
        )
        .unwrap();
    }
    let count = threads.len();
    text + &format!("\n{{\"type\":\"end\",\"tasks\":{count},\"evidence\":0}}\n")
}

fn busiest(earlier: &str, later: &str) -> Output {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("a"), earlier).unwrap();
    std::fs::write(directory.path().join("b"), later).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_busiest"));
    command
        .args(["a", "b"])
        .current_dir(&directory)
        .output()
        .unwrap()
}

#[test]
fn it_prints_the_five_threads_that_used_the_most_cpu_in_between() {
    let earlier = [
        (1, 1, "init", 0, 90_000),
        (10, 10, "java", 500, 100),
        (10, 11, "gc", 500, 1000),
        (10, 12, "worker", 500, 2000),
        (20, 20, "exited", 600, 7000),
        (30, 30, "steady", 700, 50),
    ];
    let later = [
        (1, 1, "init", 0, 90_001),
        (10, 10, "java", 500, 150),
        (10, 11, "gc", 500, 1300),
        (10, 12, "worker", 500, 2900),
        (10, 13, "new\\u001b", 100_200, 400),
        (20, 20, "same-pid", 100_500, 200),
        (30, 30, "steady", 700, 150),
    ];
    // The wall clock was stepped by two seconds in between.
    let output = busiest(
        &snapshot(5000, 1000, &earlier),
        &snapshot(5002, 1010, &later),
    );
    assert_eq!(
        String::from_utf8_lossy(&output.stdout),
        "    PID     TID  %CPU NAME, over 10.0s
     10      12  90.0 worker
     10      13  40.0 new\\x1b
     10      11  30.0 gc
     20      20  20.0 same-pid
     30      30  10.0 steady
",
        "{output:?}"
    );
}

#[test]
fn snapshots_that_cannot_be_compared_are_refused() {
    let at = |booted, uptime| snapshot(booted, uptime, &[(1, 1, "init", 0, 0)]);
    for (earlier, later, cause) in [
        (
            at(5000, 1010),
            at(5000, 1000),
            "was not taken after the first",
        ),
        (
            at(5000, 1000),
            at(5000, 1000),
            "was not taken after the first",
        ),
        (at(5000, 1000), at(7000, 1500), "different boots"),
        (at(7000, 1000), at(5000, 1500), "different boots"),
        (at(5000, 20), at(5030, 100), "different boots"),
        (
            at(5000, 1000),
            at(5000, 1010).replace(r#""starttime":0,"#, ""),
            "lacks CPU times",
        ),
        (
            at(5000, 1000),
            "x".into(),
            r#""b", line 1: this is not the header"#,
        ),
    ] {
        let output = busiest(&earlier, &later);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && message.contains(cause),
            "{cause}: {output:?}"
        );
    }
}

#[test]
fn it_has_fewer_than_40_lines() {
    assert!(include_str!("../src/main.rs").lines().count() < 40);
}

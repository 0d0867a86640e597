//! Changing nice values from `top`'s screen.

use std::fs;
use std::os::unix::process::CommandExt;

use throng_testkit::{Launch, NestedProc, USER_ID, Workload};

use crate::fake_proc::PLAIN;
use crate::groups::host;
use crate::sandbox::{Reader, Run, Sandbox, rows};
use crate::screen::{DOWN, open};

/// The nice value of each thread, by TID, from the kernel's files.
fn nice_values(pid: u32) -> Vec<i32> {
    let read = |entry: std::io::Result<fs::DirEntry>| {
        let stat = fs::read_to_string(entry.unwrap().path().join("stat")).unwrap();
        let words: Vec<_> = stat.split(' ').collect();
        (words[0].parse::<u32>().unwrap(), words[18].parse().unwrap())
    };
    let mut all: Vec<_> = fs::read_dir(format!("/proc/{pid}/task"))
        .unwrap()
        .map(read)
        .collect();
    all.sort_unstable();
    all.into_iter().map(|(_, nice)| nice).collect()
}

#[test]
fn a_process_row_renices_all_its_threads_and_a_thread_row_only_one() {
    Sandbox::run(Reader::Proc, |sandbox| {
        let pid = Workload::start(sandbox.namespace, "causes", |_| {})
            .unwrap()
            .pid();
        // No frame comes by itself, so the new values show only if all threads are read again.
        let mut terminal = open(sandbox.line(&format!("top -d999 -o-PID -p {pid}")));
        for wrong in ["20", "-21", "low"] {
            terminal.press(&format!("r{wrong}\r"));
            terminal.until_it_shows(&format!("{wrong:?} is not a nice value"));
        }
        terminal.press("r7\r");
        terminal.until_it_shows(&format!(
            "Set nice to 7 for 10 threads of process {pid} (causes)."
        ));
        assert_eq!(nice_values(pid), [7; 10]);

        terminal.until(|text| rows(text)[6].starts_with(&format!("{pid} root 7 ")));
        terminal.press("H");
        terminal.until_it_shows("1 of 10 threads");
        terminal.press(&format!("{DOWN}r"));
        terminal.until_it_shows(&format!("Nice for thread {} (locked) (now 7):", pid + 1));
        terminal.press("12\r");
        terminal.until(|text| rows(text)[7].starts_with(&format!("{} root 12 ", pid + 1)));
        assert_eq!(nice_values(pid), [7, 12, 7, 7, 7, 7, 7, 7, 7, 7]);
    });
}

#[test]
fn a_task_that_reuses_the_id_is_not_reniced() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let start = || {
            sandbox.namespace.set_next_pid(500).unwrap();
            Workload::start(sandbox.namespace, "causes", |_| {}).unwrap()
        };
        let mut workload = start();
        for (options, keys) in [("", "r"), ("-H", "\x1b[Br")] {
            sandbox.namespace.set_next_pid(600).unwrap();
            let mut terminal = open(sandbox.line(&format!("top -d999 -o-PID -p500 {options}")));
            terminal.press(keys);
            terminal.until_it_shows("Nice for");
            workload.reap().unwrap();
            workload = start();
            assert_eq!(workload.pid(), 500);
            terminal.press("9\r");
            terminal.until_it_shows("it has ended");
            assert_eq!(nice_values(500), [0; 10]);
        }
    });
}

#[test]
fn a_refusal_says_why() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let as_user = |command: &mut std::process::Command| _ = command.uid(USER_ID).gid(USER_ID);
        let own = Workload::start(sandbox.namespace, "catch", as_user)
            .unwrap()
            .pid();
        for (options, keys, cause) in [
            (format!("-p{own}"), "r-5\r", "only root may lower it"),
            ("-p1".into(), "r5\r", "it is not yours"),
            (format!("-sp{own}"), "r", "secure mode"),
        ] {
            let mut top = sandbox.line(&format!("top {options}"));
            top.unprivileged();
            let mut terminal = open(top);
            terminal.press(keys);
            terminal.until_it_shows(cause);
        }
        assert_eq!([nice_values(1), nice_values(own)], [[0], [0]]);
    });
}

#[test]
fn no_renice_is_offered_for_a_copy_of_proc() {
    let (_directory, fake) = host();
    fake.add(1, PLAIN);
    let mut terminal = open(fake.throng("top"));
    terminal.press("r");
    terminal.until_it_shows("not of this PID namespace");
}

#[test]
fn no_renice_is_offered_for_the_proc_of_another_pid_namespace() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let mut top = sandbox.line("top");
        top.nested(NestedProc::Outer);
        let mut terminal = open(top);
        terminal.press("r");
        terminal.until_it_shows("not of this PID namespace");
    });
}

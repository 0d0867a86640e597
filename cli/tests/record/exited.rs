//! The tasks that ended.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use throng_testkit::{Cgroup, Need, USER_ID, require, skip};

use crate::recorder::{PYTHON, Recorder, unix};
use crate::sandbox::{Reader, Run, Sandbox, rows, text};

fn shell(script: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell
        .env_clear()
        .env("PATH", "/usr/bin")
        .args(["-c", script]);
    shell
}

fn sum(rows: &[Value], key: &str) -> f64 {
    rows.iter().map(|row| row[key].as_f64().unwrap()).sum()
}

#[test]
fn ten_thousand_runs_of_true_are_all_listed() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        let mut recorder = Recorder::start(sandbox, "");
        shell("seq 10000 | xargs -P2 -n1 /bin/true").listing();
        assert_eq!(recorder.stop(), "");
        let listed = recorder.exited("-C true -o args,exit");
        let expected = (1..=10_000)
            .map(|number| json!({"args": format!("/bin/true {number}"), "exit": "0"}).to_string());
        assert_eq!(listed.len(), 10_000);
        assert!(BTreeSet::from_iter(listed.iter().map(Value::to_string)) == expected.collect());
    });
}

#[test]
fn the_cpu_time_of_a_parallel_build_is_what_its_cgroup_was_charged() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        let Some(cgroup) = Cgroup::make_for("", &format!("throng-build-{}", std::process::id()))
        else {
            return skip("cannot make a version 2 cgroup");
        };
        let mut recorder = Recorder::start(sandbox, "-d 0.2");
        let source = "#include <stdio.h>\nint main(void) { return puts(\"x\"); }\n";
        fs::write(sandbox.namespace.scratch().join("a.c"), source).unwrap();
        // The shell lives on, and has used CPU time of its own.
        let script = format!(
            "echo 0 >{:?}; seq 40 | xargs -P4 -I@ sh -c 'gcc -O2 a.c -o a@ && /bin/true && ./a@ >/dev/null'
            i=0; while [ $i -lt 100000 ]; do i=$((i+1)); done; echo; exec sleep 999 >&-",
            cgroup.0.join("cgroup.procs")
        );
        let mut build = shell(&script);
        let mut build = build
            .current_dir(sandbox.namespace.scratch())
            .stdout(std::process::Stdio::piped())
            .spawn()
            .unwrap();
        std::io::read_to_string(build.stdout.take().unwrap()).unwrap();
        recorder.next_sample();
        recorder.next_sample();
        recorder.stop();
        let stat = fs::read_to_string(cgroup.0.join("cpu.stat")).unwrap();
        let charged = stat
            .lines()
            .find_map(|line| line.strip_prefix("usage_usec ")?.parse::<f64>().ok())
            .unwrap()
            / 1e6;
        build.kill().unwrap();
        build.wait().unwrap();

        let is_inside = |row: &Value| {
            row["cgroup"]
                .as_str()
                .is_some_and(|text| text.contains("throng-build-"))
        };
        let living = recorder
            .read("ps -e --json -o runtime,cgroup,comm")
            .listing();
        let living = living
            .lines()
            .map(|line| serde_json::from_str(line).unwrap());
        let all = Vec::from_iter(
            living
                .chain(recorder.exited("-o runtime,cgroup,comm"))
                .filter(is_inside),
        );
        assert_eq!(all.iter().filter(|row| row["comm"] == "cc1").count(), 40);
        let recorded = sum(&all, "runtime");
        println!("{recorded} s recorded, {charged} s charged");
        assert!(
            (recorded / charged - 1.0).abs() < 0.05,
            "{recorded} s recorded, {charged} s charged"
        );
    });
}

#[test]
fn each_has_its_parent_user_lifetime_and_status_and_forms_a_tree() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        let mut recorder = Recorder::start(sandbox, "-d 0.1");
        let script = "sleep 0.3; (exit 7); sh -c 'kill -SEGV $$' 2>&-; exit 3";
        sandbox.namespace.set_next_pid(500).unwrap();
        shell(script).unprivileged().output().unwrap();
        let between = unix(recorder.next_sample());
        // The same PIDs again.
        sandbox.namespace.set_next_pid(500).unwrap();
        shell("/bin/echo \u{1b}[2J; :")
            .unprivileged()
            .output()
            .unwrap();
        recorder.stop();

        let listed = |options: &str| {
            rows(
                &recorder
                    .read(&format!(
                        "ps --exited -u {USER_ID} --no-headers -ww {options}"
                    ))
                    .listing(),
            )
        };
        let first = [
            "501 500 0 sleep 0.3".to_owned(),
            format!("502 500 7 /bin/sh -c {script}"),
            "503 500 SEGV sh -c kill -SEGV $$".into(),
            format!("500 0 3 /bin/sh -c {script}"),
        ];
        assert_eq!(
            listed(&format!("-o pid,ppid,exit,args --until {between}")),
            first
        );
        assert_eq!(
            listed(&format!("-o pid,args --since {between}")),
            ["501 /bin/echo ?[2J", "500 /bin/sh -c /bin/echo ?[2J; :"]
        );
        assert_eq!(
            listed("f -o comm"),
            ["sh", "\\_ echo", "sh", "\\_ sleep", "\\_ sh", "\\_ sh"]
        );
        let sleep = &recorder.exited("-C sleep -o lifetime,runtime,etimes");
        assert!(
            (0.3..30.0).contains(&sum(sleep, "lifetime"))
                && (1e-5..0.3).contains(&sum(sleep, "runtime")),
            "{sleep:?}"
        );
        assert_eq!(sum(sleep, "etimes"), sum(sleep, "lifetime").floor());
    });
}

#[test]
fn a_process_has_the_time_of_all_its_threads_and_each_is_listed_once() {
    require!(Need::File(PYTHON));
    Sandbox::run(Reader::Bpf, |sandbox| {
        let mut recorder = Recorder::start(sandbox, "-d 0.1");
        let program = "import threading, time\ndef burn():\n while time.thread_time() < 0.1: pass\n\
            for _ in range(3):\n thread = threading.Thread(target=burn); thread.start(); thread.join()";
        Command::new(PYTHON).args(["-c", program]).listing();
        recorder.stop();
        let [processes, threads] = ["", "-L"]
            .map(|option| recorder.exited(&format!("-C python3 {option} -o tid,nlwp,runtime")));
        assert_eq!(
            (processes.len(), &processes[0]["nlwp"], threads.len()),
            (1, &json!(4), 4)
        );
        assert!(
            sum(&processes, "runtime") > 0.3
                && (sum(&processes, "runtime") - sum(&threads, "runtime")).abs() < 0.02
        );
    });
}

#[test]
fn events_that_were_dropped_are_counted_and_shown() {
    require!(Need::File(PYTHON));
    Sandbox::run(Reader::Bpf, |sandbox| {
        let mut recorder = Recorder::start(sandbox, "-d 0.1");
        let pid = Pid::from_child(recorder.child.as_ref().unwrap());
        kill_process(pid, Signal::STOP).unwrap();
        let program = "import threading\nfor _ in range(9000):\n thread = threading.Thread(); thread.start(); thread.join()";
        Command::new(PYTHON).args(["-c", program]).listing();
        kill_process(pid, Signal::CONT).unwrap();
        recorder.stop();
        let dropped = recorder.status()["dropped"].as_u64().unwrap();
        assert!(dropped > 0);
        let warning = text(&recorder.read("ps --exited -L").output().unwrap().stderr);
        assert!(
            warning.contains(&format!("dropped {dropped} events")),
            "{warning}"
        );
        assert!(
            text(&recorder.read("report").output().unwrap().stdout)
                .contains(&format!("{dropped} fork, exec and exit events"))
        );
    });
}

#[test]
fn without_bpf_it_says_what_it_lacks_and_lists_what_a_sample_showed() {
    Sandbox::run(Reader::Automatic, |sandbox| {
        let mut recorder = Recorder::new(sandbox, "own");
        fs::create_dir(&recorder.directory).unwrap();
        std::os::unix::fs::chown(&recorder.directory, Some(USER_ID), None).unwrap();
        recorder.spawn(recorder.record("-d 0.01").unprivileged());
        let mut sleep = Command::new("/bin/sleep").arg("999").spawn().unwrap();
        recorder.next_sample();
        sleep.kill().unwrap();
        sleep.wait().unwrap();
        recorder.next_sample();
        let warnings = recorder.stop();
        for words in [
            "exit statuses, are not recorded",
            "run as root",
            "lengthened to stay under 5% of a CPU",
        ] {
            assert!(warnings.contains(words), "{warnings}");
        }
        let output = recorder
            .read("ps --exited -C sleep -o exit=,args=")
            .output()
            .unwrap();
        assert_eq!(rows(&text(&output.stdout)), ["- /bin/sleep 999"]);
        assert!(text(&output.stderr).contains("only the tasks that a sample showed"));
        assert_eq!(recorder.status()["has_events"], false);
    });
}

#[test]
fn each_has_its_policy_and_terminal_and_a_fork_only_the_start_of_a_long_command_line() {
    require!(Need::File(PYTHON));
    Sandbox::run(Reader::Bpf, |sandbox| {
        let mut recorder = Recorder::start(sandbox, "-d 0.05");
        let program = "import os, pty, time\ntime.sleep(1)\npid, terminal = pty.fork()\n\
            if pid == 0: os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0)); os._exit(0)\n\
            os.wait()";
        let mut python = Command::new(PYTHON);
        python.args(["-c", program, &"x".repeat(50_000)]).listing();
        recorder.stop();
        let [child, parent] = &recorder.exited("-C python3 -o cls,tty,args")[..] else {
            panic!();
        };
        let length = |row: &Value| row["args"].as_str().unwrap().len();
        assert!(length(child) <= 4096 && length(parent) > 50_000);
        assert_eq!([&child["cls"], &parent["cls"]], ["B", "TS"]);
        assert!(child["tty"].as_str().unwrap().starts_with("pts/"));
    });
}

#[test]
fn tasks_that_had_one_pid_in_one_clock_tick_keep_their_own_exits() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        let mut recorder = Recorder::start(sandbox, "-d 0.1");
        let script =
            "for n in $(seq 50); do echo 499 >/proc/sys/kernel/ns_last_pid; (exit $n); done; :";
        shell(script).listing();
        recorder.stop();
        let listed = recorder.exited("-p 500 -o exit");
        let statuses = listed
            .iter()
            .map(|row| row["exit"].as_str().unwrap().parse().unwrap());
        assert_eq!(Vec::<u32>::from_iter(statuses), Vec::from_iter(1..=50));
    });
}

#[test]
fn an_export_has_the_tasks_that_ended_in_its_stretch_and_no_others() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        let mut recorder = Recorder::start(sandbox, "-d 0.3");
        let times = ["before", "within", "after"].map(|word| {
            Command::new("/bin/echo").arg(word).listing();
            std::thread::sleep(std::time::Duration::from_millis(20));
            let time = unix(std::time::SystemTime::now());
            std::thread::sleep(std::time::Duration::from_millis(20));
            time
        });
        recorder.stop();
        let copy = Recorder::new(sandbox, "copy");
        let options = format!("--since {} --until {}", times[0], times[1]);
        let mut export = recorder.record(&options);
        export.arg("--export").arg(&copy.directory).listing();
        assert_eq!(
            copy.exited("-C echo -o args"),
            [json!({"args": "/bin/echo within"})]
        );
    });
}

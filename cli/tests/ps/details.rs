//! The fields beyond `stat` and `status`, such as `wchan` and `cgroup`: BPF gives what `/proc` gives,
//! to each kind of caller, without a file for each task.

use std::collections::BTreeSet;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::Value;
use throng_testkit::{Call, Cgroup, Fixtures, Launch, Need, NestedProc, USER_ID, require, skip};

use crate::sandbox::{LARGE, Reader, Run, Sandbox, THRONG, listing_of, numbers};

const VIEWER_PID: u32 = 29_000;

/// The task lines of a snapshot that `reader` takes, without the viewer's own.
fn saved_tasks(sandbox: &Sandbox, reader: &str, launch: fn(&mut Command)) -> Vec<Value> {
    sandbox.namespace.set_next_pid(VIEWER_PID).unwrap();
    let mut command = sandbox.line("snapshot");
    launch(command.env("THRONG_READER", reader));
    (command.listing().lines())
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|line| line["type"] == "task" && line["pid"] != VIEWER_PID)
        .collect()
}

fn by_both_readers(sandbox: &Sandbox, launch: fn(&mut Command)) -> [Vec<Value>; 2] {
    ["proc", "bpf"].map(|reader| saved_tasks(sandbox, reader, launch))
}

/// The task, and the keys in which its two lines differ. A whole line is too long to read in a log.
fn difference(one: &Value, other: &Value) -> String {
    let keys = [one, other].map(|line| line.as_object().unwrap().keys());
    let differing: BTreeSet<_> = (keys.into_iter().flatten())
        .filter(|&key| one[key] != other[key])
        .map(|key| format!("{key}: {}, then {}", one[key], other[key]))
        .collect();
    format!("{} {}: {differing:?}", one["tid"], one["comm"])
}

/// Compares the two readers' snapshots, and returns the keys that any of root's tasks has.
fn assert_readers_agree(sandbox: &Sandbox, launch: fn(&mut Command)) -> Vec<String> {
    let [by_proc, by_bpf] = by_both_readers(sandbox, launch);
    assert_eq!(by_proc.len(), by_bpf.len());
    let mut keys = Vec::new();
    for (by_proc, mut by_bpf) in by_proc.into_iter().zip(by_bpf) {
        let line = by_bpf.as_object_mut().unwrap();
        if line.get("euid") == Some(&0.into()) && line.contains_key("exe") {
            keys.extend(line.keys().cloned());
        }
        // Through `/proc`, it is saved only for a task in state D.
        if let Some(call) = line.remove("syscall") {
            let (pid, tid) = (&line["pid"], &line["tid"]);
            let file = std::fs::read_to_string(format!("/proc/{pid}/task/{tid}/syscall")).unwrap();
            let number = file.split(' ').next().unwrap().parse::<u32>().ok();
            assert_eq!(call, Value::from(number), "{tid}: {file}");
        }
        let without_call = |mut line: Value| {
            line.as_object_mut().unwrap().remove("syscall");
            line
        };
        let by_proc = without_call(by_proc);
        assert!(
            by_bpf == by_proc,
            "BPF, then /proc: {}",
            difference(&by_bpf, &by_proc)
        );
    }
    keys
}

#[test]
fn both_readers_save_the_same_details_of_every_fixture() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        Fixtures::start_all(sandbox.namespace).unwrap();
        let keys = assert_readers_agree(sandbox, |_| {});
        for key in [
            "wchan",
            "syscall",
            "cgroup",
            "sigcgt",
            "netns",
            "rchar",
            "oom_score",
        ] {
            assert!(keys.iter().any(|own| own == key), "{key}");
        }
    });
}

/// Each of these callers can use BPF, but `/proc` refuses it some files of some tasks.
#[test]
fn bpf_gives_no_detail_that_proc_would_refuse_the_caller() {
    use rustix::thread::CapabilitySet;

    let callers: [fn(&mut Command); 4] = [
        |command| _ = command.bpf_user(USER_ID),
        |command| _ = command.without_capabilities(CapabilitySet::SYS_PTRACE),
        |command| {
            command
                .without_capabilities(CapabilitySet::DAC_OVERRIDE | CapabilitySet::DAC_READ_SEARCH);
        },
        |command| _ = command.in_landlock_domain(),
    ];
    let has_landlock = Command::new(THRONG).in_landlock_domain().output().is_ok();
    if !has_landlock {
        skip("one caller needs Landlock");
    }
    Sandbox::run(Reader::Bpf, |sandbox| {
        sandbox.fixtures(&["users", "threads", "io"]);
        let unconfined = saved_tasks(sandbox, "proc", |_| {});
        for &launch in &callers[..3 + usize::from(has_landlock)] {
            assert_ne!(saved_tasks(sandbox, "proc", launch), unconfined);
            let [by_proc, by_bpf] = by_both_readers(sandbox, launch);
            assert_eq!(by_bpf, by_proc);
        }
    });
}

/// Here PID 1 is throng itself, so being allowed to trace PID 1 does not show that it is unconfined.
#[test]
fn bpf_gives_no_detail_of_a_task_outside_a_landlock_domain_that_pid_1_is_in() {
    if Command::new(THRONG).in_landlock_domain().output().is_err() {
        return skip("needs Landlock");
    }
    let start_pid_2 = || {
        // SAFETY: the calls take no pointers, and the child makes no others.
        unsafe {
            if libc::fork() == 0 {
                libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0);
                loop {
                    libc::pause();
                }
            }
        }
        Ok(rustix::thread::set_no_new_privs(true)?)
    };
    Sandbox::run(Reader::Bpf, |sandbox| {
        let ps = |reader| {
            let mut ps = sandbox.ps("-p 2 -o ipcns=");
            ps.env("THRONG_READER", reader).nested(NestedProc::Own);
            // SAFETY: `start_pid_2` allocates nothing and takes no lock.
            unsafe { ps.pre_exec(start_pid_2) };
            ps
        };
        for reader in ["proc", "bpf"] {
            assert_eq!(numbers(&ps(reader).listing()).len(), 1, "{reader}");
            let confined = ps(reader).in_landlock_domain().listing();
            assert_eq!(confined.trim(), "-", "{reader}");
        }
    });
}

#[test]
fn bpf_reads_details_and_arguments_without_a_call_for_each_task() {
    require!(Need::Bpf);
    Sandbox::run(Reader::Automatic, |sandbox| {
        sandbox.with_crowd(LARGE, |_| {
            let columns = "wchan,cgroup,supgid,exe,sigcatch,netns,rchars,nvcsw,oom,luid,args";
            let has_labels = std::fs::read("/proc/1/attr/current").is_ok();
            for line in [&format!("ps -eLo {columns}"), "snapshot", "pgrep -f crowd"] {
                sandbox.namespace.set_next_pid(VIEWER_PID).unwrap();
                let (mut command, mut calls) = (sandbox.line(line), 0);
                let output = sandbox.namespace.trace(&mut command, |call| {
                    // The watchdog reads the state of its helpers when they are slow, and a security
                    // module's labels take a file for each process.
                    let is_counted = |path: &std::path::Path| {
                        let is_own = path.starts_with(format!("/proc/{VIEWER_PID}"));
                        let is_for_label = path.ends_with("attr/current")
                            || (has_labels && path.ends_with("task"));
                        !(is_own || path == "/proc" || is_for_label)
                    };
                    calls += match call {
                        Call::Open(path) => usize::from(path.as_deref().is_none_or(is_counted)),
                        Call::Bpf(_) => 1,
                    };
                });
                let listing = listing_of(&command, &output.unwrap());
                assert!(
                    listing.lines().count() >= LARGE.processes as usize,
                    "{line}"
                );
                assert!((20..300).contains(&calls), "{line}: {calls} calls");
            }
        });
    });
}

#[test]
fn a_snapshot_through_bpf_has_the_details_of_every_thread_of_a_crowd() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        sandbox.with_crowd(LARGE, |_| {
            throng_testkit::wait_until_idle(sandbox.namespace).unwrap();
            let file = sandbox.namespace.scratch().join("crowd.jsonl");
            sandbox.line("snapshot -o").arg(&file).listing();
            let line = "-L -C crowd -o tid,wchan,cgroup,blocked,rchars,mntns";
            let live = sandbox.ps(line).env("THRONG_READER", "proc").listing();
            assert_eq!(sandbox.ps(line).arg("--from").arg(&file).listing(), live);
        });
    });
}

#[test]
fn each_task_of_a_crowd_has_its_own_cgroup() {
    Sandbox::run(Reader::Bpf, |sandbox| {
        sandbox.with_crowd(LARGE, |crowd| {
            let Some(cgroup) = Cgroup::make(&format!("throng-details-{}", std::process::id()))
            else {
                return skip("needs to make a cgroup");
            };
            // A PID that is written there is taken to be in the writer's PID namespace.
            let mut mover = Command::new("/bin/sh");
            mover
                .arg("-c")
                .arg(format!("echo {} >cgroup.procs", crowd.pid()));
            mover.current_dir(&cgroup.0).listing();

            let line = "-Lww -C crowd -o pid,tid,cgroup";
            let by_bpf = sandbox.ps(line).listing();
            assert_eq!(
                by_bpf.matches("throng-details").count(),
                LARGE.threads as usize
            );
            assert_eq!(
                by_bpf,
                sandbox.ps(line).env("THRONG_READER", "proc").listing()
            );
        });
    });
}

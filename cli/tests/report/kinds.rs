//! For each kind of finding, the real thing is the first finding, with its culprit.

use std::fs;

use serde_json::Value;
use throng_testkit::{Need, allowed_cpus, require, skip};

use crate::stage::{Caller, JAVA, Stage, assert_says, cgroup, findings};

fn number(finding: &Value, name: &str) -> f64 {
    let found = finding["evidence"][name].as_f64();
    found.unwrap_or_else(|| panic!("no {name} in {finding:#}"))
}

#[test]
fn cpu_names_the_thread_within_its_process() {
    Stage::run(|stage| {
        let ids = stage.python("cpu").ids;
        for finding in stage.first_for_both("cpu", &ids[..1]) {
            assert!(
                finding["tid"] == ids[1] && finding["comm"] == "compress",
                "{finding:#}"
            );
            assert!(number(&finding, "user_percent") > number(&finding, "system_percent"));
        }
    });
}

#[test]
fn cpu_tells_time_in_the_kernel() {
    Stage::run(|stage| {
        let finding = stage.first(Caller::Root, "cpu", &stage.python("kernel_cpu").ids);
        assert!(number(&finding, "system_percent") > number(&finding, "user_percent"));
        assert_says(&finding, "in the kernel");
    });
}

#[test]
fn short_lived_names_the_parent_and_as_root_the_command_line() {
    Stage::run(|stage| {
        let ids = stage
            .shell("echo $$; while :; do sh -c 'seq 1 2999999 >/dev/null; :'; done")
            .ids;
        let [root, user] = stage.first_for_both("short-lived", &ids);
        assert_eq!(root["evidence"]["command"], "seq 1 2999999");
        assert_eq!(user["evidence"]["command"], Value::Null);
    });
}

#[test]
fn short_lived_finds_threads_too() {
    Stage::run(|stage| {
        let [root, _] = stage.first_for_both("short-lived", &stage.python("thread_churn").ids);
        assert_eq!(root["evidence"]["command"], "request");
    });
}

#[test]
fn run_queue_finds_affinity_that_crowds_threads_onto_one_cpu() {
    if allowed_cpus().len() < 2 {
        return skip("needs two CPUs");
    }
    Stage::run(|stage| {
        for finding in stage.first_for_both("run-queue", &stage.python("crowded").ids[1..]) {
            assert_eq!(
                finding["evidence"]["allowed_cpus"],
                allowed_cpus()[0].to_string()
            );
            assert_eq!(number(&finding, "waiting_threads"), 4.0);
        }
    });
}

#[test]
fn throttled_names_the_cgroup_and_explains_its_cpu_time() {
    Stage::run(|stage| {
        let Some(cgroup) = cgroup("cpu", "quota") else {
            return;
        };
        let incident = stage.python("cpu");
        cgroup.set([("cpu.max", "2000 100000"), ("cpu.cfs_quota_us", "2000")]);
        cgroup.add(incident.child.id());
        for finding in stage.first_for_both("throttled", &incident.ids[..1]) {
            assert!(
                cgroup
                    .0
                    .ends_with(&finding["cgroup"].as_str().unwrap()[1..]),
                "{finding:#}"
            );
            assert_eq!(number(&finding, "quota_cpus"), 0.02);
            assert_eq!(finding["tid"], incident.ids[1]);
        }
    });
}

#[test]
fn lock_names_the_holder_of_a_mutex() {
    Stage::run(|stage| {
        let ids = stage.python("mutex").ids;
        for finding in stage.first_for_both("lock", &ids[..1]) {
            assert_eq!(finding["tid"], ids[1]);
            assert_says(&finding, "4 threads named worker-*");
        }
    });
}

#[test]
fn lock_finds_a_deadlock_once() {
    Stage::run(|stage| {
        let ids = stage.python("deadlock").ids;
        let is_deadlock = |report: &Value| report["findings"][0]["evidence"]["deadlock"].is_array();
        // The threads may not have reached their second locks at the first sample.
        let mut reports = (0..10).map(|_| stage.report_with(Caller::Root, &["lock"]));
        let report = reports.find(is_deadlock).unwrap();
        let circle = report["findings"][0]["evidence"]["deadlock"]
            .as_array()
            .unwrap();
        assert!(
            ids[1..].iter().all(|&tid| circle.contains(&tid.into())),
            "{report:#}"
        );
        assert_eq!(findings(&report).len(), 1, "{report:#}");
    });
}

#[test]
fn lock_finds_python_threads_that_take_turns() {
    Stage::run(|stage| {
        let finding = stage.first(Caller::Root, "lock", &stage.python("python_lock").ids[..1]);
        assert_says(&finding, "8 threads named worker-*");
    });
}

#[test]
fn lock_finds_pythons_interpreter_lock_and_ranks_it_above_the_cpu_time() {
    Stage::run(|stage| {
        let ids = stage.python("interpreter_lock").ids;
        assert_says(
            &stage.first(Caller::Root, "lock", &ids[..1]),
            "Python's interpreter lock",
        );
    });
}

#[test]
fn lock_finds_a_contended_java_monitor() {
    require!(Need::File(JAVA));
    Stage::run(|stage| {
        let ids = stage.java(&["contend"]).ids;
        assert_says(
            &stage.first(Caller::Root, "lock", &ids),
            "named pool-*-thread-*",
        );
    });
}

#[test]
fn lock_names_the_file_and_the_holder_of_a_file_lock() {
    Stage::run(|stage| {
        let script = "flock 'a lock' sh -c 'flock \"a lock\" true & echo $PPID; exec sleep 999'";
        for finding in stage.first_for_both("lock", &stage.shell(script).ids) {
            assert_eq!(
                finding["evidence"]["path"],
                stage.disk.join("a lock").to_str().unwrap()
            );
        }
    });
}

#[test]
fn lock_finds_holders_that_proc_locks_does_not_name() {
    Stage::run(|stage| {
        let shell = stage
            .shell("exec 9>kept; flock 9; flock kept true 9>&- & echo $$; sleep 999; :")
            .ids[0];
        let ofd = stage.python("ofd_lock ofd").ids[1];
        let report = stage.report_with(Caller::Root, &["lock"]);
        let holders: Vec<_> = findings(&report).iter().map(|one| &one["pid"]).collect();
        assert_eq!(holders, [ofd, shell], "{report:#}");
    });
}

#[test]
fn lock_names_the_holder_of_a_semaphore() {
    Stage::run(|stage| {
        for finding in stage.first_for_both("lock", &stage.python("semaphore").ids) {
            assert_says(&finding, "3 processes named python3 wait for a semaphore");
        }
    });
}

#[test]
fn io_names_the_thread_that_writes() {
    Stage::run(|stage| {
        let ids = stage.python("write data").ids;
        for finding in stage.first_for_both("io", &ids[..1]) {
            assert!(
                finding["tid"] == ids[1] && finding["comm"] == "flusher",
                "{finding:#}"
            );
        }
    });
}

#[test]
fn stuck_finds_a_thread_that_stays_in_state_d() {
    Stage::run(|stage| {
        for finding in stage.first_for_both("stuck", &stage.python("vfork fifo").ids) {
            assert_says(&finding, "in state D in clone");
            assert!(finding["evidence"]["wchan"].is_string(), "{finding:#}");
        }
    });
}

#[test]
fn stuck_finds_a_frozen_cgroup_of_either_version() {
    Stage::run(|stage| {
        let has_version_1 = fs::read_to_string("/proc/1/cgroup")
            .unwrap()
            .contains(":freezer:");
        for controller in ["", "freezer"]
            .into_iter()
            .take(1 + usize::from(has_version_1))
        {
            let Some(cgroup) = cgroup(controller, "frozen") else {
                return;
            };
            let incident = stage.python("hold_memory 1");
            cgroup.add(incident.child.id());
            cgroup.set([("cgroup.freeze", "1"), ("freezer.state", "FROZEN")]);
            let report = stage.report_with(Caller::User, &["stuck"]);
            // A frozen task cannot be killed under version 1, so thaw it before anything can fail.
            cgroup.set([("cgroup.freeze", "0"), ("freezer.state", "THAWED")]);
            let [finding] = findings(&report) else {
                panic!("{report:#}")
            };
            assert!(
                finding["pid"] == incident.ids[0] && finding["evidence"]["frozen"] == true,
                "{report:#}"
            );
            stage.run_next(Caller::User, finding);
        }
    });
}

#[test]
fn memory_finds_steady_growth_and_the_time_left_in_a_cgroup() {
    Stage::run(|stage| {
        let Some(cgroup) = cgroup("memory", "growth") else {
            return;
        };
        cgroup.set([
            ("memory.max", 2u64 << 30),
            ("memory.limit_in_bytes", 2 << 30),
        ]);
        for finding in stage.first_for_both("memory", &stage.python_in(&cgroup, "memory_leak").ids)
        {
            let left = number(&finding, "seconds_left") * number(&finding, "bytes_per_second");
            let size = left + number(&finding, "bytes");
            assert!(
                (0.9..1.05).contains(&(size / f64::from(2u32 << 30))),
                "{finding:#}"
            );
        }
    });
}

#[test]
fn memory_finds_a_cgroup_near_its_limit() {
    Stage::run(|stage| {
        let Some(cgroup) = cgroup("memory", "full") else {
            return;
        };
        cgroup.set([
            ("memory.max", 300 << 20),
            ("memory.limit_in_bytes", 300 << 20),
        ]);
        for finding in
            stage.first_for_both("memory", &stage.python_in(&cgroup, "hold_memory 275").ids)
        {
            assert_says(&finding, "of its 300 MiB");
        }
    });
}

#[test]
fn memory_finds_oom_kills() {
    Stage::run(|stage| {
        let Some(cgroup) = cgroup("memory", "oom") else {
            return;
        };
        cgroup.set([
            ("memory.max", 64 << 20),
            ("memory.limit_in_bytes", 64 << 20),
        ]);
        cgroup.set([
            ("memory.swap.max", 0),
            ("memory.memsw.limit_in_bytes", 64 << 20),
        ]);
        let mut incident = stage.python_in(&cgroup, "out_of_memory");
        for caller in [Caller::Root, Caller::User] {
            let mut reports = (0..10).map(|_| stage.report_with(caller, &["memory"]));
            let has_kills = |report: &Value| report.to_string().contains("oom_kills");
            let finding = &reports.find(has_kills).unwrap()["findings"][0];
            assert!(number(finding, "oom_kills") >= 1.0);
            assert_says(finding, "whose limit is 64.0 MiB");
            if caller == Caller::Root {
                assert_says(finding, " hog (pid ");
            }
        }
        incident.child.kill().unwrap();
    });
}

#[test]
fn memory_finds_major_faults_and_ranks_them_above_their_io() {
    Stage::run(|stage| {
        for finding in stage.first_for_both("memory", &stage.python("page mapped").ids) {
            assert_says(&finding, "major faults");
        }
    });
}

#[test]
fn threads_finds_a_leak_and_the_time_left_to_pids_max() {
    Stage::run(|stage| {
        let Some(cgroup) = cgroup("pids", "threads") else {
            return;
        };
        cgroup.set([("pids.max", 3000)]);
        for finding in stage.first_for_both("threads", &stage.python_in(&cgroup, "thread_leak").ids)
        {
            assert_eq!(finding["evidence"]["name"], "session");
            assert!(number(&finding, "max") == 3000.0 && number(&finding, "seconds_left") > 0.0);
        }
    });
}

#[test]
fn descriptors_finds_a_leak_and_what_is_leaked() {
    Stage::run(|stage| {
        for finding in stage.first_for_both("descriptors", &stage.python("descriptor_leak").ids) {
            assert_eq!(finding["evidence"]["target"], "sockets");
            assert_says(&finding, "RLIMIT_NOFILE of 4000 in ");
        }
    });
}

#[test]
fn zombies_names_the_parent() {
    Stage::run(|stage| {
        for finding in stage.first_for_both("zombies", &stage.python("zombie_leak").ids) {
            assert!(number(&finding, "count") >= 4.0);
        }
    });
}

#[test]
fn limit_finds_one_that_is_nearly_used_up() {
    Stage::run(|stage| {
        for finding in stage.first_for_both("limit", &stage.python("descriptors_used_up").ids) {
            assert_eq!(finding["evidence"]["limit"], "RLIMIT_NOFILE");
            assert_eq!(number(&finding, "max"), 100.0);
        }
    });
}

#[test]
fn two_incidents_at_once_give_both() {
    Stage::run(|stage| {
        let expected = [
            ("cpu", stage.python("cpu")),
            ("descriptors", stage.python("descriptor_leak")),
        ];
        let report = stage.report_with(Caller::Root, &["cpu", "descriptors"]);
        for (kind, incident) in expected {
            let is_it = |one: &Value| one["kind"] == kind && one["pid"] == incident.ids[0];
            assert!(findings(&report)[..2].iter().any(is_it), "{report:#}");
        }
    });
}

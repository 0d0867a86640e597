//! For each kind of finding, the real thing is the first finding, with its culprit.

use std::fs;

use serde_json::Value;
use throng_testkit::{Need, allowed_cpus, require, skip};

use crate::stage::{
    BOTH, Caller, JAVA, PGBENCH, ROOT, Stage, USER, cgroup, culprits, findings, says,
};

/// A figure of the evidence. One that is missing fails every comparison.
fn number(finding: &Value, name: &str) -> f64 {
    finding["evidence"][name].as_f64().unwrap_or(f64::NAN)
}

#[test]
fn cpu_names_the_thread_within_its_process() {
    Stage::run(|stage| {
        let ids = stage.python("cpu").ids;
        stage.assert_first(BOTH, "cpu", &ids[..1], |it| {
            it["tid"] == ids[1]
                && it["comm"] == "compress"
                && number(it, "user_percent") > number(it, "system_percent")
        });
    });
}

#[test]
fn cpu_tells_time_in_the_kernel() {
    Stage::run(|stage| {
        stage.assert_first(ROOT, "cpu", &stage.python("kernel_cpu").ids, |it| {
            number(it, "system_percent") > number(it, "user_percent") && says(it, "in the kernel")
        });
    });
}

#[test]
fn short_lived_names_the_parent_and_as_root_the_command_line() {
    Stage::run(|stage| {
        let script = "echo $$; while :; do sh -c 'seq 1 2999999 >/dev/null; :'; done";
        let ids = stage.shell(script).ids;
        for (caller, command) in [(ROOT, "seq 1 2999999".into()), (USER, Value::Null)] {
            stage.assert_first(caller, "short-lived", &ids, |it| {
                it["evidence"]["command"] == command
            });
        }
    });
}

#[test]
fn short_lived_finds_threads_too() {
    Stage::run(|stage| {
        let ids = stage.python("thread_churn").ids;
        for (caller, name) in [(ROOT, "request".into()), (USER, Value::Null)] {
            stage.assert_first(caller, "short-lived", &ids, |it| {
                it["evidence"]["command"] == name
            });
        }
    });
}

#[test]
fn run_queue_finds_affinity_that_crowds_threads_onto_one_cpu() {
    if allowed_cpus().len() < 2 {
        return skip("needs two CPUs");
    }
    Stage::run(|stage| {
        let first = allowed_cpus()[0].to_string();
        stage.assert_first(BOTH, "run-queue", &stage.python("crowded").ids[1..], |it| {
            it["evidence"]["allowed_cpus"] == *first && number(it, "waiting_threads") == 4.0
        });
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
        stage.assert_first(BOTH, "throttled", &incident.ids[..1], |it| {
            cgroup.0.ends_with(&it["cgroup"].as_str().unwrap()[1..])
                && number(it, "quota_cpus") == 0.02
                && it["tid"] == incident.ids[1]
        });
    });
}

#[test]
fn lock_names_the_holder_of_a_mutex() {
    Stage::run(|stage| {
        let ids = stage.python("mutex").ids;
        stage.assert_first(BOTH, "lock", &ids[..1], |it| {
            it["tid"] == ids[1] && says(it, "4 threads named worker-*")
        });
    });
}

#[test]
fn lock_finds_a_deadlock_once() {
    Stage::run(|stage| {
        let ids = stage.python("deadlock").ids;
        stage.report_until(Caller::Root, |report| {
            let circle = report["findings"][0]["evidence"]["deadlock"].as_array();
            findings(report).len() == 1
                && circle.is_some_and(|all| ids[1..].iter().all(|&tid| all.contains(&tid.into())))
        });
    });
}

#[test]
fn lock_finds_python_threads_that_take_turns() {
    Stage::run(|stage| {
        stage.assert_first(ROOT, "lock", &stage.python("python_lock").ids[..1], |it| {
            says(it, "8 threads named worker-*")
        });
    });
}

#[test]
fn lock_finds_pythons_interpreter_lock_and_ranks_it_above_the_cpu_time() {
    Stage::run(|stage| {
        let ids = stage.python("interpreter_lock").ids;
        stage.assert_first(ROOT, "lock", &ids[..1], |it| {
            says(it, "Python's interpreter lock")
        });
    });
}

#[test]
fn lock_finds_a_contended_java_monitor() {
    require!(Need::File(JAVA));
    Stage::run(|stage| {
        stage.assert_first(ROOT, "lock", &stage.java(&["contend"]).ids, |it| {
            says(it, "named pool-*-thread-*")
        });
    });
}

#[test]
fn lock_names_the_file_and_the_holder_of_a_file_lock() {
    Stage::run(|stage| {
        let script = "flock 'a lock' sh -c 'flock \"a lock\" true & echo $PPID; exec sleep 999'";
        stage.assert_first(BOTH, "lock", &stage.shell(script).ids, |it| {
            it["evidence"]["path"] == stage.disk.join("a lock").to_str().unwrap()
        });
    });
}

#[test]
fn lock_finds_holders_that_proc_locks_does_not_name() {
    Stage::run(|stage| {
        let script = "exec 9>kept; flock 9; flock kept true 9>&- & echo $$; sleep 999; :";
        let shell = stage.shell(script).ids[0];
        let ofd = stage.python("ofd_lock ofd").ids[1];
        stage.report_until(Caller::Root, |report| culprits(report) == [ofd, shell]);
    });
}

#[test]
fn lock_names_the_holder_of_a_semaphore() {
    Stage::run(|stage| {
        stage.assert_first(BOTH, "lock", &stage.python("semaphore").ids, |it| {
            says(it, "3 processes named python3 wait for a semaphore")
        });
    });
}

#[test]
fn lock_names_the_holder_of_a_file_lock_that_others_poll() {
    Stage::run(|stage| {
        stage.assert_first(
            BOTH,
            "lock",
            &stage.python("polled_lock db").ids[1..],
            |it| says(it, "2 processes named python3 wait") && says(it, "poll"),
        );
    });
}

#[test]
fn lock_names_the_postgresql_session_that_is_idle_in_a_transaction() {
    require!(Need::File(PGBENCH));
    Stage::run(|stage| {
        let holder = stage.postgresql(
            "(echo 'begin; lock pgbench_branches; select pg_backend_pid();'; sleep 999) | psql -qAt",
        );
        stage.assert_first(ROOT, "lock", &holder.ids, |it| {
            says(it, "4 processes named postgres")
        });
    });
}

#[test]
fn stuck_finds_a_full_pipe_once_its_reader_is_stopped() {
    Stage::run(|stage| {
        let reader = stage.python("full_pipe").ids[1];
        stage.report_until(Caller::Root, |report| findings(report).is_empty());
        stage.shell(&format!("kill -STOP {reader}; echo 0"));
        stage.assert_first(BOTH, "stuck", &[reader], |it| {
            says(it, "stopped by a signal")
        });
    });
}

#[test]
fn short_lived_finds_a_crash_loop_that_uses_little_cpu_time() {
    Stage::run(|stage| {
        stage.assert_first(ROOT, "short-lived", &stage.python("crash_loop").ids, |it| {
            number(it, "failed") >= 3.0
        });
    });
}

#[test]
fn cpu_time_of_a_garbage_collector_comes_before_a_lock() {
    Stage::run(|stage| {
        stage.assert_first(ROOT, "cpu", &stage.python("collector").ids[..1], |it| {
            says(it, "garbage collection")
        });
    });
}

#[test]
fn memory_finds_a_cgroup_that_is_too_small_for_the_files_that_it_reads() {
    const MAX: u32 = 40 << 20;
    Stage::run(|stage| {
        let Some(cgroup) = cgroup("memory", "cache") else {
            return;
        };
        cgroup.set([("memory.max", MAX), ("memory.limit_in_bytes", MAX)]);
        let ids = stage.python_in(&cgroup, "reread data").ids;
        stage.assert_first(ROOT, "memory", &ids, |it| {
            says(it, "do not fit in the 40.0 MiB")
        });
    });
}

#[test]
fn io_names_the_thread_that_writes() {
    Stage::run(|stage| {
        let ids = stage.python("write data").ids;
        stage.assert_first(BOTH, "io", &ids[..1], |it| {
            it["tid"] == ids[1] && it["comm"] == "flusher"
        });
    });
}

#[test]
fn stuck_finds_a_thread_that_stays_in_state_d() {
    Stage::run(|stage| {
        stage.assert_first(BOTH, "stuck", &stage.python("vfork fifo").ids, |it| {
            says(it, "in state D in clone") && it["evidence"]["wchan"].is_string()
        });
    });
}

#[test]
fn stuck_finds_a_frozen_cgroup_of_either_version() {
    Stage::run(|stage| {
        let own = fs::read_to_string("/proc/1/cgroup").unwrap();
        let version_1 = own.contains(":freezer:").then_some("freezer");
        for controller in [""].into_iter().chain(version_1) {
            let Some(cgroup) = cgroup(controller, "frozen") else {
                return;
            };
            let incident = stage.python("hold_memory 1");
            cgroup.add(incident.child.id());
            cgroup.set([("cgroup.freeze", "1"), ("freezer.state", "FROZEN")]);
            // Dropping the cgroup moves its tasks out, and so thaws them.
            for &caller in BOTH {
                let report = stage.report_until(caller, |report| {
                    let first = &report["findings"][0];
                    culprits(report) == [incident.ids[0]]
                        && first["kind"] == "stuck"
                        && first["evidence"]["frozen"] == true
                });
                stage.run_next(caller, &report["findings"][0]);
            }
        }
    });
}

#[test]
fn memory_finds_steady_growth_and_the_time_left_in_a_cgroup() {
    const MAX: u32 = 2 << 30;
    Stage::run(|stage| {
        let Some(cgroup) = cgroup("memory", "growth") else {
            return;
        };
        cgroup.set([("memory.max", MAX), ("memory.limit_in_bytes", MAX)]);
        let ids = stage.python_in(&cgroup, "memory_leak").ids;
        stage.assert_first(BOTH, "memory", &ids, |it| {
            let left = number(it, "seconds_left") * number(it, "bytes_per_second");
            (0.9..1.05).contains(&((left + number(it, "bytes")) / f64::from(MAX)))
        });
    });
}

#[test]
fn memory_finds_a_cgroup_near_its_limit() {
    const MAX: u32 = 300 << 20;
    Stage::run(|stage| {
        let Some(cgroup) = cgroup("memory", "full") else {
            return;
        };
        cgroup.set([("memory.max", MAX), ("memory.limit_in_bytes", MAX)]);
        let ids = stage.python_in(&cgroup, "hold_memory 275").ids;
        stage.assert_first(BOTH, "memory", &ids, |it| says(it, "of its 300 MiB"));
    });
}

#[test]
fn memory_finds_oom_kills() {
    const MAX: u32 = 64 << 20;
    Stage::run(|stage| {
        let Some(cgroup) = cgroup("memory", "oom") else {
            return;
        };
        cgroup.set([("memory.max", MAX), ("memory.limit_in_bytes", MAX)]);
        cgroup.set([("memory.swap.max", 0), ("memory.memsw.limit_in_bytes", MAX)]);
        let mut incident = stage.python_in(&cgroup, "out_of_memory");
        for &caller in BOTH {
            stage.report_until(caller, |report| {
                let first = &report["findings"][0];
                number(first, "oom_kills") >= 1.0
                    && says(first, "whose limit is 64.0 MiB")
                    && (caller == Caller::User || says(first, " hog (pid "))
            });
        }
        incident.child.kill().unwrap();
    });
}

#[test]
fn memory_finds_major_faults_and_ranks_them_above_their_io() {
    Stage::run(|stage| {
        stage.assert_first(BOTH, "memory", &stage.python("page mapped").ids, |it| {
            says(it, "major faults")
        });
    });
}

#[test]
fn threads_finds_a_leak_and_the_time_left_to_pids_max() {
    Stage::run(|stage| {
        let Some(cgroup) = cgroup("pids", "threads") else {
            return;
        };
        cgroup.set([("pids.max", 3000)]);
        let ids = stage.python_in(&cgroup, "thread_leak").ids;
        stage.assert_first(BOTH, "threads", &ids, |it| {
            it["evidence"]["name"] == "session"
                && number(it, "max") == 3000.0
                && number(it, "seconds_left") > 0.0
        });
    });
}

#[test]
fn descriptors_finds_a_leak_and_what_is_leaked() {
    Stage::run(|stage| {
        let ids = stage.python("descriptor_leak").ids;
        stage.assert_first(BOTH, "descriptors", &ids, |it| {
            it["evidence"]["target"] == "sockets" && says(it, "RLIMIT_NOFILE of 4000 in ")
        });
    });
}

#[test]
fn zombies_names_the_parent() {
    Stage::run(|stage| {
        stage.assert_first(BOTH, "zombies", &stage.python("zombie_leak").ids, |it| {
            number(it, "count") >= 4.0
        });
    });
}

#[test]
fn limit_finds_one_that_is_nearly_used_up() {
    Stage::run(|stage| {
        let ids = stage.python("descriptors_used_up").ids;
        stage.assert_first(BOTH, "limit", &ids, |it| {
            it["evidence"]["limit"] == "RLIMIT_NOFILE" && number(it, "max") == 100.0
        });
    });
}

#[test]
fn two_incidents_at_once_give_both() {
    Stage::run(|stage| {
        let expected = [
            ("cpu", stage.python("cpu").ids[0]),
            ("descriptors", stage.python("descriptor_leak").ids[0]),
        ];
        stage.report_until(Caller::Root, |report| {
            expected.iter().all(|&(kind, pid)| {
                let mut first_two = findings(report).iter().take(2);
                first_two.any(|one| one["kind"] == kind && one["pid"] == pid)
            })
        });
    });
}

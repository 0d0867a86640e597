//! The detectors and the ranking, on made-up samples. `cli/tests/report` stages the real incidents.

mod host;
mod recorded;

use std::time::Duration;

use throng_scan::events::{Change, Event, Exit};
use throng_scan::{Fields, Pid, State, Task, Ticks, Tid};

use super::history::{Births, History};
use super::{Figure, Finding, Kind, thresholds};
use crate::cgroup::{Cpu, Figures, Memory};
use host::*;

fn figure(finding: &Finding, name: &str) -> f64 {
    match finding.evidence.iter().find(|one| one.0 == name) {
        Some((_, Figure::Decimal(value))) => (value * 100.0).round() / 100.0,
        Some((_, Figure::Whole(value))) => *value as f64,
        _ => panic!("no number {name} in {finding:?}"),
    }
}

fn in_cgroup(mut task: Task<'static>) -> Task<'static> {
    (task.cgroup, task.fields) = (b"0::/app\n", task.fields | Fields::CGROUP);
    task
}

fn set_figures(history: &mut History, fill: impl Fn(&mut Figures, u64)) {
    let figures = [0, 1].map(|reading| {
        let mut figures = Figures::default();
        fill(&mut figures, reading);
        figures
    });
    history.cgroups.insert(b"0::/app\n".into(), figures);
}

#[test]
fn the_manual_has_the_same_table_of_thresholds() {
    let manual =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/report.md"));
    let table = format!("|---|---|---|\n{}", thresholds::table());
    assert!(
        manual.unwrap().ends_with(&table),
        "docs/report.md should have:\n{table}"
    );
}

#[test]
fn light_work_and_short_waits_for_a_cpu_are_no_finding() {
    let pool = |sample| (10..200).map(move |tid| running(process(tid, "pool"), sample, 0, 20));
    let history =
        history(|sample| with_threads(running(process(9, "db"), sample, 40, 20), pool(sample)));
    assert_eq!(culprits(history), []);
}

#[test]
fn the_thread_that_burns_the_cpu_comes_before_those_that_wait_for_it() {
    let found = findings(history(|sample| {
        let mut tasks = with_threads(
            process(5, "java"),
            [running(process(6, "gc"), sample, 100, 0)],
        );
        tasks.push(running(process(7, "victim"), sample, 2, 70));
        tasks
    }));
    assert_eq!(
        found[0].summary,
        "thread gc (tid 6) of java (pid 5) uses 100% of a CPU, in user mode."
    );
    let waits = "victim (pid 7) waits for a CPU 70% of the time. Of 4 CPUs, 74% goes to tasks outside this PID namespace.";
    assert_eq!((found.len(), &*found[1].summary), (2, waits));
}

#[test]
fn a_thread_that_never_gets_a_cpu_waits_though_its_run_delay_stands_still() {
    let mut starved = process(7, "starved");
    starved.state = State::RUNNING;
    assert_eq!(culprits(history(|_| vec![starved])), [(Kind::RunQueue, 7)]);
}

#[test]
fn a_jvm_that_grows_slowly_may_only_be_touching_its_heap() {
    let with_thread = |name| {
        culprits(history(|sample| {
            let mut main = process(5, "java");
            main.memory.resident_kib = 1024 * sample;
            with_threads(main, [process(6, name)])
        }))
    };
    assert_eq!(with_thread("worker"), [(Kind::Memory, 5)]);
    assert_eq!(with_thread("VM Thread"), []);
}

#[test]
fn workers_are_one_finding_and_two_scripts_are_two() {
    let with_cmdlines = |cmdlines: [&'static [u8]; 2]| {
        culprits(history(|sample| {
            let script = |(cmdline, pid)| {
                let mut task = running(process(pid, "python3"), sample, 100 - u64::from(pid), 0);
                (task.cmdline, task.fields) = (cmdline, task.fields | Fields::CMDLINE);
                task
            };
            cmdlines.into_iter().zip(5..).map(script).collect()
        }))
    };
    assert_eq!(with_cmdlines([b"a", b"a"]), [(Kind::Cpu, 5)]);
    assert_eq!(
        with_cmdlines([b"a", b"b"]),
        [(Kind::Cpu, 5), (Kind::Cpu, 6)]
    );
}

#[test]
fn a_quota_explains_both_the_cpu_time_and_the_run_delay_of_its_cgroup() {
    let with_throttled_periods = |periods| {
        let mut history =
            history(|sample| vec![in_cgroup(running(process(5, "app"), sample, 20, 80))]);
        set_figures(&mut history, |figures, reading| {
            figures.cpu_limits.push(Cpu {
                path: "/app".into(),
                periods: Some(900 + 50 * reading),
                throttled_periods: Some(800 + periods * reading),
                throttled: Some(Duration::from_millis(80 * periods * reading)),
                ..Cpu::default()
            });
        });
        culprits(history)
    };
    assert_eq!(with_throttled_periods(50), [(Kind::Throttled, 5)]);
    assert_eq!(
        with_throttled_periods(1),
        [(Kind::Cpu, 5), (Kind::RunQueue, 5)]
    );
}

#[test]
fn growth_comes_with_the_time_left_to_the_nearest_limit() {
    let mut history = history(|sample| {
        let mut task = in_cgroup(process(5, "app"));
        task.memory.resident_kib = 10_240 + 512 * sample;
        vec![task]
    });
    set_figures(&mut history, |figures, _| {
        figures.memory_limits.push(Memory {
            path: "/app".into(),
            max_bytes: Some(100 << 20),
            used_bytes: Some(99 << 20),
            reclaimable_bytes: Some(79 << 20),
            ..Memory::default()
        });
    });
    let found = findings(history);
    assert_eq!((found.len(), figure(&found[0], "seconds_left")), (1, 40.0));
    assert!(
        found[0]
            .summary
            .ends_with("100 MiB of the cgroup /app in 40 s."),
        "{found:?}"
    );
}

#[test]
fn a_heap_that_stops_growing_and_pages_of_shared_memory_are_no_leak() {
    let history = history(|sample| {
        let (mut heap, mut backend) = (process(5, "java"), process(6, "postgres"));
        heap.memory.resident_kib = 50_000 * sample.min(12);
        (backend.memory.resident_kib, backend.memory.shared_kib) = (9000 * sample, 9000 * sample);
        vec![heap, backend]
    });
    assert_eq!(culprits(history), []);
}

#[test]
fn swapping_is_told_from_the_paging_of_files() {
    let mut history = history(|sample| {
        let mut task = process(5, "app");
        (task.faults.major, task.memory.swapped_kib) = (100 * sample, 1 << 20);
        vec![task]
    });
    history.host[1].swap_ins = 2000;
    let expected = "app (pid 5) takes 400 major faults a second, waiting for pages from swap, where it has 1.0 GiB.";
    assert_eq!(findings(history)[0].summary, expected);
}

#[test]
fn a_reaped_child_is_counted_once() {
    let history = history(|sample| {
        let (mut shell, mut job) = (process(5, "sh"), running(process(6, "job"), sample, 100, 0));
        (job.parent, job.cpu.system, job.io.written_bytes) = (shell.pid, Ticks(50_000), 1 << 40);
        if sample < 17 {
            return vec![shell, job];
        }
        (shell.child_cpu, shell.io) = (job.cpu, job.io);
        vec![shell]
    });
    assert_eq!(culprits(history), [(Kind::Cpu, 6)]);
}

#[test]
fn the_compilers_of_a_build_are_counted_toward_make() {
    let (mut history, mut births) = (history(|_| vec![process(5, "make")]), Births::default());
    for job in 0..10 {
        let (driver, compiler) = (100 + 2 * job, 101 + 2 * job);
        let started = START + Duration::from_millis(400) * job;
        let exit = |milliseconds| {
            let cpu = Duration::from_millis(milliseconds);
            Change::Exit(Exit {
                started,
                cpu,
                ..Exit::default()
            })
        };
        for (pid, parent, name, change) in [
            (driver, 5, "make", Change::Fork),
            (
                driver,
                5,
                "gcc",
                Change::Exec {
                    cmdline: b"gcc\0a.c\0",
                },
            ),
            (compiler, driver, "gcc", Change::Fork),
            (
                compiler,
                driver,
                "cc1",
                Change::Exec {
                    cmdline: b"cc1\0a.c\0",
                },
            ),
            (compiler, driver, "cc1", exit(390)),
            (driver, 5, "gcc", exit(10)),
        ] {
            let event = Event {
                time: started
                    + Duration::from_millis(if matches!(change, Change::Exit(_)) {
                        400
                    } else {
                        0
                    }),
                address: 0,
                cgroup: Default::default(),
                pid: Pid(pid),
                tid: Tid(pid),
                parent: Pid(parent),
                name: name.as_bytes(),
                change,
            };
            births.add(&event, START);
        }
    }
    history.births = Some(births);
    let found = findings(history);
    let summary = "make (pid 5) starts 4.0 short-lived processes a second, above all cc1, which use 80% of a CPU.";
    assert_eq!((found.len(), &*found[0].summary), (1, summary));
    assert_eq!(
        found[0].details[0],
        "78% CPU, 10 runs of 0.4 s each: cc1 a.c"
    );
}

/// Eight threads wait on one futex, except that in each sample `busy` of them are running. Each uses
/// `percent` of a CPU.
fn pool(busy: impl Fn(u64) -> u64, percent: u64, producer_wakeups: u64) -> History {
    history(|sample| {
        let worker = |number: u64| {
            let mut task = running(process(10 + number as u32, "worker"), sample, percent, 0);
            if (number + sample) % 8 >= busy(sample) {
                return in_futex(task, 0x1000);
            }
            task.state = State::RUNNING;
            task
        };
        let mut main = process(5, "app");
        main.context_switches.voluntary = producer_wakeups * sample;
        with_threads(main, (0..8).map(worker))
    })
}

#[test]
fn threads_that_take_turns_are_told_from_a_pool_with_light_work() {
    assert_eq!(culprits(pool(|_| 1, 5, 0)), [(Kind::Lock, 5)]);
    assert_eq!(culprits(pool(|_| 1, 5, 8)), []);
    assert_eq!(culprits(pool(|sample| sample % 3, 5, 0)), []);
}

#[test]
fn idle_threads_that_wait_for_a_cpu_whenever_they_wake_do_not_take_turns() {
    assert_eq!(culprits(pool(|_| 1, 0, 0)), []);
}

#[test]
fn a_jvm_pool_with_a_timer_is_told_from_a_lock_whose_holder_sleeps() {
    // The first thread sleeps with a timeout, and each of the others on a futex of its own.
    let with_wakeups = |wakeups: [u64; 4]| {
        culprits(history(|sample| {
            let thread = |(tid, each): (u32, u64)| {
                let mut task = in_futex(process(tid, "pool-1-thread-1"), u64::from(tid) << 4);
                task.later_arguments.fourth = u64::from(tid == 10);
                task.context_switches.voluntary = each * sample;
                task
            };
            with_threads(process(5, "java"), (10..).zip(wakeups).map(thread))
        }))
    };
    assert_eq!(with_wakeups([3, 1, 1, 1]), []);
    assert_eq!(with_wakeups([3, 3, 0, 0]), [(Kind::Lock, 5)]);
}

#[test]
fn a_jvm_monitor_is_found_when_the_only_waiter_that_wakes_polls_it() {
    // Two threads wake, and wait with timeouts. The futexes of a monitor's waiters are aligned.
    let with_alignment = |(bits, other): (u32, &'static str)| {
        culprits(history(|sample| {
            let thread = |tid: u32| {
                let mut task = in_futex(process(tid, "handler-1"), u64::from(tid) << bits);
                task.later_arguments.fourth = u64::from(tid < 12);
                task.context_switches.voluntary = task.later_arguments.fourth * sample;
                task
            };
            with_threads(
                process(5, "java"),
                (10..18).map(thread).chain([process(18, other)]),
            )
        }))
    };
    assert_eq!(with_alignment((8, "VM Thread")), [(Kind::Lock, 5)]);
    assert_eq!(with_alignment((4, "VM Thread")), []);
    assert_eq!(with_alignment((8, "not of a JVM")), []);
}

#[test]
fn a_thread_in_state_d_is_stuck_only_if_it_does_not_run() {
    let with_wakeups = |wakeups: u64| {
        culprits(history(|sample| {
            const FDATASYNC: u32 = 75;
            let mut task = process(5, "db");
            (task.state, task.system_call) = (State::UNINTERRUPTIBLE, Some(FDATASYNC));
            task.context_switches.voluntary = wakeups * sample;
            vec![task]
        }))
    };
    assert_eq!(
        [with_wakeups(0), with_wakeups(9)],
        [[(Kind::Stuck, 5)], [(Kind::Io, 5)]]
    );
}

#[test]
fn a_reused_pid_is_another_process() {
    let history = history(|sample| {
        let mut task = process(5, "app");
        if sample >= 10 {
            (task.started, task.cpu.user) = (Ticks(7), Ticks(90_000));
        }
        vec![task]
    });
    assert_eq!(
        (history.processes.len(), culprits(history)),
        (3, Vec::new())
    );
}

#[test]
fn the_next_command_for_a_process_that_has_ended_is_about_its_parent() {
    let found = findings(history(|sample| {
        let mut job = running(process(6, "job"), sample, 100, 0);
        job.parent = Pid(5);
        [process(5, "sh")]
            .into_iter()
            .chain((sample < 18).then_some(job))
            .collect()
    }));
    assert_eq!(found[0].details, ["job (pid 6) has since ended."]);
    assert_eq!(found[0].next.throng.join(" "), "ps -f -p 5 --ppid 5");
}

#[test]
fn io_ranks_above_cpu_time_only_if_it_is_heavy() {
    let first_with = |mebibytes_a_second: u64| {
        culprits(history(|sample| {
            let mut task = running(process(5, "build"), sample, 100, 0);
            task.io.written_bytes = sample * (mebibytes_a_second << 18);
            vec![task]
        }))[0]
    };
    assert_eq!([20, 200].map(first_with), [(Kind::Cpu, 5), (Kind::Io, 5)]);
}

#[test]
fn the_memory_of_a_computation_ranks_below_its_cpu_time() {
    let first_with = |percent| {
        culprits(history(|sample| {
            let mut task = running(process(6, "cc1plus"), sample, percent, 0);
            task.memory.resident_kib = 10_000 * sample;
            vec![running(process(5, "other"), sample, 90, 0), task]
        }))[0]
    };
    assert_eq!(
        [100, 5].map(first_with),
        [(Kind::Cpu, 6), (Kind::Memory, 6)]
    );
}

//! `top` with the `/proc` reader keeps files open between frames, within the limit on descriptors.

use std::process::Command;

use throng_testkit::{Call, Launch, Shape};

use crate::objects;
use crate::sandbox::{Reader, Run, Sandbox, listing_of};

const TASKS: u32 = 600;

fn shape(processes: u32) -> Shape {
    Shape {
        processes,
        threads: TASKS / processes,
    }
}

/// Sets the number of runnable threads that the host appears to have.
fn set_runnable(sandbox: &Sandbox, threads: u32) {
    let loadavg = format!("0.00 0.00 0.00 {threads}/9999 9999\n");
    sandbox.namespace.cover("/proc/loadavg", &loadavg).unwrap();
}

/// How many times, on average, one of the later frames opens a task's file with this name. `wake` is
/// called as each scan begins.
fn opens_in_a_frame(
    sandbox: &Sandbox,
    top: impl Fn(u32) -> Command,
    name: &str,
    wake: impl Fn(),
) -> u32 {
    let opens = |frames| {
        let (mut command, mut opens) = (top(frames), 0u32);
        let output = sandbox.namespace.trace(command.unprivileged(), |call| {
            if let Call::Open(Some(path)) = call {
                opens += u32::from(path.ends_with(name));
                if path.as_os_str() == "/proc/stat" {
                    wake();
                }
            }
        });
        listing_of(&command, &output.unwrap());
        opens
    };
    opens(15).saturating_sub(opens(5)) / 10
}

#[test]
fn later_frames_open_few_files_of_threads_though_every_process_runs() {
    for runnable in [1, 5000] {
        Sandbox::run(Reader::Proc, |sandbox| {
            set_runnable(sandbox, runnable);
            sandbox.with_crowd(shape(10), |crowd| {
                let top = |frames| sandbox.line(&format!("top -b -H -d0.01 -n{frames}"));
                // Each frame reads a tenth of the threads in full.
                let opens = opens_in_a_frame(sandbox, top, "stat", crowd.waker());
                assert!(opens < TASKS / 4, "{opens} with {runnable} runnable");
            });
        });
    }
}

#[test]
fn later_frames_open_the_files_of_processes_only_beyond_the_descriptor_limit() {
    Sandbox::run(Reader::Proc, |sandbox| {
        sandbox.with_crowd(shape(TASKS), |_| {
            let opens = |limit| {
                let top = |frames| {
                    let mut top = sandbox.line(&format!("top -b -d0 -n{frames}"));
                    top.descriptor_limit(limit);
                    top
                };
                opens_in_a_frame(sandbox, top, "statm", || {})
            };
            let (plenty, usual) = (opens(4096), opens(1024));
            assert!(plenty < 10, "{plenty}");
            assert!((TASKS / 2..TASKS * 3 / 4).contains(&usual), "{usual}");
        });
    });
}

#[test]
fn every_frame_has_every_task_under_any_descriptor_limit() {
    Sandbox::run(Reader::Proc, |sandbox| {
        set_runnable(sandbox, 5000);
        sandbox.with_crowd(shape(TASKS / 2), |_| {
            for limit in [24, 140, 1024] {
                let mut top = sandbox.line("top --json -H -d0 -n6");
                for frame in objects(&top.descriptor_limit(limit).unprivileged().listing()) {
                    let tasks = frame["tasks"].as_array().unwrap().iter();
                    let crowd = tasks.filter(|task| task["comm"] == "crowd");
                    assert_eq!(crowd.count(), TASKS as usize, "limit {limit}");
                }
            }
        });
    });
}

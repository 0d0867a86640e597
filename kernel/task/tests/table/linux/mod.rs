//! Random scripts, run on real threads in a private PID namespace, on the table, and through the system
//! call layer of `throng-kernel`.
//!
//! A *script* is a random sequence of system calls. The real threads are called *remote threads*,
//! and each has the same label as its counterpart in the table.
//!
//! Each call must give the same result or errno. After each, every task must eventually show the
//! same IDs, parent, tracer, state and pending signals in `/proc` as in the table. The layer must also
//! leave the same bytes in the caller's memory, and show the same in its own `/proc`.
//!
//! `SCRIPTS=N` runs `N` scripts.

mod layer;
mod listing;
mod mirror;
mod steps;
mod structures;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use throng_task::*;
use throng_testkit::{Need, RemoteThreads, Request, require};

use crate::host::Rng;
use layer::{Layer, Threads};
use mirror::Mirror;

const STEPS: usize = 160;
const MAX_THREADS: usize = 14;
const TIMEOUT: Duration = Duration::from_secs(10);
/// The stop code that `PTRACE_INTERRUPT` causes.
const INTERRUPTED: u16 = (libc::PTRACE_EVENT_STOP << 8 | libc::SIGTRAP) as u16;

/// A stop signal sent to a tracee first causes a signal-delivery stop, which the host handles and
/// the table does not. So a script uses either job control or tracing, never both.
#[derive(Clone, Copy, PartialEq)]
enum Scenario {
    JobControl,
    Tracing,
}

#[test]
fn job_control_scripts_give_what_linux_gives() {
    let expected = "hangup zap setpgid:0 setpgid:-1 setpgid:-3 setpgid:-13 setpgid:-22 setsid:-1 \
                    fork:-22 wait:-10 wait:0 code:1 code:2 code:5 code:6 exec:non-leader \
                    wait4 pidfd:wait pidfd:-11 clone3:ok clone3:-17 clone3:-22 setns:nested setns:-3 unshare \
                    broadcast:0 broadcast:-3 query:-14 query:-7";
    run_scripts(Scenario::JobControl, expected);
}

#[test]
fn tracing_scripts_give_what_linux_gives() {
    run_scripts(
        Scenario::Tracing,
        "attach:0 attach:-1 detach:0 code:1 code:4 draining",
    );
}

/// Runs the scripts, and checks that they reached every case in `expected`. A case is `call:result`
/// (0 or a negated errno), `code:si_code` for a wait, or a name that is put in `Mirror::seen`.
fn run_scripts(scenario: Scenario, expected: &str) {
    require!(Need::Root);

    let mut seen = BTreeSet::new();
    for seed in 0..crate::host::scripts(55) {
        seen.extend(throng_testkit::Namespace::run(|namespace| {
            let mut remote = RemoteThreads::start(namespace).unwrap();
            let mut layer = Layer::boot();
            for threads in [&mut remote as &mut dyn Threads, &mut layer] {
                threads.call(0, libc::SYS_setsid, &[]);
                threads.request(0, Request::Fork(1, libc::CLONE_NEWPID | libc::SIGCHLD));
            }
            let log = vec![format!("script {seed}")];
            let mut script = Script {
                remote,
                layer,
                mirror: Mirror::boot(),
                rng: Rng(seed),
                scenario,
                last_label: 1,
                log,
            };
            script.run();
            script.mirror.seen
        }));
    }
    let missing: Vec<_> = expected
        .split_whitespace()
        .filter(|what| !seen.contains(*what))
        .collect();
    assert!(missing.is_empty(), "no script reached {missing:?}");
}

/// One random run. Each step picks a thread, the *actor*, to make a call.
struct Script {
    remote: RemoteThreads,
    layer: Layer,
    mirror: Mirror,
    rng: Rng,
    scenario: Scenario,
    last_label: usize,
    log: Vec<String>,
}

/// A result in the form that a remote thread reports: the return value or negated errno.
fn raw(result: Result<u32, Error>) -> i32 {
    result.map_or_else(|error| -error.errno(), |number| number as i32)
}

impl Script {
    fn run(&mut self) {
        for step in 0..STEPS {
            let (trapped, is_running) = (&self.mirror.trapped, |process: &Process<'_, _>| {
                !process.is_stopped()
            });
            let threads = self
                .mirror
                .namespace()
                .processes_from(Pid(0))
                .filter(is_running)
                .flat_map(Process::threads);
            let living = threads
                .filter(|thread| thread.state() == ThreadState::Living)
                .map(Thread::handle);
            let Some(actor) = self
                .rng
                .pick(living.filter(|thread| !trapped.contains(thread)))
            else {
                return;
            };
            // The script's init may exit only near the end, since that kills every other task.
            let may_exit = step > STEPS - 10
                || self
                    .mirror
                    .kernel
                    .process(actor)
                    .pid_in(self.mirror.namespace())
                    != Pid(1);
            let has_room = self.mirror.namespace().thread_count() < MAX_THREADS;
            match self.rng.below(42) {
                0..=5 if has_room => self.fork(actor),
                6 | 7 if has_room => self.clone_thread(actor),
                8..=11 => self.setpgid(actor),
                12 => self.setsid(actor),
                13..=15 if may_exit => self.exit(actor),
                16 => self.exec(actor),
                17 => self.change_settings(actor),
                18..=22 if self.scenario == Scenario::Tracing => self.trace(actor),
                18..=22 => self.signal(actor),
                23 => self.take_signals(actor),
                24 if has_room => self.clone3(actor),
                25 if has_room => self.fork_elsewhere(actor),
                26 => self.broadcast(actor),
                27..=32 => self.query(actor),
                _ => self.wait(actor),
            }
            self.await_agreement();
        }
    }

    /// Polls `/proc` until it matches the table, and panics after `TIMEOUT`.
    fn await_agreement(&mut self) {
        let (namespace, expected) = (self.mirror.namespace(), listing::of_table(&self.mirror));
        let mut of_layer = listing::of_status_files(&self.layer.status_files()).unwrap();
        listing::clear_unpredictable_signals(&mut of_layer, &self.mirror);
        assert_eq!(
            of_layer,
            expected,
            "the layer, then the table, after:\n{}",
            self.log.join("\n")
        );
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let mut linux = listing::of_linux().unwrap_or_default();
            listing::clear_unpredictable_signals(&mut linux, &self.mirror);
            if linux == expected {
                break;
            }
            if Instant::now() > deadline {
                let tids = linux.keys().chain(expected.keys()).collect::<BTreeSet<_>>();
                let rows = tids
                    .into_iter()
                    .map(|tid| (linux.get(tid), expected.get(tid)));
                let rows: Vec<_> = rows
                    .map(|(a, b)| {
                        if a == b {
                            format!("both  {a:?}")
                        } else {
                            format!("linux {a:?}\ntable {b:?}")
                        }
                    })
                    .collect();
                panic!("{}\n{}", self.log.join("\n"), rows.join("\n"));
            }
            std::thread::sleep(Duration::from_micros(100));
        }
        if namespace
            .processes_from(Pid(0))
            .flat_map(Process::threads)
            .any(|thread| thread.state() == ThreadState::Draining)
        {
            self.mirror.seen.insert("draining".into());
        }
    }

    /// Logs what an actor is about to do, and returns its label.
    fn log_request(&mut self, actor: ThreadHandle, request: impl Debug) -> u32 {
        let thread = self.mirror.kernel.thread(actor);
        self.log.push(format!(
            "{}: {request:?}",
            thread.tid_in(self.mirror.namespace())
        ));
        *thread.data() as u32
    }

    /// Has the actor make some `calls` on Linux and through the layer, and returns what both gave.
    fn on_both<T: Debug + PartialEq>(
        &mut self,
        actor: ThreadHandle,
        description: impl Debug,
        calls: impl Fn(&mut dyn Threads, u32) -> T,
    ) -> T {
        let label = self.log_request(actor, description);
        let (linux, layer) = (
            calls(&mut self.remote, label),
            calls(&mut self.layer, label),
        );
        assert_eq!(
            linux,
            layer,
            "Linux, then the layer, after:\n{}",
            self.log.join("\n")
        );
        linux
    }

    /// Checks the table's result against Linux's.
    fn check_table(&mut self, name: &str, linux: i32, table: i32) {
        assert_eq!(
            linux,
            table,
            "Linux, then the table, after:\n{}",
            self.log.join("\n")
        );
        self.log.push(format!("    {table}"));
        self.mirror.seen.insert(format!("{name}:{table}"));
    }

    /// Makes a request on Linux and through the layer, and the same call on the table.
    fn compare(
        &mut self,
        name: &str,
        actor: ThreadHandle,
        request: Request,
        ours: impl FnOnce(&mut Mirror) -> i32,
    ) {
        let linux = self.on_both(actor, request, |threads, label| {
            threads.request(label, request)
        });
        let table = ours(&mut self.mirror);
        self.check_table(name, linux, table);
    }
}

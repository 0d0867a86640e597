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
//! The scripts in [`fixed`] cover what a random one could not predict.
//!
//! `SCRIPTS=N` runs `N` scripts.

mod fixed;
mod layer;
mod listing;
mod mirror;
mod pair;
mod steps;
mod structures;

use std::collections::BTreeSet;
use std::fmt::Debug;

use throng_task::*;
use throng_testkit::{Need, Request, require};

use crate::host::Rng;
use mirror::Mirror;
use pair::{HAS_LEGACY_CALLS, Pair, Threads};

const STEPS: usize = 160;
const MAX_THREADS: usize = 14;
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
                    broadcast:0 broadcast:-3 sigqueue:0 sigqueue:-1 sigqueue:-3 sigqueue:-14 query:-14 query:-7 setns:file times getrusage \
                    Tkill:0 Tkill:-3 Tgkill:0 Tgkill:-3 Pidfd:0 Pidfd:-3 \
                    Tkill:SIGKILL Tkill:SIGSTOP Tkill:SIGCONT Tgkill:SIGKILL Tgkill:SIGSTOP Tgkill:SIGCONT \
                    Pidfd:SIGKILL Pidfd:SIGSTOP Pidfd:SIGCONT Kill:SIGKILL Kill:SIGSTOP Kill:SIGCONT";
    let legacy = if HAS_LEGACY_CALLS {
        "fork:legacy getpgrp"
    } else {
        ""
    };
    run_scripts(Scenario::JobControl, &format!("{expected} {legacy}"));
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
            let mut pair = Pair::boot(namespace);
            pair.log.push(format!("script {seed}"));
            let mut script = Script {
                pair,
                mirror: Mirror::boot(),
                rng: Rng(seed),
                scenario,
                last_label: 1,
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
    pair: Pair,
    mirror: Mirror,
    rng: Rng,
    scenario: Scenario,
    last_label: usize,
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
            match self.rng.below(44) {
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
                33 | 34 => self.signal_one(actor),
                _ => self.wait(actor),
            }
            self.await_agreement();
        }
    }

    /// Waits until Linux's `/proc` matches the layer's, which must match the table.
    fn await_agreement(&mut self) {
        let clear = |it: &mut _| listing::clear_unpredictable_signals(it, &self.mirror);
        assert_eq!(
            self.pair.await_agreement(clear),
            listing::of_table(&self.mirror),
            "Linux, then the table, after:\n{}",
            self.pair.log.join("\n")
        );
        let namespace = self.mirror.namespace();
        if namespace
            .processes_from(Pid(0))
            .flat_map(Process::threads)
            .any(|thread| thread.state() == ThreadState::Draining)
        {
            self.mirror.seen.insert("draining".into());
        }
    }

    /// Has the actor make some `calls` on Linux and through the layer, and returns what both gave.
    fn on_both<T: Debug + PartialEq>(
        &mut self,
        actor: ThreadHandle,
        description: impl Debug,
        calls: impl Fn(&mut dyn Threads, u32) -> T,
    ) -> T {
        let thread = self.mirror.kernel.thread(actor);
        let (tid, label) = (
            thread.tid_in(self.mirror.namespace()),
            *thread.data() as u32,
        );
        self.pair.log.push(format!("{tid}: {description:?}"));
        self.pair.on_both(|threads| calls(threads, label))
    }

    /// Checks the table's result against Linux's.
    fn check_table(&mut self, name: &str, linux: i32, table: i32) {
        assert_eq!(
            linux,
            table,
            "Linux, then the table, after:\n{}",
            self.pair.log.join("\n")
        );
        self.pair.log.push(format!("    {table}"));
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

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
mod structures;

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use throng_task::*;
use throng_testkit::{Need, RemoteThreads, Request, require};

use crate::host::{LabelHost, Rng};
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

    /// A PID for the actor to pass: often that of a child or of a group, and otherwise arbitrary.
    fn some_pid(&mut self, actor: ThreadHandle) -> u32 {
        let actor = self.mirror.kernel.thread(actor);
        let namespace = actor.namespace();
        let children = actor.process().threads().flat_map(Thread::children);
        let chosen = match self.rng.below(6) {
            0 => None,
            1 | 2 => self
                .rng
                .pick(children.map(|child| child.pid_in(namespace).0)),
            3 | 4 => self.rng.pick(
                namespace
                    .processes_from(Pid(0))
                    .map(|any| any.group().pgid_in(namespace).0),
            ),
            _ => Some((self.rng.below(namespace.ids().last() as usize + 3) as u32).wrapping_sub(1)),
        };
        chosen.unwrap_or(0)
    }

    /// Whether killing a whole process has only one possible outcome. Its threads exit in any order
    /// on Linux. The order is visible if several of them have children or tracees, and for an init
    /// it decides which thread waits for the namespace to empty.
    fn exit_is_deterministic(&self, process: Process<'_, LabelHost>) -> bool {
        let has_children_or_tracees =
            |thread: &Thread<'_, _>| thread.children().count() + thread.tracees().count() > 0;
        process.threads().filter(has_children_or_tracees).count() <= 1
            && (process.pid() != Pid(1) || process.thread_count() == 1)
            && !self.would_hang_up_again(process)
    }

    /// Linux sends `SIGHUP` to an already orphaned group when it reparents a zombie that is in it.
    /// The table does not, so scripts avoid this case.
    fn would_hang_up_again(&self, process: Process<'_, LabelHost>) -> bool {
        process.threads().flat_map(Thread::children).any(|child| {
            child.has_exited() && child.group().is_orphaned() && child.group().has_stopped_member()
        })
    }

    fn fork(&mut self, actor: ThreadHandle) {
        self.last_label += 1;
        let label = self.last_label;
        let signal = self
            .rng
            .pick([0, libc::SIGUSR1])
            .filter(|_| self.rng.one_in(4))
            .unwrap_or(libc::SIGCHLD);
        let (clone_parent, is_nested) = (self.rng.one_in(8), self.rng.one_in(14));
        let flags = if clone_parent {
            libc::CLONE_PARENT
        } else if is_nested {
            libc::CLONE_NEWPID
        } else {
            0
        };
        self.compare(
            "fork",
            actor,
            Request::Fork(label as u32, flags | signal),
            |mirror| {
                let mut fork = Fork::new().exit_signal(signal as u8);
                match flags {
                    libc::CLONE_PARENT => fork = fork.clone_parent(),
                    libc::CLONE_NEWPID => {
                        fork = fork.in_namespace(mirror.kernel.unshare(actor).unwrap())
                    }
                    _ => {}
                }
                raw(mirror.fork(actor, fork, &[], label))
            },
        );
    }

    fn clone_thread(&mut self, actor: ThreadHandle) {
        // Keep a nested init single-threaded. When an outer namespace ends, Linux kills that init's
        // threads in an unpredictable order.
        let process = self.mirror.kernel.process(actor);
        if process.pid() == Pid(1) && process.namespace() != self.mirror.namespace() {
            return;
        }
        // Skipped because the two differ: Linux sends the leader's tracer the process's exit
        // signal, and the table sends `SIGCHLD`.
        if self.scenario == Scenario::Tracing && process.exit_signal() != Some(libc::SIGCHLD as u8)
        {
            return;
        }
        self.last_label += 1;
        let label = self.last_label;
        self.compare("thread", actor, Request::Thread(label as u32), |mirror| {
            let thread = mirror.kernel.clone_thread(actor, label);
            raw(Ok(mirror.kernel.thread(thread).tid().0))
        });
    }

    fn setpgid(&mut self, actor: ThreadHandle) {
        let (pid, pgid) = (
            self.some_pid(actor),
            if self.rng.one_in(2) {
                0
            } else {
                self.some_pid(actor)
            },
        );
        if self.would_pin_a_namespace(actor, pid, pgid) {
            return;
        }
        let request = Request::Call(libc::SYS_setpgid, [pid as i32, pgid as i32, 0, 0, 0]);
        self.compare("setpgid", actor, request, |mirror| {
            raw(mirror
                .kernel
                .table
                .setpgid(actor, Pid(pid), Pid(pgid), 0)
                .map(|_| 0)
                .map_err(Error::from))
        });
    }

    /// Whether a `setpgid` could keep a namespace from ending. On Linux an init cannot finish its
    /// exit while a process group's ID is a PID of its namespace other than its own. If the init
    /// itself is in that group, it can never be killed or reaped.
    fn would_pin_a_namespace(&self, actor: ThreadHandle, pid: u32, pgid: u32) -> bool {
        let actor = self.mirror.kernel.process(actor);
        let moved = if pid == 0 {
            Ok(actor)
        } else {
            actor.namespace().process(Pid(pid))
        };
        let (Ok(moved), Ok(group)) = (moved, actor.namespace().group(Pid(pgid))) else {
            return false;
        };
        let mut inits = self
            .mirror
            .namespace()
            .processes_from(Pid(0))
            .filter(|any| any.pid() == Pid(1));
        inits.any(|init| {
            let namespace = init.namespace();
            group.pgid_in(namespace) != Pid(0) && moved.pid_in(namespace) <= Pid(1)
        })
    }

    fn setsid(&mut self, actor: ThreadHandle) {
        self.compare(
            "setsid",
            actor,
            Request::Call(libc::SYS_setsid, [0; 5]),
            |Mirror { kernel, .. }| {
                raw(kernel
                    .table
                    .setsid(actor, 0, 0)
                    .map(|_| kernel.process(actor).pid().0)
                    .map_err(Error::from))
            },
        );
    }

    fn exit(&mut self, actor: ThreadHandle) {
        if self.would_hang_up_again(self.mirror.kernel.process(actor)) {
            return;
        }
        let is_group_exit =
            self.rng.one_in(2) && self.exit_is_deterministic(self.mirror.kernel.process(actor));
        let code = self.rng.below(100) as u8;
        let request = Request::Call(
            if is_group_exit {
                libc::SYS_exit_group
            } else {
                libc::SYS_exit
            },
            [code.into(), 0, 0, 0, 0],
        );
        let remote_thread = self.log_request(actor, request);
        self.remote.tell(remote_thread, request).unwrap();
        self.layer.request(remote_thread, request);
        match is_group_exit {
            true => self.mirror.exit_group(actor, Exit::Code(code)),
            false => self.mirror.exit(actor, Exit::Code(code)),
        }
    }

    fn exec(&mut self, actor: ThreadHandle) {
        let (thread, process) = (
            self.mirror.kernel.thread(actor),
            self.mirror.kernel.process(actor),
        );
        // With another thread traced, the exec would block until the tracer had waited for it.
        if process
            .threads()
            .any(|other| other != thread && other.tracer().is_some())
            || !self.exit_is_deterministic(process)
        {
            return;
        }
        if !thread.is_leader() {
            self.mirror.seen.insert("exec:non-leader".into());
        }
        self.compare("exec", actor, Request::Exec, |mirror| {
            mirror.exec(actor);
            0
        });
    }

    fn change_settings(&mut self, actor: ThreadHandle) {
        let (process, is_on) = (
            self.mirror.kernel.process(actor).handle(),
            !self.rng.one_in(4),
        );
        if self.rng.one_in(2) {
            let request = Request::Call(
                libc::SYS_prctl,
                [libc::PR_SET_CHILD_SUBREAPER, is_on.into(), 0, 0, 0],
            );
            self.compare("subreaper", actor, request, |mirror| {
                raw(mirror
                    .kernel
                    .table
                    .set_subreaper(process, is_on)
                    .map(|()| 0))
            });
        } else {
            self.compare("auto reap", actor, Request::AutoReap(is_on), |mirror| {
                mirror.set_auto_reap(process, is_on);
                // Setting the action of `SIGCHLD` to the default, which is to ignore it, discards a
                // pending `SIGCHLD`.
                *mirror.signals.entry(process).or_default() &= !(1 << (libc::SIGCHLD - 1));
                0
            });
        }
    }

    fn take_signals(&mut self, actor: ThreadHandle) {
        self.compare("take", actor, Request::TakeSignals, |mirror| {
            mirror
                .signals
                .remove(&mirror.kernel.process(actor).handle());
            0
        });
    }

    /// Stops, continues or kills some other process.
    fn signal(&mut self, actor: ThreadHandle) {
        let signals = [
            libc::SIGSTOP,
            libc::SIGSTOP,
            libc::SIGSTOP,
            libc::SIGCONT,
            libc::SIGCONT,
            libc::SIGKILL,
        ];
        let (signal, own) = (
            self.rng.pick(signals).unwrap(),
            self.mirror.kernel.process(actor),
        );
        let targets = self
            .mirror
            .kernel
            .table
            .kill_targets(actor, Target::Any)
            .into_iter()
            .flatten();
        let targets = targets.filter(|target| signal != libc::SIGCONT || target.is_stopped());
        let Some(target) = self
            .rng
            .pick(targets)
            .filter(|&target| self.exit_is_deterministic(target))
        else {
            return;
        };
        let request = Request::Call(
            libc::SYS_kill,
            [target.pid_in(own.namespace()).0 as i32, signal, 0, 0, 0],
        );
        let target = target.handle();
        self.compare("kill", actor, request, |mirror| {
            match signal {
                libc::SIGSTOP => mirror
                    .call(|table, notify| table.stop(target, signal as u8, notify))
                    .unwrap(),
                libc::SIGCONT => mirror
                    .call(|table, notify| table.resume(target, notify))
                    .unwrap(),
                _ => mirror.kill(target),
            }
            0
        });
    }

    /// Moves a random thread to its next state in the cycle untraced, traced, ptrace-stopped.
    fn trace(&mut self, actor: ThreadHandle) {
        let tracer = self.mirror.kernel.thread(actor);
        let all = tracer
            .namespace()
            .processes_from(Pid(0))
            .flat_map(Process::threads);
        let own = self.rng.pick(
            tracer
                .tracees()
                .filter(|tracee| tracee.state() == ThreadState::Living),
        );
        let any = self
            .rng
            .pick(all.filter(|thread| thread.state() != ThreadState::Draining));
        let Some(tracee) = own.filter(|_| !self.rng.one_in(4)).or(any) else {
            return;
        };
        let (tid, is_own) = (
            tracee.tid_in(tracer.namespace()).0 as i32,
            own == Some(tracee),
        );
        let (tracee, request) = (tracee.handle(), |operation| {
            Request::Call(libc::SYS_ptrace, [operation as i32, tid, 0, 0, 0])
        });
        let done = |result: Result<(), Error>| raw(result.map(|()| 0));
        if !is_own {
            self.compare("attach", actor, request(libc::PTRACE_SEIZE), |mirror| {
                done(mirror.kernel.table.attach(actor, tracee))
            });
        } else if self.mirror.trapped.insert(tracee) {
            self.compare("trap", actor, request(libc::PTRACE_INTERRUPT), |mirror| {
                done(mirror.call(|table, notify| table.trap(tracee, INTERRUPTED, notify)))
            });
        } else if self.mirror.trapped.remove(&tracee) && self.rng.one_in(2) {
            self.compare("untrap", actor, request(libc::PTRACE_CONT), |mirror| {
                done(mirror.kernel.table.untrap(tracee))
            });
        } else {
            self.compare("detach", actor, request(libc::PTRACE_DETACH), |mirror| {
                done(mirror.call(|table, notify| table.detach(tracee, notify)))
            });
        }
    }
}

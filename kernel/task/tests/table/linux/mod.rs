//! Random scripts, played on real threads in a private PID namespace and on the table.
//!
//! Each call must give the same result or errno. After each, every task must come to show the same
//! numbers, relatives, state and pending signals in `/proc` as in the table.
//!
//! `SCRIPTS=N` plays more of them.

mod listing;
mod mirror;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use throng_task::*;
use throng_testkit::{Need, RemoteThreads, Request, require};

use crate::host::{Dice, Labels};
use mirror::Mirror;

const STEPS: usize = 120;
const MOST_THREADS: usize = 14;
const PATIENCE: Duration = Duration::from_secs(10);
const INTERRUPTED: u16 = (libc::PTRACE_EVENT_STOP << 8 | libc::SIGTRAP) as u16;

/// A stop signal traps a tracee on its way, which is the host's business. So a script has one or the
/// other.
#[derive(Clone, Copy, PartialEq)]
enum Theme {
    JobControl,
    Tracing,
}

#[test]
fn job_control_scripts_give_what_linux_gives() {
    let expected = "hangup doom setpgid:0 setpgid:-1 setpgid:-3 setpgid:-13 setpgid:-22 setsid:-1 \
                    fork:-22 wait:-10 wait:0 code:1 code:2 code:5 code:6 exec:follower";
    play_scripts(Theme::JobControl, expected);
}

#[test]
fn tracing_scripts_give_what_linux_gives() {
    play_scripts(
        Theme::Tracing,
        "attach:0 attach:-1 detach:0 code:1 code:4 draining",
    );
}

fn play_scripts(theme: Theme, expected: &str) {
    require!(Need::Root);

    let mut seen = BTreeSet::new();
    for seed in 0..crate::host::scripts(40) {
        seen.extend(throng_testkit::Namespace::run(|namespace| {
            let mut puppets = RemoteThreads::start(namespace).unwrap();
            puppets
                .ask(0, Request::Call(libc::SYS_setsid, [0; 4]))
                .unwrap();
            puppets
                .ask(0, Request::Fork(1, libc::CLONE_NEWPID | libc::SIGCHLD))
                .unwrap();
            let log = vec![format!("script {seed}")];
            let mut script = Script {
                puppets,
                mirror: Mirror::boot(),
                dice: Dice(seed),
                theme,
                last_label: 1,
                log,
            };
            script.play();
            script.mirror.seen
        }));
    }
    let missing: Vec<_> = expected
        .split_whitespace()
        .filter(|what| !seen.contains(*what))
        .collect();
    assert!(missing.is_empty(), "no script reached {missing:?}");
}

struct Script {
    puppets: RemoteThreads,
    mirror: Mirror,
    dice: Dice,
    theme: Theme,
    last_label: usize,
    log: Vec<String>,
}

fn raw(result: Result<u32, Error>) -> [i32; 3] {
    [
        result.map_or_else(|error| -error.errno(), |number| number as i32),
        0,
        0,
    ]
}

impl Script {
    fn play(&mut self) {
        for step in 0..STEPS {
            let (trapped, awake) = (&self.mirror.trapped, |process: &Process<'_, _>| {
                !process.is_stopped()
            });
            let threads = self
                .mirror
                .namespace()
                .processes_from(Pid(0))
                .filter(awake)
                .flat_map(Process::threads);
            let living = threads
                .filter(|thread| thread.state() == ThreadState::Living)
                .map(Thread::handle);
            let Some(actor) = self
                .dice
                .pick(living.filter(|thread| !trapped.contains(thread)))
            else {
                return;
            };
            // The script's init may leave only near the end, since it takes everything with it.
            let may_exit = step > STEPS - 10
                || self
                    .mirror
                    .kernel
                    .process(actor)
                    .pid_in(self.mirror.namespace())
                    != Pid(1);
            let has_room = self.mirror.namespace().thread_count() < MOST_THREADS;
            match self.dice.below(32) {
                0..=5 if has_room => self.fork(actor),
                6 | 7 if has_room => self.spawn(actor),
                8..=11 => self.setpgid(actor),
                12 => self.setsid(actor),
                13..=15 if may_exit => self.exit(actor),
                16 => self.exec(actor),
                17 => self.adjust(actor),
                18..=22 if self.theme == Theme::Tracing => self.trace(actor),
                18..=22 => self.signal(actor),
                23 => self.take_signals(actor),
                _ => self.wait(actor),
            }
            self.await_agreement();
        }
    }

    fn await_agreement(&mut self) {
        let (namespace, expected) = (self.mirror.namespace(), listing::of_table(&self.mirror));
        let deadline = Instant::now() + PATIENCE;
        loop {
            let mut linux = listing::of_linux().unwrap_or_default();
            listing::forget_unsure_signals(&mut linux, &self.mirror);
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

    /// Logs an order, and returns the puppet's number.
    fn address(&mut self, actor: ThreadHandle, order: Request) -> u32 {
        let thread = self.mirror.kernel.thread(actor);
        self.log.push(format!(
            "{}: {order:?}",
            thread.tid_in(self.mirror.namespace())
        ));
        *thread.data() as u32
    }

    /// Gives an order to the real thread, and makes the same call on the table.
    fn compare(
        &mut self,
        name: &str,
        actor: ThreadHandle,
        order: Request,
        ours: impl FnOnce(&mut Mirror) -> [i32; 3],
    ) {
        let puppet = self.address(actor, order);
        let linux = self
            .puppets
            .ask(puppet, order)
            .map_err(|error| error.to_string());
        let ours = ours(&mut self.mirror);
        assert_eq!(
            linux,
            Ok(ours),
            "Linux, then the table, after:\n{}",
            self.log.join("\n")
        );
        self.log.push(format!("    {ours:?}"));
        self.mirror
            .seen
            .extend([format!("{name}:{}", ours[0]), format!("code:{}", ours[1])]);
    }

    /// A number that the actor might pass: often that of a child or of a group, or else any.
    fn number(&mut self, actor: ThreadHandle) -> u32 {
        let actor = self.mirror.kernel.thread(actor);
        let namespace = actor.namespace();
        let children = actor.process().threads().flat_map(Thread::children);
        let chosen = match self.dice.below(6) {
            0 => None,
            1 | 2 => self
                .dice
                .pick(children.map(|child| child.pid_in(namespace).0)),
            3 | 4 => self.dice.pick(
                namespace
                    .processes_from(Pid(0))
                    .map(|any| any.group().pgid_in(namespace).0),
            ),
            _ => {
                Some((self.dice.below(namespace.ids().last() as usize + 3) as u32).wrapping_sub(1))
            }
        };
        chosen.unwrap_or(0)
    }

    /// Threads that die together do so in any order, which shows if several have children, and in
    /// which of an init's is left to drain its namespace.
    fn dies_in_one_way(&self, process: Process<'_, Labels>) -> bool {
        let has_charges =
            |thread: &Thread<'_, _>| thread.children().count() + thread.tracees().count() > 0;
        process.threads().filter(has_charges).count() <= 1
            && (process.pid() != Pid(1) || process.thread_count() == 1)
            && !self.would_hang_up_again(process)
    }

    /// Linux hangs up a group that was orphaned already, on handing over a zombie that is in it.
    fn would_hang_up_again(&self, process: Process<'_, Labels>) -> bool {
        process.threads().flat_map(Thread::children).any(|child| {
            child.has_exited() && child.group().is_orphaned() && child.group().has_stopped_member()
        })
    }

    fn fork(&mut self, actor: ThreadHandle) {
        self.last_label += 1;
        let label = self.last_label;
        let signal = self
            .dice
            .pick([0, libc::SIGUSR1])
            .filter(|_| self.dice.one_in(4))
            .unwrap_or(libc::SIGCHLD);
        let (is_sibling, is_nested) = (self.dice.one_in(8), self.dice.one_in(14));
        let flags = if is_sibling {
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
                raw(mirror
                    .kernel
                    .clone_process(actor, fork, label)
                    .map(|child| {
                        let [parent, process] =
                            [actor, child].map(|thread| mirror.kernel.process(thread).handle());
                        mirror.set_auto_reap(process, mirror.auto_reapers.contains(&parent));
                        mirror
                            .kernel
                            .thread(child)
                            .tid_in(mirror.kernel.thread(actor).namespace())
                            .0
                    }))
            },
        );
    }

    fn spawn(&mut self, actor: ThreadHandle) {
        // The end of an outer namespace would kill an inner init's threads together.
        let process = self.mirror.kernel.process(actor);
        if process.pid() == Pid(1) && process.namespace() != self.mirror.namespace() {
            return;
        }
        // Linux would send the tracer of its leader its exit signal.
        if self.theme == Theme::Tracing && process.exit_signal() != Some(libc::SIGCHLD as u8) {
            return;
        }
        self.last_label += 1;
        let label = self.last_label;
        self.compare("thread", actor, Request::Thread(label as u32), |mirror| {
            let thread = mirror.kernel.spawn(actor, label);
            raw(Ok(mirror.kernel.thread(thread).tid().0))
        });
    }

    fn setpgid(&mut self, actor: ThreadHandle) {
        let (pid, pgid) = (
            self.number(actor),
            if self.dice.one_in(2) {
                0
            } else {
                self.number(actor)
            },
        );
        if self.would_pin_a_namespace(actor, pid, pgid) {
            return;
        }
        let order = Request::Call(libc::SYS_setpgid, [pid as i32, pgid as i32, 0, 0]);
        self.compare("setpgid", actor, order, |mirror| {
            raw(mirror
                .kernel
                .table
                .setpgid(actor, Pid(pid), Pid(pgid), 0)
                .map(|_| 0)
                .map_err(Error::from))
        });
    }

    /// On Linux an init cannot finish its exit while a group holds another number of its namespace.
    /// If the init itself is in that group, it can never be killed or reaped.
    fn would_pin_a_namespace(&self, actor: ThreadHandle, pid: u32, pgid: u32) -> bool {
        let actor = self.mirror.kernel.process(actor);
        let mover = if pid == 0 {
            Ok(actor)
        } else {
            actor.namespace().process(Pid(pid))
        };
        let (Ok(mover), Ok(group)) = (mover, actor.namespace().group(Pid(pgid))) else {
            return false;
        };
        let mut inits = self
            .mirror
            .namespace()
            .processes_from(Pid(0))
            .filter(|any| any.pid() == Pid(1));
        inits.any(|init| {
            let namespace = init.namespace();
            group.pgid_in(namespace) != Pid(0) && mover.pid_in(namespace) <= Pid(1)
        })
    }

    fn setsid(&mut self, actor: ThreadHandle) {
        self.compare(
            "setsid",
            actor,
            Request::Call(libc::SYS_setsid, [0; 4]),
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
        let is_whole =
            self.dice.one_in(2) && self.dies_in_one_way(self.mirror.kernel.process(actor));
        let code = self.dice.below(100) as u8;
        let order = Request::Call(
            if is_whole {
                libc::SYS_exit_group
            } else {
                libc::SYS_exit
            },
            [code.into(), 0, 0, 0],
        );
        let puppet = self.address(actor, order);
        self.puppets.tell(puppet, order).unwrap();
        match is_whole {
            true => self.mirror.exit_group(actor, Exit::Code(code)),
            false => self.mirror.exit(actor, Exit::Code(code)),
        }
    }

    fn exec(&mut self, actor: ThreadHandle) {
        let (thread, process) = (
            self.mirror.kernel.thread(actor),
            self.mirror.kernel.process(actor),
        );
        // It would have to sleep until the tracer had waited.
        if process
            .threads()
            .any(|other| other != thread && other.tracer().is_some())
            || !self.dies_in_one_way(process)
        {
            return;
        }
        if !thread.is_leader() {
            self.mirror.seen.insert("exec:follower".into());
        }
        self.compare("exec", actor, Request::Exec, |mirror| {
            mirror.exec(actor);
            [0; 3]
        });
    }

    fn adjust(&mut self, actor: ThreadHandle) {
        let (process, is_on) = (
            self.mirror.kernel.process(actor).handle(),
            !self.dice.one_in(4),
        );
        if self.dice.one_in(2) {
            let order = Request::Call(
                libc::SYS_prctl,
                [libc::PR_SET_CHILD_SUBREAPER, is_on.into(), 0, 0],
            );
            self.compare("subreaper", actor, order, |mirror| {
                raw(mirror
                    .kernel
                    .table
                    .set_subreaper(process, is_on)
                    .map(|()| 0))
            });
        } else {
            self.compare("auto reap", actor, Request::AutoReap(is_on), |mirror| {
                mirror.set_auto_reap(process, is_on);
                // Setting its action to the default, which is to ignore it, discards the signal.
                *mirror.signals.entry(process).or_default() &= !(1 << (libc::SIGCHLD - 1));
                [0; 3]
            });
        }
    }

    fn take_signals(&mut self, actor: ThreadHandle) {
        self.compare("take", actor, Request::TakeSignals, |mirror| {
            mirror
                .signals
                .remove(&mirror.kernel.process(actor).handle());
            [0; 3]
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
            self.dice.pick(signals).unwrap(),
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
            .dice
            .pick(targets)
            .filter(|&target| self.dies_in_one_way(target))
        else {
            return;
        };
        let order = Request::Call(
            libc::SYS_kill,
            [target.pid_in(own.namespace()).0 as i32, signal, 0, 0],
        );
        let target = target.handle();
        self.compare("kill", actor, order, |mirror| {
            match signal {
                libc::SIGSTOP => mirror
                    .call(|table, notify| table.stop(target, signal as u8, notify))
                    .unwrap(),
                libc::SIGCONT => mirror
                    .call(|table, notify| table.resume(target, notify))
                    .unwrap(),
                _ => mirror.kill(target),
            }
            [0; 3]
        });
    }

    /// Takes some thread one step round: untraced, traced, trapped.
    fn trace(&mut self, actor: ThreadHandle) {
        let tracer = self.mirror.kernel.thread(actor);
        let all = tracer
            .namespace()
            .processes_from(Pid(0))
            .flat_map(Process::threads);
        let own = self.dice.pick(
            tracer
                .tracees()
                .filter(|tracee| tracee.state() == ThreadState::Living),
        );
        let any = self
            .dice
            .pick(all.filter(|thread| thread.state() != ThreadState::Draining));
        let Some(tracee) = own.filter(|_| !self.dice.one_in(4)).or(any) else {
            return;
        };
        let (tid, is_own) = (
            tracee.tid_in(tracer.namespace()).0 as i32,
            own == Some(tracee),
        );
        let (tracee, order) = (tracee.handle(), |request| {
            Request::Call(libc::SYS_ptrace, [request as i32, tid, 0, 0])
        });
        let done = |result: Result<(), Error>| raw(result.map(|()| 0));
        if !is_own {
            self.compare("attach", actor, order(libc::PTRACE_SEIZE), |mirror| {
                done(mirror.kernel.table.attach(actor, tracee))
            });
        } else if self.mirror.trapped.insert(tracee) {
            self.compare("trap", actor, order(libc::PTRACE_INTERRUPT), |mirror| {
                done(mirror.call(|table, notify| table.trap(tracee, INTERRUPTED, notify)))
            });
        } else if self.mirror.trapped.remove(&tracee) && self.dice.one_in(2) {
            self.compare("untrap", actor, order(libc::PTRACE_CONT), |mirror| {
                done(mirror.kernel.table.untrap(tracee))
            });
        } else {
            self.compare("detach", actor, order(libc::PTRACE_DETACH), |mirror| {
                done(mirror.call(|table, notify| table.detach(tracee, notify)))
            });
        }
    }

    fn wait(&mut self, actor: ThreadHandle) {
        let (options, number) = (
            self.dice.wait_options() | WaitOptions::NO_HANG,
            self.number(actor),
        );
        let kind = self
            .dice
            .pick([libc::P_ALL, libc::P_ALL, libc::P_PID, libc::P_PGID])
            .unwrap();
        self.compare(
            "wait",
            actor,
            Request::WaitId(kind, number, options.bits()),
            |mirror| match mirror.call(|table, notify| {
                table.wait(
                    actor,
                    Target::from_waitid(kind, number as i32)?,
                    options,
                    notify,
                )
            }) {
                Ok(Waited::Found(found)) => [
                    found.pid.0 as i32,
                    found.change.si_code(),
                    found.change.si_status(),
                ],
                other => raw(other.map(|_| 0)),
            },
        );
    }
}

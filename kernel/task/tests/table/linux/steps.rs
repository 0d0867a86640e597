//! The steps of a script that pass only numbers, and the cases that scripts avoid.

use throng_task::*;
use throng_testkit::Request;

use super::pair::{HAS_LEGACY_CALLS, SYS_FORK};
use super::structures::Route;
use super::{INTERRUPTED, Mirror, Scenario, Script, raw};
use crate::host::LabelHost;

impl Script {
    /// A PID for the actor to pass: often that of a child or of a group, and otherwise arbitrary.
    pub fn some_pid(&mut self, actor: ThreadHandle) -> u32 {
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
            && !self.hang_up_depends_on_order(process)
    }

    /// Linux sends `SIGHUP` to an already orphaned group when it reparents a zombie that is in it.
    /// The table does not, so scripts avoid this case.
    fn would_hang_up_again(&self, process: Process<'_, LabelHost>) -> bool {
        process.threads().flat_map(Thread::children).any(|child| {
            child.has_exited() && child.group().is_orphaned() && child.group().has_stopped_member()
        })
    }

    /// The processes that an init takes with it exit in any order on Linux. The order decides who is
    /// reparented, and so whether a group is orphaned. That shows if a stopped member of the group survives.
    fn hang_up_depends_on_order(&self, process: Process<'_, LabelHost>) -> bool {
        let namespace = process.namespace();
        let survives_stopped =
            |it: Process<'_, _>| it.is_stopped() && it.pid_in(namespace) == Pid(0);
        process.pid() == Pid(1)
            && (namespace.processes_from(Pid(2)))
                .any(|it| it.group().members().any(survives_stopped))
    }

    pub fn fork(&mut self, actor: ThreadHandle) {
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
        let is_plain = flags | signal == libc::SIGCHLD;
        let request = if is_plain && self.rng.one_in(4) && HAS_LEGACY_CALLS {
            self.mirror.seen.insert("fork:legacy".into());
            Request::ForkBy(label as u32, SYS_FORK)
        } else {
            Request::Fork(label as u32, flags | signal)
        };
        self.compare("fork", actor, request, |mirror| {
            let mut fork = Fork::new().exit_signal(signal as u8);
            match flags {
                libc::CLONE_PARENT => fork = fork.clone_parent(),
                libc::CLONE_NEWPID => {
                    fork = fork.in_namespace(mirror.kernel.unshare(actor).unwrap())
                }
                _ => {}
            }
            raw(mirror.fork(actor, fork, &[], label))
        });
    }

    pub fn clone_thread(&mut self, actor: ThreadHandle) {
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
        self.compare(
            "thread",
            actor,
            Request::Thread(label as u32, 0),
            |mirror| {
                let thread = mirror.kernel.clone_thread(actor, label);
                raw(Ok(mirror.kernel.thread(thread).tid().0))
            },
        );
    }

    pub fn setpgid(&mut self, actor: ThreadHandle) {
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

    pub fn setsid(&mut self, actor: ThreadHandle) {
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

    pub fn exit(&mut self, actor: ThreadHandle) {
        let process = self.mirror.kernel.process(actor);
        if self.would_hang_up_again(process) || self.hang_up_depends_on_order(process) {
            return;
        }
        let is_group_exit = self.rng.one_in(2) && self.exit_is_deterministic(process);
        let code = self.rng.below(100) as u8;
        let request = Request::Call(
            if is_group_exit {
                libc::SYS_exit_group
            } else {
                libc::SYS_exit
            },
            [code.into(), 0, 0, 0, 0],
        );
        self.on_both(actor, request, |threads, label| {
            threads.tell(label, request)
        });
        match is_group_exit {
            true => self.mirror.exit_group(actor, Exit::Code(code)),
            false => self.mirror.exit(actor, Exit::Code(code)),
        }
    }

    pub fn exec(&mut self, actor: ThreadHandle) {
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

    pub fn change_settings(&mut self, actor: ThreadHandle) {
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

    pub fn take_signals(&mut self, actor: ThreadHandle) {
        self.compare("take", actor, Request::TakeSignals, |mirror| {
            mirror.signalled.remove(mirror.kernel.thread(actor).data());
            mirror
                .signals
                .remove(&mirror.kernel.process(actor).handle());
            0
        });
    }

    /// Stops, continues or kills some other process.
    pub fn signal(&mut self, actor: ThreadHandle) {
        let stop = ("SIGSTOP", libc::SIGSTOP);
        let resume = ("SIGCONT", libc::SIGCONT);
        let signals = [stop, stop, stop, resume, resume, ("SIGKILL", libc::SIGKILL)];
        let (name, signal) = self.rng.pick(signals).unwrap();
        let namespace = self.mirror.kernel.thread(actor).namespace();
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
        // A stop signal for a thread that has exited stops nothing.
        let thread = self.rng.pick(
            target
                .threads()
                .filter(|it| it.state() == ThreadState::Living),
        );
        let route = thread.and(self.rng.pick(Route::ALL)).unwrap_or(Route::Kill);
        let ids = [
            target.pid_in(namespace).0,
            thread.map_or(0, |it| it.tid_in(namespace).0),
        ];
        let (ids, target) = (ids.map(|it| it as i32), target.handle());
        let result = self.on_both(actor, (route, ids, name), |it, label| {
            route.send(it, label, ids, signal)
        });
        self.check_table("signal", result, 0);
        let mirror = &mut self.mirror;
        mirror.seen.insert(format!("{route:?}:{name}"));
        match signal {
            libc::SIGSTOP => mirror
                .call(|table, notify| table.stop(target, signal as u8, notify))
                .unwrap(),
            libc::SIGCONT => mirror
                .call(|table, notify| table.resume(target, notify))
                .unwrap(),
            _ => mirror.kill(target),
        }
    }

    /// Moves a random thread to its next state in the cycle untraced, traced, ptrace-stopped.
    pub fn trace(&mut self, actor: ThreadHandle) {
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

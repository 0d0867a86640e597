//! A small kernel around the table. It delivers signals according to the dispositions of the real
//! threads that it is compared with.

use std::collections::{BTreeMap, BTreeSet};

use throng_task::*;

use crate::host::{Kernel, LabelHost};

pub struct Mirror {
    pub kernel: Kernel,
    namespace: NamespaceHandle,
    /// The pending signals of each process, as a bit mask.
    pub signals: BTreeMap<ProcessHandle, u64>,
    /// The labels of the threads that have `SIGUSR1` pending for themselves.
    pub signalled: BTreeSet<usize>,
    /// Running members of orphaned groups that were sent `SIGHUP`. setpgid(2) says that every
    /// member is signalled, but some kernels signal only the stopped ones.
    pub maybe_hung_up: BTreeSet<ProcessHandle>,
    /// The threads that are in a ptrace stop.
    pub trapped: BTreeSet<ThreadHandle>,
    /// The processes whose children are reaped without a wait.
    pub auto_reapers: BTreeSet<ProcessHandle>,
    /// The cases that have occurred, to check that the scripts cover them.
    pub seen: BTreeSet<String>,
}

/// The work that events ask for, deferred until the table is no longer borrowed.
#[derive(Default)]
struct Deferred {
    signals: Vec<(ProcessHandle, u8)>,
    resumes: Vec<ProcessHandle>,
    kills: Vec<ProcessHandle>,
    detached: Vec<ThreadHandle>,
}

impl Deferred {
    fn record(&mut self, event: Event<'_, LabelHost>) {
        match event {
            Event::Changed {
                watcher,
                signal: Some(signal),
                ..
            } => self.signals.push((watcher.process().handle(), signal)),
            Event::Orphaned { group, .. } if group.has_stopped_member() => {
                for member in group.members() {
                    self.signals.push((member.handle(), libc::SIGHUP as u8));
                    self.resumes.push(member.handle());
                }
            }
            Event::Doomed { process, .. } => self.kills.push(process.handle()),
            Event::Detached { tracee, .. } => self.detached.push(tracee.handle()),
            _ => {}
        }
    }
}

impl Mirror {
    /// Creates the same tasks as `Pair::boot` does on Linux. Remote thread 0 leads a session in
    /// the root namespace, and remote thread 1 is the init of the script's namespace.
    pub fn boot() -> Self {
        let mut kernel = Kernel::boot(Bounds::PIDS);
        let first = kernel.fork(kernel.init);
        kernel.table.setsid(first, 0, 0).unwrap();
        let namespace = kernel.unshare(first).unwrap();
        kernel
            .clone_process(first, Fork::new().in_namespace(namespace), 1)
            .unwrap();
        let (signals, maybe_hung_up, trapped, auto_reapers, seen) = Default::default();
        Self {
            kernel,
            namespace,
            signals,
            signalled: BTreeSet::new(),
            maybe_hung_up,
            trapped,
            auto_reapers,
            seen,
        }
    }

    pub fn namespace(&self) -> Namespace<'_, LabelHost> {
        self.kernel.table.namespace(self.namespace).unwrap()
    }

    /// Makes a call, and then handles its events.
    pub fn call<T>(
        &mut self,
        call: impl FnOnce(&mut Table<LabelHost>, &mut dyn FnMut(Event<'_, LabelHost>)) -> T,
    ) -> T {
        let mut deferred = Deferred::default();
        let result = call(&mut self.kernel.table, &mut |event| deferred.record(event));
        self.finish(deferred);
        result
    }

    fn finish(&mut self, mut deferred: Deferred) {
        while self
            .kernel
            .table
            .release_next(|event| deferred.record(event))
            .is_some()
        {}

        for (process, signal) in deferred.signals {
            *self.signals.entry(process).or_default() |= 1 << (signal - 1);
        }
        self.trapped
            .retain(|thread| !deferred.detached.contains(thread));
        for process in deferred.resumes {
            self.seen.insert("hangup".into());
            if self
                .kernel
                .table
                .process(process)
                .is_ok_and(|process| !process.is_stopped())
            {
                self.maybe_hung_up.insert(process);
            }
            _ = self.call(|table, notify| table.resume(process, notify));
        }
        for process in deferred.kills {
            self.seen.insert("zap".into());
            self.kill(process);
        }
    }

    /// Returns the child's PID in its creator's namespace.
    pub fn fork(
        &mut self,
        creator: ThreadHandle,
        fork: Fork,
        pids: &[Pid],
        label: usize,
    ) -> Result<u32, Error> {
        let table = &mut self.kernel.table;
        let new = table.reserve_process_with_pids(creator, fork, pids)?;
        let (pid, child) = (new.pid_for_creator(), new.handle());
        table.commit_process(new, label, (label, Default::default()))?;
        let parent = self.kernel.process(creator).handle();
        self.set_auto_reap(child, self.auto_reapers.contains(&parent));
        Ok(pid.0)
    }

    pub fn kill(&mut self, process: ProcessHandle) {
        let exit = Exit::Killed(libc::SIGKILL as u8);
        let victims = self
            .kernel
            .table
            .begin_kill(process, exit)
            .into_iter()
            .flatten();
        let victims: Vec<_> = victims.map(Thread::handle).collect();
        victims
            .into_iter()
            .for_each(|victim| self.exit(victim, exit));
    }

    pub fn exit_group(&mut self, thread: ThreadHandle, exit: Exit) {
        let victims = self.kernel.table.begin_group_exit(thread, exit).unwrap();
        let victims: Vec<_> = victims.map(Thread::handle).chain([thread]).collect();
        victims
            .into_iter()
            .for_each(|victim| self.exit(victim, exit));
    }

    pub fn exit(&mut self, thread: ThreadHandle, exit: Exit) {
        self.call(|table, notify| table.finish_exit(thread, exit, notify))
            .unwrap();
    }

    pub fn exec(&mut self, thread: ThreadHandle) {
        let victims = self.kernel.table.begin_exec(thread).unwrap();
        let victims: Vec<_> = victims.map(Thread::handle).collect();
        victims
            .into_iter()
            .for_each(|victim| self.exit(victim, Exit::Code(0)));
        self.call(|table, notify| table.finish_exec(thread, notify))
            .unwrap();
        self.set_auto_reap(self.kernel.process(thread).handle(), false);
    }

    pub fn set_auto_reap(&mut self, process: ProcessHandle, is_on: bool) {
        self.kernel.table.set_auto_reap(process, is_on).unwrap();
        match is_on {
            true => self.auto_reapers.insert(process),
            false => self.auto_reapers.remove(&process),
        };
    }
}

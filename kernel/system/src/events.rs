//! Acting on what the task table reports. Its lock is held.

use core::sync::atomic::Ordering::{Relaxed, Release};

use crate::kernel::{Rows, Table};
use crate::signals::SIGKILL;
use crate::task::{Event, Process, ProcessHandle, Thread, ThreadState};
use crate::{Exit, Host, Kernel, Notice, Pid, Signal};

const SIGHUP: u8 = 1;
pub const SIGCONT: u8 = 18;

/// So that no tracer finds a killed thread stopped.
pub fn end_traps<H: Host>(table: &mut Table<H>, process: ProcessHandle) {
    let next = |table: &Table<H>, place| {
        let mut threads = table.process(process).ok()?.threads_from(place);
        threads
            .find(|thread| thread.data().0.is_trapped.swap(false, Relaxed))
            .map(|thread| (thread.handle(), thread.place()))
    };
    let mut from = 0;
    while let Some((thread, place)) = next(table, from) {
        let _ = table.untrap(thread);
        from = place + 1;
    }
}

impl<H: Host> Kernel<H> {
    pub(crate) fn act_on(&self, event: Event<'_, Rows<H>>) {
        match event {
            Event::Changed {
                watcher,
                child,
                change,
                signal,
                ..
            } => {
                self.wake_waiters(watcher.process().data());
                if signal == Some(SIGKILL) {
                    if watcher.namespace().init() != Some(watcher.process()) {
                        self.condemn(watcher.process());
                    }
                } else if let Some(number) = signal {
                    let pid = Pid(child.tid_in(watcher.namespace()).0);
                    let status = if let crate::Change::Trapped(code) = change {
                        i32::from(code & 0x7f)
                    } else {
                        change.si_status()
                    };
                    self.host.signal(
                        watcher.data(),
                        Signal {
                            number,
                            code: change.si_code(),
                            pid,
                            uid: child.user().0,
                            status,
                        },
                    );
                }
            }
            Event::Exited { process, .. } => {
                self.host.notice(process.leader().data(), Notice::Exited)
            }
            Event::Reparented { child, .. } => {
                self.host.notice(child.leader().data(), Notice::Reparented)
            }
            Event::Orphaned { group, .. } if group.has_stopped_member() => {
                for number in [SIGHUP, SIGCONT] {
                    group
                        .members()
                        .for_each(|member| self.send(member, Signal::new(number)));
                }
            }
            Event::Doomed { process, .. } => self.condemn(process),
            Event::Detached { tracer, tracee, .. } => {
                self.let_run(tracee);
                self.wake_waiters(tracer.process().data());
            }
            Event::ExecReady { thread, .. } => self.host.wake(thread.data()),
            _ => {}
        }
    }

    /// A zombie gets nothing.
    pub(crate) fn send(&self, process: Process<'_, Rows<H>>, signal: Signal) {
        if signal.number == SIGKILL {
            self.condemn(process);
        } else if let Some(thread) = process
            .threads()
            .find(|thread| thread.state() == ThreadState::Living)
        {
            self.host.signal(thread.data(), signal);
        }
    }

    pub(crate) fn condemn(&self, process: Process<'_, Rows<H>>) {
        let process = process.data();
        if !process.is_condemned.swap(true, Relaxed) {
            let rest = self.condemned.lock().replace(process.clone());
            *process.next_condemned.lock() = rest;
        }
    }

    pub(crate) fn kill_condemned(&self, table: &mut Table<H>) {
        let first = self.condemned.lock().take();
        for process in core::iter::successors(first, |process| process.next_condemned.lock().take())
        {
            let _ = table
                .begin_kill(process.handle, Exit::Killed(SIGKILL))
                .map(|threads| self.dismiss(threads));
            end_traps(table, process.handle);
        }
    }

    /// [`end_traps`] must follow.
    pub(crate) fn dismiss<'t>(&self, threads: impl Iterator<Item = Thread<'t, Rows<H>>>)
    where
        H: 't,
    {
        for task in threads.map(Thread::data) {
            task.0.is_killed.store(true, Release);
            // All at once, or each would have to find itself in the list.
            if task.0.is_waiter.load(Relaxed) {
                self.wake_waiters(&task.0.process);
            }
            self.host.wake(task);
        }
    }

    pub(crate) fn let_run(&self, tracee: Thread<'_, Rows<H>>) {
        if tracee.data().0.is_trapped.swap(false, Relaxed) {
            self.host.wake(tracee.data());
        }
    }
}

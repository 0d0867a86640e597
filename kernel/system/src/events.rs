//! Turning the task table's events into signals, wake-ups and kills. Everything here runs with the
//! table's lock held. A *trap* is a ptrace stop.

use core::sync::atomic::Ordering::{Relaxed, Release};

use crate::kernel::{Table, TableHost};
use crate::signals::SIGKILL;
use crate::task::{Event, Process, ProcessHandle, Thread, ThreadState};
use crate::{Exit, Host, Kernel, Notice, Pid, Signal};

const SIGHUP: u8 = 1;
pub const SIGCONT: u8 = 18;

/// Ends the ptrace stops of a process whose threads have been killed, so that no wait reports them.
pub fn clear_traps<H: Host>(table: &mut Table<H>, process: ProcessHandle) {
    // Finds the next thread in a ptrace stop, and clears its flag. A thread's sequence number is
    // its position in its process's order of creation.
    let next = |table: &Table<H>, sequence| {
        let mut threads = table.process(process).ok()?.threads_from(sequence);
        threads
            .find(|thread| thread.data().0.is_trapped.swap(false, Relaxed))
            .map(|thread| (thread.handle(), thread.sequence()))
    };
    let mut from = 0;
    while let Some((thread, sequence)) = next(table, from) {
        let _ = table.untrap(thread);
        from = sequence + 1;
    }
}

impl<H: Host> Kernel<H> {
    pub(crate) fn handle_event(&self, event: Event<'_, TableHost<H>>) {
        match event {
            Event::Changed {
                watcher,
                child,
                change,
                signal,
                ..
            } => {
                // `watcher` is the parent or the tracer.
                self.wake_waiters(watcher.process().data());
                // A child's exit signal can be `SIGKILL`, which kills its parent unless the parent
                // is a namespace's init.
                if signal == Some(SIGKILL) {
                    if watcher.namespace().init() != Some(watcher.process()) {
                        self.queue_kill(watcher.process());
                    }
                } else if let Some(number) = signal {
                    let pid = Pid(child.tid_in(watcher.namespace()).0);
                    // For a ptrace stop, `SIGCHLD` carries the signal without the `PTRACE_EVENT_*`.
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
            // The init of the process's PID namespace, or of an ancestor, has exited: see Linux's
            // `zap_pid_ns_processes`.
            Event::Doomed { process, .. } => self.queue_kill(process),
            Event::Detached { tracer, tracee, .. } => {
                self.wake_tracee(tracee);
                self.wake_waiters(tracer.process().data());
            }
            Event::ExecReady { thread, .. } => self.host.wake(thread.data()),
            _ => {}
        }
    }

    /// Sends a signal to a process, as Linux's `group_send_sig_info` after its permission check. A
    /// process whose threads have all finished exiting is not signalled.
    pub(crate) fn send(&self, process: Process<'_, TableHost<H>>, signal: Signal) {
        if signal.number == SIGKILL {
            self.queue_kill(process);
        } else if let Some(thread) = process
            .threads()
            .find(|thread| thread.state() == ThreadState::Living)
        {
            self.host.signal(thread.data(), signal);
        }
    }

    /// Queues a process to be killed before the table is unlocked. The kill cannot happen at once,
    /// because it changes the table, and the `process` argument borrows the table.
    pub(crate) fn queue_kill(&self, process: Process<'_, TableHost<H>>) {
        let process = process.data();
        if !process.is_kill_queued.swap(true, Relaxed) {
            let rest = self.kill_queue.lock().replace(process.clone());
            *process.next_to_kill.lock() = rest;
        }
    }

    /// Kills the queued processes with `SIGKILL`.
    pub(crate) fn run_kill_queue(&self, table: &mut Table<H>) {
        let first = self.kill_queue.lock().take();
        for process in core::iter::successors(first, |process| process.next_to_kill.lock().take()) {
            let _ = table
                .begin_kill(process.handle, Exit::Killed(SIGKILL))
                .map(|threads| self.kill_threads(threads));
            clear_traps(table, process.handle);
        }
    }

    /// Marks threads as killed and wakes them, as Linux's `zap_other_threads`. The caller must then
    /// call [`clear_traps`].
    pub(crate) fn kill_threads<'t>(&self, threads: impl Iterator<Item = Thread<'t, TableHost<H>>>)
    where
        H: 't,
    {
        for task in threads.map(Thread::data) {
            task.0.is_killed.store(true, Release);
            // Empty the process's whole wait queue now. Otherwise each thread would search the
            // queue to remove itself, which is quadratic.
            if task.0.is_waiter.load(Relaxed) {
                self.wake_waiters(&task.0.process);
            }
            self.host.wake(task);
        }
    }

    /// Wakes a thread if it is in a ptrace stop.
    pub(crate) fn wake_tracee(&self, tracee: Thread<'_, TableHost<H>>) {
        if tracee.data().0.is_trapped.swap(false, Relaxed) {
            self.host.wake(tracee.data());
        }
    }
}

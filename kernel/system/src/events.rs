//! Acting on what the task table reports. Its lock is held.

use core::sync::atomic::Ordering::Relaxed;

use crate::kernel::Rows;
use crate::task::{Event, Process, Thread, ThreadState};
use crate::thread::Fate;
use crate::{Host, Kernel, Notice, Pid, Signal};

const SIGHUP: u8 = 1;
pub const SIGCONT: u8 = 18;
const SI_KERNEL: i32 = 0x80;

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
                if let Some(number) = signal {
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
                    group.members().for_each(|member| {
                        self.send(
                            member,
                            Signal {
                                number,
                                code: SI_KERNEL,
                                pid: Pid(0),
                                uid: 0,
                                status: 0,
                            },
                        )
                    });
                }
            }
            Event::Doomed { process, .. } => self.seal(process.threads(), Fate::Slain),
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
        if let Some(thread) = process
            .threads()
            .find(|thread| thread.state() == ThreadState::Living)
        {
            self.host.signal(thread.data(), signal);
        }
    }

    pub(crate) fn seal<'t>(&self, threads: impl Iterator<Item = Thread<'t, Rows<H>>>, fate: Fate)
    where
        H: 't,
    {
        for task in threads
            .filter(|thread| thread.state() == ThreadState::Living)
            .map(Thread::data)
        {
            task.0.seal(fate);
            self.host.wake(task);
        }
    }

    pub(crate) fn let_run(&self, tracee: Thread<'_, Rows<H>>) {
        if tracee.data().0.is_trapped.swap(false, Relaxed) {
            self.host.wake(tracee.data());
        }
    }
}

//! `kill`, and job control. The host handles dispositions, masks and delivery.

use crate::broadcast::{Audience, Outcome};
use crate::error::{INVALID, NOT_FOUND, NOT_PERMITTED, Result, ensure};
use crate::kernel::{Locked, ProcessView, ThreadView};
use crate::task::{GroupHandle, ProcessHandle, Target};
use crate::update::Update;
use crate::{Capability, Host, Kernel, Pid, Signal, Task, Tid};

pub const SIGHUP: u8 = 1;
pub const SIGKILL: u8 = 9;
pub const SIGCONT: u8 = 18;
const SIGSTOP: u8 = 19;
pub const MAX_SIGNAL: u8 = 64;

const SI_USER: i32 = 0;
const SI_TKILL: i32 = -6;

fn parse_signal(signal: i32) -> Result<u8> {
    u8::try_from(signal)
        .ok()
        .filter(|&number| number <= MAX_SIGNAL)
        .ok_or(INVALID)
}

/// Builds the signal that `receiver` gets. Returns `None` for signal 0, and for `SIGKILL` or
/// `SIGSTOP` sent to an init from its own namespace.
fn make_signal(
    sender: ThreadView<'_>,
    receiver: ProcessView<'_>,
    number: u8,
    code: i32,
) -> Option<Signal> {
    let namespace = receiver.namespace();
    let is_immune = matches!(number, SIGKILL | SIGSTOP)
        && namespace == sender.namespace()
        && namespace.init() == Some(receiver);
    (number != 0 && !is_immune).then(|| Signal {
        number,
        code,
        pid: sender.process().pid_in(namespace),
        uid: sender.user().0,
        status: 0,
        value: 0,
    })
}

/// As in Linux's `prepare_signal`, `SIGCONT` continues a process when it is sent, and not when it is delivered.
fn resume_for<H: Host>(
    locked: &Locked<'_, H>,
    update: &Update<'_, H>,
    process: ProcessView<'_>,
    number: u8,
) -> Result<()> {
    if number == SIGCONT {
        locked.resume(process.handle(), |event| update.handle(event))?;
    }
    Ok(())
}

impl<H: Host> Kernel<H> {
    /// `kill`, with the system call's arguments and permission checks, as Linux's
    /// `kill_something_info`. This crate carries out `SIGKILL` itself, and passes other signals to
    /// [`Host::signal`]. An init ignores `SIGKILL` and `SIGSTOP` from its own namespace.
    ///
    /// A group, or every process, is signalled one process at a time. No process escapes by forking: see
    /// [`begin_clone`](Self::begin_clone).
    pub fn kill(&self, task: &Task<H>, pid: i32, signal: i32) -> Result<()> {
        self.kill_target(task, Target::from_raw(pid)?, signal)
    }

    /// Like [`kill`](Self::kill), for any target, such as the [process](Task::process) of a pidfd.
    pub fn kill_target(&self, task: &Task<H>, target: Target, signal: i32) -> Result<()> {
        let group = |pgid: Pid| {
            self.look_at(task, Tid(0), |own, namespace| match pgid {
                Pid(0) => Ok(own.process().group().handle()),
                _ => namespace.group(pgid).map(|it| it.handle()),
            })
        };
        let audience = match target {
            Target::Pid(pid) => {
                return self.kill_one(task, self.find_handles(task, Tid(pid.0))?.1, signal, None);
            }
            Target::Process(process) => return self.kill_one(task, process, signal, None),
            Target::Group(Pid(0)) => return Err(NOT_FOUND),
            Target::Group(pgid) => Audience::Group(group(pgid)??),
            Target::OwnGroup => Audience::Group(group(Pid(0))??),
            _ => task
                .handle_unless_exiting()
                .map(|_| Audience::Namespace(task.0.process.namespace))?,
        };
        let number = parse_signal(signal);
        let outcome = self.broadcast(Some(task), audience, number.unwrap_or(0));
        ensure(outcome != Outcome::NoProcess, NOT_FOUND)?;
        number?;
        // As on Linux, `kill(-1, ..)` succeeds even if permission is denied for every process.
        ensure(
            outcome == Outcome::Sent || target == Target::Any,
            NOT_PERMITTED,
        )
    }

    /// Signals one process. `info` replaces what the signal would say of its sender.
    pub(crate) fn kill_one(
        &self,
        task: &Task<H>,
        process: ProcessHandle,
        signal: i32,
        info: Option<Signal>,
    ) -> Result<()> {
        task.handle_unless_exiting()?;
        self.update_process(process, |locked, update| {
            let namespace = locked.table().namespace(task.0.process.namespace)?;
            ensure(
                locked.process(process)?.pid_in(namespace) != Pid(0),
                INVALID,
            )?;
            self.signal_process(
                locked,
                update,
                Some(task),
                process,
                (parse_signal(signal)?, info),
            )
        })
    }

    /// Checks permission and sends a signal, as Linux's `group_send_sig_info`. With no sender it is from the
    /// kernel. A process whose threads have all finished exiting is not signalled.
    pub(crate) fn signal_process(
        &self,
        locked: &Locked<'_, H>,
        update: &Update<'_, H>,
        sender: Option<&Task<H>>,
        process: ProcessHandle,
        (number, info): (u8, Option<Signal>),
    ) -> Result<()> {
        let process = locked.process(process)?;
        let signal = match sender {
            Some(sender) => make_signal(
                self.check_signal(sender, process.leader(), number)?,
                process,
                number,
                SI_USER,
            ),
            None => Some(Signal::new(number)),
        };
        if signal.is_some() && number == SIGKILL {
            return update.kill(locked, process);
        }
        resume_for(locked, update, process, number)?;
        if let Some((signal, thread)) = signal.zip(process.first_living_thread()) {
            let signal = sender.zip(info).map_or(signal, |(sender, info)| Signal {
                // As on Linux, a sender that the receiver cannot see has no PID, whatever it says.
                pid: if signal.pid == Pid(0) {
                    Pid(0)
                } else {
                    info.pid
                },
                uid: self.host.kernel_uid(sender, info.uid).unwrap_or(u32::MAX),
                ..info
            });
            let seen_by =
                |task: &Task<H>| sender.map_or(signal, |_| signal.seen_by(&self.host, task));
            update.with_task(thread.handle(), |task| {
                self.host.signal(task, seen_by(task))
            });
        }
        Ok(())
    }

    /// `tgkill`, or `tkill` if `pid` is `None`, as Linux's `do_tkill`. It returns the target thread
    /// and the signal, which the host must queue for that thread. It returns `None` if there is
    /// nothing to queue: for signal 0, for `SIGKILL` (which this call carries out itself), and for
    /// `SIGSTOP` sent to an init from its own namespace.
    pub fn tgkill(
        &self,
        task: &Task<H>,
        pid: Option<Pid>,
        tid: Tid,
        signal: i32,
    ) -> Result<Option<(Task<H>, Signal)>> {
        let (thread, process) = self.find_handles(task, tid)?;
        self.update_process(process, |locked, update| {
            let (thread, namespace) = (
                locked.thread(thread)?,
                locked.table().namespace(task.0.process.namespace)?,
            );
            ensure(
                pid.is_none_or(|pid| pid == thread.process().pid_in(namespace)),
                NOT_FOUND,
            )?;
            let number = parse_signal(signal)?;
            match make_signal(
                self.check_signal(task, thread, number)?,
                thread.process(),
                number,
                SI_TKILL,
            ) {
                Some(_) if number == SIGKILL => {
                    update.kill(locked, thread.process()).map(|()| None)
                }
                Some(signal) => {
                    resume_for(locked, update, thread.process(), number)?;
                    Ok(update.with_task(thread.handle(), |it| {
                        (it.clone(), signal.seen_by(&self.host, it))
                    }))
                }
                None => Ok(None),
            }
        })
    }

    /// Sends a signal from the kernel to each member of a process group, as a terminal does with
    /// Linux's `kill_pgrp`.
    pub fn signal_group(&self, group: GroupHandle, number: u8) -> Result<()> {
        ensure((1..=MAX_SIGNAL).contains(&number), INVALID)?;
        self.table.table().group(group)?;
        self.broadcast(None, Audience::Group(group), number);
        Ok(())
    }

    /// Kills the thread's process with `SIGKILL` and no permission check, as the OOM killer would.
    /// Linear in the process's threads.
    pub fn force_kill(&self, task: &Task<H>) -> Result<()> {
        self.kill_process(task.process())
    }

    /// Records that `signal` has stopped all the threads of `task`'s process, and notifies its
    /// parent.
    pub fn stop(&self, task: &Task<H>, signal: u8) -> Result<()> {
        self.update(task, |locked, update| {
            Ok(locked.stop(task.process(), signal, |event| update.handle(event))?)
        })
    }

    /// Records that `SIGCONT` has resumed `task`'s process, and notifies its parent. It does nothing unless
    /// the process is stopped, and this crate has already done it for a `SIGCONT` that it sent.
    pub fn resume(&self, task: &Task<H>) -> Result<()> {
        self.update(task, |locked, update| {
            Ok(locked.resume(task.process(), |event| update.handle(event))?)
        })
    }

    /// Sets whether the process's children are reaped without a wait, as when it ignores `SIGCHLD`.
    /// Call it after `sigaction`. A new process starts with `false`, so call it for a child that
    /// inherits the setting. An exec keeps the value, so pass `false` after an exec that clears
    /// `SA_NOCLDWAIT`.
    pub fn set_auto_reap(&self, task: &Task<H>, is_automatic: bool) -> Result<()> {
        task.handle_unless_exiting()?;
        self.update(task, |locked, _| {
            Ok(locked.set_auto_reap(task.process(), is_automatic)?)
        })
    }

    /// The permission check of kill(2), as Linux's `check_kill_permission`. It returns the sender.
    fn check_signal(
        &self,
        sender: &Task<H>,
        receiver: ThreadView<'_>,
        number: u8,
    ) -> Result<ThreadView<'_>> {
        let (view, host, process) = (
            self.table.table().thread(sender.0.handle)?,
            &self.host,
            receiver.process(),
        );
        if sender.process() == process.handle() {
            return Ok(view);
        }
        let (other, user_namespace) = (self.table).with_data(receiver.handle(), |it| {
            (host.credentials(it), host.user_namespace(it))
        })?;
        let own = host.credentials(sender);
        let is_allowed = [own.real_uid, own.effective_uid]
            .iter()
            .any(|uid| [other.real_uid, other.saved_uid].contains(uid))
            || (number == SIGCONT && view.process().session() == process.session())
            || host.is_capable_in(sender, user_namespace, Capability::Kill);
        ensure(is_allowed, NOT_PERMITTED).map(|()| view)
    }
}

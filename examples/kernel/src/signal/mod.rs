//! Signals and job control. throng decides who gets a signal, and this module queues and delivers it.

mod calls;
mod frame;

use alloc::collections::{BTreeMap, VecDeque};
use core::mem::take;
use core::sync::atomic::Ordering::SeqCst;

use bytemuck::{Pod, Zeroable};
use linux_raw_sys::general::*;
use throng_kernel::syscall::Restart;
use throng_kernel::{Exit, Pid, Signal};

use crate::errno::EINTR;
use crate::glue::{KERNEL, Task};
use crate::process::{Current, Process, Thread};
use crate::scheduler::{self, Switch};

const DEFAULT: u64 = 0;
const IGNORE: u64 = 1;
const UNBLOCKABLE: u64 = bit(SIGKILL) | bit(SIGSTOP);
const STOPS: u64 = bit(SIGSTOP) | bit(SIGTSTP) | bit(SIGTTIN) | bit(SIGTTOU);
const IGNORED_BY_DEFAULT: u64 = bit(SIGCHLD) | bit(SIGCONT) | bit(SIGURG) | bit(SIGWINCH);

const fn bit(number: u32) -> u64 {
    1 << (number - 1)
}

/// The pending signals of a thread or a process.
#[derive(Default)]
pub struct Queue {
    pub set: u64,
    signals: VecDeque<Signal>,
}

impl Queue {
    fn push(&mut self, signal: Signal) {
        if self.set & bit(signal.number.into()) == 0 || u32::from(signal.number) >= SIGRTMIN {
            self.set |= bit(signal.number.into());
            self.signals.push_back(signal);
        }
    }

    /// Takes the oldest with the lowest number in `wanted`.
    fn take(&mut self, wanted: u64) -> Option<Signal> {
        let number = (self.set & wanted != 0).then(|| (self.set & wanted).trailing_zeros() + 1)?;
        let is_same = |it: &Signal| u32::from(it.number) == number;
        let signal = self.signals.remove(self.signals.iter().position(is_same)?);
        if !self.signals.iter().any(is_same) {
            self.set &= !bit(number);
        }
        signal
    }

    fn discard(&mut self, set: u64) {
        while self.take(set).is_some() {}
    }
}

/// The kernel's `struct sigaction`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Action {
    handler: u64,
    flags: u64,
    restorer: u64,
    mask: u64,
}

impl Action {
    fn has(&self, flag: u32) -> bool {
        self.flags & u64::from(flag) != 0
    }
}

/// What a process's threads share.
#[derive(Default)]
pub struct Shared {
    actions: BTreeMap<u8, Action>,
    pub pending: Queue,
    /// How many threads have not exited, and how many have joined the latest stop.
    pub threads: usize,
    stopped_threads: usize,
    /// The signal that has stopped the process, or is stopping it.
    stop: Option<u8>,
    stop_number: u64,
    /// How often it has been sent `SIGCONT`.
    continues: u64,
    // Work for `notify_threads`.
    must_report_stop: bool,
    must_report_continue: bool,
    must_wake_all: bool,
}

impl Shared {
    /// For a child.
    pub fn fork(&self) -> Self {
        let actions = self.actions.clone();
        Self {
            actions,
            ..Self::default()
        }
    }

    fn action(&self, number: u8) -> Action {
        self.actions.get(&number).copied().unwrap_or_default()
    }

    fn ignores(&self, number: u8) -> bool {
        let handler = self.action(number).handler;
        handler == IGNORE || (handler == DEFAULT && IGNORED_BY_DEFAULT & bit(number.into()) != 0)
    }

    pub fn reaps_automatically(&self) -> bool {
        let action = self.action(SIGCHLD as u8);
        action.handler == IGNORE || action.has(SA_NOCLDWAIT)
    }

    /// The signals that are set to be ignored, and those that have handlers.
    pub fn ignored_and_caught(&self) -> [u64; 2] {
        [IGNORE..=IGNORE, IGNORE + 1..=u64::MAX].map(|handlers| {
            let actions = self
                .actions
                .iter()
                .filter(|(_, it)| handlers.contains(&it.handler));
            actions.map(|(&number, _)| bit(number.into())).sum()
        })
    }
}

/// `task` is any thread of the process. This and `send_to_thread` can be called with throng's locks held.
pub fn send_to_process(task: &Task, signal: Signal) {
    send(task, signal, false);
}

pub fn send_to_thread(task: &Task, signal: Signal) {
    send(task, signal, true);
}

fn send(task: &Task, signal: Signal, is_for_thread: bool) {
    let (process, thread, number) = (Process::of(task), task.data(), u32::from(signal.number));
    let shared = &mut *process.signals.lock();
    let mut own = thread.pending_signals.lock();
    let is_continued = number == SIGCONT && shared.stop.take().is_some();
    shared.continues += u64::from(number == SIGCONT);
    shared.must_report_continue |= is_continued;
    shared.must_wake_all |= is_continued;
    for queue in [&mut shared.pending, &mut own] {
        queue.discard(match number {
            SIGCONT => STOPS,
            _ if STOPS & bit(number) != 0 => bit(SIGCONT),
            _ => 0,
        });
    }
    let is_child_stop =
        number == SIGCHLD && (CLD_TRAPPED..=CLD_CONTINUED).contains(&(signal.code as u32));
    let is_unwanted = is_child_stop && shared.action(signal.number).has(SA_NOCLDSTOP);
    let is_blocked = thread.blocked_signals.load(SeqCst) & bit(number) != 0;
    if !is_unwanted && (is_blocked || !shared.ignores(signal.number)) {
        if is_for_thread {
            own.push(signal)
        } else {
            shared.pending.push(signal)
        }
    } else if !is_continued {
        return;
    }
    process.has_signal_work.store(true, SeqCst);
    scheduler::wake(task);
}

/// Does what `send` could not under throng's locks: reports a stop or a continue, and wakes a thread for each
/// signal that the process has pending.
pub fn notify_threads(task: &Task) {
    let process = Process::of(task);
    if !process.has_signal_work.load(SeqCst) || !process.has_signal_work.swap(false, SeqCst) {
        return;
    }
    let _job = process.job.lock();
    let mut shared = process.signals.lock();
    let is_complete = shared.stopped_threads == shared.threads;
    let stop = shared
        .stop
        .filter(|_| is_complete && take(&mut shared.must_report_stop));
    let (is_continued, wakes_all) = (
        take(&mut shared.must_report_continue),
        take(&mut shared.must_wake_all),
    );
    let mut pending = shared.pending.set;
    drop(shared);
    // These fail only if the process has exited.
    if is_continued {
        // throng has done this itself, unless the `SIGCONT` came just before the stop was reported.
        _ = KERNEL.resume(task);
    }
    if let Some(number) = stop {
        _ = KERNEL.stop(task, number);
    }
    if wakes_all || pending != 0 {
        _ = KERNEL.threads(task, |thread| {
            let Thread {
                blocked_signals,
                awaited_signals,
                ..
            } = thread.data();
            let blocked = blocked_signals.load(SeqCst) & !awaited_signals.load(SeqCst);
            if wakes_all || pending & !blocked != 0 {
                scheduler::wake(thread);
            }
            pending &= blocked;
            wakes_all || pending != 0
        });
    }
}

impl Current<'_> {
    /// Whether a sleep must end, as Linux's `signal_pending`.
    pub fn has_signal(&self) -> bool {
        let shared = self.process.signals.lock();
        let pending = shared.pending.set | self.thread.pending_signals.lock().set;
        pending & !self.mask() != 0 || shared.stop.is_some() || self.task.is_killed()
    }

    pub fn mask(&self) -> u64 {
        self.thread.blocked_signals.load(SeqCst)
    }

    fn set_mask(&mut self, mask: u64) {
        self.thread
            .blocked_signals
            .store(mask & !UNBLOCKABLE, SeqCst);
        // Another thread must take what this one was woken for.
        if self.process.signals.lock().pending.set & mask != 0 {
            self.process.has_signal_work.store(true, SeqCst);
            scheduler::wake(self.task);
        }
    }

    pub fn ignores_or_blocks(&self, number: u32) -> bool {
        self.mask() & bit(number) != 0 || self.process.signals.lock().ignores(number as u8)
    }

    /// Sends the signal for a fault, which cannot be ignored or blocked. `fault` is its code and address.
    pub fn force_signal(&mut self, number: u32, fault: Option<(u32, u64)>) {
        if self.ignores_or_blocks(number) {
            self.process.signals.lock().actions.remove(&(number as u8));
            self.set_mask(self.mask() & !bit(number));
        }
        // `si_addr` is where `si_pid` and `si_uid` are.
        let mut signal = Signal::new(number as u8);
        if let Some((code, address)) = fault {
            (signal.code, signal.pid, signal.uid) =
                (code as i32, Pid(address as u32), (address >> 32) as u32);
        }
        send_to_thread(self.task, signal);
    }

    /// Runs before each return to user mode, as Linux's `get_signal`.
    pub fn deliver_signals(&mut self) -> Option<Switch> {
        loop {
            if self.task.is_killed() {
                return Some(self.exit(Exit::Killed(SIGKILL as u8)));
            }
            let mut shared = self.process.signals.lock();
            if shared.stop.is_some() && shared.pending.set & bit(SIGKILL) == 0 {
                if core::mem::replace(&mut self.own.stop_number, shared.stop_number)
                    != shared.stop_number
                {
                    shared.stopped_threads += 1;
                    self.process.has_signal_work.store(true, SeqCst);
                }
                drop(shared);
                notify_threads(self.task);
                return Some(Switch::Sleep);
            }
            let own = self.thread.pending_signals.lock().take(!self.mask());
            let Some(signal) = own.or_else(|| shared.pending.take(!self.mask())) else {
                break;
            };
            let (number, action) = (u32::from(signal.number), shared.action(signal.number));
            // An init gets only the signals that it has handlers for, and those of its own faults.
            let is_immune = self.task.getpid() == Pid(1) && signal.code <= 0;
            if shared.ignores(signal.number)
                || (is_immune && action.handler == DEFAULT && number != SIGSTOP)
            {
            } else if action.handler != DEFAULT {
                if action.has(SA_RESETHAND) {
                    shared.actions.remove(&signal.number);
                }
                drop(shared);
                self.end_interrupted_call(Some(action));
                if self.push_frame(signal, action).is_err() {
                    return Some(self.exit(Exit::Killed(SIGSEGV as u8)));
                }
            } else if STOPS & bit(number) == 0 {
                drop(shared);
                return Some(self.exit(Exit::Killed(signal.number)));
            } else {
                if number != SIGSTOP {
                    let continues = shared.continues;
                    drop(shared);
                    if KERNEL.is_orphaned(self.task) == Ok(true) {
                        continue;
                    }
                    shared = self.process.signals.lock();
                    if shared.continues != continues {
                        continue;
                    }
                }
                shared.stop_number += 1;
                (shared.stop, shared.stopped_threads) = (Some(signal.number), 0);
                (shared.must_report_stop, shared.must_wake_all) = (true, true);
            }
        }
        self.end_interrupted_call(None);
        if self.own.call.is_none() {
            self.restore_mask();
        }
        None
    }

    /// Fails the call that a signal has interrupted, if there is one, or has it made again.
    fn end_interrupted_call(&mut self, handler: Option<Action>) {
        let Some(restart) = self.own.call.as_mut().and_then(|it| it.restart.take()) else {
            return;
        };
        let registers = &mut self.own.user.registers;
        match (restart, handler) {
            // It keeps its deadline.
            (Restart::IfRequested | Restart::IfNoHandler, None) => return,
            (Restart::IfRequested, Some(action)) if action.has(SA_RESTART) => registers.rip -= 2,
            _ => registers.rax = -EINTR.0 as u64,
        }
        self.own.call = None;
    }
}

//! Signalling a process group, or every process, with one lock at a time.
//!
//! Linux holds `tasklist_lock` throughout, so that no process escapes by forking. Here there is one
//! *broadcast* at a time, and a call that would fork or change a group first helps to finish it. So nobody
//! waits for a CPU that is doing something else, and no lock is held for long. A child whose creator's
//! process got a broadcast between the start of the fork and its commit gets that signal too.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use portable_atomic::AtomicU32;

use crate::error::{Error, Result};
use crate::kernel::Locked;
use crate::signals::SIGKILL;
use crate::task::shared::{MemberWalk, Step};
use crate::task::{GroupHandle, NamespaceHandle, ProcessHandle};
use crate::update::Update;
use crate::{Host, Kernel, Pid, Signal, Task};

/// Whom a broadcast is for.
#[derive(Clone, Copy)]
pub enum Audience {
    /// Every process in a namespace but its init and the sender.
    Namespace(NamespaceHandle),
    Group(GroupHandle),
}

/// The best that has come of a broadcast so far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    NoProcess,
    NotPermitted,
    Sent,
}

enum Position {
    Namespace(NamespaceHandle, Pid),
    Group(MemberWalk),
}

struct Broadcast<H: Host> {
    /// It stays in its call until the end, so this is never the last reference.
    sender: Option<Task<H>>,
    number: u8,
    position: Position,
}

pub struct Broadcasts<H: Host> {
    current: Option<Broadcast<H>>,
    /// How many have begun.
    count: u64,
}

impl<H: Host> Broadcasts<H> {
    pub const NONE: Self = Self {
        current: None,
        count: 0,
    };
}

/// The broadcasts that a process has had. It is written under the process's lock.
#[derive(Default)]
pub struct Received {
    count: AtomicU32,
    /// The signals of the latest eight, a byte for each, with the very latest lowest.
    latest: [AtomicU32; 2],
}

impl Received {
    fn latest(&self) -> u64 {
        u64::from(self.latest[1].load(Relaxed)) << 32 | u64::from(self.latest[0].load(Relaxed))
    }

    fn push(&self, number: u8) {
        let latest = self.latest() << 8 | u64::from(number);
        self.latest[0].store(latest as u32, Relaxed);
        self.latest[1].store((latest >> 32) as u32, Relaxed);
        self.count.fetch_add(1, Release);
    }
}

/// How many broadcasts had ended when a fork began, and how many the creator's process had had.
#[derive(Clone, Copy, Default)]
pub struct Counted {
    ended: u32,
    received: u32,
}

impl<H: Host> Kernel<H> {
    #[inline(always)]
    pub(crate) fn count_broadcasts(&self, creator: &Task<H>) -> Counted {
        Counted {
            ended: self.broadcasts_ended.load(Acquire),
            received: creator.0.process.broadcasts.count.load(Acquire),
        }
    }

    /// Gives a child that has just been committed the signals that it has missed, like those in Linux's
    /// `multiprocess_signals`. As there, they do not say who sent them.
    #[inline(always)]
    pub(crate) fn pass_on_broadcasts(
        &self,
        locked: &Locked<'_, H>,
        creator: ProcessHandle,
        child: &Task<H>,
        before: Counted,
    ) {
        if self.broadcasts_ended.load(Relaxed) != before.ended
            && let Ok(creator) = locked.process(creator)
        {
            _ = self.table.with_data(creator.leader().handle(), |leader| {
                let received = &leader.0.process.broadcasts;
                let missed = received
                    .count
                    .load(Relaxed)
                    .wrapping_sub(before.received)
                    .min(8);
                for &number in &received.latest().to_be_bytes()[8 - missed as usize..] {
                    self.host.signal(child, Signal::new(number));
                }
            });
        }
    }

    /// Sends a signal from a thread, or else from the kernel.
    pub(crate) fn broadcast(
        &self,
        sender: Option<&Task<H>>,
        audience: Audience,
        number: u8,
    ) -> Outcome {
        sender.inspect(|it| it.0.outcome.store(Outcome::NoProcess as u8, Relaxed));
        let serial = loop {
            let mut state = self.broadcasts.lock();
            if state.current.is_some() {
                drop(state);
                self.help_with_broadcast();
                continue;
            }
            // A fork that has not seen this has ended by the time that all locks are held.
            self.with_all_locks(|_| self.is_broadcasting.store(true, Relaxed));
            state.count += 1;
            state.current = Some(Broadcast {
                sender: sender.cloned(),
                number,
                position: match audience {
                    Audience::Namespace(namespace) => Position::Namespace(namespace, Pid(0)),
                    Audience::Group(group) => Position::Group(self.table.begin_member_walk(group)),
                },
            });
            break state.count;
        };
        while self.advance_broadcast(serial) {}
        let outcomes = [Outcome::NoProcess, Outcome::NotPermitted, Outcome::Sent];
        sender.map_or(Outcome::Sent, |it| {
            outcomes[usize::from(it.0.outcome.load(Relaxed))]
        })
    }

    /// As [`update_process`](Self::update_process), for a call that adds a process to a group.
    #[inline(always)]
    pub(crate) fn update_between_broadcasts<T>(
        &self,
        process: ProcessHandle,
        mut call: impl FnMut(&Locked<'_, H>) -> Result<T>,
    ) -> Result<T> {
        loop {
            let result = self.update_process(
                process,
                #[inline(always)]
                |locked, _| match self.is_broadcasting.load(Acquire) {
                    true => Ok(None),
                    false => call(locked).map(Some),
                },
            );
            match result? {
                Some(value) => return Ok(value),
                None => self.help_with_broadcast(),
            }
        }
    }

    #[cold]
    fn help_with_broadcast(&self) {
        let serial = self.broadcasts.lock().count;
        while self.advance_broadcast(serial) {}
    }

    /// Signals at most one process, and returns whether this broadcast has more to do.
    fn advance_broadcast(&self, serial: u64) -> bool {
        let mut state = self.broadcasts.lock();
        let is_same = state.count == serial;
        let Some(Broadcast {
            sender,
            number,
            position,
        }) = state.current.as_mut().filter(|_| is_same)
        else {
            return false;
        };
        let step = match position {
            Position::Group(walk) => self.table.next_member(walk),
            Position::Namespace(namespace, next) => {
                match self.table.next_process(*namespace, *next) {
                    Some((pid, process)) => {
                        *next = Pid(pid.0 + 1);
                        let is_spared = pid == Pid(1)
                            || sender.as_ref().is_some_and(|it| it.process() == process);
                        if is_spared {
                            Step::Skipped
                        } else {
                            Step::Item(process)
                        }
                    }
                    None => Step::Done,
                }
            }
        };
        match step {
            Step::Item(process) => {
                let update = Update::new(self, None);
                let sent = update.begin(process, |locked, update| {
                    self.signal_process(locked, update, sender.as_ref(), process, (*number, None))?;
                    if ![0, SIGKILL].contains(number) {
                        let leader = locked.process(process)?.leader().handle();
                        update.with_task(leader, |it| it.0.process.broadcasts.push(*number));
                    }
                    Ok(())
                });
                let outcome = match sent {
                    Ok(()) => Outcome::Sent,
                    Err(Error::Task(crate::task::Error::NotPermitted)) => Outcome::NotPermitted,
                    Err(_) => Outcome::NoProcess,
                };
                sender
                    .as_ref()
                    .inspect(|it| _ = it.0.outcome.fetch_max(outcome as u8, Relaxed));
                drop(state);
                update.finish(process);
            }
            Step::Skipped => {}
            Step::Done => {
                if let Some(Position::Group(walk)) = state.current.take().map(|it| it.position) {
                    self.table.end_member_walk(walk);
                }
                self.broadcasts_ended.fetch_add(1, Release);
                self.is_broadcasting.store(false, Release);
                return false;
            }
        }
        true
    }
}

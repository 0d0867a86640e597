//! `wait4` and `waitid`. A wait never sleeps here: it returns a state change, or tells the host to
//! sleep and try again.

use core::fmt;

use crate::host::Notify;
use crate::records::{GroupRecord, JobState, ThreadRecord, WaitLink};
use crate::store::Ix;
use crate::target::ResolvedTarget;
use crate::wait_index::{Eligibility, Kind, WaitEvent};
use crate::{
    Change, CpuTotals, Error, Event, Host, Pid, Process, Removed, Table, Target, ThreadHandle, Uid,
};

bitflags::bitflags! {
    /// The options of a wait. The bit values are Linux's.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct WaitOptions: u32 {
        /// `WNOHANG`.
        const NO_HANG = 1;
        /// `WSTOPPED`, or `WUNTRACED`. A tracer gets its tracees' stops without it.
        const STOPPED = 2;
        /// `WEXITED`.
        const EXITED = 4;
        /// `WCONTINUED`.
        const CONTINUED = 8;
        /// `WNOWAIT`: leave the state change for a later wait.
        const NO_WAIT = 0x0100_0000;
        /// `__WNOTHREAD`: ignore the children of the process's other threads.
        const NO_THREAD = 0x2000_0000;
        /// `__WALL`: children with any exit signal.
        const ALL = 0x4000_0000;
        /// `__WCLONE`: only children whose exit signal is not `SIGCHLD`.
        const CLONE = 0x8000_0000;
    }
}

impl WaitOptions {
    /// Parses the options of `wait4`, which always imply `WEXITED`.
    ///
    /// # Errors
    /// [`Error::Invalid`] for a bit that `wait4` does not accept.
    pub fn from_wait4(bits: u32) -> Result<Self, Error> {
        let options = Self::from_bits(bits)
            .filter(|options| !options.intersects(Self::EXITED | Self::NO_WAIT));
        Ok(options.ok_or(Error::Invalid)? | Self::EXITED)
    }

    /// Parses the options of `waitid`.
    ///
    /// # Errors
    /// [`Error::Invalid`] for an unknown bit, or if no kind of state change is selected.
    pub fn from_waitid(bits: u32) -> Result<Self, Error> {
        let changes = Self::EXITED | Self::STOPPED | Self::CONTINUED;
        Self::from_bits(bits)
            .filter(|options| options.intersects(changes))
            .ok_or(Error::Invalid)
    }

    /// Whether these options select children or tracees of this kind, as Linux's `eligible_child`.
    #[inline]
    fn selects(self, kind: Kind) -> bool {
        kind == Kind::Tracee
            || self.contains(Self::ALL)
            || self.contains(Self::CLONE) == (kind == Kind::Clone)
    }

    /// Whether a child or tracee with this eligibility and kind makes this wait block rather than
    /// fail with `ECHILD`.
    #[inline]
    fn blocks_for(self, eligibility: Eligibility, kind: Kind) -> bool {
        self.selects(kind)
            && (eligibility == Eligibility::AnyWait
                || self.intersects(Self::EXITED | Self::CONTINUED))
    }

    /// The [classes](WaitEvent::class) that these options select, with one bit for each class
    /// number.
    #[inline]
    fn classes(self) -> u32 {
        let event = 1 << WaitEvent::Trap as u32
            | u32::from(self.contains(Self::EXITED)) << WaitEvent::Exit as u32
            | u32::from(self.contains(Self::STOPPED)) << WaitEvent::Stop as u32
            | u32::from(self.contains(Self::CONTINUED)) << WaitEvent::Continue as u32;
        let of = |kind| {
            if self.selects(kind) {
                event << (kind as u32 * WaitEvent::COUNT)
            } else {
                0
            }
        };
        of(Kind::Child) | of(Kind::Clone) | of(Kind::Tracee)
    }
}

/// The result of a wait.
#[must_use]
pub enum Waited<H: Host> {
    /// A child or tracee had a state change to report.
    Found(Report<H>),
    /// There was nothing to report, and [`WaitOptions::NO_HANG`] was set: return 0.
    Nothing,
    /// There is nothing to report yet. Sleep until an [`Event`] says to wake this process's
    /// waiters, and call again. Join the wait queue before releasing the table's lock.
    Sleep,
}

/// A state change of a child or tracee.
#[non_exhaustive]
pub struct Report<H: Host> {
    /// The PID of the child or tracee, in the waiter's namespace.
    pub pid: Pid,
    /// The child's leader, or the tracee. The handle is stale if this wait reaped the thread.
    pub thread: ThreadHandle,
    /// Its user, for `si_uid`.
    pub user: Uid,
    /// What happened.
    pub change: Change,
    /// Its process's CPU time. A `rusage` holds the sum of `own` and `children`.
    pub cpu: CpuTotals,
    /// The host's data for the objects that this wait removed.
    pub remains: Removed<H>,
}

/// The parameters of a search in the wait index.
#[derive(Clone, Copy)]
struct Query {
    waiter: Ix<ThreadRecord>,
    options: WaitOptions,
    group: Option<Ix<GroupRecord>>,
}

impl<H: Host> Table<H> {
    /// `wait4` and `waitid`, as one pass of Linux's `do_wait`. If several tasks have something to
    /// report, it picks the one that Linux would. It looks at the calling thread's children and
    /// tracees first, and then at those of the process's other threads. For each thread it prefers
    /// the oldest child, and then the newest tracee.
    ///
    /// It does not allocate, and never looks at a child that has nothing to report. It is
    /// logarithmic in the children that do, and in the number of process groups that the children
    /// are in. Reaping adds the cost of [`release_next`](Self::release_next), which must be called
    /// afterwards.
    ///
    /// # Errors
    /// [`Error::NoChild`], or [`Error::NotFound`] if the waiter has exited.
    #[inline]
    pub fn wait(
        &mut self,
        waiter: ThreadHandle,
        target: Target,
        options: WaitOptions,
        mut notify: impl FnMut(Event<'_, H>),
    ) -> Result<Waited<H>, Error> {
        let waiter = self.find_living(waiter)?;
        let query = Query {
            waiter,
            options,
            group: None,
        };
        let found = match self.resolve_target(waiter, target).ok_or(Error::NoChild)? {
            ResolvedTarget::Thread(thread) => self.event_of(query, thread),
            ResolvedTarget::Group(group) => self.first_event(Query {
                group: Some(group),
                ..query
            }),
            ResolvedTarget::Any => self.first_event(query),
        };
        Ok(match found? {
            Some(link) => Waited::Found(self.consume_event(query, link, &mut notify)),
            None if options.contains(WaitOptions::NO_HANG) => Waited::Nothing,
            None => Waited::Sleep,
        })
    }

    /// For a wait on one task, finds the wait link that has a state change to report, as Linux's
    /// `do_wait_pid`. `None` means that the wait should block.
    #[inline]
    fn event_of(
        &self,
        Query {
            waiter, options, ..
        }: Query,
        thread: Ix<ThreadRecord>,
    ) -> Result<Option<Ix<WaitLink>>, Error> {
        let mut result = Err(Error::NoChild);
        for index in self.links_to(thread).into_iter().flatten() {
            let link = &self.wait_links[index];
            let is_ours = link.watcher == waiter
                || (!options.contains(WaitOptions::NO_THREAD)
                    && self.threads[link.watcher].process == self.threads[waiter].process);
            if is_ours && options.classes().unbounded_shr(link.class()) & 1 == 1 {
                return Ok(Some(index));
            }
            if is_ours
                && link
                    .eligibility
                    .is_some_and(|eligibility| options.blocks_for(eligibility, link.kind))
            {
                result = Ok(None);
            }
        }
        result
    }

    /// For a wait on any child or on a group, finds the wait link whose state change is reported
    /// first. `None` means that the wait should block.
    #[inline]
    fn first_event(&self, query: Query) -> Result<Option<Ix<WaitLink>>, Error> {
        let Query {
            waiter,
            options,
            group,
        } = query;
        let ThreadRecord {
            process, sequence, ..
        } = self.threads[waiter];
        let only = options.contains(WaitOptions::NO_THREAD).then_some(waiter);
        // Like `do_wait`, take the threads in creation order, starting at the waiter and wrapping
        // around; hence `wrapping_sub`. Within a thread, children come before tracees.
        let rank = |&link: &Ix<WaitLink>| {
            let link = &self.wait_links[link];
            (
                self.threads[link.watcher].sequence.wrapping_sub(sequence),
                link.kind == Kind::Tracee,
                link.serial,
            )
        };

        // For each selected class that has links, take the first link whose watcher is the waiter
        // or a later thread, or else wrap around to the class's first link. Keep the link with the
        // lowest rank. A search can land in a later class than it asked for, so skip past the class
        // that it found.
        let (mut classes, mut best) = (options.classes(), None);
        while classes != 0
            && let Some(first) = self.event_from(query, classes.trailing_zeros(), 0)
        {
            let (class, watcher) = (
                self.wait_links[first].class(),
                self.wait_links[first].watcher,
            );
            if classes >> class & 1 == 1 {
                let later = (watcher != waiter)
                    .then(|| self.event_from(query, class, sequence))
                    .flatten();
                let link = later
                    .filter(|&link| self.wait_links[link].class() == class)
                    .unwrap_or(first);
                if only.is_none_or(|only| self.wait_links[link].watcher == only)
                    && best.is_none_or(|best| rank(&link) < rank(&best))
                {
                    best = Some(link);
                }
            }
            classes &= u32::MAX << (class + 1);
            // With one link in the whole tree, another search would find nothing.
            if self.wait_links[first].in_events.is_only_node() {
                break;
            }
        }
        let has_bucket = |(eligibility, kind)| {
            options.blocks_for(eligibility, kind)
                && self.has_bucket(process, (eligibility, kind), group, only)
        };
        let mut buckets = Eligibility::ALL
            .into_iter()
            .flat_map(|eligibility| Kind::ALL.map(|kind| (eligibility, kind)));
        if best.is_none() && !buckets.any(has_bucket) {
            return Err(Error::NoChild);
        }
        Ok(best)
    }

    /// The first link in the event tree whose class and watcher's sequence number are, as a pair,
    /// at least (`class`, `sequence`). The link's class may be higher than `class`. If the query
    /// has a group, only that group's links are searched.
    #[inline]
    fn event_from(&self, query: Query, class: u32, sequence: u64) -> Option<Ix<WaitLink>> {
        let watcher_process = self.process_of(query.waiter);
        // No sequence number is below 0, so `sequence > 0` only saves reading the watcher's record.
        let is_before = |link: &WaitLink| {
            link.class() < class
                || (link.class() == class
                    && sequence > 0
                    && self.threads[link.watcher].sequence < sequence)
        };
        let Some(group) = query.group else {
            return watcher_process
                .events
                .first_from(&self.wait_links, is_before);
        };
        let is_before = |link: &WaitLink| {
            link.group.get() < group.get() || (link.group == group && is_before(link))
        };
        watcher_process
            .events_by_group
            .first_from(&self.wait_links, is_before)
            .filter(|&link| self.wait_links[link].group == group)
    }

    /// Builds the report and, without `WNOWAIT`, consumes the state change, as Linux's
    /// `wait_task_zombie`, `wait_task_stopped` and `wait_task_continued`.
    #[inline]
    fn consume_event(
        &mut self,
        query: Query,
        link: Ix<WaitLink>,
        notify: &mut impl Notify<H>,
    ) -> Report<H> {
        let thread = self.wait_links[link].watched;
        let ThreadRecord {
            process,
            upid,
            user,
            ..
        } = self.threads[thread];
        let mut report = Report {
            pid: Pid(self.pid_nr_ns(Some(upid), self.namespace_of(query.waiter))),
            thread: ThreadHandle(self.threads.key(thread)),
            user: self.users[user].uid,
            change: self.change(link).expect("an indexed event has a change"),
            cpu: Process::new(self, process).cpu(),
            remains: Removed::default(),
        };
        match report.change {
            _ if query.options.contains(WaitOptions::NO_WAIT) => {}
            Change::Stopped(_) => self.set_job_state(process, JobState::Stopped(None)),
            Change::Continued => self.set_job_state(process, JobState::Running),
            Change::Trapped(_) => {
                self.threads[thread].trap = None;
                self.reindex_thread(thread);
            }
            Change::Exited(_) if !self.is_leader(thread) => {
                report.remains = self.release(thread, notify)
            }
            Change::Exited(_) => {
                let own = self.threads[query.waiter].process;
                if self
                    .parent_of(process)
                    .is_some_and(|parent| self.threads[parent].process == own)
                {
                    let total = &mut self.processes[own].children_cpu;
                    *total = *total + report.cpu.own + report.cpu.children;
                    report.remains = self.release(thread, notify);
                } else {
                    // The tracer has seen the exit, so the parent can now reap the zombie.
                    self.unlink_tracee(thread, notify);
                }
            }
        }
        report
    }
}

impl<H: Host> fmt::Debug for Waited<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Found(report) => f.debug_tuple("Found").field(report).finish(),
            Self::Nothing => f.write_str("Nothing"),
            Self::Sleep => f.write_str("Sleep"),
        }
    }
}

impl<H: Host> fmt::Debug for Report<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report")
            .field("pid", &self.pid)
            .field("change", &self.change)
            .field("cpu", &self.cpu)
            .finish_non_exhaustive()
    }
}

//! Waiting, which here never sleeps: it finds news, or says that there may be some later.

use core::fmt;

use crate::host::Notify;
use crate::records::{GroupRecord, Job, ThreadRecord, Tie};
use crate::store::Ix;
use crate::target::Aim;
use crate::ties::{Hope, Kind, News};
use crate::{
    Change, CpuTotals, Error, Event, Host, Pid, Process, Remains, Table, Target, ThreadHandle, Uid,
};

bitflags::bitflags! {
    /// What a wait is for. The bits are Linux's.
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
        /// `WNOWAIT`: leave the news for a later wait.
        const NO_WAIT = 0x0100_0000;
        /// `__WNOTHREAD`: leave the children of the process's other threads.
        const NO_THREAD = 0x2000_0000;
        /// `__WALL`: children with any exit signal.
        const ALL = 0x4000_0000;
        /// `__WCLONE`: only children whose exit signal is not `SIGCHLD`.
        const CLONE = 0x8000_0000;
    }
}

impl WaitOptions {
    /// Reads the options of `wait4`, which is always for exits.
    ///
    /// # Errors
    /// [`Error::Invalid`] for a bit that it does not take.
    pub fn from_wait4(bits: u32) -> Result<Self, Error> {
        let options = Self::from_bits(bits)
            .filter(|options| !options.intersects(Self::EXITED | Self::NO_WAIT));
        Ok(options.ok_or(Error::Invalid)? | Self::EXITED)
    }

    /// Reads the options of `waitid`.
    ///
    /// # Errors
    /// [`Error::Invalid`] for an unknown bit, or if they are for nothing.
    pub fn from_waitid(bits: u32) -> Result<Self, Error> {
        let changes = Self::EXITED | Self::STOPPED | Self::CONTINUED;
        Self::from_bits(bits)
            .filter(|options| options.intersects(changes))
            .ok_or(Error::Invalid)
    }

    #[inline]
    fn takes(self, kind: Kind) -> bool {
        kind == Kind::Tracee
            || self.contains(Self::ALL)
            || self.contains(Self::CLONE) == (kind == Kind::Clone)
    }

    #[inline]
    fn awaits(self, hope: Hope, kind: Kind) -> bool {
        self.takes(kind) && (hope == Hope::Any || self.intersects(Self::EXITED | Self::CONTINUED))
    }

    /// The classes of news that it takes, as a set of bits.
    #[inline]
    fn classes(self) -> u32 {
        let news = 1 << News::Trap as u32
            | u32::from(self.contains(Self::EXITED)) << News::Exit as u32
            | u32::from(self.contains(Self::STOPPED)) << News::Stop as u32
            | u32::from(self.contains(Self::CONTINUED)) << News::Continue as u32;
        let of = |kind| {
            if self.takes(kind) {
                news << (kind as u32 * News::COUNT)
            } else {
                0
            }
        };
        of(Kind::Child) | of(Kind::Clone) | of(Kind::Tracee)
    }
}

/// What came of a wait.
#[must_use]
pub enum Waited<H: Host> {
    /// There was news.
    Found(Report<H>),
    /// There was none, and [`WaitOptions::NO_HANG`] was set: return 0.
    Nothing,
    /// There is none yet. Sleep until an [`Event`] says to wake this process's waiters, and ask
    /// again. Join the wait queue before giving up the table's lock.
    Sleep,
}

/// News of a child or tracee.
#[non_exhaustive]
pub struct Report<H: Host> {
    /// The number of the child or tracee, in the waiter's namespace.
    pub pid: Pid,
    /// The child's leader, or the tracee. It is stale if this wait reaped it.
    pub thread: ThreadHandle,
    /// Its user, for `si_uid`.
    pub user: Uid,
    /// What happened.
    pub change: Change,
    /// Its process's time. A `rusage` has the sum of both parts.
    pub cpu: CpuTotals,
    /// What reaping it removed.
    pub remains: Remains<H>,
}

/// A wait, as it bears on the trees of ties.
#[derive(Clone, Copy)]
struct Query {
    waiter: Ix<ThreadRecord>,
    options: WaitOptions,
    group: Option<Ix<GroupRecord>>,
}

impl<H: Host> Table<H> {
    /// `wait4` and `waitid`. Of several with news, it picks as Linux does: the waiter's own before
    /// other threads', and of those the oldest child, or else the newest tracee.
    ///
    /// It needs no memory, and never looks at a child that has no news. It costs the logarithm of
    /// those that have, and of the groups that the children are in. Reaping costs as
    /// [`release_next`](Self::release_next) does. Call that afterwards.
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
        let waiter = self.living(waiter)?;
        let query = Query {
            waiter,
            options,
            group: None,
        };
        let found = match self.aim(waiter, target).ok_or(Error::NoChild)? {
            Aim::Thread(thread) => self.news_of(query, thread),
            Aim::Group(group) => self.first_news(Query {
                group: Some(group),
                ..query
            }),
            Aim::Any => self.first_news(query),
        };
        Ok(match found? {
            Some(tie) => Waited::Found(self.collect(query, tie, &mut notify)),
            None if options.contains(WaitOptions::NO_HANG) => Waited::Nothing,
            None => Waited::Sleep,
        })
    }

    #[inline]
    fn news_of(
        &self,
        Query {
            waiter, options, ..
        }: Query,
        thread: Ix<ThreadRecord>,
    ) -> Result<Option<Ix<Tie>>, Error> {
        let mut result = Err(Error::NoChild);
        for index in self.ties_to(thread).into_iter().flatten() {
            let tie = &self.ties[index];
            let is_ours = tie.watcher == waiter
                || (!options.contains(WaitOptions::NO_THREAD)
                    && self.threads[tie.watcher].process == self.threads[waiter].process);
            if is_ours && options.classes().unbounded_shr(tie.class()) & 1 == 1 {
                return Ok(Some(index));
            }
            if is_ours && tie.hope.is_some_and(|hope| options.awaits(hope, tie.kind)) {
                result = Ok(None);
            }
        }
        result
    }

    #[inline]
    fn first_news(&self, query: Query) -> Result<Option<Ix<Tie>>, Error> {
        let Query {
            waiter,
            options,
            group,
        } = query;
        let ThreadRecord { process, place, .. } = self.threads[waiter];
        let only = options.contains(WaitOptions::NO_THREAD).then_some(waiter);
        // Linux goes round the threads, starting with the waiter.
        let rank = |&tie: &Ix<Tie>| {
            let tie = &self.ties[tie];
            (
                self.threads[tie.watcher].place.wrapping_sub(place),
                tie.kind == Kind::Tracee,
                tie.serial,
            )
        };

        let (mut classes, mut best) = (options.classes(), None);
        while classes != 0
            && let Some(first) = self.news_from(query, classes.trailing_zeros(), 0)
        {
            let (class, watcher) = (self.ties[first].class(), self.ties[first].watcher);
            if classes >> class & 1 == 1 {
                let later = (watcher != waiter)
                    .then(|| self.news_from(query, class, place))
                    .flatten();
                let tie = later
                    .filter(|&tie| self.ties[tie].class() == class)
                    .unwrap_or(first);
                if only.is_none_or(|only| self.ties[tie].watcher == only)
                    && best.is_none_or(|best| rank(&tie) < rank(&best))
                {
                    best = Some(tie);
                }
            }
            classes &= u32::MAX << (class + 1);
            if self.ties[first].in_news.is_alone() {
                break;
            }
        }
        let has_brood = |(hope, kind)| {
            options.awaits(hope, kind) && self.has_brood(process, (hope, kind), group, only)
        };
        let mut broods = Hope::ALL
            .into_iter()
            .flat_map(|hope| Kind::ALL.map(|kind| (hope, kind)));
        if best.is_none() && !broods.any(has_brood) {
            return Err(Error::NoChild);
        }
        Ok(best)
    }

    /// The first tie with news in the query's group, from this class and watcher's place on.
    #[inline]
    fn news_from(&self, query: Query, class: u32, place: u64) -> Option<Ix<Tie>> {
        let owner = self.process_of(query.waiter);
        let is_before = |tie: &Tie| {
            tie.class() < class
                || (tie.class() == class && place > 0 && self.threads[tie.watcher].place < place)
        };
        let Some(group) = query.group else {
            return owner.news.first_from(&self.ties, is_before);
        };
        let is_before =
            |tie: &Tie| tie.group.get() < group.get() || (tie.group == group && is_before(tie));
        owner
            .news_by_group
            .first_from(&self.ties, is_before)
            .filter(|&tie| self.ties[tie].group == group)
    }

    #[inline]
    fn collect(&mut self, query: Query, tie: Ix<Tie>, notify: &mut impl Notify<H>) -> Report<H> {
        let thread = self.ties[tie].target;
        let ThreadRecord {
            process,
            name,
            user,
            ..
        } = self.threads[thread];
        let mut report = Report {
            pid: Pid(self.number(Some(name), self.namespace_of(query.waiter))),
            thread: ThreadHandle(self.threads.key(thread)),
            user: self.users[user].uid,
            change: self.change(tie).expect("it is filed as news"),
            cpu: Process::new(self, process).cpu(),
            remains: Remains::default(),
        };
        match report.change {
            _ if query.options.contains(WaitOptions::NO_WAIT) => {}
            Change::Stopped(_) => self.set_job(process, Job::Stopped(None)),
            Change::Continued => self.set_job(process, Job::Running),
            Change::Trapped(_) => {
                self.threads[thread].trap = None;
                self.refile_thread(thread);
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
                    // The tracer has had its turn.
                    self.untrace(thread, notify);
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

//! `wait4` and `waitid`. A wait never sleeps here: it returns a state change, or tells the host to
//! sleep and try again.

mod search;

use core::fmt;

pub use search::Found;

use crate::wait_index::{Eligibility, Kind, WaitEvent};
use crate::{
    Change, CpuTotals, Error, Event, Host, Pid, Removed, Table, Target, ThreadHandle, Uid,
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

    /// The [buckets](Eligibility::bucket) whose links make this wait block rather than fail with `ECHILD`.
    fn buckets(self) -> impl Iterator<Item = u32> {
        let count = 1 + usize::from(self.intersects(Self::EXITED | Self::CONTINUED));
        let kinds = move || {
            Kind::ALL
                .into_iter()
                .filter(move |&kind| self.selects(kind))
        };
        (Eligibility::ALL.into_iter().take(count))
            .flat_map(move |it| kinds().map(move |kind| it.bucket(kind)))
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
                event << WaitEvent::Exit.class(kind)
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
        let records = &self.records;
        let waiter = records.find_living(waiter)?;
        let target = records
            .resolve_target(waiter, target)
            .ok_or(Error::NoChild)?;
        let Some(link) = records.find_event(waiter, target, options)? else {
            let is_polling = options.contains(WaitOptions::NO_HANG);
            return Ok(if is_polling {
                Waited::Nothing
            } else {
                Waited::Sleep
            });
        };
        let watched = records.watched(link);
        let own = H::clock(
            self.processes
                .at(crate::store::Record::index(watched.process)),
        )
        .read();
        let found = (self.notifier(&mut notify)).consume_event(waiter, link, watched, options, own);
        Ok(Waited::Found(Report {
            pid: found.pid,
            thread: found.thread,
            user: found.user,
            change: found.change,
            cpu: found.cpu,
            remains: match found.is_reaped {
                true => self.release_thread(notify),
                false => Removed::default(),
            },
        }))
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

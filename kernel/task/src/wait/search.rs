//! Finding the state change that a wait reports, and consuming it.

use super::WaitOptions;
use crate::host::Notifier;
use crate::records::{JobState, Records, TaskRef, WaitLink};
use crate::store::Record;
use crate::target::ResolvedTarget;
use crate::wait_index::Kind;
use crate::{Change, CpuTime, CpuTotals, Error, Event, Host, Pid, ThreadHandle, Uid};

/// A [`Report`](super::Report) without the host's data. Its other members are the same.
#[allow(missing_docs)]
pub struct Found {
    pub pid: Pid,
    pub thread: ThreadHandle,
    pub user: Uid,
    pub change: Change,
    pub cpu: CpuTotals,
    /// Whether the thread is now first in the release queue.
    pub is_reaped: bool,
    /// Whether it was also the last of a child process.
    pub is_reaped_child: bool,
}

/// The parameters of a search in the wait index.
#[derive(Clone, Copy)]
struct Query<'r> {
    waiter: TaskRef<'r>,
    options: WaitOptions,
    /// The index of a group, or 0 for any.
    group: u32,
}

impl Records {
    /// Finds the wait link whose state change is reported first. `None` means that the wait should block.
    #[inline(always)]
    pub(crate) fn find_event<'r>(
        &'r self,
        waiter: TaskRef<'r>,
        target: ResolvedTarget<'r>,
        options: WaitOptions,
    ) -> Result<Option<&'r WaitLink>, Error> {
        let query = |group| Query {
            waiter,
            options,
            group,
        };
        match target {
            ResolvedTarget::Thread(thread, _) => self.event_of(query(0), self.task(thread)),
            ResolvedTarget::Group(group) => self.first_event(query(group.index())),
            ResolvedTarget::Any => match waiter.process.events.root(self) {
                // The usual case: one child has something to report.
                Some(link)
                    if link.in_events.is_only_node()
                        && link.watcher.is(waiter.thread)
                        && options.classes() >> link.class.get() & 1 == 1 =>
                {
                    Ok(Some(link))
                }
                _ => self.first_event(query(0)),
            },
        }
    }

    /// For a wait on one task, as Linux's `do_wait_pid`.
    fn event_of<'r>(
        &'r self,
        Query {
            waiter, options, ..
        }: Query<'r>,
        task: TaskRef<'r>,
    ) -> Result<Option<&'r WaitLink>, Error> {
        let is_ours = |watcher: TaskRef<'_>| match options.contains(WaitOptions::NO_THREAD) {
            true => core::ptr::eq(watcher.thread, waiter.thread),
            false => core::ptr::eq(watcher.process, waiter.process),
        };
        let mut result = Err(Error::NoChild);
        for (link, _) in self.links_to(task).filter(|&(_, watcher)| is_ours(watcher)) {
            if options.classes() >> link.class.get() & 1 == 1 {
                return Ok(Some(link));
            }
            if options.buckets().any(|bucket| bucket == link.bucket.get()) {
                result = Ok(None);
            }
        }
        result
    }

    /// For a wait on any child or on a group.
    fn first_event<'r>(&'r self, query: Query<'r>) -> Result<Option<&'r WaitLink>, Error> {
        let Query {
            waiter,
            options,
            group,
        } = query;
        let (sequence, is_own_only) = (
            waiter.thread.sequence.get(),
            options.contains(WaitOptions::NO_THREAD),
        );
        // Like `do_wait`, take the threads in creation order, starting at the waiter and wrapping
        // around; hence `wrapping_sub`. Within a thread, children come before tracees.
        let rank = |link: &WaitLink| {
            let position = link.watcher.at(self).sequence.get().wrapping_sub(sequence);
            (position, link.kind.get() == Kind::Tracee, link.serial.get())
        };

        // For each selected class that has links, take the first link whose watcher is the waiter
        // or a later thread, or else wrap around to the class's first link. Keep the link with the
        // lowest rank. A search can land in a later class than it asked for, so skip past the class
        // that it found.
        let (mut classes, mut best) = (options.classes(), None);
        while classes != 0
            && let Some(first) = self.event_from(query, classes.trailing_zeros(), 0)
        {
            let class = first.class.get();
            if classes >> class & 1 == 1 {
                let later = (!first.watcher.is(waiter.thread))
                    .then(|| self.event_from(query, class, sequence));
                let link = later
                    .flatten()
                    .filter(|link| link.class.get() == class)
                    .unwrap_or(first);
                if (!is_own_only || link.watcher.is(waiter.thread))
                    && best.is_none_or(|best| rank(link) < rank(best))
                {
                    best = Some(link);
                }
            }
            classes &= u32::MAX << (class + 1);
        }
        let has_bucket = |bucket| self.has_bucket(waiter, bucket, group, is_own_only);
        if best.is_none() && !options.buckets().any(has_bucket) {
            return Err(Error::NoChild);
        }
        Ok(best)
    }

    /// The first link in the event tree whose class and watcher's sequence number are, as a pair,
    /// at least (`class`, `sequence`). The link's class may be higher than `class`. If the query
    /// has a group, only that group's links are searched.
    fn event_from<'r>(
        &'r self,
        Query { waiter, group, .. }: Query<'r>,
        class: u32,
        sequence: u64,
    ) -> Option<&'r WaitLink> {
        // No sequence number is below 0, so `sequence > 0` only saves reading the watcher's record.
        let is_before = |link: &WaitLink| {
            link.class.get() < class
                || (link.class.get() == class
                    && sequence > 0
                    && link.watcher.at(self).sequence.get() < sequence)
        };
        if group == 0 {
            return waiter.process.events.first_from(self, is_before);
        }
        let is_before = |link: &WaitLink| {
            link.group.get() < group || (link.group.get() == group && is_before(link))
        };
        (waiter.process.events_by_group.first_from(self, is_before))
            .filter(|link| link.group.get() == group)
    }
}

impl<'t, H: Host, F: FnMut(Event<'_, H>)> Notifier<'t, H, F> {
    /// Describes a link's state change and, without `WNOWAIT`, consumes it, as Linux's `wait_task_zombie`,
    /// `wait_task_stopped` and `wait_task_continued`. `own` is the CPU time of the watched process.
    #[inline(always)]
    pub(crate) fn consume_event(
        &mut self,
        waiter: TaskRef<'t>,
        link: &'t WaitLink,
        watched: TaskRef<'t>,
        options: WaitOptions,
        own: CpuTime,
    ) -> Found {
        let (records, TaskRef { thread, process }) = (self.records, watched);
        let upid = thread.upid.at(records);
        let mut found = Found {
            pid: Pid(
                match upid.namespace.get().0 == waiter.process.namespace.get().0 {
                    true => upid.number.get(),
                    false => records.pid_nr_ns(Some(upid), waiter.process.namespace.at(records)),
                },
            ),
            thread: ThreadHandle(thread.header.key()),
            user: Uid(thread.user.at(records).uid.get()),
            change: records
                .change(watched, waiter)
                .expect("an indexed event has a change"),
            cpu: CpuTotals {
                own,
                children: process.children_cpu(),
            },
            is_reaped: false,
            is_reaped_child: false,
        };
        let is_own_child = || {
            core::ptr::eq(link, &process.parent_link)
                || (process.parent_link.watcher.follow(records))
                    .is_some_and(|parent| parent.process.is(waiter.process))
        };
        match found.change {
            _ if options.contains(WaitOptions::NO_WAIT) => {}
            Change::Exited(_) if !watched.is_leader() => found.is_reaped = true,
            Change::Exited(_) if is_own_child() => {
                let ([user, system], total) =
                    (&waiter.process.children_cpu, own + found.cpu.children);
                user.add(total.user.0);
                system.add(total.system.0);
                (found.is_reaped, found.is_reaped_child) = (true, true);
            }
            // The tracer has seen the exit, so the parent can now reap the zombie.
            Change::Exited(_) => self.unlink_tracee(watched),
            Change::Stopped(_) => {
                records.set_job_state(process, JobState::Stopped(None), H::SIGCHLD)
            }
            Change::Continued => records.set_job_state(process, JobState::Running, H::SIGCHLD),
            Change::Trapped(_) => {
                thread.trap.set(None);
                records.reindex_thread(watched);
            }
        }
        if found.is_reaped {
            self.mark_dead(watched);
        }
        found
    }
}

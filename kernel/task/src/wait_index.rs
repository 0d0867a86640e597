//! The wait index, which lets a wait find a child without scanning the others.
//!
//! Linux's `do_wait` calls `wait_consider_task` on each child and tracee in turn. Here the same
//! decision is made when a task changes state, and the result is stored. A [`WaitLink`] joins a
//! *watcher* (a parent or tracer thread) to a *watched* thread (a child's leader, or a tracee). A
//! link has:
//!
//! - a [`Kind`]: ordinary child, clone child (whose exit signal is not `SIGCHLD`) or tracee;
//! - an [`Eligibility`]: which waits should block for it;
//! - an *event* ([`WaitEvent`]): the state change that it has to report, if any. This is unrelated
//!   to the [`Event`](crate::Event) that is passed to the host;
//! - a *class*: its kind and its event together;
//! - a *serial* number: the order in which a wait reports it, among the watcher's children or
//!   tracees.
//!
//! A *bucket* is the set of links that have the same eligibility, kind, process group and watcher.
//! Only one link of a bucket is in a tree, and the rest are on a list with it, so a million
//! children of one thread in one group make one tree node.
//!
//! The watcher's process keeps a link in up to three trees, and [`Table::reindex`] moves the link
//! whenever the watched thread's state changes.
//!
//! | Tree | Holds | Sorted by | Answers |
//! |---|---|---|---|
//! | `buckets` | One link of each bucket | eligibility, kind, group, watcher | Should the wait block, or fail with `ECHILD`? |
//! | `events` | Links with an event to report | class, watcher, serial | Which is reported first? |
//! | `events_by_group` | The same links | group, class, watcher, serial | Which is first within one group? |

use crate::records::{
    BUCKET_MEMBERS, GroupRecord, JobState, ProcessRecord, ThreadRecord, WaitLink,
};
use crate::store::{Ix, List};
use crate::{Change, Host, Table, ThreadState};

/// What a watched thread is to its watcher. This decides which wait options select it, as in
/// Linux's `eligible_child`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// A child that exits with `SIGCHLD`.
    #[default]
    Child,
    /// Any other child.
    Clone,
    Tracee,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Child, Self::Clone, Self::Tracee];
}

/// Which waits the watched thread could satisfy later. Those waits block rather than fail with
/// `ECHILD`. A link that has an exit to report has no eligibility, since nothing can follow the
/// exit. A parent's link keeps `AnyWait` while another process traces the zombie.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Eligibility {
    /// Every wait whose options select the link's kind.
    AnyWait,
    /// Every such wait, unless it asks only for stops. The watched thread is a traced leader that
    /// has exited before its other threads.
    ExceptStops,
}

impl Eligibility {
    pub const ALL: [Self; 2] = [Self::AnyWait, Self::ExceptStops];
}

/// The kind of state change that a watched thread has to report.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WaitEvent {
    Exit,
    Stop,
    Trap,
    Continue,
}

impl WaitEvent {
    pub const COUNT: u32 = 4;

    /// The number of the class for this event and kind. A wait's options select either all the
    /// links of a class or none.
    #[inline]
    pub fn class(self, kind: Kind) -> u32 {
        kind as u32 * Self::COUNT + self as u32
    }

    #[inline]
    fn of(change: Change) -> Self {
        match change {
            Change::Exited(_) => Self::Exit,
            Change::Stopped(_) => Self::Stop,
            Change::Trapped(_) => Self::Trap,
            Change::Continued => Self::Continue,
        }
    }
}

impl WaitLink {
    /// The link's class or, if it has nothing to report, `u32::MAX`, which no mask of classes
    /// selects.
    #[inline]
    pub(crate) fn class(&self) -> u32 {
        self.event.map_or(u32::MAX, |event| event.class(self.kind))
    }

    #[inline]
    fn bucket_key(&self) -> (Option<Eligibility>, Kind, u32, u32) {
        (
            self.eligibility,
            self.kind,
            self.group.get(),
            self.watcher.get(),
        )
    }
}

#[inline(always)]
fn is_reapable(index: Ix<ThreadRecord>, thread: &ThreadRecord, process: &ProcessRecord) -> bool {
    thread.state == Some(ThreadState::Zombie)
        && (process.leader != index || process.thread_count == 1)
}

impl<H: Host> Table<H> {
    /// Links a new process to its parent. The caller must have called `wait_links.reserve`.
    #[inline]
    pub(crate) fn link_child(&mut self, parent: Ix<ThreadRecord>, leader: Ix<ThreadRecord>) {
        self.last_serial += 1;
        let process = &mut self.processes[self.threads[leader].process];
        let link = self.wait_links.insert(WaitLink {
            watcher: parent,
            watched: leader,
            group: process.group,
            kind: Self::child_kind(process),
            serial: self.last_serial,
            ..WaitLink::default()
        });
        process.parent_link = Some(link);
        let parent = &mut self.threads[parent];
        parent.children.push(&mut self.wait_links, link);
        // A new child has no event to report.
        let watcher_process = parent.process;
        self.join_bucket(watcher_process, link, Eligibility::AnyWait);
    }

    /// Links a thread to its tracer, as Linux's `__ptrace_link`. The caller must have called
    /// `wait_links.reserve`.
    pub(crate) fn link_tracee(&mut self, tracer: Ix<ThreadRecord>, tracee: Ix<ThreadRecord>) {
        self.last_serial += 1;
        let process = &mut self.processes[self.threads[tracee].process];
        let link = self.wait_links.insert(WaitLink {
            watcher: tracer,
            watched: tracee,
            group: process.group,
            kind: Kind::Tracee,
            // Linux reports the oldest child first, but the newest tracee. Inverting the bits
            // reverses the order.
            serial: !self.last_serial,
            ..WaitLink::default()
        });
        process.traced += 1;
        self.threads[tracee].tracer_link = Some(link);
        self.threads[tracer]
            .tracees
            .push(&mut self.wait_links, link);
        self.reindex_thread(tracee);
    }

    /// Takes a wait link out of the index and out of its watcher's list, and frees it.
    #[inline]
    pub(crate) fn unlink(&mut self, link: Ix<WaitLink>) {
        self.unindex(link);
        let WaitLink {
            watcher,
            watched,
            kind,
            ..
        } = self.wait_links[link];
        let process = &mut self.processes[self.threads[watched].process];
        if kind == Kind::Tracee {
            process.traced -= 1;
            (
                self.threads[watched].tracer_link,
                self.threads[watched].trap,
            ) = (None, None);
            self.threads[watcher]
                .tracees
                .remove(&mut self.wait_links, link);
        } else {
            process.parent_link = None;
            self.threads[watcher]
                .children
                .remove(&mut self.wait_links, link);
        }
        self.wait_links.remove(link);
    }

    /// Moves a child's link to a new parent, as that parent's newest child.
    pub(crate) fn reparent_link(&mut self, link: Ix<WaitLink>, reaper: Ix<ThreadRecord>) {
        self.unindex(link);
        self.last_serial += 1;
        let record = &mut self.wait_links[link];
        record.serial = self.last_serial;
        let old = core::mem::replace(&mut record.watcher, reaper);
        self.threads[old]
            .children
            .remove(&mut self.wait_links, link);
        self.threads[reaper]
            .children
            .push(&mut self.wait_links, link);
        self.rekey(link);
    }

    #[inline]
    fn child_kind(process: &ProcessRecord) -> Kind {
        if process.exit_signal == H::SIGCHLD {
            Kind::Child
        } else {
            Kind::Clone
        }
    }

    /// Whether a thread is a zombie that can be reaped. A leader cannot be while its process has
    /// other threads, as with Linux's `delay_group_leader`.
    #[inline]
    pub(crate) fn is_reapable(&self, thread: Ix<ThreadRecord>) -> bool {
        let record = &self.threads[thread];
        is_reapable(thread, record, &self.processes[record.process])
    }

    /// Whether `thread` is traced from the process of `watcher`.
    #[inline]
    pub(crate) fn is_traced_from(
        &self,
        thread: Ix<ThreadRecord>,
        watcher: Ix<ThreadRecord>,
    ) -> bool {
        self.tracer_of(thread)
            .is_some_and(|tracer| self.threads[tracer].process == self.threads[watcher].process)
    }

    /// What a wait would report for a link's watched thread, as decided in Linux's
    /// `wait_consider_task`. A tracer sees an exit before the parent does, and sees ptrace stops
    /// instead of job-control stops.
    #[inline]
    pub(crate) fn change(&self, link: Ix<WaitLink>) -> Option<Change> {
        let WaitLink {
            watcher, watched, ..
        } = self.wait_links[link];
        let thread = &self.threads[watched];
        let process = &self.processes[thread.process];
        let is_tracing = thread.tracer_link.is_some() && self.is_traced_from(watched, watcher);
        if (is_tracing || thread.tracer_link.is_none()) && is_reapable(watched, thread, process) {
            return process.exit.or(thread.exit).map(Change::Exited);
        }
        match (thread.trap, process.job) {
            (Some(code), _) if is_tracing => Some(Change::Trapped(code)),
            (_, JobState::Stopped(Some(signal))) if !is_tracing => Some(Change::Stopped(signal)),
            (_, JobState::Continued) => Some(Change::Continued),
            _ => None,
        }
    }

    /// Updates a link's position in the index from its watched thread's current state.
    #[inline]
    pub(crate) fn reindex(&mut self, link: Ix<WaitLink>) {
        let WaitLink {
            watcher, watched, ..
        } = self.wait_links[link];
        let event = self.change(link).map(WaitEvent::of);
        let eligibility = match self.threads[watched].state {
            _ if event == Some(WaitEvent::Exit) => None,
            Some(ThreadState::Zombie) if self.is_traced_from(watched, watcher) => {
                Some(Eligibility::ExceptStops)
            }
            _ => Some(Eligibility::AnyWait),
        };
        self.set_index_keys(link, eligibility, event);
    }

    #[inline]
    fn unindex(&mut self, link: Ix<WaitLink>) {
        self.set_index_keys(link, None, None);
    }

    /// Reindexes a link whose watched thread may also have changed its group or its exit signal.
    fn rekey(&mut self, link: Ix<WaitLink>) {
        self.unindex(link);
        let process = self.process_of(self.wait_links[link].watched);
        let (group, kind) = (process.group, Self::child_kind(process));
        let record = &mut self.wait_links[link];
        record.group = group;
        if record.kind != Kind::Tracee {
            record.kind = kind;
        }
        self.reindex(link);
    }

    /// The links that watch this thread: its parent's if it is a leader, and its tracer's.
    #[inline]
    pub(crate) fn links_to(&self, thread: Ix<ThreadRecord>) -> [Option<Ix<WaitLink>>; 2] {
        let record = &self.threads[thread];
        let process = &self.processes[record.process];
        [
            process.parent_link.filter(|_| process.leader == thread),
            record.tracer_link,
        ]
    }

    #[inline]
    pub(crate) fn reindex_thread(&mut self, thread: Ix<ThreadRecord>) {
        for link in self.links_to(thread).into_iter().flatten() {
            self.reindex(link);
        }
    }

    /// Reindexes every link to a process or its threads, after a change to the process.
    pub(crate) fn reindex_process(&mut self, process: Ix<ProcessRecord>) {
        let ProcessRecord {
            parent_link,
            leader,
            mut traced,
            ..
        } = self.processes[process];
        if let Some(link) = parent_link {
            self.rekey(link);
        }
        let mut next = Some(leader);
        while let Some(thread) = next.filter(|_| traced > 0) {
            if let Some(link) = self.threads[thread].tracer_link {
                self.rekey(link);
                traced -= 1;
            }
            next = self.next_thread(thread);
        }
    }

    /// Sets a link's eligibility and event, and moves it in the trees to match. `None` takes it out
    /// of its bucket, or out of the event trees.
    #[inline(always)]
    fn set_index_keys(
        &mut self,
        link: Ix<WaitLink>,
        eligibility: Option<Eligibility>,
        event: Option<WaitEvent>,
    ) {
        let WaitLink {
            watcher,
            eligibility: old_eligibility,
            event: old_event,
            ..
        } = self.wait_links[link];
        let watcher_process = self.threads[watcher].process;
        if eligibility != old_eligibility {
            if let Some(eligibility) = old_eligibility {
                self.leave_bucket(watcher_process, link, eligibility);
            }
            if let Some(eligibility) = eligibility {
                self.join_bucket(watcher_process, link, eligibility);
            }
        }
        if event != old_event {
            if old_event.is_some() {
                let watcher_process = &mut self.processes[watcher_process];
                watcher_process.events.remove(&mut self.wait_links, link);
                watcher_process
                    .events_by_group
                    .remove(&mut self.wait_links, link);
            }
            self.wait_links[link].event = event;
            if event.is_some() {
                self.index_event(watcher_process, link);
            }
        }
    }

    /// Inserts a link in both event trees.
    #[inline]
    fn index_event(&mut self, watcher_process: Ix<ProcessRecord>, link: Ix<WaitLink>) {
        let (threads, new) = (&self.threads, &self.wait_links[link]);
        let compare = |link: &WaitLink| {
            let key = |link: &WaitLink| (link.class(), threads[link.watcher].sequence, link.serial);
            key(link).cmp(&key(new))
        };
        let by_group = |link: &WaitLink| {
            link.group
                .get()
                .cmp(&new.group.get())
                .then_with(|| compare(link))
        };
        let watcher_process = &mut self.processes[watcher_process];
        let vacancies = (
            watcher_process.events.find(&self.wait_links, compare),
            watcher_process
                .events_by_group
                .find(&self.wait_links, by_group),
        );
        let (Err(vacancy), Err(vacancy_by_group)) = vacancies else {
            unreachable!("serials differ")
        };
        watcher_process
            .events
            .insert(&mut self.wait_links, vacancy, link);
        watcher_process
            .events_by_group
            .insert(&mut self.wait_links, vacancy_by_group, link);
    }

    #[inline]
    fn join_bucket(
        &mut self,
        watcher_process: Ix<ProcessRecord>,
        link: Ix<WaitLink>,
        eligibility: Eligibility,
    ) {
        let record = &mut self.wait_links[link];
        record.eligibility = Some(eligibility);
        self.threads[record.watcher].bucket_counts[eligibility as usize][record.kind as usize] += 1;
        let (key, buckets) = (
            record.bucket_key(),
            &mut self.processes[watcher_process].buckets,
        );
        let found = buckets.find(&self.wait_links, |other| other.bucket_key().cmp(&key));
        let first = found
            .map_err(|vacancy| buckets.insert(&mut self.wait_links, vacancy, link))
            .ok();
        // A bucket is a circular list with no stored head, so any member can serve as the head of a
        // temporary `List`.
        List::<WaitLink, BUCKET_MEMBERS> { first }.push(&mut self.wait_links, link);
    }

    #[inline]
    fn leave_bucket(
        &mut self,
        watcher_process: Ix<ProcessRecord>,
        link: Ix<WaitLink>,
        eligibility: Eligibility,
    ) {
        let record = &mut self.wait_links[link];
        record.eligibility = None;
        self.threads[record.watcher].bucket_counts[eligibility as usize][record.kind as usize] -= 1;
        let is_in_tree = record.in_buckets.is_linked();
        // If this link represents its bucket in the tree, the next member takes its place.
        let mut members = List::<WaitLink, BUCKET_MEMBERS> { first: Some(link) };
        members.remove(&mut self.wait_links, link);
        if is_in_tree {
            let buckets = &mut self.processes[watcher_process].buckets;
            match members.first {
                Some(member) => buckets.replace(&mut self.wait_links, link, member),
                None => buckets.remove(&mut self.wait_links, link),
            }
        }
    }

    /// Whether a process has a bucket with this eligibility and kind. A `group` or `watcher` that
    /// is given must match too.
    pub(crate) fn has_bucket(
        &self,
        watcher_process: Ix<ProcessRecord>,
        (eligibility, kind): (Eligibility, Kind),
        group: Option<Ix<GroupRecord>>,
        watcher: Option<Ix<ThreadRecord>>,
    ) -> bool {
        if let (None, Some(watcher)) = (group, watcher) {
            return self.threads[watcher].bucket_counts[eligibility as usize][kind as usize] > 0;
        }
        let min_key = (
            Some(eligibility),
            kind,
            group.map_or(0, Ix::get),
            watcher.map_or(0, Ix::get),
        );
        let first = self.processes[watcher_process]
            .buckets
            .first_from(&self.wait_links, |link| link.bucket_key() < min_key);
        first
            .map(|link| &self.wait_links[link])
            .is_some_and(|link| {
                (link.eligibility, link.kind) == (Some(eligibility), kind)
                    && group.is_none_or(|group| link.group == group)
                    && watcher.is_none_or(|watcher| link.watcher == watcher)
            })
    }
}

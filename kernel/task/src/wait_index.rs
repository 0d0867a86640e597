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
//! The watcher's process keeps a link in up to three trees, and [`Records::reindex`] moves the link
//! whenever the watched thread's state changes.
//!
//! | Tree | Holds | Sorted by | Answers |
//! |---|---|---|---|
//! | `buckets` | One link of each bucket | eligibility, kind, group, watcher | Should the wait block, or fail with `ECHILD`? |
//! | `events` | Links with an event to report | class, watcher, serial | Which is reported first? |
//! | `events_by_group` | The same links | group, class, watcher, serial | Which is first within one group? |

use crate::records::{BUCKET_MEMBERS, JobState, ProcessRecord, Records, TaskRef, WaitLink};
use crate::store::{List, Record, Store};
use crate::{Change, ThreadState};

/// What a watched thread is to its watcher. This decides which wait options select it, as in
/// Linux's `eligible_child`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A child that exits with `SIGCHLD`.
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
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Eligibility {
    /// Every wait whose options select the link's kind.
    AnyWait,
    /// Every such wait, unless it asks only for stops. The watched thread is a traced leader that
    /// has exited before its other threads.
    ExceptStops,
}

impl Eligibility {
    pub const ALL: [Self; 2] = [Self::AnyWait, Self::ExceptStops];

    /// The number, from 1 up, that stands for this eligibility and kind together.
    #[inline(always)]
    pub fn bucket(self, kind: Kind) -> u32 {
        1 + self as u32 * Kind::ALL.len() as u32 + kind as u32
    }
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

    /// The number, from 1 up, of the class for this event and kind. A wait's options select either all the
    /// links of a class or none.
    #[inline]
    pub fn class(self, kind: Kind) -> u32 {
        1 + kind as u32 * Self::COUNT + self as u32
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
    #[inline(always)]
    fn bucket_key(&self) -> (u32, u32, u32) {
        (self.bucket.get(), self.group.get(), self.watcher.get().0)
    }
}

impl Records {
    /// The tracee, or the child's leader.
    #[inline(always)]
    pub(crate) fn watched(&self, link: &WaitLink) -> TaskRef<'_> {
        match link.index() & 1 {
            0 => self.leader(self.record(link.index() >> 1)),
            _ => self.task(self.record(link.index() >> 1)),
        }
    }

    /// Links a process to its parent, as that parent's newest child, and as if it had nothing to report.
    #[inline(always)]
    pub(crate) fn link_child(&self, parent: TaskRef<'_>, child: &ProcessRecord, sigchld: u8) {
        let link = &child.parent_link;
        link.watcher.point_at(parent.thread);
        link.serial.set(parent.process.last_serial.add(1));
        parent.thread.children.push(self, link);
        let kind = child_kind(child, sigchld);
        link.kind.set(kind);
        link.group.set(child.group.get().0);
        self.join_bucket(link, parent, Eligibility::AnyWait.bucket(kind));
    }

    /// Links a thread to its tracer, as Linux's `__ptrace_link`.
    pub(crate) fn link_tracee(&self, tracer: TaskRef<'_>, tracee: TaskRef<'_>) {
        let link = &tracee.thread.tracer_link;
        link.watcher.point_at(tracer.thread);
        // Linux reports the oldest child first, but the newest tracee. Inverting the bits reverses the order.
        link.serial.set(!tracer.process.last_serial.add(1));
        tracer.thread.tracees.push(self, link);
        link.kind.set(Kind::Tracee);
        link.group.set(tracee.process.group.get().0);
        tracee.process.traced.add(1);
        self.reindex_thread(tracee);
    }

    /// Takes a child's link out of the index and out of its parent's list.
    #[inline(always)]
    pub(crate) fn unlink(&self, link: &WaitLink, parent: TaskRef<'_>) {
        self.set_index_keys(link, parent, 0, 0);
        parent.thread.children.remove(self, link);
        link.watcher.clear();
    }

    /// The same for the link from a thread's tracer, if it has one.
    pub(crate) fn unlink_tracer(&self, TaskRef { thread, process }: TaskRef<'_>) {
        if let Some(tracer) = self.watcher(&thread.tracer_link) {
            self.set_index_keys(&thread.tracer_link, tracer, 0, 0);
            tracer.thread.tracees.remove(self, &thread.tracer_link);
            thread.tracer_link.watcher.clear();
            thread.trap.set(None);
            process.traced.add(-1);
        }
    }

    /// Removes the wait links from a thread's parent and tracer to the thread.
    #[inline(always)]
    pub(crate) fn unlink_from_watchers(&self, task: TaskRef<'_>) {
        if task.is_leader()
            && let Some(parent) = self.watcher(&task.process.parent_link)
        {
            self.unlink(&task.process.parent_link, parent);
        }
        if task.is_traced() {
            self.unlink_tracer(task);
        }
    }

    /// Whether `task` is traced from the process of `watcher`.
    #[inline(always)]
    pub(crate) fn is_traced_from(&self, task: TaskRef<'_>, watcher: TaskRef<'_>) -> bool {
        (task.thread.tracer_link.watcher.follow(self))
            .is_some_and(|tracer| tracer.process.is(watcher.process))
    }

    /// What a wait would report for a watched thread, as decided in Linux's `wait_consider_task`. A tracer
    /// sees an exit before the parent does, and sees ptrace stops instead of job-control stops.
    #[inline(always)]
    pub(crate) fn change(&self, watched: TaskRef<'_>, watcher: TaskRef<'_>) -> Option<Change> {
        let (TaskRef { thread, process }, is_tracing) =
            (watched, self.is_traced_from(watched, watcher));
        if (is_tracing || !watched.is_traced()) && watched.is_reapable() {
            return process.exit.get().or(thread.exit.get()).map(Change::Exited);
        }
        match (thread.trap.get(), process.job.get()) {
            (Some(code), _) if is_tracing => Some(Change::Trapped(code)),
            (_, JobState::Stopped(Some(signal))) if !is_tracing => Some(Change::Stopped(signal)),
            (_, JobState::Continued) => Some(Change::Continued),
            _ => None,
        }
    }

    /// Updates a link's position in the index from its watched thread's current state.
    pub(crate) fn reindex(&self, link: &WaitLink, watched: TaskRef<'_>, watcher: TaskRef<'_>) {
        let (event, kind) = (
            self.change(watched, watcher).map(WaitEvent::of),
            link.kind.get(),
        );
        let is_traced_zombie =
            watched.is(ThreadState::Zombie) && self.is_traced_from(watched, watcher);
        let bucket = match event {
            Some(WaitEvent::Exit) => 0,
            _ if is_traced_zombie => Eligibility::ExceptStops.bucket(kind),
            _ => Eligibility::AnyWait.bucket(kind),
        };
        self.set_index_keys(
            link,
            watcher,
            bucket,
            event.map_or(0, |event| event.class(kind)),
        );
    }

    /// The same for a link that is known to have an exit to report.
    #[inline(always)]
    pub(crate) fn index_exit(&self, link: &WaitLink, watcher: TaskRef<'_>) {
        self.set_index_keys(link, watcher, 0, WaitEvent::Exit.class(link.kind.get()));
    }

    /// Reindexes a link whose watched thread may also have changed its group or its exit signal.
    fn rekey(&self, link: &WaitLink, watched: TaskRef<'_>, kind: Kind) {
        if let Some(watcher) = self.watcher(link) {
            self.set_index_keys(link, watcher, 0, 0);
            link.group.set(watched.process.group.get().0);
            link.kind.set(kind);
            self.reindex(link, watched, watcher);
        }
    }

    /// The links that watch this thread, with their watchers: its parent's if it is a leader, and its
    /// tracer's.
    pub(crate) fn links_to<'r>(
        &'r self,
        task: TaskRef<'r>,
    ) -> impl Iterator<Item = (&'r WaitLink, TaskRef<'r>)> {
        let parent = task.is_leader().then_some(&task.process.parent_link);
        (parent.into_iter().chain([&task.thread.tracer_link]))
            .filter_map(|link| Some((link, self.watcher(link)?)))
    }

    pub(crate) fn reindex_thread(&self, task: TaskRef<'_>) {
        (self.links_to(task)).for_each(|(link, watcher)| self.reindex(link, task, watcher));
    }

    /// Reindexes every link to a process or its threads, after a change to the process.
    pub(crate) fn reindex_process(&self, process: &ProcessRecord, sigchld: u8) {
        let leader = self.leader(process);
        self.rekey(&process.parent_link, leader, child_kind(process, sigchld));
        let traced = (self.threads_from(Some(leader.thread)))
            .filter(|thread| thread.tracer_link.watcher.is_some());
        for thread in traced.take(process.traced.get() as usize) {
            self.rekey(
                &thread.tracer_link,
                TaskRef { thread, process },
                Kind::Tracee,
            );
        }
    }

    /// Sets a link's bucket and class, and moves it in the trees to match. 0 takes it out of its bucket,
    /// or out of the event trees.
    #[inline(always)]
    fn set_index_keys(&self, link: &WaitLink, watcher: TaskRef<'_>, bucket: u32, class: u32) {
        let (old_bucket, old_class) = (link.bucket.get(), link.class.get());
        if bucket != old_bucket {
            if old_bucket != 0 {
                self.leave_bucket(link, watcher, old_bucket);
            }
            if bucket != 0 {
                self.join_bucket(link, watcher, bucket);
            }
        }
        if class != old_class {
            if old_class != 0 {
                watcher.process.events.remove(self, link);
                watcher.process.events_by_group.remove(self, link);
            }
            link.class.set(class);
            if class != 0 {
                self.index_event(link, watcher.process);
            }
        }
    }

    /// Inserts a link in both event trees.
    #[inline(always)]
    fn index_event(&self, new: &WaitLink, process: &ProcessRecord) {
        let compare = |link: &WaitLink| {
            let sequence = |link: &WaitLink| link.watcher.at(self).sequence.get();
            let by_watcher = || match link.watcher.get().0 == new.watcher.get().0 {
                true => link.serial.get().cmp(&new.serial.get()),
                false => sequence(link).cmp(&sequence(new)),
            };
            link.class.get().cmp(&new.class.get()).then_with(by_watcher)
        };
        let by_group =
            |link: &WaitLink| (link.group.get().cmp(&new.group.get())).then_with(|| compare(link));
        let vacancies = (
            process.events.find(self, compare),
            process.events_by_group.find(self, by_group),
        );
        let (Err(vacancy), Err(vacancy_by_group)) = vacancies else {
            unreachable!("serials differ")
        };
        process.events.insert(self, vacancy, new);
        process.events_by_group.insert(self, vacancy_by_group, new);
    }

    #[inline(always)]
    fn join_bucket(&self, link: &WaitLink, watcher: TaskRef<'_>, bucket: u32) {
        link.bucket.set(bucket);
        watcher.thread.bucket_counts[bucket as usize - 1].add(1);
        let buckets = &watcher.process.buckets;
        let found = buckets.find(self, |other| other.bucket_key().cmp(&link.bucket_key()));
        // A bucket is a circular list with no stored head.
        let member = found.map_err(|vacancy| buckets.insert(self, vacancy, link));
        List::<WaitLink, BUCKET_MEMBERS>::link(self, link, member.ok());
    }

    #[inline(always)]
    fn leave_bucket(&self, link: &WaitLink, watcher: TaskRef<'_>, bucket: u32) {
        link.bucket.set(0);
        watcher.thread.bucket_counts[bucket as usize - 1].add(-1);
        let next = List::<WaitLink, BUCKET_MEMBERS>::unlink(self, link);
        // If this link represents its bucket in the tree, the next member takes its place.
        if link.in_buckets.is_linked() {
            match next {
                Some(member) => watcher.process.buckets.replace(self, link, member),
                None => watcher.process.buckets.remove(self, link),
            }
        }
    }

    /// Whether a process has a link in a bucket with this number. Its `group` must match too, unless that is
    /// 0, and if `is_own_only`, its watcher.
    pub(crate) fn has_bucket(
        &self,
        watcher: TaskRef<'_>,
        bucket: u32,
        group: u32,
        is_own_only: bool,
    ) -> bool {
        if group == 0 && is_own_only {
            return watcher.thread.bucket_counts[bucket as usize - 1].get() > 0;
        }
        let min_key = (
            bucket,
            group,
            if is_own_only {
                watcher.thread.index()
            } else {
                0
            },
        );
        let first = (watcher.process.buckets).first_from(self, |link| link.bucket_key() < min_key);
        first.is_some_and(|link| {
            link.bucket.get() == bucket
                && [0, link.group.get()].contains(&group)
                && (!is_own_only || link.watcher.is(watcher.thread))
        })
    }
}

#[inline(always)]
fn child_kind(process: &ProcessRecord, sigchld: u8) -> Kind {
    if process.exit_signal.get() == sigchld {
        Kind::Child
    } else {
        Kind::Clone
    }
}

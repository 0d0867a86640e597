//! Removing a dead thread, as Linux's `release_task`.

use crate::host::Notifier;
use crate::records::{Init, NamespaceRecord, ProcessRecord, Records, TaskRef, ThreadRecord};
use crate::store::{Ix, Pack, Ptr, Record, Tree, WithHeader};
use crate::supply::{Cached, Supply};
use crate::{Event, Host};

/// Threads that are dead, and are yet to be released. Only the queue's owner may release them.
#[derive(Default)]
pub struct ReleaseQueue(Ptr<ThreadRecord>);

impl ReleaseQueue {
    /// Whether it has no thread.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        !self.0.is_some()
    }

    #[inline(always)]
    pub(crate) fn push(&self, thread: &ThreadRecord) {
        thread.header.next.set(self.0.get().0);
        self.0.point_at(thread);
    }

    #[inline(always)]
    pub(crate) fn first<'r>(&self, records: &'r Records) -> Option<&'r ThreadRecord> {
        self.0.follow(records)
    }

    /// Removes the thread that is first.
    #[inline(always)]
    pub(crate) fn pop_first(&self, first: &ThreadRecord) {
        self.0.set(Ix::unpack(first.header.next.get()));
    }
}

/// The indices of the records that a call removed, or 0 for none, and of those that may have been waiting
/// for that.
#[derive(Default)]
pub(crate) struct Released {
    pub thread: u32,
    pub process: u32,
    pub group: u32,
    pub session: u32,
    /// The thread's process, if that is still there.
    remaining_process: u32,
    /// The innermost of the thread's namespaces whose init is exiting. Only that init can finish now,
    /// because the outer ones also wait for it.
    draining: u32,
}

impl Released {
    /// Whether [`Notifier::after_release`] has anything to do.
    #[inline(always)]
    pub fn has_consequences(&self) -> bool {
        self.remaining_process | self.draining != 0
    }
}

impl Records {
    /// Removes a thread that has exited, and that no link leads to. Removing a leader removes its process
    /// too.
    #[inline(always)]
    pub(crate) fn release<'r>(
        &'r self,
        supply: &mut impl Supply<'r>,
        task: TaskRef<'r>,
    ) -> Released {
        let TaskRef { thread, process } = task;
        let (mut released, namespace) = (Released::default(), process.namespace.at(self));
        let is_draining = |it: &&NamespaceRecord| matches!(it.init.get(), Init::Draining(_));
        released.draining = self
            .ancestors(namespace)
            .find(is_draining)
            .map_or(0, Record::index);
        released.thread = thread.index();
        supply.count_threads(namespace, -1);
        if task.is_leader() {
            process.threads.remove(self, thread);
            if process.is_subreaper.get() {
                self.set_subreaper(process, false);
            }
            let members = self.leave_group(process);
            if members.members.is_empty() {
                self.remove_member_list(supply, members, &mut released);
            }
            released.process = process.index();
            self.free_thread(supply, thread);
            self.free(supply, process);
        } else {
            if process.newest_thread.is(thread) {
                (process.newest_thread).point(
                    Tree::<ThreadRecord>::previous(self, thread).or(process.leader.follow(self)),
                );
            }
            process.threads.remove(self, thread);
            process.thread_count.add(-1);
            released.remaining_process = process.index();
            self.free_thread(supply, thread);
        }
        released
    }

    /// Frees the record, the PIDs and the charge of a thread that is released or was only reserved.
    #[inline(always)]
    pub(crate) fn free_thread<'r>(
        &'r self,
        supply: &mut impl Supply<'r>,
        thread: &'r ThreadRecord,
    ) {
        let (upid, user) = (thread.upid.at(self), thread.user.at(self));
        // A reader with no lock checks the generation last, so that must change before anything is reused.
        thread.header.withdraw();
        thread.upid.clear();
        upid.thread.clear();
        self.free_pid(supply, upid);
        supply.uncharge(user);
        self.give_or_retire(supply, thread);
    }

    #[inline(always)]
    pub(crate) fn free<'r>(&'r self, supply: &mut impl Supply<'r>, process: &'r ProcessRecord) {
        process.header.withdraw();
        self.give_or_retire(supply, process);
    }

    #[inline(always)]
    fn give_or_retire<'r, R: Cached + WithHeader>(
        &'r self,
        supply: &mut impl Supply<'r>,
        record: &'r R,
    ) {
        if !record.header().is_spent() {
            return supply.give(record);
        }
        supply.lock_pool();
        R::arena(self).retire();
    }
}

impl<'t, H: Host, F: FnMut(Event<'_, H>)> Notifier<'t, H, F> {
    /// Tells the host of what was waiting for a release.
    pub(crate) fn after_release(&mut self, released: &Released) {
        if let Some(process) = Ix::unpack(released.remaining_process).follow(self.records) {
            self.notify_if_last_thread(process);
        }
        if let Some(namespace) = Ix::unpack(released.draining).follow(self.records) {
            self.finish_init_exit_if_alone(namespace);
        }
    }

    /// If the namespace's init has exited and every other process in the namespace and its
    /// descendants has been released, makes the init a zombie.
    #[cold]
    pub(crate) fn finish_init_exit_if_alone(&mut self, namespace: &'t NamespaceRecord) {
        if let Init::Draining(thread) = namespace.init.get()
            && let Some(init) = thread.follow(self.records).map(|it| self.records.task(it))
            && namespace.numbers.thread_count.get() == init.process.thread_count.get()
        {
            namespace.init.set(Init::Gone);
            self.become_zombie(init);
        }
    }
}

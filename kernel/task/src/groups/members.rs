//! Creating and removing groups and sessions, and keeping their lists and counts of members.

use crate::exit::Released;
use crate::host::Notifier;
use crate::records::{
    GroupRecord, Init, JobState, MemberList, ProcessRecord, Records, SessionRecord, Upid,
};
use crate::store::Record;
use crate::supply::Supply;
use crate::{Error, Event, Group, Host};

impl Records {
    /// Makes sure that a session, a group and a member list can be added.
    pub(crate) fn reserve_session(&self) -> Result<(), Error> {
        self.sessions.reserve(1)?;
        self.groups.reserve(1)?;
        self.member_lists.reserve(1)
    }

    /// Creates a session whose ID is `upid`.
    pub(crate) fn add_session(&self, upid: Option<&Upid>) -> &SessionRecord {
        let session = self.sessions.take().expect("it was reserved");
        session.upid.point(upid);
        session.header.publish();
        upid.inspect(|upid| upid.session.point_at(session));
        session
    }

    /// Creates an empty group whose ID is `upid`.
    pub(crate) fn add_group(&self, upid: Option<&Upid>, session: &SessionRecord) -> &GroupRecord {
        let group = self.groups.take().expect("it was reserved");
        group.upid.point(upid);
        group.session.point_at(session);
        group.serial.set(session.last_group.add(1));
        session.groups.push(self, group);
        group.header.publish();
        upid.inspect(|upid| upid.group.point_at(group));
        group
    }

    /// Creates an empty list for a group's members that have the lock `home`.
    pub(crate) fn add_member_list(&self, group: &GroupRecord, home: u32) -> &MemberList {
        let list = self.member_lists.take().expect("it was reserved");
        list.home.set(home);
        list.group.point_at(group);
        list.serial.set(group.last_list.add(1));
        group.lists.push(self, list);
        list.header.publish();
        list
    }

    #[inline(always)]
    pub(crate) fn join_group(&self, process: &ProcessRecord, list: &MemberList) {
        process.members.point_at(list);
        process.group.set(list.group.get());
        process.joined.set(list.last_joined.add(1));
        list.members.push(self, process);
        process.home.set(list.home.get());
    }

    /// Takes a process out of its member list, and returns that.
    #[inline(always)]
    pub(crate) fn leave_group(&self, process: &ProcessRecord) -> &MemberList {
        let list = process.members.at(self);
        list.members.remove(self, process);
        list
    }

    /// Adds a process to its group's counts, or subtracts it. One that has exited is in neither.
    pub(super) fn count_in_group(&self, process: &ProcessRecord, change: i32) {
        let group = process.group.at(self);
        group
            .stopped
            .add(change * i32::from(matches!(process.job.get(), JobState::Stopped(_))));
        (group.with_outside_parent).add(change * i32::from(process.has_outside_parent.get()));
    }

    /// Removes an empty member list, and then a group that has no list, and then a session that has no
    /// group. The initial ones are never removed.
    #[cold]
    pub(crate) fn remove_member_list<'r>(
        &'r self,
        supply: &mut impl Supply<'r>,
        list: &MemberList,
        released: &mut Released,
    ) {
        if self.initial_members.is(list) {
            return;
        }
        supply.lock_pool();
        let group = list.group.at(self);
        group.lists.remove(self, list);
        self.member_lists.remove(list);
        if !group.lists.is_empty() {
            return;
        }
        let (session, upid) = (group.session.at(self), group.upid.at(self));
        session.groups.remove(self, group);
        self.groups.remove(group);
        released.group = group.index();
        upid.group.clear();
        self.free_pid(supply, upid);

        if let Some(upid) = session
            .upid
            .follow(self)
            .filter(|_| session.groups.is_empty())
        {
            self.sessions.remove(session);
            released.session = session.index();
            upid.session.clear();
            self.free_pid(supply, upid);
        }
    }

    /// Recomputes whether a process has an outside parent, and returns whether the change orphaned
    /// its group. As in Linux, the root namespace's init does not count as a parent.
    pub(crate) fn update_outside_parent(&self, process: &ProcessRecord) -> bool {
        // Like Linux, ignore members that have exited. An init that is waiting for its namespace to
        // empty still counts.
        let is_draining = matches!(process.namespace.at(self).init.get(), Init::Draining(_))
            && self.is_init(process);
        let group = process.group.at(self);
        let has_outside_parent = (!process.living.is_empty() || is_draining)
            && self.watcher(&process.parent_link).is_some_and(|parent| {
                let (parent, its_group) = (parent.process, parent.process.group.at(self));
                !process.group.is(its_group)
                    && its_group.session.is(group.session.at(self))
                    && !(parent.namespace.is(self.root.at(self)) && self.is_init(parent))
            });
        let had_outside_parent = process.has_outside_parent.replace(has_outside_parent);
        let change = i32::from(has_outside_parent) - i32::from(had_outside_parent);
        group.with_outside_parent.add(change) == 0 && had_outside_parent
    }
}

impl<'t, H: Host, F: FnMut(Event<'_, H>)> Notifier<'t, H, F> {
    /// Reports a process's group if an exit has just orphaned it, as Linux's `kill_orphaned_pgrp`.
    pub(crate) fn notify_if_orphaned(&mut self, process: &'t ProcessRecord) {
        if self.records.update_outside_parent(process) {
            let group = Group::new(self.table, process.group.at(self.records));
            self.notify(Event::Orphaned { group });
        }
    }
}

//! Walks over children, members and groups. Each step takes and drops its locks.

use lock_api::RawMutex;

use super::{ChildWalk, Locked, Position, ReleaseQueue, SharedTable, Step};
use crate::store::Key;
use crate::supply::Supply;
use crate::{Error, GroupHandle, ProcessHandle, SessionHandle};

/// A position among the members of a group. It must be [ended](SharedTable::end_member_walk).
#[must_use]
pub struct MemberWalk {
    group: GroupHandle,
    lists: Position,
    /// The list that it is in, with the number of its lock.
    list: Option<(Key, u32)>,
    members: Position,
}

impl<R: RawMutex, D> SharedTable<R, D> {
    fn with_lock<T>(&self, number: u32, call: impl FnMut(&Locked<'_, R, D>) -> T) -> T {
        Locked::run(self, number, false, &ReleaseQueue::default(), call)
    }

    /// Steps to a process's next child.
    pub fn next_child(&self, process: ProcessHandle, walk: &mut ChildWalk) -> Step<ProcessHandle> {
        let step = self.run(process, &ReleaseQueue::default(), |locked| {
            let step = locked
                .records
                .next_child(locked.process(process)?.record, walk);
            Ok::<_, Error>(step.map(|child| ProcessHandle(child.header.key())))
        });
        step.unwrap_or(Step::Done)
    }

    /// Steps to a session's next group.
    pub fn next_group(&self, session: SessionHandle, position: &mut Position) -> Step<GroupHandle> {
        self.with_lock(0, |&Locked { records, .. }| {
            let Ok(session) = records.sessions.find(session.0) else {
                return Step::Done;
            };
            let step = position.step(
                session.groups.first.follow(records),
                |key| records.groups.find(key).ok(),
                |group| session.groups.after(records, group),
                |group| (group.header.key(), group.serial.get()),
            );
            step.map(|group| GroupHandle(group.header.key()))
        })
    }

    pub fn begin_member_walk(&self, group: GroupHandle) -> MemberWalk {
        self.with_lock(0, |locked| locked.supply().pool_state().member_walks += 1);
        MemberWalk {
            group,
            lists: Position::default(),
            list: None,
            members: Position::default(),
        }
    }

    pub fn end_member_walk(&self, _: MemberWalk) {
        self.with_lock(0, |locked| locked.supply().pool_state().member_walks -= 1);
    }

    /// Steps to a group's next member.
    pub fn next_member(&self, walk: &mut MemberWalk) -> Step<ProcessHandle> {
        let Some((key, home)) = walk.list else {
            return self.next_list(walk);
        };
        let step = self.with_lock(home, |&Locked { records, .. }| {
            let Ok(list) = records.member_lists.find(key) else {
                return Step::Done;
            };
            // Only while a process has this lock may the rest of it be read.
            let find =
                |key| {
                    records.processes.find(key).ok().filter(|it| {
                        it.home.get() == home && it.header.has(key) && it.members.is(list)
                    })
                };
            let step = walk.members.step(
                list.members.first.follow(records),
                find,
                |process| list.members.after(records, process),
                |process| (process.header.key(), process.joined.get()),
            );
            step.map(|process| ProcessHandle(process.header.key()))
        });
        if let Step::Done = step {
            walk.list = None;
            return Step::Skipped;
        }
        step
    }

    fn next_list(&self, walk: &mut MemberWalk) -> Step<ProcessHandle> {
        self.with_lock(0, |locked| {
            let (records, mut supply) = (locked.records, locked.supply());
            let Ok(group) = records.groups.find(walk.group.0) else {
                return Step::Done;
            };
            supply.lock_pool();
            match walk.lists.step(
                group.lists.first.follow(records),
                |key| records.member_lists.find(key).ok(),
                |list| group.lists.after(records, list),
                |list| (list.header.key(), list.serial.get()),
            ) {
                Step::Item(list) => {
                    (walk.list, walk.members) = (
                        Some((list.header.key(), list.home.get())),
                        Position::default(),
                    )
                }
                Step::Skipped => {}
                Step::Done => return Step::Done,
            }
            Step::Skipped
        })
    }
}

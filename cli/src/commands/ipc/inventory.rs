//! Reading a namespace's objects, each with the processes that wait on it, have it attached, or
//! hold undo entries for it. An undo entry holds one process's `SEM_UNDO` adjustments for one
//! semaphore set.
//!
//! A `Member` is this process's handle to the namespace, through which it makes System V calls.

use throng_sysv::Member;
use throng_sysv::ipc::{Kind, Link, Permissions, QueueStat, SegmentStat, SetStat, StatTarget};

/// What `IPC_STAT` reports for each kind of object.
pub enum Stat {
    Queue(QueueStat),
    Segment(SegmentStat),
    /// A semaphore set, with its values if the caller has permission to read them.
    Set(SetStat, Option<Vec<u16>>),
}

/// A message queue, a shared memory segment or a semaphore set.
pub struct Object {
    pub perm: Permissions,
    pub stat: Stat,
    /// What each process is doing with the object, by PID. A [`Link`] is a blocked call, an
    /// attachment of a segment, or a `SEM_UNDO` entry.
    pub links: Vec<(u32, Link)>,
}

/// Every object of one kind, in index order, as `ipcs` finds them with `*_STAT_ANY`. An object that
/// is removed meanwhile is left out.
pub fn list(member: &mut Member, kind: Kind) -> Vec<Object> {
    let highest = member.ipc().usage(kind).highest_index;
    (0..=highest)
        .filter_map(|index| read(member, kind, StatTarget::AnyIndex(index)))
        .collect()
}

fn read(member: &mut Member, kind: Kind, target: StatTarget) -> Option<Object> {
    let mut ipc = member.ipc();
    let (perm, stat) = match kind {
        Kind::Queue => ipc
            .msg_stat(target)
            .map(|queue| (queue.perm, Stat::Queue(queue))),
        Kind::Segment => ipc
            .shm_stat(target)
            .map(|segment| (segment.perm, Stat::Segment(segment))),
        Kind::Set => ipc.sem_stat(target).map(|set| {
            let mut values = vec![0; set.nsems as usize];
            (
                set.perm,
                Stat::Set(
                    set,
                    ipc.sem_values(set.perm.id, &mut values)
                        .ok()
                        .map(|_| values),
                ),
            )
        }),
    }
    .ok()?;
    // An account here is the namespace's record of one process, and not a user.
    let mut account_links = Vec::new();
    ipc.for_each_link(kind, perm.id, |link, account| {
        account_links.extend(account.map(|account| (account, link)))
    })
    .ok()?;
    // `Link::Even` is an undo entry whose adjustments are all 0, which is not worth listing.
    let links = account_links
        .into_iter()
        .filter(|&(_, link)| link != Link::Even)
        .filter_map(|(account, link)| Some((member.pid_of(account)?, link)))
        .collect();
    Some(Object { perm, stat, links })
}

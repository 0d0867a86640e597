//! Reading a namespace's objects, each with those who are bound to it.

use throng_sysv::Member;
use throng_sysv::ipc::{Kind, Link, Permissions, QueueStat, SegmentStat, SetStat, StatTarget};

pub enum Stat {
    Queue(QueueStat),
    Segment(SegmentStat),
    /// With its values, if its mode lets them be read.
    Set(SetStat, Option<Vec<u16>>),
}

pub struct Object {
    pub perm: Permissions,
    pub stat: Stat,
    /// Each with its process.
    pub links: Vec<(u32, Link)>,
}

/// In the order of their slots. One that goes meanwhile is left out.
pub fn take(member: &mut Member, kind: Kind) -> Vec<Object> {
    let highest = member.ipc().usage(kind).highest_index;
    (0..=highest)
        .filter_map(|index| read(member, kind, StatTarget::AnyIndex(index)))
        .collect()
}

fn read(member: &mut Member, kind: Kind, pick: StatTarget) -> Option<Object> {
    let mut ipc = member.ipc();
    let (perm, stat) = match kind {
        Kind::Queue => ipc
            .msg_stat(pick)
            .map(|queue| (queue.perm, Stat::Queue(queue))),
        Kind::Segment => ipc
            .shm_stat(pick)
            .map(|segment| (segment.perm, Stat::Segment(segment))),
        Kind::Set => ipc.sem_stat(pick).map(|set| {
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
    let mut held = Vec::new();
    ipc.for_each_link(kind, perm.id, |link, holder| {
        held.extend(holder.map(|holder| (holder, link)))
    })
    .ok()?;
    let links = held
        .into_iter()
        .filter(|&(_, link)| link != Link::Even)
        .filter_map(|(holder, link)| Some((member.pid_of(holder)?, link)))
        .collect();
    Some(Object { perm, stat, links })
}

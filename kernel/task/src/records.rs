//! What the table keeps, and how it is linked. The table's one lock guards all of it.

use crate::store::{InRing, InTree, Ix, Radix, Ring, RingLinks, Tree, TreeLinks};
use crate::ties::{Hope, Kind, News};
use crate::{CpuTime, Exit, ThreadState, Uid};

macro_rules! linked {
    ($($record:ident.$field:ident: $trait:ident<$n:tt> $links:ident;)*) => {$(
        impl $trait<$n> for $record {
            #[inline(always)]
            fn links(&self) -> &$links<Self> {
                &self.$field
            }
            #[inline(always)]
            fn links_mut(&mut self) -> &mut $links<Self> {
                &mut self.$field
            }
        }
    )*};
}

/// A tie's rings.
pub(crate) const SIBLINGS: usize = 0;
pub(crate) const MATES: usize = 1;
/// A tie's trees.
pub(crate) const BROODS: usize = 0;
pub(crate) const NEWS: usize = 1;
pub(crate) const NEWS_BY_GROUP: usize = 2;

linked! {
    ThreadRecord.in_process: InTree<0> TreeLinks;
    ProcessRecord.in_group: InRing<0> RingLinks;
    GroupRecord.in_session: InRing<0> RingLinks;
    UserRecord.in_table: InTree<0> TreeLinks;
    Tie.siblings: InRing<SIBLINGS> RingLinks;
    Tie.mates: InRing<MATES> RingLinks;
    Tie.in_broods: InTree<BROODS> TreeLinks;
    Tie.in_news: InTree<NEWS> TreeLinks;
    Tie.in_news_by_group: InTree<NEWS_BY_GROUP> TreeLinks;
}

#[derive(Default)]
pub(crate) struct ThreadRecord {
    pub process: Ix<ProcessRecord>,
    pub name: Ix<Name>,
    pub user: Ix<UserRecord>,
    /// `None` while it is only reserved.
    pub state: Option<ThreadState>,
    /// How it ends, once it has begun to.
    pub exit: Option<Exit>,
    /// A stop that its tracer has not been told of by a wait.
    pub trap: Option<u16>,
    /// Its place in the order of creation within its process. The leader's is 0.
    pub place: u64,
    pub in_process: TreeLinks<Self>,
    /// In the order they were acquired.
    pub children: Ring<Tie, SIBLINGS>,
    pub tracees: Ring<Tie, SIBLINGS>,
    /// How many of those, of each hope and kind, are in broods.
    pub pending: [[u32; Kind::ALL.len()]; Hope::ALL.len()],
    /// The tie to its tracer.
    pub trace: Option<Ix<Tie>>,
    /// The next that awaits release, once it is dead.
    pub next_dead: Option<Ix<Self>>,
}

/// Where a process stands with job control.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Job {
    #[default]
    Running,
    /// Running, and no wait has collected that.
    Continued,
    /// With the signal, until a wait collects it.
    Stopped(Option<u8>),
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Default)]
    pub(crate) struct Flags: u8 {
        const SUBREAPER = 1;
        const AUTO_REAP = 1 << 1;
        const HAS_EXECED = 1 << 2;
        /// Its parent has called `exec` since, and is sent no signal but `SIGCHLD`.
        const PARENT_HAS_EXECED = 1 << 3;
        /// It is one of its group's `anchors`.
        const ANCHOR = 1 << 4;
    }
}

#[derive(Default)]
pub(crate) struct ProcessRecord {
    /// It holds the process's number, and is released last.
    pub leader: Ix<ThreadRecord>,
    /// By place.
    pub threads: Tree<ThreadRecord>,
    pub last_thread: Ix<ThreadRecord>,
    pub next_place: u64,
    /// Threads that have not been released, not finished an exit, and not begun one of their own.
    pub thread_count: u32,
    pub living: u32,
    pub staying: u32,
    /// Threads that are traced.
    pub traced: u32,
    /// The tie to its parent.
    pub tie: Option<Ix<Tie>>,
    pub group: Ix<GroupRecord>,
    pub in_group: RingLinks<Self>,
    /// The ties of all its threads: see [`crate::ties`].
    pub broods: Tree<Tie, BROODS>,
    pub news: Tree<Tie, NEWS>,
    pub news_by_group: Tree<Tie, NEWS_BY_GROUP>,
    pub children_cpu: CpuTime,
    /// Set when the whole process begins to exit.
    pub exit: Option<Exit>,
    /// The thread that has begun an exec.
    pub exec: Option<Ix<ThreadRecord>>,
    pub job: Job,
    /// 0 for none.
    pub exit_signal: u8,
    pub flags: Flags,
}

/// A thread's standing as parent of a process, or as tracer of a thread.
#[derive(Default)]
pub(crate) struct Tie {
    pub watcher: Ix<ThreadRecord>,
    /// The tracee, or the child's leader.
    pub target: Ix<ThreadRecord>,
    /// The target's group, and the kind of tie. Both are keys, and change only while it is unfiled.
    pub group: Ix<GroupRecord>,
    pub kind: Kind,
    /// What it is filed under in the broods.
    pub hope: Option<Hope>,
    /// What it is filed under in the news.
    pub news: Option<News>,
    /// Its turn among its watcher's ties of the same role.
    pub serial: u64,
    pub siblings: RingLinks<Self>,
    pub mates: RingLinks<Self>,
    pub in_broods: TreeLinks<Self>,
    pub in_news: TreeLinks<Self>,
    pub in_news_by_group: TreeLinks<Self>,
}

#[derive(Default)]
pub(crate) struct GroupRecord {
    /// The group that the table starts with has none, and is never removed.
    pub name: Option<Ix<Name>>,
    pub session: Ix<SessionRecord>,
    pub members: Ring<ProcessRecord>,
    pub in_session: RingLinks<Self>,
    /// Members that keep it from being orphaned, and members that are stopped.
    pub anchors: u32,
    pub stopped: u32,
}

#[derive(Default)]
pub(crate) struct SessionRecord {
    pub name: Option<Ix<Name>>,
    pub groups: Ring<GroupRecord>,
}

/// A number in a namespace. A task has a chain of these, from its own namespace out to the root.
/// Every namespace's map leads to the first, which says who holds them all.
#[derive(Default)]
pub(crate) struct Name {
    pub number: u32,
    pub namespace: Ix<NamespaceRecord>,
    pub outer: Option<Ix<Self>>,
    pub thread: Option<Ix<ThreadRecord>>,
    pub group: Option<Ix<GroupRecord>>,
    pub session: Option<Ix<SessionRecord>>,
}

/// The life of a namespace, which is that of its init.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Init {
    /// The number is set aside, so that no failed creation can use it up.
    Awaited {
        number: u32,
        is_reserved: bool,
    },
    Living(Ix<ProcessRecord>),
    /// Its last thread has exited, and stays until the rest of the namespace has gone.
    Draining(Ix<ThreadRecord>),
    #[default]
    Gone,
}

#[derive(Default)]
pub(crate) struct NamespaceRecord {
    pub parent: Option<Ix<Self>>,
    pub level: u32,
    pub init: Init,
    /// Leaders' numbers are marked.
    pub names: Radix,
    pub name_count: u32,
    /// Threads here and in namespaces below, from commit to release.
    pub thread_count: u32,
    pub child_count: u32,
    /// Whether the host has yet to close it.
    pub is_open: bool,
    /// The next that awaits release, once it is closed and empty.
    pub next_dead: Option<Ix<Self>>,
}

impl NamespaceRecord {
    #[inline]
    pub fn is_dead(&self) -> bool {
        !self.is_open && self.name_count == 0 && self.child_count == 0
    }
}

#[derive(Default)]
pub(crate) struct UserRecord {
    pub uid: Uid,
    pub threads: u32,
    pub in_table: TreeLinks<Self>,
}

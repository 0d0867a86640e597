//! The table's records, and the lists and trees that connect them. The host's lock on the table
//! guards every field.
//!
//! A field named `in_*`, or of type [`ListLinks`] or [`TreeLinks`], is the record's node in an
//! intrusive list or tree. A *wait link* is something else: a record that joins a parent to a
//! child, or a tracer to a tracee. Wait links, buckets, kinds and eligibility are defined in
//! [`crate::wait_index`].

use crate::store::{InList, InTree, Ix, List, ListLinks, Radix, Tree, TreeLinks};
use crate::wait_index::{Eligibility, Kind, WaitEvent};
use crate::{CpuTime, Exit, ThreadState, Uid};

/// Tells the lists and trees which field of a record holds its node.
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

/// The lists that a wait link is in.
pub(crate) const SIBLINGS: usize = 0;
pub(crate) const BUCKET_MEMBERS: usize = 1;
/// The trees that a wait link can be in.
pub(crate) const BUCKETS: usize = 0;
pub(crate) const EVENTS: usize = 1;
pub(crate) const EVENTS_BY_GROUP: usize = 2;

linked! {
    ThreadRecord.in_process: InTree<0> TreeLinks;
    ProcessRecord.in_group: InList<0> ListLinks;
    GroupRecord.in_session: InList<0> ListLinks;
    UserRecord.in_table: InTree<0> TreeLinks;
    WaitLink.siblings: InList<SIBLINGS> ListLinks;
    WaitLink.bucket_members: InList<BUCKET_MEMBERS> ListLinks;
    WaitLink.in_buckets: InTree<BUCKETS> TreeLinks;
    WaitLink.in_events: InTree<EVENTS> TreeLinks;
    WaitLink.in_events_by_group: InTree<EVENTS_BY_GROUP> TreeLinks;
}

/// A thread, like the parts of Linux's `task_struct` that relate it to other tasks.
#[derive(Default)]
pub(crate) struct ThreadRecord {
    pub process: Ix<ProcessRecord>,
    pub upid: Ix<Upid>,
    pub user: Ix<UserRecord>,
    /// `None` while it is only reserved.
    pub state: Option<ThreadState>,
    /// Its exit status, once it has begun to exit.
    pub exit: Option<Exit>,
    /// The code of a ptrace stop that no wait has reported yet.
    pub trap: Option<u16>,
    /// Its position in the order of creation within its process. The leader's is 0.
    pub sequence: u64,
    pub in_process: TreeLinks<Self>,
    /// The wait links to its children and to its tracees, each oldest first.
    pub children: List<WaitLink, SIBLINGS>,
    pub tracees: List<WaitLink, SIBLINGS>,
    /// How many of its children and tracees have each eligibility and kind. A `__WNOTHREAD` wait
    /// reads this to choose between blocking and `ECHILD`.
    pub bucket_counts: [[u32; Kind::ALL.len()]; Eligibility::ALL.len()],
    /// The wait link between it and its tracer.
    pub tracer_link: Option<Ix<WaitLink>>,
    /// The next thread in the release queue, once this one is dead.
    pub next_dead: Option<Ix<Self>>,
}

/// A process's job-control state.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum JobState {
    #[default]
    Running,
    /// Running after a `SIGCONT` that no wait has reported yet.
    Continued,
    /// Stopped. It holds the stop signal until a wait reports the stop.
    Stopped(Option<u8>),
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Default)]
    pub(crate) struct Flags: u8 {
        /// `PR_SET_CHILD_SUBREAPER`.
        const SUBREAPER = 1;
        /// It ignores `SIGCHLD` or has set `SA_NOCLDWAIT`, so its children are reaped without a
        /// wait.
        const AUTO_REAP = 1 << 1;
        /// It has called `exec` since it was created: the opposite of `PF_FORKNOEXEC`.
        const HAS_EXECED = 1 << 2;
        /// The parent called `exec` while this process was its child. The parent then gets
        /// `SIGCHLD` instead of the exit signal. `CLONE_PARENT` copies this flag.
        const PARENT_HAS_EXECED = 1 << 3;
        /// It has an [outside parent](crate::groups): one in another group of the same session. So
        /// it is counted in its group's `with_outside_parent`.
        const OUTSIDE_PARENT = 1 << 4;
    }
}

/// A process, like Linux's `signal_struct`.
#[derive(Default)]
pub(crate) struct ProcessRecord {
    /// The thread-group leader, whose TID is the process's PID. It is released last.
    pub leader: Ix<ThreadRecord>,
    /// Its threads, ordered by [`ThreadRecord::sequence`].
    pub threads: Tree<ThreadRecord>,
    /// The last thread in `threads`, after which a new thread is inserted without a search.
    pub newest_thread: Ix<ThreadRecord>,
    pub next_sequence: u64,
    /// The number of threads that have not been released.
    pub thread_count: u32,
    /// The number of threads that have not finished exiting.
    pub not_exited: u32,
    /// The number of threads that have not begun their own exit, like `live` in Linux's
    /// `signal_struct`.
    pub not_exiting: u32,
    /// The number of threads that are traced.
    pub traced: u32,
    /// The wait link between it and its parent.
    pub parent_link: Option<Ix<WaitLink>>,
    pub group: Ix<GroupRecord>,
    pub in_group: ListLinks<Self>,
    /// The index of all its threads' children and tracees: see [`crate::wait_index`].
    pub buckets: Tree<WaitLink, BUCKETS>,
    pub events: Tree<WaitLink, EVENTS>,
    pub events_by_group: Tree<WaitLink, EVENTS_BY_GROUP>,
    /// The CPU time of the children that it has reaped: `cutime` and `cstime`.
    pub children_cpu: CpuTime,
    /// Set when the whole process begins to exit.
    pub exit: Option<Exit>,
    /// The thread that has begun an exec.
    pub exec: Option<Ix<ThreadRecord>>,
    pub job: JobState,
    /// The signal that its parent gets when it exits, or 0 for none.
    pub exit_signal: u8,
    pub flags: Flags,
}

/// The relation between a parent thread and a child process, or between a tracer and a tracee.
#[derive(Default)]
pub(crate) struct WaitLink {
    /// The parent or tracer.
    pub watcher: Ix<ThreadRecord>,
    /// The tracee, or the child's leader.
    pub watched: Ix<ThreadRecord>,
    /// The watched thread's process group, and the kind of link. Both are index keys, so they
    /// change only while the link is out of the index.
    pub group: Ix<GroupRecord>,
    pub kind: Kind,
    /// Part of its key in the bucket tree, or `None` if it is in no bucket.
    pub eligibility: Option<Eligibility>,
    /// Part of its key in the event trees, or `None` if it has nothing to report.
    pub event: Option<WaitEvent>,
    /// The order in which a wait reports it, among its watcher's children or among its tracees.
    pub serial: u64,
    pub siblings: ListLinks<Self>,
    pub bucket_members: ListLinks<Self>,
    pub in_buckets: TreeLinks<Self>,
    pub in_events: TreeLinks<Self>,
    pub in_events_by_group: TreeLinks<Self>,
}

#[derive(Default)]
pub(crate) struct GroupRecord {
    /// Its ID. The initial group has none, and is never removed.
    pub upid: Option<Ix<Upid>>,
    pub session: Ix<SessionRecord>,
    pub members: List<ProcessRecord>,
    pub in_session: ListLinks<Self>,
    /// The number of members whose parent is in another group of the same session, not counting
    /// members that have exited or whose parent is the root namespace's init. At 0 the group is
    /// orphaned.
    pub with_outside_parent: u32,
    /// The number of members that are stopped.
    pub stopped: u32,
}

#[derive(Default)]
pub(crate) struct SessionRecord {
    /// Its ID. The initial session has none, and is never removed.
    pub upid: Option<Ix<Upid>>,
    pub groups: List<GroupRecord>,
}

/// One PID in one namespace, like Linux's `struct upid`. A task has a chain of these, from its own
/// namespace out to the root, and the chain as a whole is Linux's `struct pid`. Every namespace's
/// map points to the first entry, which records the thread, group and session that use the chain.
#[derive(Default)]
pub(crate) struct Upid {
    pub number: u32,
    pub namespace: Ix<NamespaceRecord>,
    /// The entry for the parent namespace.
    pub outer: Option<Ix<Self>>,
    pub thread: Option<Ix<ThreadRecord>>,
    pub group: Option<Ix<GroupRecord>>,
    pub session: Option<Ix<SessionRecord>>,
}

/// The state of a namespace's init, and so of the namespace.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Init {
    /// There is no init yet. Its PID is allocated in advance, so that a failed fork cannot use it
    /// up.
    Pending {
        number: u32,
        /// Whether an uncommitted fork holds that PID.
        is_reserved: bool,
    },
    Living(Ix<ProcessRecord>),
    /// Init's last thread has exited, and becomes a zombie once the rest of the namespace is gone.
    Draining(Ix<ThreadRecord>),
    /// Init is a zombie, or has been released.
    #[default]
    Gone,
}

#[derive(Default)]
pub(crate) struct NamespaceRecord {
    pub parent: Option<Ix<Self>>,
    pub level: u32,
    pub init: Init,
    /// The map from PID to chain. The PIDs of thread-group leaders are marked.
    pub upids: Radix,
    pub upid_count: u32,
    /// Threads here and in namespaces below, from commit to release.
    pub thread_count: u32,
    /// The number of its child namespaces.
    pub child_count: u32,
    /// Whether the host has yet to close it.
    pub is_open: bool,
    /// The next namespace in the release queue, once this one [is dead](Self::is_dead).
    pub next_dead: Option<Ix<Self>>,
}

impl NamespaceRecord {
    /// Whether nothing refers to the namespace any more, so that it can be removed.
    #[inline]
    pub fn is_dead(&self) -> bool {
        !self.is_open && self.upid_count == 0 && self.child_count == 0
    }
}

/// The number of threads charged to one user, for `RLIMIT_NPROC`.
#[derive(Default)]
pub(crate) struct UserRecord {
    pub uid: Uid,
    pub threads: u32,
    pub in_table: TreeLinks<Self>,
}

//! The table's records, and the lists and trees that connect them.
//!
//! A field named `in_*`, or of type [`ListLinks`] or [`TreeLinks`], is the record's node in an
//! intrusive list or tree. A *wait link* is something else: it joins a parent to a child, or a tracer
//! to a tracee. Wait links, buckets, kinds and eligibility are defined in [`crate::wait_index`].
//!
//! In a [`Table`](crate::Table), the host's lock guards every field. In a
//! [`SharedTable`](crate::shared::SharedTable), each record's comment says which lock does. A field that
//! is *written under all locks* can be read under any one.

use crate::store::{
    Allocated, Arena, Field, Header, InList, InTree, Ix, List, ListLinks, Node, Pack, Ptr,
    Published, Radix, Record, Store, Tree, TreeLinks, Wide, WithHeader,
};
use crate::wait_index::{Eligibility, Kind};
use crate::{CpuTime, Error, Exit, ThreadState, Ticks};

/// Every record of a table, without the host's data. The pool's lock guards the taking and giving back of
/// records, and `users_by_uid`. The other fields are written under all locks.
pub(crate) struct Records {
    pub threads: Arena<ThreadRecord>,
    pub processes: Arena<ProcessRecord>,
    pub upids: Arena<Upid>,
    /// The nodes of every namespace's radix tree.
    pub nodes: Arena<Node>,
    pub member_lists: Arena<MemberList>,
    pub groups: Arena<GroupRecord>,
    pub sessions: Arena<SessionRecord>,
    pub namespaces: Arena<NamespaceRecord>,
    pub users: Arena<UserRecord>,
    pub users_by_uid: Tree<UserRecord>,
    pub root: Ptr<NamespaceRecord, true>,
    /// The first list of the initial group. It is never removed.
    pub initial_members: Ptr<MemberList>,
    /// The head of the queue of namespaces that await release.
    pub dead_namespaces: Ptr<NamespaceRecord>,
    /// The number of subreapers. At 0, reparenting does not search the ancestor processes.
    pub subreapers: Field<u32>,
}

impl Records {
    pub fn new() -> Result<Self, Error> {
        Ok(Self {
            threads: Arena::new()?,
            processes: Arena::new()?,
            upids: Arena::new()?,
            nodes: Arena::new()?,
            member_lists: Arena::new()?,
            groups: Arena::new()?,
            sessions: Arena::new()?,
            namespaces: Arena::new()?,
            users: Arena::new()?,
            users_by_uid: Tree::default(),
            root: Ptr::default(),
            initial_members: Ptr::default(),
            dead_namespaces: Ptr::default(),
            subreapers: Field::default(),
        })
    }

    #[inline(always)]
    pub fn task<'a>(&'a self, thread: &'a ThreadRecord) -> TaskRef<'a> {
        TaskRef {
            thread,
            process: thread.process.at(self),
        }
    }

    #[inline(always)]
    pub fn leader<'a>(&'a self, process: &'a ProcessRecord) -> TaskRef<'a> {
        TaskRef {
            thread: process.leader.at(self),
            process,
        }
    }

    /// The parent or the tracer that a link leads to.
    #[inline(always)]
    pub fn watcher(&self, link: &WaitLink) -> Option<TaskRef<'_>> {
        Some(self.task(link.watcher.follow(self)?))
    }

    /// A thread, and those created after it in its process.
    pub fn threads_from<'a>(
        &'a self,
        first: Option<&'a ThreadRecord>,
    ) -> impl Iterator<Item = &'a ThreadRecord> {
        core::iter::successors(first, |thread| Tree::<ThreadRecord>::next(self, thread))
    }

    /// A namespace and then its ancestors, up to the root.
    #[inline(always)]
    pub fn ancestors<'a>(
        &'a self,
        namespace: &'a NamespaceRecord,
    ) -> impl Iterator<Item = &'a NamespaceRecord> {
        core::iter::successors(Some(namespace), |namespace| namespace.parent.follow(self))
    }
}

/// A thread and its process, so that neither has to be looked up again.
#[derive(Clone, Copy)]
pub(crate) struct TaskRef<'a> {
    pub thread: &'a ThreadRecord,
    pub process: &'a ProcessRecord,
}

impl TaskRef<'_> {
    #[inline(always)]
    pub fn is_leader(self) -> bool {
        self.process.leader.is(self.thread)
    }

    #[inline(always)]
    pub fn is(self, state: ThreadState) -> bool {
        self.thread.state.get() == state
    }

    #[inline(always)]
    pub fn is_traced(self) -> bool {
        self.thread.tracer_link.watcher.is_some()
    }

    /// Whether it is a zombie that can be reaped. A leader cannot be while its process has other threads,
    /// as with Linux's `delay_group_leader`.
    #[inline(always)]
    pub fn is_reapable(self) -> bool {
        self.is(ThreadState::Zombie) && (!self.is_leader() || self.process.thread_count.get() == 1)
    }
}

macro_rules! stored {
    ($($record:ident in $arena:ident;)*) => {$(
        impl Store<$record> for Records {
            #[inline(always)]
            fn record(&self, index: u32) -> &$record {
                self.$arena.record(index)
            }
        }
    )*};
}

stored! {
    ThreadRecord in threads;
    ProcessRecord in processes;
    Upid in upids;
    MemberList in member_lists;
    GroupRecord in groups;
    SessionRecord in sessions;
    NamespaceRecord in namespaces;
    UserRecord in users;
}

/// `$link` is the record's wait link, and `$bit` the lowest bit of that link's index.
macro_rules! with_header {
    ($($record:ident $(, $link:ident $bit:literal)?;)*) => {$(
        impl WithHeader for $record {
            #[inline(always)]
            fn header(&self) -> &Header {
                &self.header
            }
            fn set_index(&mut self, index: u32) {
                self.header.index = index;
                $(self.$link.index = index << 1 | $bit;)?
            }
        }
    )*};
}

with_header! {
    ThreadRecord, tracer_link 1;
    ProcessRecord, parent_link 0;
    MemberList;
    GroupRecord;
    SessionRecord;
    NamespaceRecord;
    UserRecord;
}

impl Store<WaitLink> for Records {
    #[inline(always)]
    fn record(&self, index: u32) -> &WaitLink {
        match index & 1 {
            0 => &self.processes.record(index >> 1).parent_link,
            _ => &self.threads.record(index >> 1).tracer_link,
        }
    }
}

impl Record for WaitLink {
    #[inline(always)]
    fn index(&self) -> u32 {
        self.index
    }
}

impl Record for Upid {
    #[inline(always)]
    fn index(&self) -> u32 {
        self.index
    }
}

impl Allocated for Upid {
    fn set_index(&mut self, index: u32) {
        self.index = index;
    }

    #[inline(always)]
    fn next_free(&self) -> &Field<u32> {
        &self.leaf
    }
}

/// Tells the lists and trees which field of a record holds its node.
macro_rules! linked {
    ($($record:ident.$field:ident: $trait:ident<$n:tt> $links:ident;)*) => {$(
        impl $trait<$n> for $record {
            #[inline(always)]
            fn links(&self) -> &$links<Self> {
                &self.$field
            }
        }
    )*};
}

/// The lists that a thread can be in.
const LIVING: usize = 0;
const WAITERS: usize = 1;
/// The lists that a wait link is in.
const SIBLINGS: usize = 0;
pub(crate) const BUCKET_MEMBERS: usize = 1;
/// The trees that a wait link can be in.
const BUCKETS: usize = 0;
const EVENTS: usize = 1;
const EVENTS_BY_GROUP: usize = 2;

linked! {
    ThreadRecord.in_process: InTree<0> TreeLinks;
    ThreadRecord.in_living: InList<LIVING> ListLinks;
    ThreadRecord.in_waiters: InList<WAITERS> ListLinks;
    ProcessRecord.in_members: InList<0> ListLinks;
    MemberList.in_group: InList<0> ListLinks;
    GroupRecord.in_session: InList<0> ListLinks;
    UserRecord.in_table: InTree<0> TreeLinks;
    WaitLink.siblings: InList<SIBLINGS> ListLinks;
    WaitLink.bucket_members: InList<BUCKET_MEMBERS> ListLinks;
    WaitLink.in_buckets: InTree<BUCKETS> TreeLinks;
    WaitLink.in_events: InTree<EVENTS> TreeLinks;
    WaitLink.in_events_by_group: InTree<EVENTS_BY_GROUP> TreeLinks;
}

/// A thread, like the parts of Linux's `task_struct` that relate it to other tasks. Its process's lock
/// guards it.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct ThreadRecord {
    pub header: Header,
    pub process: Ptr<ProcessRecord, true>,
    /// Once it is committed, this is written under all locks.
    pub upid: Ptr<Upid, true>,
    pub user: Ptr<UserRecord, true>,
    /// Its position in the order of creation within its process. The leader's is 0.
    pub sequence: Wide,
    pub state: Field<ThreadState>,
    /// Its exit status, once it has begun to exit.
    pub exit: Field<Option<Exit>>,
    /// The code of a ptrace stop that no wait has reported yet.
    pub trap: Field<Option<u16>>,
    pub in_process: TreeLinks<Self>,
    pub in_living: ListLinks<Self>,
    pub in_waiters: ListLinks<Self>,
    /// The wait links to its children and to its tracees, each oldest first.
    pub children: List<WaitLink, SIBLINGS>,
    pub tracees: List<WaitLink, SIBLINGS>,
    /// How many of its children and tracees have each eligibility and kind. A `__WNOTHREAD` wait
    /// reads this to choose between blocking and `ECHILD`.
    pub bucket_counts: [Field<u32>; Eligibility::ALL.len() * Kind::ALL.len()],
    pub tracer_link: WaitLink,
}

/// A process's job-control state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum JobState {
    Running,
    /// Running after a `SIGCONT` that no wait has reported yet.
    Continued,
    /// Stopped. It holds the stop signal until a wait reports the stop.
    Stopped(Option<u8>),
}

/// A process, like Linux's `signal_struct`. The lock that `home` names guards it.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct ProcessRecord {
    // A cycle of fork, exit and wait in one of its children writes nothing in this first cache line.
    pub header: Header,
    /// The number of its lock. It changes at most once, under both locks.
    pub home: Published<u32>,
    /// Whether that has happened.
    pub has_moved: Published<bool>,
    /// The thread-group leader, whose TID is the process's PID. It is released last. Like `group`, it is
    /// written under all locks once the process is committed.
    pub leader: Ptr<ThreadRecord, true>,
    pub group: Ptr<GroupRecord, true>,
    pub namespace: Ptr<NamespaceRecord, true>,
    /// The list of its group that it is in.
    pub members: Ptr<MemberList>,
    /// Set when the whole process begins to exit.
    pub exit: Field<Option<Exit>>,
    /// The thread that has begun an exec.
    pub exec: Ptr<ThreadRecord>,
    /// The signal that its parent gets when it exits, or 0 for none.
    pub exit_signal: Field<u8>,
    /// It ignores `SIGCHLD` or has set `SA_NOCLDWAIT`, so its children are reaped without a wait.
    pub reaps_automatically: Field<bool>,
    /// This and the next three are written under all locks.
    pub job: Field<JobState>,
    /// `PR_SET_CHILD_SUBREAPER`.
    pub is_subreaper: Field<bool>,
    /// It has an [outside parent](crate::groups): one in another group of the same session. So it is
    /// counted in its group's `with_outside_parent`.
    pub has_outside_parent: Field<bool>,
    /// The number of threads that are traced.
    pub traced: Field<u32>,

    /// Its threads, ordered by [`ThreadRecord::sequence`].
    pub threads: Tree<ThreadRecord>,
    /// The last thread in `threads`, after which a new thread is inserted without a search.
    pub newest_thread: Ptr<ThreadRecord>,
    /// Those that have not got as far as giving up their children, oldest first.
    pub living: List<ThreadRecord, LIVING>,
    /// Those that are blocked in a wait, like Linux's `wait_chldexit`. Only a shared table keeps it.
    pub waiters: List<ThreadRecord, WAITERS>,
    /// The number of threads that have not been released.
    pub thread_count: Field<u32>,
    /// The number of threads that have not begun their own exit, like `live` in Linux's
    /// `signal_struct`.
    pub not_exiting: Field<u32>,
    pub in_members: ListLinks<Self>,
    /// The index of all its threads' children and tracees: see [`crate::wait_index`].
    pub buckets: Tree<WaitLink, BUCKETS>,
    pub events: Tree<WaitLink, EVENTS>,
    pub events_by_group: Tree<WaitLink, EVENTS_BY_GROUP>,
    /// The counters for [`ThreadRecord::sequence`] and [`WaitLink::serial`].
    pub last_sequence: Wide,
    pub last_serial: Wide,
    /// Its position in the order of joining `members`.
    pub joined: Wide,
    /// How many execs it has finished, and how many its parent had at the fork, like Linux's
    /// `self_exec_id` and `parent_exec_id`. After the parent's next, it gets `SIGCHLD` instead of the
    /// exit signal.
    pub execs: Wide,
    pub parent_execs: Wide,
    /// The CPU time of the children that it has reaped: `cutime` and `cstime`.
    pub children_cpu: [Wide; 2],
    pub parent_link: WaitLink,
}

impl ProcessRecord {
    #[inline(always)]
    pub fn children_cpu(&self) -> CpuTime {
        let [user, system] = self.children_cpu.each_ref().map(|it| Ticks(it.get()));
        CpuTime { user, system }
    }
}

/// The relation between a parent thread and a child process, or between a tracer and a tracee. It is part
/// of the child's or the tracee's record, but the watcher's lock guards it.
#[derive(Default)]
pub(crate) struct WaitLink {
    index: u32,
    /// The parent or tracer, or none while the link is not in use. It is written under the locks of both.
    pub watcher: Ptr<ThreadRecord, true>,
    /// The watched thread's process group, and the kind of link. Both are index keys, so they
    /// change only while the link is out of the index.
    pub group: Field<u32>,
    pub kind: Field<Kind>,
    /// Part of its key in the bucket tree, or 0 if it is in no bucket: see [`Eligibility::bucket`].
    pub bucket: Field<u32>,
    /// Part of its key in the event trees, or 0 if it has nothing to report: see
    /// [`WaitEvent::class`](crate::wait_index::WaitEvent::class).
    pub class: Field<u32>,
    /// The order in which a wait reports it, among its watcher's children or among its tracees.
    pub serial: Wide,
    pub siblings: ListLinks<Self>,
    pub bucket_members: ListLinks<Self>,
    pub in_buckets: TreeLinks<Self>,
    pub in_events: TreeLinks<Self>,
    pub in_events_by_group: TreeLinks<Self>,
}

/// Some members of one process group, which all have the same lock. That lock guards it, but the pool's
/// guards `in_group`. In a [`Table`](crate::Table), a group has one.
#[derive(Default)]
#[repr(align(64))]
pub(crate) struct MemberList {
    pub header: Header,
    pub home: Published<u32>,
    pub group: Ptr<GroupRecord>,
    pub members: List<ProcessRecord>,
    /// The counter for [`ProcessRecord::joined`].
    pub last_joined: Wide,
    pub in_group: ListLinks<Self>,
    /// Its position in the order of creation within its group.
    pub serial: Wide,
}

/// A process group. The pool's lock guards `lists` and `last_list`. The rest is written under all locks.
#[derive(Default)]
pub(crate) struct GroupRecord {
    pub header: Header,
    /// Its ID. The initial group has none, and is never removed.
    pub upid: Ptr<Upid, true>,
    pub session: Ptr<SessionRecord, true>,
    pub in_session: ListLinks<Self>,
    /// Its position in the order of creation within its session.
    pub serial: Wide,
    /// The number of members whose parent is in another group of the same session, not counting
    /// members that have exited or whose parent is the root namespace's init. At 0 the group is
    /// orphaned.
    pub with_outside_parent: Field<u32>,
    /// The number of members that are stopped.
    pub stopped: Field<u32>,
    pub lists: List<MemberList>,
    /// The counter for [`MemberList::serial`].
    pub last_list: Wide,
}

/// A session. It is written under all locks.
#[derive(Default)]
pub(crate) struct SessionRecord {
    pub header: Header,
    /// Its ID. The initial session has none, and is never removed.
    pub upid: Ptr<Upid, true>,
    pub groups: List<GroupRecord>,
    /// The counter for [`GroupRecord::serial`].
    pub last_group: Wide,
}

/// One PID in one namespace, like Linux's `struct upid`. A task has a chain of these, from its own
/// namespace out to the root, and the chain as a whole is Linux's `struct pid`. Every namespace's
/// map points to the first entry, which records the thread, group and session that use the chain.
///
/// Its thread's lock guards it, but `group` and `session` are written under all locks.
#[derive(Default)]
#[repr(align(32))]
pub(crate) struct Upid {
    index: u32,
    pub number: Published<u32>,
    pub namespace: Ptr<NamespaceRecord, true>,
    /// The entry for the parent namespace.
    pub outer: Ptr<Self, true>,
    pub thread: Ptr<ThreadRecord, true>,
    pub group: Ptr<GroupRecord, true>,
    pub session: Ptr<SessionRecord, true>,
    /// The index of the number's leaf in the namespace's map.
    pub leaf: Field<u32>,
}

/// The state of a namespace's init, and so of the namespace.
#[derive(Clone, Copy)]
pub(crate) enum Init {
    /// Init is a zombie, or has been released.
    Gone,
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
}

/// A PID namespace. The pool's lock guards `upids` and `thread_count`. The rest is written under all locks.
#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct NamespaceRecord {
    pub header: Header,
    pub parent: Ptr<Self, true>,
    pub level: Published<u32>,
    pub init: Published<Init>,
    /// The number of its child namespaces.
    pub child_count: Field<u32>,
    /// How many references the host has yet to close.
    pub references: Field<u32>,
    /// A number that the host of a shared table gives it, as a low and a high word.
    pub owner: [Published<u32>; 2],
    /// The rest starts in the next cache line, since every fork reads this one.
    pub numbers: Numbers,
}

#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Numbers {
    /// Threads here and in namespaces below, from commit to release.
    pub thread_count: Field<u32>,
    /// The map from PID to chain. The PIDs of processes are marked.
    pub upids: Radix,
}

impl NamespaceRecord {
    /// Whether nothing refers to the namespace any more, so that it can be removed.
    #[inline]
    pub fn is_dead(&self) -> bool {
        self.references.get() == 0
            && self.child_count.get() == 0
            && self.numbers.upids.len.get() == 0
    }

    #[inline(always)]
    pub fn has_living_init(&self) -> bool {
        matches!(self.init.get(), Init::Living(_))
    }
}

/// The number of threads charged to one user, for `RLIMIT_NPROC`. The pool's lock guards it.
#[derive(Default)]
pub(crate) struct UserRecord {
    pub header: Header,
    pub uid: Published<u32>,
    pub threads: Published<u32>,
    pub in_table: TreeLinks<Self>,
}

/// Packs each variant as its number, with its value, if any, above the lowest three bits.
macro_rules! packed {
    ($($type:ty { $($tag:literal: [$($variant:tt)*] $(with $value:ident: $as:ty)?,)* })*) => {$(
        impl Pack for $type {
            #[inline(always)]
            fn pack(self) -> u32 {
                match self {
                    $($($variant)* => $tag $(| Pack::pack($value) << 3)?,)*
                }
            }

            #[inline(always)]
            fn unpack(bits: u32) -> Self {
                packed!(@unpack bits, $($tag: [$($variant)*] $(with $value: $as)?,)*)
            }
        }
    )*};
    (@unpack $bits:ident, $tag:literal: [$($variant:tt)*] $(with $value:ident: $as:ty)?,) => {{
        $(let $value = <$as>::unpack($bits >> 3);)?
        $($variant)*
    }};
    (@unpack $bits:ident, $tag:literal: [$($variant:tt)*] $(with $value:ident: $as:ty)?, $($rest:tt)+) => {
        if $bits & 7 == $tag {
            packed!(@unpack $bits, $tag: [$($variant)*] $(with $value: $as)?,)
        } else {
            packed!(@unpack $bits, $($rest)+)
        }
    };
}

packed! {
    ThreadState {
        0: [ThreadState::Living],
        1: [ThreadState::Zombie],
        2: [ThreadState::Dead],
        3: [ThreadState::Draining],
    }
    Option<Exit> {
        0: [None],
        1: [Some(Exit::Code(code))] with code: u8,
        2: [Some(Exit::Killed(signal))] with signal: u8,
        3: [Some(Exit::Dumped(signal))] with signal: u8,
    }
    Option<u16> {
        0: [None],
        1: [Some(code)] with code: u16,
    }
    JobState {
        0: [JobState::Running],
        1: [JobState::Continued],
        2: [JobState::Stopped(None)],
        3: [JobState::Stopped(Some(signal))] with signal: u8,
    }
    Kind {
        0: [Kind::Child],
        1: [Kind::Clone],
        2: [Kind::Tracee],
    }
    Init {
        1: [Init::Living(process)] with process: Ix<ProcessRecord>,
        0: [Init::Gone],
        2: [Init::Draining(thread)] with thread: Ix<ThreadRecord>,
        3: [Init::Pending { number, is_reserved: false }] with number: u32,
        4: [Init::Pending { number, is_reserved: true }] with number: u32,
    }
}

//! Where a fork gets records, PIDs and counts from, and where a release returns them.
//!
//! These are all that unrelated tasks have in common. A [`Table`] takes them straight from the *pool*:
//! the arenas, the PID allocators and the counters. A [`SharedTable`](crate::shared::SharedTable) has a
//! small cache of each in front of that.

use throng_id::{Bounds, InUse, Strategy};

use crate::records::{
    Init, NamespaceRecord, ProcessRecord, Records, ThreadRecord, Upid, UserRecord,
};
use crate::store::{Allocated, Arena, Node, Radix, Record};
use crate::table::Slots;
use crate::{Error, Host, Table};

/// A sort of record that every fork needs.
pub(crate) trait Cached: Allocated + 'static {
    /// Its position among those sorts.
    const SORT: usize;
    fn arena(records: &Records) -> &Arena<Self>;
}

macro_rules! cached {
    ($($sort:literal: $record:ident in $arena:ident;)*) => {$(
        impl Cached for $record {
            const SORT: usize = $sort;
            #[inline(always)]
            fn arena(records: &Records) -> &Arena<Self> {
                &records.$arena
            }
        }
    )*};
}

cached! {
    0: ThreadRecord in threads;
    1: ProcessRecord in processes;
    2: Upid in upids;
}

/// What a PID is for.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    /// Whether the namespace is the task's own. Only then can the task be its init.
    pub is_own: bool,
    pub is_process: bool,
    pub chosen: Option<u32>,
}

pub(crate) trait Supply<'r> {
    /// Takes a record. For a thread's, it checks `threads-max`.
    fn take<R: Cached>(&mut self) -> Result<&'r R, Error>;
    fn give<R: Cached>(&mut self, record: &'r R);
    /// Allocates a PID, and returns it with its leaf in the namespace's map.
    fn take_number(
        &mut self,
        namespace: &'r NamespaceRecord,
        request: Request,
    ) -> Result<(u32, &'r Node), Error>;
    fn give_number(&mut self, namespace: &'r NamespaceRecord, leaf: &'r Node, number: u32);
    /// Counts a thread against a user, unless that user has `limit` threads.
    fn charge(&mut self, user: &'r UserRecord, limit: Option<u64>) -> Result<(), Error>;
    fn uncharge(&mut self, user: &'r UserRecord);
    /// Changes the number of threads of a namespace and its ancestors.
    fn count_threads(&mut self, namespace: &'r NamespaceRecord, change: i32);
    /// Lets the caller use the pool directly from now on.
    fn lock_pool(&mut self);
}

/// Allocates a specific number, if the strategy can.
pub(crate) type Claim<I> = fn(&mut I, u32) -> Result<(), throng_id::Error>;

/// The pool itself.
pub(crate) struct Pool<'r, 'i, I, N> {
    pub records: &'r Records,
    /// Each namespace's allocator.
    pub ids: &'i mut Slots<(I, N)>,
    pub claim: Claim<I>,
    pub task_limit: usize,
}

impl<H: Host> Table<H> {
    #[inline(always)]
    pub(crate) fn pool(&mut self) -> Pool<'_, '_, H::Ids, H::Namespace> {
        Pool::new(&self.records, &mut self.namespaces, self.task_limit)
    }
}

impl<'r, 'i, I, N> Pool<'r, 'i, I, N> {
    #[inline(always)]
    pub fn new(records: &'r Records, ids: &'i mut Slots<(I, N)>, task_limit: usize) -> Self {
        Self {
            records,
            ids,
            claim: |_, _| Err(throng_id::Error::OutOfRange),
            task_limit,
        }
    }
}

/// Allocates from `ids`, and checks the result: a strategy written by the host could return a
/// number that the radix tree cannot hold.
#[inline]
pub(crate) fn allocate(
    ids: &mut impl Strategy,
    in_use: &(impl InUse + ?Sized),
) -> Result<u32, Error> {
    match ids.allocate(in_use) {
        Ok(number @ 1..Bounds::MAX_LIMIT) => Ok(number),
        Err(throng_id::Error::OutOfMemory) => Err(Error::OutOfMemory),
        _ => Err(Error::OutOfNumbers),
    }
}

impl<'r, I: Strategy, N> Pool<'r, '_, I, N> {
    /// Finds the PID for a task that chose its own, or whose namespace has no living init.
    #[cold]
    fn unusual_number(
        &mut self,
        namespace: &NamespaceRecord,
        request: Request,
    ) -> Result<u32, Error> {
        match (namespace.init.get(), request.chosen) {
            (Init::Living(_), Some(number)) => {
                match (self.claim)(&mut self.ids.at_mut(namespace.index()).0, number) {
                    Ok(()) => Ok(number),
                    Err(throng_id::Error::InUse) => Err(Error::InUse),
                    Err(throng_id::Error::OutOfMemory) => Err(Error::OutOfMemory),
                    Err(_) => Err(Error::Invalid),
                }
            }
            (Init::Pending { number, .. }, Some(chosen)) if chosen != number => Err(Error::Invalid),
            (
                Init::Pending {
                    number,
                    is_reserved: false,
                },
                _,
            ) if request.is_own => {
                namespace.init.set(Init::Pending {
                    number,
                    is_reserved: true,
                });
                Ok(number)
            }
            (Init::Pending { .. }, _) => Err(Error::NotYet),
            _ => Err(Error::NamespaceEnded),
        }
    }

    /// Subtracts from a user's count, and removes the record when that reaches 0.
    #[inline(always)]
    pub fn uncharge_many(&mut self, user: &UserRecord, count: u32) {
        if user.threads.add(-(count as i32)) == 0 {
            self.records.users_by_uid.remove(self.records, user);
            self.records.users.give(user);
        }
    }
}

impl<'r, I: Strategy, N> Supply<'r> for Pool<'r, '_, I, N> {
    #[inline(always)]
    fn take<R: Cached>(&mut self) -> Result<&'r R, Error> {
        let arena = R::arena(self.records);
        if R::SORT == ThreadRecord::SORT && arena.taken() as usize >= self.task_limit {
            return Err(Error::TaskLimit);
        }
        arena.take()
    }

    #[inline(always)]
    fn give<R: Cached>(&mut self, record: &'r R) {
        R::arena(self.records).give(record);
    }

    #[inline(always)]
    fn take_number(
        &mut self,
        namespace: &'r NamespaceRecord,
        request: Request,
    ) -> Result<(u32, &'r Node), Error> {
        let (upids, nodes) = (&namespace.numbers.upids, &self.records.nodes);
        Radix::reserve(nodes)?;
        let number = match namespace.has_living_init() && request.chosen.is_none() {
            true => allocate(
                &mut self.ids.at_mut(namespace.index()).0,
                &upids.in_use(nodes),
            )?,
            false => self.unusual_number(namespace, request)?,
        };
        Ok((number, upids.insert(nodes, number, request.is_process)))
    }

    #[inline(always)]
    fn give_number(&mut self, namespace: &'r NamespaceRecord, leaf: &'r Node, number: u32) {
        let (upids, nodes) = (&namespace.numbers.upids, &self.records.nodes);
        if let Init::Pending { .. } = namespace.init.get() {
            // The fork of the init was aborted. Its PID stays allocated for the next attempt.
            namespace.init.set(Init::Pending {
                number,
                is_reserved: false,
            });
        } else {
            let released =
                (self.ids.at_mut(namespace.index()).0).release(number, &upids.in_use(nodes));
            debug_assert_eq!(released, Ok(()));
        }
        upids.remove(nodes, leaf, number);
        if upids.len.get() == 0 {
            self.records.queue_namespace_if_dead(namespace);
        }
    }

    #[inline(always)]
    fn charge(&mut self, user: &'r UserRecord, limit: Option<u64>) -> Result<(), Error> {
        if limit.is_some_and(|limit| u64::from(user.threads.get()) >= limit) {
            return Err(Error::UserLimit);
        }
        user.threads.add(1);
        Ok(())
    }

    #[inline(always)]
    fn uncharge(&mut self, user: &'r UserRecord) {
        self.uncharge_many(user, 1);
    }

    #[inline(always)]
    fn count_threads(&mut self, namespace: &'r NamespaceRecord, change: i32) {
        for namespace in self.records.ancestors(namespace) {
            namespace.numbers.thread_count.add(change);
        }
    }

    #[inline(always)]
    fn lock_pool(&mut self) {}
}

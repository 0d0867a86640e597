//! The task table for several CPUs, on which `throng-kernel` is built. It may change in any release.
//!
//! It has the records and the rules of [`Table`], and its own locks:
//!
//! - **A process's lock** is one of a fixed number. It guards the process, its threads, and the links to
//!   its children. A process starts with its parent's, and [moves](SharedTable::move_to_own_lock) to
//!   another when it first creates a task. So a fork, an exit and a wait usually take one lock each, and
//!   unrelated families take different ones.
//! - **All those locks** are taken for whatever can change the relations between families: reparenting,
//!   groups and sessions, job control, tracing and namespaces. What only such calls write can be read under
//!   any one lock.
//! - **The pool's lock** guards the free records, the PID allocators and the counters. Each process lock
//!   has a cache of those, so a busy CPU seldom takes it: see `cache.rs`.
//! - **A slot's lock** guards the data of one thread.
//! - **No lock** is needed to find a PID, or to [read](SharedTable::read) a parent, group or session.
//!
//! The order is: process locks, by ascending number; the pool's; one slot's.
//!
//! A call begins with one lock. If it finds that it needs others, it says so before it changes anything,
//! and [`run`](SharedTable::run) repeats it with those too. No call's time depends on how many tasks there
//! are. Longer work is a series of calls, between which the locks are dropped.

mod cache;
mod calls;
mod locked;
#[cfg(test)]
mod models;
mod walks;

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use lock_api::{Mutex, RawMutex};
use portable_atomic::AtomicU32;
use throng_id::{Bitmap, Bounds};

pub use crate::exit::{ExitProgress, ExitStep, ReleaseQueue};
#[cfg(feature = "_count_lookups")]
pub use crate::store::lookups;
pub use crate::wait::Found;
pub use crate::walk::{ChildWalk, Position, Step};
pub use locked::Locked;
pub use walks::MemberWalk;

use crate::exit::Released;
use crate::store::{Array, Published, Record, try_vec};
use crate::supply::Supply;
use crate::table::Slots;
use crate::{
    CpuClock, Error, Host, Namespace, NamespaceHandle, Pid, ProcessHandle, Table, Thread,
    ThreadHandle, Tid,
};
use cache::Cache;

/// The most process locks that a table can have.
pub const MAX_LOCKS: usize = 64;

/// The host of the table within a shared one. It has no data, so a view's `data`, `cpu` and `ids` panic.
pub struct Bare;

impl Host for Bare {
    type Ids = Bitmap;
    type Thread = ();
    type Process = CpuClock;
    type Group = ();
    type Session = ();
    type Namespace = ();

    fn clock(process: &CpuClock) -> &CpuClock {
        process
    }
}

/// A value in cache lines of its own. Some CPUs fetch them in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// A process lock, and what it keeps from the pool.
#[repr(align(128))]
struct Shard<R> {
    lock: Mutex<R, ()>,
    cache: Cache,
}

#[repr(align(64))]
struct Slot<R, D>(Mutex<R, Option<D>>);

/// What the pool's lock guards, besides parts of the records.
struct PoolState {
    ids: Slots<(Bitmap, ())>,
    /// For how many more times PIDs are given out in batches.
    batches_left: u32,
    /// How many walks over members are under way. A process that moved could be visited twice.
    member_walks: u32,
}

/// What nearly every call reads, and few write.
#[derive(Default)]
struct Settings {
    /// It is odd while all locks are held, like a `seqcount_t`.
    sequence: Published<u32>,
    /// Whether `batches_left` is above 0.
    is_batching: Published<bool>,
    task_limit: Published<u32>,
}

/// A task table with its locks, which are of type `R`, and a `D` for each thread.
pub struct SharedTable<R, D> {
    table: Table<Bare>,
    shards: Vec<Shard<R>>,
    slots: Array<Slot<R, D>>,
    settings: Padded<Settings>,
    pool: Padded<Mutex<R, PoolState>>,
    /// How many processes have been given a lock of their own.
    moves: Padded<AtomicU32>,
}

impl<R: RawMutex, D> SharedTable<R, D> {
    /// Creates an empty table with up to this many process locks.
    pub fn new(bounds: Bounds, locks: usize) -> Result<Self, Error> {
        let (table, mut ids) = (Table::without_data()?, Slots::new());
        let root = (table.records).add_namespace(&mut ids, None, Bitmap::new(bounds), ())?;
        table.records.root.point_at(root);
        let settings = Settings::default();
        settings.task_limit.set(u32::MAX);
        Ok(Self {
            table,
            shards: try_vec(locks.clamp(1, MAX_LOCKS), |_| Shard {
                lock: Mutex::new(()),
                cache: Cache::default(),
            })?,
            slots: Array::new()?,
            settings: Padded(settings),
            pool: Padded(Mutex::new(PoolState {
                ids,
                batches_left: 0,
                member_walks: 0,
            })),
            moves: Padded::default(),
        })
    }

    /// The table, for views. Unless it holds the right lock, the caller may read only IDs, and a task's
    /// process, namespace, user, parent, group and session.
    #[inline(always)]
    pub fn table(&self) -> &Table<Bare> {
        &self.table
    }

    /// The number of a process's lock, which may change. For a stale handle it is some lock's.
    #[inline(always)]
    fn home_of(&self, process: ProcessHandle) -> u32 {
        (self.table.records.processes.get(process.index())).map_or(0, |it| it.home.get())
    }

    /// Calls `call` with this process's lock, and again for as long as it asks for more. It must ask before
    /// it changes anything, and what it then returns is ignored. Threads that it marks dead go to `dead`.
    #[inline(always)]
    pub fn run<T>(
        &self,
        process: ProcessHandle,
        dead: &ReleaseQueue,
        call: impl FnMut(&Locked<'_, R, D>) -> T,
    ) -> T {
        Locked::run(self, self.home_of(process), false, dead, call)
    }

    /// The same, with all locks from the start.
    pub fn run_with_all<T>(
        &self,
        dead: &ReleaseQueue,
        call: impl FnMut(&Locked<'_, R, D>) -> T,
    ) -> T {
        Locked::run(self, 0, true, dead, call)
    }

    /// Calls `look` with no lock, and so writes nothing. If all locks were taken meanwhile, it calls it
    /// again under the lock of the `reader`.
    #[inline(always)]
    pub fn read<'s, T>(
        &'s self,
        reader: Option<ProcessHandle>,
        look: impl Fn(&'s Table<Bare>) -> T,
    ) -> T {
        let before = self.settings.0.sequence.get();
        if before.is_multiple_of(2) {
            let result = look(&self.table);
            if self.settings.0.sequence.get() == before {
                return result;
            }
        }
        self.read_locked(reader, &look)
    }

    #[cold]
    fn read_locked<'s, T>(
        &'s self,
        reader: Option<ProcessHandle>,
        look: &dyn Fn(&'s Table<Bare>) -> T,
    ) -> T {
        let _guard = self.shards[reader.map_or(0, |it| self.home_of(it)) as usize]
            .lock
            .lock();
        look(&self.table)
    }

    /// Calls `look` on the thread with this TID, within [`read`](Self::read). The thread may be released
    /// and its record reused meanwhile, and the result is then ignored.
    #[inline]
    pub fn look_at<'s, T>(
        &'s self,
        namespace: Namespace<'_, Bare>,
        tid: Tid,
        look: impl FnOnce(Thread<'s, Bare>) -> T,
    ) -> Result<T, Error> {
        let (thread, key) =
            (self.table.records.find_thread(namespace.record, tid.0)).ok_or(Error::NotFound)?;
        let result = look(Thread::new(&self.table, thread));
        (thread.header.has(key).then_some(result)).ok_or(Error::NotFound)
    }

    /// The process with the lowest PID that is at least `from`, and that PID. It is a [`read`](Self::read).
    pub fn next_process(
        &self,
        namespace: NamespaceHandle,
        from: Pid,
    ) -> Option<(Pid, ProcessHandle)> {
        self.read(None, |Table { records, .. }| {
            let record = records.find_namespace(namespace).ok()?;
            let (number, _, key) = records.next_process(record, from.0)?;
            (record.header.has(namespace.0)).then_some((Pid(number), ProcessHandle(key)))
        })
    }

    /// Whether the process has been reserved, and neither committed nor aborted. It takes no lock.
    pub fn is_reserved(&self, process: ProcessHandle) -> bool {
        (self.table.records.processes.get(process.index()))
            .is_some_and(|it| it.header.will_have(process.0))
    }

    /// Calls `look` on a thread's data, under its slot's lock.
    #[inline]
    pub fn with_data<T>(
        &self,
        thread: ThreadHandle,
        look: impl FnOnce(&D) -> T,
    ) -> Result<T, Error> {
        let slot = self
            .slots
            .get(thread.index())
            .ok_or(Error::NotFound)?
            .0
            .lock();
        self.table.records.threads.find(thread.0)?;
        slot.as_ref().map(look).ok_or(Error::NotFound)
    }

    /// The same for the thread, if any, whose handle has this index.
    pub fn with_data_at(&self, index: u32, look: impl FnOnce(&D)) {
        (self.slots.get(index)).and_then(|slot| slot.0.lock().as_ref().map(look));
    }

    /// Gives a number to a namespace that no other task knows of yet.
    pub fn set_owner(&self, namespace: NamespaceHandle, owner: u64) {
        if let Ok(namespace) = self.table.records.find_namespace(namespace) {
            namespace.owner[0].set(owner as u32);
            namespace.owner[1].set((owner >> 32) as u32);
        }
    }

    /// That number, or 0 for the root namespace.
    pub fn owner(&self, namespace: Namespace<'_, Bare>) -> u64 {
        let [low, high] = namespace.record.owner.each_ref().map(Published::get);
        u64::from(high) << 32 | u64::from(low)
    }

    /// Gives a process a lock other than its parent's, unless that has been done. It is for a process that
    /// is about to create a task. If memory is short it does nothing.
    #[inline(always)]
    pub fn move_to_own_lock(&self, process: ProcessHandle) {
        if (self.table.records.processes.find(process.0)).is_ok_and(|it| !it.has_moved.get()) {
            self.move_to_next_lock(process);
        }
    }

    #[cold]
    fn move_to_next_lock(&self, process: ProcessHandle) {
        let home = self.moves.0.fetch_add(1, Relaxed).wrapping_add(1) % self.shards.len() as u32;
        let records = &self.table.records;
        _ = self.run(process, &ReleaseQueue::default(), |locked| {
            let process = locked.process(process)?.record;
            locked.need(home)?;
            let mut supply = locked.supply();
            if supply.pool_state().member_walks == 0 && !process.has_moved.get() {
                records.member_lists.reserve(1)?;
                let old = records.leave_group(process);
                records.join_group(
                    process,
                    records.add_member_list(process.group.at(records), home),
                );
                process.has_moved.set(true);
                if old.members.is_empty() {
                    records.remove_member_list(&mut supply, old, &mut Released::default());
                }
            }
            Ok::<_, Error>(())
        });
    }

    /// `threads-max`.
    pub fn task_limit(&self) -> u32 {
        self.settings.0.task_limit.get()
    }

    /// How many tasks there are, and how many have been created. It takes no lock, so it can be a little out.
    pub fn activity(&self) -> (u32, u64) {
        let caches = || self.shards.iter().map(|shard| &shard.cache);
        let cached: u32 = caches().map(Cache::free_threads).sum();
        let tasks = self.table.records.threads.taken().saturating_sub(cached);
        (tasks, caches().map(Cache::forks).sum())
    }

    /// A namespace's bounds, and the last PID that it gave out.
    pub fn pid_range(&self, namespace: NamespaceHandle) -> Result<(Bounds, Pid), Error> {
        Locked::run(self, 0, false, &ReleaseQueue::default(), |locked| {
            let namespace = self.table.records.find_namespace(namespace)?;
            let mut supply = locked.supply();
            supply.lock_pool();
            let ids = &supply.pool_state().ids.at(namespace.index()).0;
            Ok((ids.bounds(), Pid(ids.last())))
        })
    }
}

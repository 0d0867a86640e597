//! Taking locks, and finding out which a call needs.

use core::cell::Cell;

use lock_api::{MutexGuard, RawMutex};

use super::cache::CachedSupply;
use super::{Bare, MAX_LOCKS, ReleaseQueue, SharedTable};
use crate::host::Notifier;
use crate::records::{JobState, NamespaceRecord, ProcessRecord, Records, TaskRef};
use crate::{Error, Event, Process, ProcessHandle, Table, Thread, ThreadHandle, ThreadState};

/// The set of all locks, however many there are.
const ALL: u64 = u64::MAX;

/// A table, some of whose process locks are held. A method that needs another fails, and
/// [`SharedTable::run`] then starts again. So the caller must not ignore an error and go on.
pub struct Locked<'t, R, D> {
    pub(super) shared: &'t SharedTable<R, D>,
    pub(super) records: &'t Records,
    pub(super) dead: &'t ReleaseQueue,
    /// The lock whose cache it uses.
    pub(super) home: u32,
    /// Sets of locks, with a bit for each.
    held: u64,
    wanted: Cell<u64>,
}

/// Several locks. They are released in the reverse order, as a lock that disables interrupts may need.
struct Guards<'t, R: RawMutex, D> {
    shared: &'t SharedTable<R, D>,
    is_all: bool,
    guards: [Option<MutexGuard<'t, R, ()>>; MAX_LOCKS],
}

impl<'t, R: RawMutex, D> Guards<'t, R, D> {
    #[inline(never)]
    fn lock(&mut self, set: u64) {
        let shards = self.shared.shards.iter().zip(&mut self.guards).enumerate();
        for (_, (shard, guard)) in shards.filter(|(number, _)| set >> number & 1 == 1) {
            *guard = Some(shard.lock.lock());
        }
        self.is_all = set == ALL;
        if self.is_all {
            self.shared.settings.0.sequence.add(1);
        }
    }
}

impl<R: RawMutex, D> Drop for Guards<'_, R, D> {
    fn drop(&mut self) {
        if self.is_all {
            let records = &self.shared.table.records;
            while records.dead_namespaces.is_some() {
                let mut pool = self.shared.pool.0.lock();
                pool.ids.take(records.release_namespace());
            }
            self.shared.settings.0.sequence.add(1);
        }
        let guards = self.guards[..self.shared.shards.len()].iter_mut();
        guards.rev().for_each(|guard| *guard = None);
    }
}

impl<'t, R: RawMutex, D> Locked<'t, R, D> {
    #[inline(always)]
    pub(super) fn run<T>(
        shared: &'t SharedTable<R, D>,
        home: u32,
        needs_all: bool,
        dead: &'t ReleaseQueue,
        mut call: impl FnMut(&Self) -> T,
    ) -> T {
        let mut held = if needs_all { ALL } else { 1 << home };
        loop {
            let locked = Self {
                shared,
                records: &shared.table.records,
                dead,
                home,
                held,
                wanted: Cell::new(held),
            };
            let result = {
                let (_one, mut _several);
                if held.is_power_of_two() {
                    _one = shared.shards[home as usize].lock.lock();
                } else {
                    _several = Guards {
                        shared,
                        is_all: false,
                        guards: [const { None }; MAX_LOCKS],
                    };
                    _several.lock(held);
                }
                call(&locked)
            };
            if !locked.must_repeat() {
                return result;
            }
            held = locked.wanted.get();
        }
    }

    /// The table, for views of what the locks that are held guard.
    #[inline(always)]
    pub fn table(&self) -> &'t Table<Bare> {
        &self.shared.table
    }

    /// Whether a method has failed for want of a lock.
    #[inline(always)]
    pub fn must_repeat(&self) -> bool {
        self.wanted.get() != self.held
    }

    /// Calls `call`, and forgets any locks that it asked for.
    #[inline(always)]
    pub fn attempt<T>(&self, call: impl FnOnce() -> Result<T, Error>) -> Option<T> {
        let wanted = self.wanted.get();
        call().inspect_err(|_| self.wanted.set(wanted)).ok()
    }

    #[inline(always)]
    pub(super) fn has_all(&self) -> bool {
        self.held == ALL
    }

    #[inline(always)]
    fn need_set(&self, set: u64) -> Result<(), Error> {
        if set & !self.held == 0 {
            return Ok(());
        }
        self.wanted.set(self.wanted.get() | set);
        Err(Error::NotYet)
    }

    #[inline(always)]
    pub(super) fn need(&self, lock: u32) -> Result<(), Error> {
        self.need_set(1 << lock)
    }

    /// Asks for all locks.
    #[inline(always)]
    pub fn need_all(&self) -> Result<(), Error> {
        self.need_set(ALL)
    }

    #[inline(always)]
    pub(super) fn need_all_if(&self, condition: bool) -> Result<(), Error> {
        if condition { self.need_all() } else { Ok(()) }
    }

    /// Asks for the lock of a process's parent.
    #[inline(always)]
    pub(super) fn need_parent(&self, process: &ProcessRecord) -> Result<(), Error> {
        let parent = self.records.watcher(&process.parent_link);
        parent.map_or(Ok(()), |parent| self.need(parent.process.home.get()))
    }

    /// A change to a process that is stopped or traced also changes its group or its tracers.
    #[inline(always)]
    pub(super) fn need_all_if_stopped_or_traced(
        &self,
        process: &ProcessRecord,
    ) -> Result<(), Error> {
        self.need_all_if(process.job.get() != JobState::Running || process.traced.get() > 0)
    }

    /// Asks for all locks if any thread of the process is traced.
    pub fn need_all_if_traced(&self, process: Process<'_, Bare>) -> Result<(), Error> {
        self.need_all_if(process.record.traced.get() > 0)
    }

    /// The counts of a namespace that is beginning or ending must be exact, so they are not cached.
    #[inline(always)]
    pub(super) fn need_all_unless_living(&self, namespace: &NamespaceRecord) -> Result<(), Error> {
        self.need_all_if(
            !self
                .records
                .ancestors(namespace)
                .all(NamespaceRecord::has_living_init),
        )
    }

    /// Finds a thread, and asks for its lock.
    #[inline(always)]
    pub(super) fn task(&self, handle: ThreadHandle) -> Result<TaskRef<'t>, Error> {
        let task = self.records.find_task(handle)?;
        self.need(task.process.home.get())?;
        // Until then it could have been released.
        (task.thread.header.has(handle.0).then_some(task)).ok_or(Error::NotFound)
    }

    #[inline(always)]
    pub(super) fn living(&self, handle: ThreadHandle) -> Result<TaskRef<'t>, Error> {
        (Some(self.task(handle)?).filter(|task| task.is(ThreadState::Living)))
            .ok_or(Error::NotFound)
    }

    /// Finds a thread, and asks for its lock.
    #[inline]
    pub fn thread(&self, handle: ThreadHandle) -> Result<Thread<'t, Bare>, Error> {
        Ok(Thread::new(self.table(), self.task(handle)?.thread))
    }

    /// Finds a process, and asks for its lock.
    #[inline]
    pub fn process(&self, handle: ProcessHandle) -> Result<Process<'t, Bare>, Error> {
        let process = self.records.processes.find(handle.0)?;
        self.need(process.home.get())?;
        (process
            .header
            .has(handle.0)
            .then(|| Process::new(self.table(), process)))
        .ok_or(Error::NotFound)
    }

    #[inline(always)]
    pub(super) fn notifier<F: FnMut(Event<'_, Bare>)>(&self, notify: F) -> Notifier<'t, Bare, F> {
        Notifier::new(self.table(), self.dead, notify)
    }

    /// It holds the pool's lock from when it first needs that until it is dropped.
    #[inline(always)]
    pub(super) fn supply(&self) -> CachedSupply<'t, R, D> {
        CachedSupply::new(self.shared, self.home, self.has_all())
    }
}

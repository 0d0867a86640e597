//! Finding the locks that threads wait for in a sample, and their holders.

use std::collections::{BTreeMap, BTreeSet};

use throng_scan::inspect::{self, UserMemory};
use throng_scan::{Pid, State, Tid};

use crate::report::history::{History, Object, Sighting, Thread};

/// `FUTEX_TID_MASK`: the owner's bits in the word of a futex that inherits priority.
const TID_MASK: u32 = 0x3fff_ffff;
/// How many descriptors one search for the holder of a file lock looks at, and how many searches
/// there are.
const MAX_SEARCHED_DESCRIPTORS: usize = 10_000;
const MAX_SEARCHES: usize = 4;

type Sightings = BTreeMap<Object, Sighting>;

#[derive(Default)]
pub struct Finder {
    memory: UserMemory,
    /// For a locked file's inode, the descriptor through which a search found it held.
    found: BTreeMap<u64, (Pid, u32)>,
    searches: usize,
}

impl Finder {
    /// The locks that have waiters in the last sample.
    pub fn find(&mut self, history: &History) -> Sightings {
        let mut sightings = Sightings::new();
        self.find_mutexes(history, &mut sightings);
        self.find_file_locks(history, &mut sightings);
        find_semaphores(history, &mut sightings);
        sightings
    }

    /// A `pthread_mutex_t` of glibc has its owner's TID in its third word.
    fn find_mutexes(&mut self, history: &History, sightings: &mut Sightings) {
        let mut by_process: BTreeMap<Pid, Vec<(Object, &Thread)>> = BTreeMap::new();
        for thread in history.active_threads() {
            let place = thread.place();
            let Some(wait) = place.futex.filter(|wait| wait.is_like_mutex) else {
                continue;
            };
            let object = Object::Mutex {
                process: (!wait.is_shared).then_some(thread.pid),
                address: place.argument,
            };
            let sighting = sightings.entry(object).or_insert_with(|| {
                (by_process.entry(thread.pid).or_default()).push((object, thread));
                Sighting::default()
            });
            sighting.waiters.push(thread.tid);
        }
        for (pid, mutexes) in by_process {
            let process = history.owner(mutexes[0].1);
            let addresses: Vec<_> = mutexes.iter().map(|one| one.1.place().argument).collect();
            let words = (self.memory).read(pid, &addresses, || !history.may_be_stuck(process));
            for ((object, waiter), words) in mutexes.into_iter().zip(words) {
                let (Some([state, _, owner]), Some(wait)) = (words, waiter.place().futex) else {
                    continue;
                };
                let owner = Tid(if wait.is_pi { state & TID_MASK } else { owner });
                let is_owner = |thread: &&Thread| thread.inner_tid == owner && state != 0;
                let holder = (history.threads_of(process).find(is_owner)).or_else(|| {
                    history
                        .thread(owner)
                        .filter(|one| wait.is_shared && is_owner(one))
                });
                (sightings.entry(object).or_default()).holder = holder.map(|thread| thread.tid);
            }
        }
    }

    /// A thread's system call says which file it waits for, to those who may trace it. `/proc/locks`
    /// tells anyone which process does, and who took the lock.
    fn find_file_locks(&mut self, history: &History, sightings: &mut Sightings) {
        let (mut waiting, mut may_miss_some) = (BTreeSet::new(), false);
        for thread in history.active_threads() {
            let place = thread.place();
            may_miss_some |= place.state == State::SLEEPING
                && (place.is_in_file_lock || place.call.is_none())
                && !history.owner(thread).is_kernel_thread;
            let descriptor = place.argument as u32;
            let info = place
                .is_in_file_lock
                .then(|| inspect::descriptor_info(thread.pid, descriptor));
            if let Some(inode) = info.flatten().and_then(|info| info.inode) {
                let sighting = sightings.entry(Object::File { inode }).or_default();
                sighting.waiters.push(thread.tid);
                (sighting.path).get_or_insert_with(|| {
                    inspect::descriptor_target(thread.pid, descriptor).unwrap_or_default()
                });
                waiting.insert(thread.pid);
            }
        }
        if !may_miss_some {
            return;
        }
        let is_alive = |pid: &Pid| {
            history
                .process(*pid)
                .is_some_and(|one| one.life.ended.is_none())
        };
        for lock in inspect::file_locks() {
            let sighting = (sightings.entry(Object::File { inode: lock.inode })).or_default();
            let others = lock
                .waiters
                .into_iter()
                .filter(|pid| !waiting.contains(pid));
            (sighting.waiters).extend(others.filter(is_alive).map(|pid| Tid(pid.0)));
            sighting.holder = lock.holder.filter(is_alive).map(|pid| Tid(pid.0));
        }
        sightings.retain(|_, sighting| !sighting.waiters.is_empty());
        for (object, sighting) in sightings {
            if let (&Object::File { inode }, None, Some(path)) =
                (object, sighting.holder, &sighting.path)
            {
                sighting.holder = self.search(history, inode, path).map(|pid| Tid(pid.0));
            }
        }
    }

    /// Looks among open descriptors for the holder of a lock that names none: an OFD lock, or one
    /// that a shell keeps after `flock FD` has exited.
    fn search(&mut self, history: &History, inode: u64, path: &[u8]) -> Option<Pid> {
        let holds = |&(pid, descriptor): &(Pid, u32)| {
            inspect::descriptor_target(pid, descriptor).is_some_and(|target| target == path)
                && inspect::descriptor_info(pid, descriptor).is_some_and(|info| info.holds_lock)
        };
        if let Some(&(pid, _)) = self.found.get(&inode).filter(|known| holds(known)) {
            return Some(pid);
        }
        self.searches += 1;
        if self.searches > MAX_SEARCHES {
            return None;
        }
        // The newest processes are the likeliest, and of those that share a lock the oldest took it.
        let mut processes: Vec<_> = history
            .living()
            .filter(|one| !one.is_kernel_thread)
            .collect();
        processes.sort_by_key(|one| std::cmp::Reverse(one.life.started()));
        let descriptors = |pid| {
            let all = inspect::descriptors(pid, MAX_SEARCHED_DESCRIPTORS).into_iter();
            all.map(move |descriptor| (pid, descriptor))
        };
        let all = processes.iter().flat_map(|one| descriptors(one.pid));
        let (pid, descriptor) = all.take(MAX_SEARCHED_DESCRIPTORS).find(holds)?;
        let sharers = history
            .ancestry(history.process(pid)?)
            .map(|one| (one.pid, descriptor));
        let holder = sharers.take_while(holds).last()?;
        self.found.insert(inode, holder);
        Some(holder.0)
    }
}

/// Idle workers also wait on semaphores. So one counts only if the process that took it is alive,
/// and is not waiting for it.
fn find_semaphores(history: &History, sightings: &mut Sightings) {
    let mut by_set: BTreeMap<i32, Vec<&Thread>> = BTreeMap::new();
    for thread in history.active_threads() {
        if thread.place().is_in_semop() {
            (by_set.entry(thread.place().argument as i32).or_default()).push(thread);
        }
    }
    for (id, waiters) in by_set {
        let holder = inspect::semaphore_holder(waiters[0].pid, id)
            .filter(|&pid| waiters.iter().all(|waiter| waiter.pid != pid))
            .filter(|&pid| history.process(pid).is_some_and(|one| one.life.is_alive()));
        if let Some(pid) = holder {
            let sighting = Sighting {
                waiters: waiters.iter().map(|thread| thread.tid).collect(),
                holder: Some(Tid(pid.0)),
                path: None,
            };
            sightings.insert(Object::Semaphore { id }, sighting);
        }
    }
}

//! The locks and pipes that threads waited for.

use std::collections::BTreeMap;

use throng_scan::{Pid, Tid};

use super::{History, Place};

/// Identifies a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Object {
    /// A futex that is used as a mutex. One in shared memory has no process.
    Mutex {
        process: Option<Pid>,
        address: u64,
    },
    File {
        inode: u64,
    },
    /// A System V semaphore set.
    Semaphore {
        id: i32,
    },
}

/// A lock as one sample found it.
#[derive(Clone, Debug, Default)]
pub struct Sighting {
    pub waiters: Vec<Tid>,
    /// For a lock that a process holds, it is the main thread.
    pub holder: Option<Tid>,
    pub path: Option<Vec<u8>>,
}

/// A lock over all samples.
#[derive(Clone, Debug, Default)]
pub struct Lock {
    /// In how many samples it had waiters.
    pub samples: usize,
    /// In how many each thread waited for it, and in how many each held it.
    pub waiters: BTreeMap<Tid, usize>,
    pub holders: BTreeMap<Tid, usize>,
    pub last: Sighting,
    /// Whether its waiters are only taken to be so, because they sleep and wake with its file open.
    pub is_polled: bool,
}

/// A pipe that threads waited to write to throughout.
#[derive(Clone, Debug, Default)]
pub struct FullPipe {
    pub writers: Vec<Tid>,
    pub readers: Vec<Pid>,
}

impl History {
    /// Adds a lock that had waiters in the last sample.
    pub fn add_lock(&mut self, object: Object, mut sighting: Sighting) {
        let lock = self.locks.entry(object).or_default();
        lock.samples += 1;
        for &waiter in &sighting.waiters {
            *lock.waiters.entry(waiter).or_default() += 1;
        }
        if let Some(holder) = sighting.holder {
            *lock.holders.entry(holder).or_default() += 1;
        }
        sighting.path = sighting.path.or(lock.last.path.take());
        lock.last = sighting;
    }

    /// Adds a lock that was held throughout, and whose waiters sleep and wake with its file open.
    pub fn add_polled_lock(&mut self, object: Object, sighting: Sighting) {
        let naps = |&tid: &Tid| Some((tid, self.thread(tid)?.count(Place::is_napping)));
        let waiters = BTreeMap::from_iter(sighting.waiters.iter().filter_map(naps));
        if let Some(&samples) = waiters.values().max() {
            let holders = sighting
                .holder
                .map(|tid| (tid, self.samples()))
                .into_iter()
                .collect();
            let lock = Lock {
                samples,
                waiters,
                holders,
                last: sighting,
                is_polled: true,
            };
            self.locks.entry(object).or_insert(lock);
        }
    }
}

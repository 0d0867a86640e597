//! A map from tokens to threads. `throng-ipc` identifies a blocked thread by an integer token, and
//! this map finds the thread to wake without taking the task table's lock.

use lock_api::Mutex;

use crate::error::Result;
use crate::ipc::Chunks;
use crate::{Host, Task};

/// The map is sharded, so that wake-ups on unrelated IPC objects seldom contend for a lock.
const SHARDS: u64 = 32;

enum Slot<H: Host> {
    Taken(Task<H>),
    /// Holds the index of the next vacant slot.
    Vacant(Option<u32>),
}

struct Shard<H: Host> {
    slots: Chunks<Slot<H>>,
    first_vacant: Option<u32>,
}

/// Every thread has a slot from its creation until it begins to exit, so blocking does not allocate
/// here. A token is the slot's index times [`SHARDS`], plus the shard's index.
pub struct WakeTokens<H: Host>([Mutex<H::Lock, Shard<H>>; SHARDS as usize]);

impl<H: Host> WakeTokens<H> {
    pub fn new() -> Self {
        Self(core::array::from_fn(|_| {
            Mutex::new(Shard {
                slots: Chunks::new(),
                first_vacant: None,
            })
        }))
    }

    /// Adds a thread, and returns its token.
    pub fn add(&self, task: &Task<H>) -> Result<u64> {
        let number = task.0.serial % SHARDS;
        let shard = &mut *self.0[number as usize].lock();
        let index = match shard.first_vacant {
            Some(index) => index as usize,
            None => {
                shard.slots.reserve(1)?;
                shard.slots.push(Slot::Vacant(None));
                shard.slots.len() - 1
            }
        };
        if let Slot::Vacant(next) =
            core::mem::replace(&mut shard.slots[index], Slot::Taken(task.clone()))
        {
            shard.first_vacant = next;
        }
        Ok(index as u64 * SHARDS + number)
    }

    /// Removes a thread. The caller must hold another reference to it, so that the host's data is
    /// not dropped under the shard's lock.
    pub fn remove(&self, token: u64) {
        let (shard, index) = (
            &mut *self.0[(token % SHARDS) as usize].lock(),
            (token / SHARDS) as u32,
        );
        shard.slots[index as usize] = Slot::Vacant(shard.first_vacant.replace(index));
    }

    /// Wakes the thread that has this token, if any. If the slot has been reused, another thread
    /// gets a spurious wake-up, which is harmless.
    pub fn wake(&self, host: &H, token: u64) {
        if let Slot::Taken(task) =
            &self.0[(token % SHARDS) as usize].lock().slots[(token / SHARDS) as usize]
        {
            host.wake(task);
        }
    }
}

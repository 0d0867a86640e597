//! From the token of an IPC wait back to its thread, without the task table's lock.

use lock_api::Mutex;

use crate::chunks::Chunks;
use crate::error::Result;
use crate::{Host, Task};

/// So that wake-ups on unrelated objects seldom meet.
const SHARDS: u64 = 32;

enum Slot<H: Host> {
    Taken(Task<H>),
    /// With the next that is.
    Vacant(Option<u32>),
}

struct Shard<H: Host> {
    slots: Chunks<Slot<H>>,
    first_vacant: Option<u32>,
}

/// Every thread that has not begun to exit has a slot, so going to sleep needs no memory.
pub struct Sleepers<H: Host>([Mutex<H::Lock, Shard<H>>; SHARDS as usize]);

impl<H: Host> Sleepers<H> {
    pub fn new() -> Self {
        Self(core::array::from_fn(|_| {
            Mutex::new(Shard {
                slots: Chunks::new(),
                first_vacant: None,
            })
        }))
    }

    /// Returns its token.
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

    /// The caller has another reference to the task.
    pub fn remove(&self, token: u64) {
        let (shard, index) = (
            &mut *self.0[(token % SHARDS) as usize].lock(),
            (token / SHARDS) as u32,
        );
        shard.slots[index as usize] = Slot::Vacant(shard.first_vacant.replace(index));
    }

    pub fn wake(&self, host: &H, token: u64) {
        if let Slot::Taken(task) =
            &self.0[(token % SHARDS) as usize].lock().slots[(token / SHARDS) as usize]
        {
            host.wake(task);
        }
    }
}

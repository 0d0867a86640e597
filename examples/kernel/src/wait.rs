//! One table of all that threads wait for: times, files and futexes.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use spin::Mutex;

use crate::glue::Task;
use crate::process::Current;
use crate::scheduler;

/// Timers come first in the table, the earliest at the front.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Channel {
    Timer {
        deadline: u64,
        is_alarm: bool,
    },
    /// A pipe or a terminal, by its address.
    Object(usize),
    /// The exit of any process.
    Exit,
    /// An address space and an address in it, or 0 and a physical address.
    Futex(usize, u64),
}

static TABLE: Mutex<BTreeMap<(Channel, u64), Task>> = Mutex::new(BTreeMap::new());
/// No timer is due before this.
pub static NEXT_TIMER: AtomicU64 = AtomicU64::new(u64::MAX);

/// An entry in the table, which is removed when this is dropped.
pub struct Waiter((Channel, u64));

impl Waiter {
    pub fn new(channel: Channel, task: &Task) -> Self {
        static ARRIVALS: AtomicU64 = AtomicU64::new(0);
        let (key, table) = (
            (channel, ARRIVALS.fetch_add(1, Relaxed)),
            &mut *TABLE.lock(),
        );
        table.insert(key, task.clone());
        if let Channel::Timer { deadline, .. } = channel {
            NEXT_TIMER.fetch_min(deadline, Relaxed);
        }
        Self(key)
    }

    pub fn is_waiting(&self) -> bool {
        TABLE.lock().contains_key(&self.0)
    }

    /// Returns false if it had already been removed.
    pub fn cancel(&self) -> bool {
        let task = TABLE.lock().remove(&self.0);
        task.is_some()
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.cancel();
    }
}

/// Wakes all of a channel's waiters, which stay in the table until their calls end.
pub fn wake_all(channel: Channel) {
    let table = TABLE.lock();
    (table.range((channel, 0)..(channel, u64::MAX))).for_each(|(_, task)| scheduler::wake(task));
}

/// Removes and wakes the waiters that came first, and returns how many.
pub fn wake_some(channel: Channel, count: usize) -> usize {
    let all = (channel, 0)..(channel, u64::MAX);
    let woken: Vec<_> = TABLE
        .lock()
        .extract_if(all, |_, _| true)
        .take(count)
        .collect();
    woken.iter().for_each(|(_, task)| scheduler::wake(task));
    woken.len()
}

/// Removes a timer that is due. Returns its thread, and whether it is an alarm.
pub fn take_timer(now: u64) -> Option<(Task, bool)> {
    if now < NEXT_TIMER.load(Relaxed) {
        return None;
    }
    let table = &mut *TABLE.lock();
    let (deadline, is_alarm) = match table.first_key_value() {
        Some((&(Channel::Timer { deadline, is_alarm }, _), _)) => (deadline, is_alarm),
        _ => (u64::MAX, false),
    };
    NEXT_TIMER.store(deadline, Relaxed);
    let (_, task) = (deadline <= now).then(|| table.pop_first())??;
    Some((task, is_alarm))
}

impl Current<'_> {
    /// Has the channel wake the thread until its call ends. The first time, the call is made again at once,
    /// in case the channel was woken a moment ago.
    pub fn wait_on(&mut self, channel: Channel) {
        if !self.call().waiters.iter().any(|it| it.0.0 == channel) {
            let waiter = Waiter::new(channel, self.task);
            self.call().waiters.push(waiter);
            scheduler::wake(self.task);
        }
    }

    /// The same for a time.
    pub fn wake_at(&mut self, deadline: u64) {
        let is_alarm = false;
        self.wait_on(Channel::Timer { deadline, is_alarm });
    }
}

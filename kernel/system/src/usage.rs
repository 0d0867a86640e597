//! `getrusage` and `times`.

use core::ops::Add;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::error::Result;
use crate::procfs::Ticks;
use crate::task::{CpuTime, CpuTotals};
use crate::thread::Process;
use crate::{Host, Kernel, Task};

/// The members of `struct rusage` that Linux keeps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// `ru_utime`.
    pub user: Ticks,
    /// `ru_stime`.
    pub system: Ticks,
    /// `ru_maxrss`.
    pub max_resident_kib: u64,
    /// `ru_minflt`.
    pub minor_faults: u64,
    /// `ru_majflt`.
    pub major_faults: u64,
    /// `ru_inblock`.
    pub blocks_read: u64,
    /// `ru_oublock`.
    pub blocks_written: u64,
    /// `ru_nvcsw`.
    pub voluntary_switches: u64,
    /// `ru_nivcsw`.
    pub involuntary_switches: u64,
}

/// Whose usage `getrusage` is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Who {
    /// `RUSAGE_THREAD`.
    Thread,
    /// `RUSAGE_SELF`: all the process's threads, including those that have exited.
    Process,
    /// `RUSAGE_CHILDREN`: the children that the process has reaped, and those that they reaped.
    Children,
}

/// The sum, except that `max_resident_kib` is the greater.
impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let sum = |member: fn(&Self) -> u64| member(&self).wrapping_add(member(&other));
        Self {
            user: Ticks(sum(|it| it.user.0)),
            system: Ticks(sum(|it| it.system.0)),
            max_resident_kib: self.max_resident_kib.max(other.max_resident_kib),
            minor_faults: sum(|it| it.minor_faults),
            major_faults: sum(|it| it.major_faults),
            blocks_read: sum(|it| it.blocks_read),
            blocks_written: sum(|it| it.blocks_written),
            voluntary_switches: sum(|it| it.voluntary_switches),
            involuntary_switches: sum(|it| it.involuntary_switches),
        }
    }
}

impl Usage {
    #[inline]
    pub(crate) fn with_cpu(self, time: CpuTime) -> Self {
        Self {
            user: Ticks(time.user.0),
            system: Ticks(time.system.0),
            ..self
        }
    }
}

/// What the host has counted for the tasks that are gone. CPU time is kept elsewhere.
#[derive(Clone, Copy, Default)]
pub struct PastUsage {
    pub threads: Usage,
    pub children: Usage,
}

impl<H: Host> Process<H> {
    /// A host that counts nothing never pays for the lock.
    #[inline]
    pub fn past_usage(&self) -> Option<PastUsage> {
        self.has_usage.load(Acquire).then(|| *self.usage.lock())
    }

    #[inline]
    pub fn add_usage(&self, usage: Usage, part: fn(&mut PastUsage) -> &mut Usage) {
        if usage != Usage::default() {
            let past = &mut *self.usage.lock();
            *part(past) = *part(past) + usage;
            self.has_usage.store(true, Release);
        }
    }
}

impl<H: Host> Kernel<H> {
    /// `times`: the totals of [`Task::charge_user`] and [`Task::charge_system`], for the process
    /// and for the children that it has reaped.
    pub fn times(&self, task: &Task<H>) -> Result<CpuTotals> {
        let (thread, mut totals) = (task.handle_unless_exiting()?, CpuTotals::default());
        totals.children = self.update(task, |locked, _| {
            Ok(locked.thread(thread)?.process().children_cpu())
        })?;
        totals.own = task.0.process.clock.read();
        Ok(totals)
    }

    /// `getrusage`. CPU time is what has been charged, and the rest comes from [`Host::usage`]. For a
    /// process it is linear in its threads.
    pub fn getrusage(&self, task: &Task<H>, who: Who) -> Result<Usage> {
        let (totals, process) = (self.times(task)?, &task.0.process);
        Ok(match who {
            Who::Thread => self.host.usage(task).with_cpu(task.0.clock.read()),
            Who::Children => {
                (process.past_usage().unwrap_or_default().children).with_cpu(totals.children)
            }
            Who::Process => self.usage_of_threads(task)?.with_cpu(totals.own),
        })
    }

    /// A thread that exits during the sum can be left out, so the sum is then made again, a few times at most.
    fn usage_of_threads(&self, task: &Task<H>) -> Result<Usage> {
        let past = || task.0.process.past_usage().unwrap_or_default().threads;
        let mut sum = Usage::default();
        for _ in 0..3 {
            let before = past();
            sum = before;
            self.threads(task, |thread| {
                if !thread.0.is_counted.load(Relaxed) {
                    sum = sum + self.host.usage(thread);
                }
                true
            })?;
            if past() == before {
                break;
            }
        }
        Ok(sum)
    }
}

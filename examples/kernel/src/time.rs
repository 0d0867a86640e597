//! The tick, timers, and the calls that read clocks or sleep.

use core::ptr::{from_ref, null_mut};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use linux_raw_sys::general::*;
use spin::Mutex;
use throng_kernel::procfs::Ticks;
use throng_kernel::{Signal, Who};

use crate::arch::apic::{self, BOOT_TIME, NANOSECONDS, now};
use crate::arch::cpu;
use crate::errno::*;
use crate::glue::{KERNEL, Task};
use crate::process::{Current, Process};
use crate::wait::{self, Channel, Waiter};
use crate::{fs, scheduler, signal};

pub const TICK: u64 = NANOSECONDS / Ticks::PER_SECOND;

#[repr(align(64))]
pub struct CpuTime {
    /// The thread that the CPU is running, if any.
    task: AtomicPtr<Task>,
    next_tick: AtomicU64,
    /// The time that its timer is set to.
    deadline: AtomicU64,
    was_interrupted: AtomicBool,
    /// Ticks in user mode, in the kernel, and idle.
    pub ticks: [AtomicU64; 3],
}

// SAFETY: atomic integers, booleans and pointers can be zero.
pub static CPUS: [CpuTime; cpu::MAX] = unsafe { core::mem::zeroed() };
/// When it is next computed, and the load averages times 2,048.
pub static LOAD: Mutex<(u64, [u64; 3])> = Mutex::new((5 * NANOSECONDS, [0; 3]));

/// Charges the ticks during `work` to a thread.
pub fn charging<T>(task: &Task, work: impl FnOnce() -> T) -> T {
    let current = &CPUS[cpu::number()].task;
    current.store(from_ref(task).cast_mut(), SeqCst);
    let result = work();
    current.store(null_mut(), SeqCst);
    result
}

/// The handler of every interrupt. It may have interrupted code that holds any lock.
pub fn on_interrupt(is_from_user: bool) {
    let cpu = &CPUS[cpu::number()];
    cpu.was_interrupted.store(true, Relaxed);
    if let Some(late) = now().checked_sub(cpu.next_tick.load(Relaxed)) {
        let ticks = late / TICK + 1;
        cpu.next_tick.fetch_add(ticks * TICK, Relaxed);
        // SAFETY: the pointer is null except during `charging`, which has borrowed the task on this CPU.
        let task = unsafe { cpu.task.load(SeqCst).as_ref() };
        match task {
            Some(task) if is_from_user => task.charge_user(Ticks(ticks)),
            Some(task) => task.charge_system(Ticks(ticks)),
            None => {}
        }
        cpu.ticks[task.map_or(2, |_| usize::from(!is_from_user))].fetch_add(ticks, Relaxed);
    }
    cpu.deadline.store(cpu.next_tick.load(Relaxed), Relaxed);
    apic::set_timer(cpu.deadline.load(Relaxed));
}

/// Call it with interrupts disabled, before leaving the kernel. Returns false if `run_timers` must run first.
pub fn arm_timer() -> bool {
    let cpu = &CPUS[cpu::number()];
    let deadline = wait::NEXT_TIMER.load(Relaxed);
    if deadline < cpu.deadline.load(Relaxed) || cpu.deadline.load(Relaxed) == 0 {
        cpu.deadline.store(deadline.min(now() + TICK), Relaxed);
        apic::set_timer(cpu.deadline.load(Relaxed));
    }
    !cpu.was_interrupted.load(Relaxed)
}

/// Does the work that an interrupt has left, like Linux's softirqs.
pub fn run_timers() {
    let cpu = &CPUS[cpu::number()];
    if !cpu.was_interrupted.load(Relaxed) {
        return;
    }
    cpu.was_interrupted.store(false, Relaxed);
    let now = now();
    while let Some((task, is_alarm)) = wait::take_timer(now) {
        if is_alarm {
            ring(&task, now)
        } else {
            scheduler::wake(&task)
        }
    }
    if cpu::number() == 0 {
        fs::tty::receive();
        let (next, averages) = &mut *LOAD.lock();
        if *next <= now {
            *next += 5 * NANOSECONDS;
            // An idle CPU that has woken for this is not a load.
            let runnable =
                scheduler::runnable() as u64 - u64::from(cpu.task.load(Relaxed).is_null());
            for (average, kept) in averages.iter_mut().zip([1_884, 2_014, 2_037]) {
                *average = (*average * kept + runnable * 2_048 * (2_048 - kept)) / 2_048;
            }
        }
    }
}

/// A process's `ITIMER_REAL`.
pub struct Alarm {
    deadline: u64,
    interval: u64,
    _waiter: Waiter,
}

impl Alarm {
    fn new(task: &Task, deadline: u64, interval: u64) -> Self {
        let is_alarm = true;
        let _waiter = Waiter::new(Channel::Timer { deadline, is_alarm }, task);
        Self {
            deadline,
            interval,
            _waiter,
        }
    }
}

fn ring(task: &Task, now: u64) {
    let mut alarm = Process::of(task).alarm.lock();
    if let Some(Alarm { interval, .. }) = alarm.take_if(|it| it.deadline <= now) {
        *alarm = (interval > 0).then(|| Alarm::new(task, now.saturating_add(interval), interval));
        signal::send_to_process(task, Signal::new(SIGALRM as u8));
        drop(alarm);
        // The thread that set the alarm may have exited.
        signal::notify_threads(task);
    }
}

/// Nanoseconds from a `timespec`, or from a `timeval` if `unit` is 1,000.
pub fn nanoseconds([seconds, fraction]: [u64; 2], unit: u64) -> Result {
    ensure(
        seconds <= i64::MAX as u64 && fraction < NANOSECONDS / unit,
        EINVAL,
    )?;
    Ok(seconds
        .saturating_mul(NANOSECONDS)
        .saturating_add(fraction * unit))
}

/// The opposite.
pub fn split(nanoseconds: u64, unit: u64) -> [u64; 2] {
    [nanoseconds / NANOSECONDS, nanoseconds % NANOSECONDS / unit]
}

impl Current<'_> {
    pub fn clock(&self, clock: u32) -> Result {
        let used = |who| {
            KERNEL
                .getrusage(self.task, who)
                .map(|it| (it.user.0 + it.system.0) * TICK)
        };
        Ok(match clock {
            CLOCK_REALTIME | CLOCK_REALTIME_COARSE => BOOT_TIME.load(Relaxed) * NANOSECONDS + now(),
            CLOCK_MONOTONIC | CLOCK_MONOTONIC_RAW | CLOCK_MONOTONIC_COARSE | CLOCK_BOOTTIME => {
                now()
            }
            CLOCK_PROCESS_CPUTIME_ID => used(Who::Process)?,
            CLOCK_THREAD_CPUTIME_ID => used(Who::Thread)?,
            _ => return Err(EINVAL),
        })
    }

    /// Reads a `timespec`, which may be null. It is a time on `clock` if there is one, and else a duration.
    pub fn timeout(&mut self, address: u64, clock: Option<u32>) -> Result<Option<u64>> {
        let start = clock.map_or(Ok(0), |it| self.clock(it))?;
        let time = self.get_optional(address)?.map(|it| nanoseconds(it, 1));
        Ok(time.transpose()?.map(|it| it.saturating_sub(start)))
    }

    /// Whether that long has passed since the call first asked. If not, the thread is woken when it has.
    pub fn has_timed_out(&mut self, timeout: Option<u64>) -> bool {
        let Some(timeout) = timeout else { return false };
        let deadline = *self
            .call()
            .deadline
            .get_or_insert(now().saturating_add(timeout));
        let is_over = deadline <= now();
        if !is_over {
            self.wake_at(deadline);
        }
        is_over
    }

    pub fn clock_nanosleep(&mut self, clock: u32, flags: u32, time: u64, remainder: u64) -> Result {
        let clock = (flags & TIMER_ABSTIME != 0).then_some(clock);
        let timeout = self.timeout(time, clock)?.ok_or(EFAULT)?;
        if self.has_timed_out(Some(timeout)) {
            return Ok(0);
        }
        if clock.is_none() && self.has_signal() {
            let left = self
                .call()
                .deadline
                .map_or(0, |it| it.saturating_sub(now()));
            self.put_optional(remainder, split(left, 1))?;
        }
        Err(BLOCKED_NO_RESTART)
    }

    /// Takes and returns an interval and a time left, in nanoseconds.
    pub fn set_alarm(&mut self, [interval, delay]: [u64; 2]) -> [u64; 2] {
        let alarm = &mut *self.process.alarm.lock();
        let new = (delay > 0).then(|| Alarm::new(self.task, now().saturating_add(delay), interval));
        let old = core::mem::replace(alarm, new);
        old.map_or([0; 2], |it| {
            [it.interval, it.deadline.saturating_sub(now()).max(1_000)]
        })
    }

    pub fn setitimer(&mut self, which: u32, new: u64, old: u64) -> Result {
        ensure(which == ITIMER_REAL, EINVAL)?;
        let [interval, delay] = self
            .get::<[[u64; 2]; 2]>(new)?
            .map(|it| nanoseconds(it, 1_000));
        let before = self.set_alarm([interval?, delay?]);
        self.put_optional(old, before.map(|it| split(it, 1_000)))
    }
}

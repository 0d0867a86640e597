//! One run queue for all CPUs. The thread that has had least time runs first.

use alloc::collections::BTreeMap;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};

use linux_raw_sys::general::*;
use spin::Mutex;
use x86_64::instructions::interrupts;

use crate::arch::trap::Trap;
use crate::arch::{apic, cpu};
use crate::errno::ENOMEM;
use crate::glue::Task;
use crate::memory::space;
use crate::process::Current;
use crate::{signal, time};

// A thread's states. `WOKEN` is runnable too, and must look at its call and its signals again.
const RUNNABLE: u8 = 0;
const WOKEN: u8 = 1;
const SLEEPING: u8 = 2;

/// How far a running thread may get ahead of a queued one, in nanoseconds.
const SLICE: u64 = 2_000_000;
/// How long an idle CPU polls before it halts. Under an emulator, waking a halted one is slow.
const POLL: u64 = 100_000;

#[derive(Default)]
pub struct Entity {
    state: AtomicU8,
    is_running: AtomicBool,
    /// The CPU that it last had.
    pub cpu: AtomicUsize,
    /// Its time on a CPU, kept close to that of the others, like Linux's `vruntime`.
    runtime: AtomicU64,
    pub voluntary_switches: AtomicU64,
    pub involuntary_switches: AtomicU64,
}

impl Entity {
    pub fn is_sleeping(&self) -> bool {
        self.state.load(Relaxed) == SLEEPING
    }

    fn is_woken(&self) -> bool {
        self.state.load(SeqCst) == WOKEN
    }
}

/// Why a thread gives up its CPU.
pub enum Switch {
    Sleep,
    Yield,
    Exit,
}

/// By runtime, and then by order of arrival.
static QUEUE: Mutex<BTreeMap<(u64, u64), Task>> = Mutex::new(BTreeMap::new());
/// The least runtime in the queue, and the greatest that has left it.
static FIRST: AtomicU64 = AtomicU64::new(u64::MAX);
static FLOOR: AtomicU64 = AtomicU64::new(2 * SLICE);
/// A bit for each CPU that is idle, and for each of those that has stopped polling the queue.
static IDLE: AtomicU64 = AtomicU64::new(0);
static HALTED: AtomicU64 = AtomicU64::new(0);
pub static SWITCHES: AtomicU64 = AtomicU64::new(0);

/// If the thread is not asleep, this keeps it from going to sleep.
pub fn wake(task: &Task) {
    let entity = &task.data().scheduling;
    match entity.state.swap(WOKEN, SeqCst) {
        SLEEPING => enqueue(task.clone()),
        RUNNABLE if entity.is_running.load(SeqCst) => cpu::interrupt(entity.cpu.load(Relaxed)),
        _ => {}
    }
}

pub fn enqueue(task: Task) {
    static ARRIVALS: AtomicU64 = AtomicU64::new(0);
    let (entity, floor) = (&task.data().scheduling, FLOOR.load(Relaxed));
    let runtime = (entity.runtime.load(Relaxed)).clamp(floor - 2 * SLICE, floor + time::TICK);
    entity.runtime.store(runtime, Relaxed);
    let mut queue = QUEUE.lock();
    queue.insert((runtime, ARRIVALS.fetch_add(1, Relaxed)), task);
    FIRST.fetch_min(runtime, SeqCst);
    drop(queue);
    wake_idle_cpu();
}

fn dequeue() -> Option<Task> {
    let mut queue = QUEUE.lock();
    let ((runtime, _), task) = queue.pop_first()?;
    let next = queue.first_key_value().map(|((runtime, _), _)| *runtime);
    FLOOR.fetch_max(runtime, Relaxed);
    FIRST.store(next.unwrap_or(u64::MAX), SeqCst);
    drop(queue);
    next.inspect(|_| wake_idle_cpu());
    Some(task)
}

fn wake_idle_cpu() {
    let halted = HALTED.load(SeqCst);
    if halted != 0 && IDLE.load(SeqCst) == halted {
        cpu::interrupt(halted.trailing_zeros() as usize);
    }
}

/// How many threads have a CPU or wait for one.
pub fn runnable() -> usize {
    QUEUE.lock().len() + cpu::count() - IDLE.load(Relaxed).count_ones() as usize
}

pub fn run() -> ! {
    loop {
        time::run_timers();
        let Some(task) = dequeue() else {
            idle();
            continue;
        };
        let (entity, start) = (&task.data().scheduling, apic::now());
        entity.cpu.store(cpu::number(), Relaxed);
        entity.is_running.store(true, SeqCst);
        let switch = time::charging(&task, || Current::with(&task, |it| it.run(start)));
        entity.is_running.store(false, SeqCst);
        entity
            .runtime
            .fetch_add(apic::now().saturating_sub(start), Relaxed);
        SWITCHES.fetch_add(1, Relaxed);
        let sleeps = || {
            (entity
                .state
                .compare_exchange(RUNNABLE, SLEEPING, SeqCst, SeqCst))
            .is_ok()
        };
        match switch {
            Switch::Exit => {}
            Switch::Sleep if sleeps() => _ = entity.voluntary_switches.fetch_add(1, Relaxed),
            _ => {
                entity.involuntary_switches.fetch_add(1, Relaxed);
                enqueue(task);
            }
        }
    }
}

fn idle() {
    let (bit, end) = (1 << cpu::number(), apic::now() + POLL);
    let has_no_work = || FIRST.load(SeqCst) == u64::MAX && time::arm_timer();
    IDLE.fetch_or(bit, SeqCst);
    while interrupts::without_interrupts(has_no_work) {
        if end < apic::now() {
            space::activate(None);
            interrupts::disable();
            HALTED.fetch_or(bit, SeqCst);
            if has_no_work() {
                interrupts::enable_and_hlt();
            }
            HALTED.fetch_and(!bit, SeqCst);
            interrupts::enable();
        }
    }
    IDLE.fetch_and(!bit, SeqCst);
}

impl Current<'_> {
    /// Runs the thread, which got the CPU at `start`, until it must give that up.
    fn run(&mut self, start: u64) -> Switch {
        let entity = &self.thread.scheduling;
        loop {
            time::run_timers();
            entity.state.store(RUNNABLE, SeqCst);
            signal::notify_threads(self.task);
            match self.serve_call().or_else(|| self.deliver_signals()) {
                Some(Switch::Sleep) if entity.is_woken() => continue,
                Some(switch) => return switch,
                None if self.own.call.is_some() => continue,
                None => {}
            }
            let runtime = entity.runtime.load(Relaxed) + apic::now().saturating_sub(start);
            if FIRST.load(Relaxed).saturating_add(SLICE) < runtime && IDLE.load(Relaxed) == 0 {
                return Switch::Yield;
            }
            space::activate(self.own.memory.as_ref());
            match self
                .own
                .user
                .run(|| !entity.is_woken() && time::arm_timer())
            {
                Trap::Syscall => _ = self.call(),
                Trap::PageFault {
                    address,
                    error_code,
                } => self.page_fault(address, error_code),
                // Division and floating point errors, single steps and breakpoints, invalid instructions, and the rest.
                Trap::Exception(0 | 16 | 19) => self.force_signal(SIGFPE, None),
                Trap::Exception(1 | 3) => self.force_signal(SIGTRAP, None),
                Trap::Exception(6) => self.force_signal(SIGILL, None),
                Trap::Exception(_) => self.force_signal(SIGSEGV, None),
                Trap::Interrupt => {}
            }
        }
    }

    fn page_fault(&mut self, address: u64, error_code: u64) {
        let access = match error_code & 0x12 {
            0 => PROT_READ,
            2 => PROT_WRITE,
            _ => PROT_EXEC,
        };
        match (self.memory()).and_then(|it| it.lock().fault(address, access).map(drop)) {
            Ok(()) => {}
            Err(ENOMEM) => self.force_signal(SIGKILL, None),
            Err(_) => {
                let is_mapped =
                    (self.memory()).is_ok_and(|it| it.lock().vmas.contains_key(&address));
                let code = if is_mapped { SEGV_ACCERR } else { SEGV_MAPERR };
                self.force_signal(SIGSEGV, Some((code, address)));
            }
        }
    }

    /// `sched_yield`: the thread's runtime goes up, so the check in `run` lets a queued thread go first.
    pub fn sched_yield(&mut self) -> u64 {
        self.thread
            .scheduling
            .runtime
            .fetch_add(time::TICK, Relaxed);
        0
    }
}

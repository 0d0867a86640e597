//! The local APIC, for the timer and for interrupts between CPUs, and the clock.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::boot::{TRAMPOLINE, virtual_address};
use super::trap;

pub const NANOSECONDS: u64 = 1_000_000_000;

const ID: u64 = 0x20;
const END_OF_INTERRUPT: u64 = 0xb0;
const SPURIOUS: u64 = 0xf0;
const COMMAND: u64 = 0x300;
const DESTINATION: u64 = 0x310;
const TIMER: u64 = 0x320;
const TIMER_START: u64 = 0x380;
const TIMER_LEFT: u64 = 0x390;
const TIMER_DIVISOR: u64 = 0x3e0;
/// With this divisor, QEMU's timer counts nanoseconds.
const DIVIDE_BY_1: u32 = 0xb;

static FIRST_CYCLE: AtomicU64 = AtomicU64::new(0);
/// Times 2^32.
static NANOSECONDS_PER_CYCLE: AtomicU64 = AtomicU64::new(0);
/// In seconds since 1970.
pub static BOOT_TIME: AtomicU64 = AtomicU64::new(0);

fn read(register: u64) -> u32 {
    // SAFETY: each CPU has its own APIC's registers at this address.
    unsafe { virtual_address::<u32>(0xfee0_0000 + register).read_volatile() }
}

fn write(register: u64, value: u32) {
    // SAFETY: as for `read`.
    unsafe { virtual_address::<u32>(0xfee0_0000 + register).write_volatile(value) }
}

fn cycles() -> u64 {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { core::arch::x86_64::_rdtsc() }
}

/// Measures the time stamp counter against the timer.
pub fn calibrate(boot_time: u64) {
    write(TIMER_DIVISOR, DIVIDE_BY_1);
    write(TIMER_START, u32::MAX);
    // The emulator can be descheduled between two readings, so take the closest of several pairs.
    let sample = || {
        let pairs = [(); 16].map(|()| (cycles(), read(TIMER_LEFT), cycles()));
        let closest = pairs
            .into_iter()
            .min_by_key(|(before, _, after)| after - before);
        closest.map_or((0, 0), |(cycle, left, _)| (cycle, u64::from(left)))
    };
    let (first_cycle, first_left) = sample();
    while first_left - u64::from(read(TIMER_LEFT)) < NANOSECONDS / 50 {}
    let (cycle, left) = sample();
    NANOSECONDS_PER_CYCLE.store(((first_left - left) << 32) / (cycle - first_cycle), Relaxed);
    FIRST_CYCLE.store(first_cycle, Relaxed);
    BOOT_TIME.store(boot_time, Relaxed);
}

/// Nanoseconds since boot.
pub fn now() -> u64 {
    let elapsed = u128::from(cycles().saturating_sub(FIRST_CYCLE.load(Relaxed)));
    ((elapsed * u128::from(NANOSECONDS_PER_CYCLE.load(Relaxed))) >> 32) as u64
}

/// Enables this CPU's APIC, and returns its ID.
pub fn init() -> u32 {
    write(SPURIOUS, 0x100 | trap::SPURIOUS as u32);
    write(TIMER_DIVISOR, DIVIDE_BY_1);
    write(TIMER, trap::TIMER as u32);
    read(ID)
}

/// Asks for one interrupt at this time, in place of any that was asked for before.
pub fn set_timer(deadline: u64) {
    write(
        TIMER_START,
        deadline.saturating_sub(now()).clamp(1, NANOSECONDS) as u32,
    );
}

pub fn end_of_interrupt() {
    write(END_OF_INTERRUPT, 0);
}

pub fn send_interrupt(id: u32) {
    write(DESTINATION, id);
    write(COMMAND, trap::RESCHEDULE as u32);
}

/// Sends INIT and then a start-up IPI to every other CPU. QEMU needs no delay between them.
pub fn start_other_cpus() {
    write(COMMAND, 0xc4500);
    write(COMMAND, 0xc4600 | (TRAMPOLINE >> 12));
}

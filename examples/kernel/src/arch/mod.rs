//! x86-64, and the devices of QEMU's `pc` machine.

pub mod apic;
pub mod boot;
pub mod cpu;
mod runtime;
pub mod serial;
pub mod trap;

use x86_64::instructions::{hlt, port::Port};

pub fn power_off() -> ! {
    // SAFETY: this is the ACPI control register of QEMU's `pc` machine, and the value turns it off.
    unsafe { Port::<u16>::new(0x604).write(0x2000) };
    loop {
        hlt();
    }
}

pub fn random() -> u64 {
    let source = x86_64::instructions::random::RdRand::new();
    (source.and_then(|it| it.get_u64())).expect("the CPU has RDRAND")
}

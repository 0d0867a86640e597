//! Each CPU's own data and descriptor tables, and the flushing of its TLB.

use alloc::boxed::Box;
use alloc::vec;
use core::arch::asm;
use core::mem::offset_of;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use x86_64::VirtAddr;
use x86_64::instructions::segmentation::{CS, SS, Segment};
use x86_64::instructions::{interrupts, tables};
use x86_64::registers::model_specific::{GsBase, LStar, SFMask, Star};
use x86_64::registers::rflags::RFlags;
use x86_64::structures::gdt::{Descriptor, GlobalDescriptorTable};
use x86_64::structures::tss::TaskStateSegment;

use super::{apic, trap};

pub const MAX: usize = 16;

/// In the kernel, GS points to the CPU's own.
#[repr(C, align(64))]
pub struct Cpu {
    number: AtomicUsize,
    apic_id: AtomicU32,
    /// Stack pointers, for the assembly in `trap`.
    pub kernel_stack: AtomicU64,
    pub user_stack: AtomicU64,
    pub interrupt_stack: AtomicU64,
    /// The physical address of the page table that it has loaded.
    pub page_table: AtomicU64,
    /// Whether it must flush its TLB before it next runs a program.
    pub needs_flush: AtomicBool,
    pub is_in_user_mode: AtomicBool,
}

// SAFETY: atomic integers and booleans can be zero.
static CPUS: [Cpu; MAX] = unsafe { core::mem::zeroed() };
static COUNT: AtomicUsize = AtomicUsize::new(1);

pub fn set_count(count: usize) {
    assert!((1..=MAX).contains(&count), "nr_cpus is from 1 to {MAX}");
    COUNT.store(count, Relaxed);
}

pub fn count() -> usize {
    COUNT.load(Relaxed)
}

pub fn number() -> usize {
    let number;
    // SAFETY: `init` has pointed GS at this CPU's data.
    unsafe {
        asm!("mov {}, gs:[{}]", out(reg) number, const offset_of!(Cpu, number), options(nostack, pure, readonly));
    }
    number
}

pub fn current() -> &'static Cpu {
    &CPUS[number()]
}

pub fn init(number: usize) {
    let cpu = &CPUS[number];
    cpu.number.store(number, Relaxed);
    GsBase::write(VirtAddr::from_ptr(cpu));

    // Compiled code uses the 128 bytes below its stack pointer, so interrupts need a stack of their own.
    let stack = VirtAddr::from_ptr(vec![0u128; 2_048].leak().as_ptr_range().end);
    cpu.interrupt_stack.store(stack.as_u64(), Relaxed);
    let tss = Box::leak(Box::new(TaskStateSegment::new()));
    tss.interrupt_stack_table[0] = stack;
    let gdt = Box::leak(Box::new(GlobalDescriptorTable::new()));
    let [code, data, user_data, user_code, task] = [
        Descriptor::kernel_code_segment(),
        Descriptor::kernel_data_segment(),
        Descriptor::user_data_segment(),
        Descriptor::user_code_segment(),
        Descriptor::tss_segment(tss),
    ]
    .map(|it| gdt.append(it));
    assert_eq!([user_code.0, user_data.0], [trap::USER_CS, trap::USER_SS]);
    gdt.load();
    // SAFETY: the selectors are those of the table that was just loaded, which is never freed.
    unsafe {
        CS::set_reg(code);
        SS::set_reg(data);
        tables::load_tss(task);
    }
    trap::IDT.load();
    Star::write(user_code, user_data, code, data).expect("the segments are in order");
    LStar::write(VirtAddr::from_ptr(trap::syscall_entry as *const ()));
    SFMask::write(RFlags::INTERRUPT_FLAG | RFlags::TRAP_FLAG | RFlags::NESTED_TASK);
    cpu.apic_id.store(apic::init(), Relaxed);
    interrupts::enable();
}

/// Makes another CPU leave user mode, or wake if it is idle.
pub fn interrupt(other: usize) {
    if other != number() {
        apic::send_interrupt(CPUS[other].apic_id.load(Relaxed));
    }
}

/// Returns when no other CPU can use what its TLB has of this page table. Only programs use that, so it is
/// enough to get each out of user mode.
pub fn flush_others(page_table: u64) {
    core::sync::atomic::fence(SeqCst);
    for (other, cpu) in CPUS[..count()].iter().enumerate() {
        if other != number() && cpu.page_table.load(SeqCst) == page_table {
            cpu.needs_flush.store(true, SeqCst);
            if cpu.is_in_user_mode.load(SeqCst) {
                interrupt(other);
            }
            while cpu.is_in_user_mode.load(SeqCst) && cpu.needs_flush.load(SeqCst) {
                core::hint::spin_loop();
            }
        }
    }
}

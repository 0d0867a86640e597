//! Entering user mode, and coming back by a system call, an exception or an interrupt.

use core::arch::global_asm;
use core::mem::offset_of;
use core::sync::atomic::Ordering::SeqCst;

use bytemuck::{Pod, Zeroable};
use pic8259::ChainedPics;
use spin::{Lazy, Mutex};
use x86_64::instructions::{interrupts, port::Port, tlb};
use x86_64::registers::control::Cr2;
use x86_64::registers::model_specific::FsBase;
use x86_64::structures::idt::{Entry, HandlerFunc, InterruptDescriptorTable};
use x86_64::{PrivilegeLevel, VirtAddr};

use super::apic;
use super::cpu::{self, Cpu};
use crate::memory::USER_END;

pub const USER_SS: u16 = 0x1b;
pub const USER_CS: u16 = 0x23;

// Vectors. The PICs have 32 to 47.
const GENERAL_PROTECTION: u64 = 13;
const PAGE_FAULT: u64 = 14;
const SERIAL: u64 = 36;
pub const TIMER: u64 = 48;
pub const RESCHEDULE: u64 = 49;
pub const SPURIOUS: u64 = 63;
const SYSCALL: u64 = 256;

/// The general registers in the order of a `struct sigcontext`, and then what the CPU pushes.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Registers {
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    r11_to_r15: [u64; 5],
    pub rdi: u64,
    pub rsi: u64,
    rbp: u64,
    rbx: u64,
    pub rdx: u64,
    pub rax: u64,
    rcx: u64,
    vector: u64,
    error_code: u64,
    pub rip: u64,
    cs: u64,
    pub rflags: u64,
    pub rsp: u64,
    ss: u64,
}

/// All of a program's registers.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
pub struct UserState {
    /// As `fxsave` stores them.
    pub fpu: [u32; 128],
    pub registers: Registers,
    pub fs_base: u64,
}

pub enum Trap {
    Syscall,
    PageFault { address: u64, error_code: u64 },
    Exception(u64),
    Interrupt,
}

global_asm!(
    r#"
.balign 16
interrupt_stubs:                        # 16 bytes for each vector
    .set vector, 0
    .rept 64
    .if (0x60227d00 >> vector) & 1 == 0 # The CPU pushes no error code for the others.
    pushq $0
    .endif
    pushq $vector
    jmp 2f
    .balign 16
    .set vector, vector + 1
    .endr

.globl interrupt_stubs, syscall_entry, enter_user
syscall_entry:                          # Builds the frame that an interrupt would.
    swapgs
    mov %rsp, %gs:{user_stack}
    mov %gs:{interrupt_stack}, %rsp
    pushq ${user_ss}
    pushq %gs:{user_stack}
    push %r11
    pushq ${user_cs}
    push %rcx
    pushq $0
    pushq ${syscall}
    jmp 3f
2:  testb $3, 24(%rsp)
    jz 3f
    swapgs
3:  .irp name, rcx, rax, rdx, rbx, rbp, rsi, rdi, r15, r14, r13, r12, r11, r10, r9, r8
    push %\name
    .endr
    cld
    testb $3, {cs}(%rsp)
    jz 4f
    mov %rsp, %rax                      # From user mode: returns from enter_user.
    mov %gs:{kernel_stack}, %rsp
    .irp name, rdi, r15, r14, r13, r12, rbp, rbx
    pop %\name
    .endr
    fxsave64 (%rdi)
    ret
4:  mov %rsp, %rdi                      # From the kernel, which uses SSE too.
    sub $512, %rsp
    fxsave64 (%rsp)
    call {kernel_trap}
    fxrstor64 (%rsp)
    add $512, %rsp
    jmp 5f

enter_user:
    .irp name, rbx, rbp, r12, r13, r14, r15, rdi
    push %\name
    .endr
    mov %rsp, %gs:{kernel_stack}
    fxrstor64 (%rdi)
    lea 512(%rdi), %rsp
    swapgs
5:  .irp name, r8, r9, r10, r11, r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx
    pop %\name
    .endr
    add $16, %rsp
    iretq
"#,
    user_stack = const offset_of!(Cpu, user_stack),
    kernel_stack = const offset_of!(Cpu, kernel_stack),
    interrupt_stack = const offset_of!(Cpu, interrupt_stack),
    cs = const offset_of!(Registers, cs),
    user_cs = const USER_CS,
    user_ss = const USER_SS,
    syscall = const SYSCALL,
    kernel_trap = sym kernel_trap,
    options(att_syntax)
);

unsafe extern "C" {
    fn interrupt_stubs();
    pub fn syscall_entry();
    fn enter_user(state: *mut UserState) -> *const Registers;
}

pub static IDT: Lazy<InterruptDescriptorTable> = Lazy::new(|| {
    let mut table = InterruptDescriptorTable::new();
    let entries = (&raw mut table).cast::<Entry<HandlerFunc>>();
    for vector in 0..64 {
        let stub = VirtAddr::from_ptr(interrupt_stubs as *const ()) + 16 * vector as u64;
        // SAFETY: the table is an array of 256 entries, whose types differ only in the handler's signature.
        // Each stub suits its vector, and `cpu::init` makes the stack.
        let options = unsafe {
            (*entries.add(vector))
                .set_handler_addr(stub)
                .set_stack_index(0)
        };
        // A program may execute `int3`.
        if vector == 3 {
            options.set_privilege_level(PrivilegeLevel::Ring3);
        }
    }
    table
});

/// Has the PICs pass on only the interrupt of `ttyS0`. The firmware has routed them to the first CPU,
/// with vectors that are those of exceptions, so this must come before interrupts are enabled.
pub fn init_pics() {
    // SAFETY: those vectors are free.
    static PICS: Mutex<ChainedPics> = Mutex::new(unsafe { ChainedPics::new_contiguous(32) });
    // SAFETY: `interrupt` handles the one line that stays unmasked.
    unsafe {
        PICS.lock().initialize();
        PICS.lock().write_masks(!(1 << (SERIAL - 32)), !0);
    }
}

extern "C" fn kernel_trap(frame: &Registers) {
    let (vector, rip) = (frame.vector, frame.rip);
    assert!(vector >= 32, "exception {vector} at {rip:#x}");
    interrupt(vector, false);
}

fn interrupt(vector: u64, is_from_user: bool) {
    match vector {
        TIMER | RESCHEDULE => apic::end_of_interrupt(),
        // SAFETY: this is the first PIC's command for the end of an interrupt.
        SERIAL => unsafe { Port::<u8>::new(0x20).write(0x20) },
        _ => {}
    }
    crate::time::on_interrupt(is_from_user);
}

impl UserState {
    /// As a program starts.
    pub fn new(rip: u64, rsp: u64) -> Self {
        let mut state = Self {
            fpu: [0; _],
            registers: Registers::default(),
            fs_base: 0,
        };
        // The x87 control word and MXCSR, with every exception masked.
        (state.fpu[0], state.fpu[6]) = (0x37f, 0x1f80);
        (state.registers.rip, state.registers.rsp) = (rip, rsp);
        state
    }

    /// Runs the program until it traps. `may_enter` is asked last, with interrupts disabled.
    pub fn run(&mut self, may_enter: impl FnOnce() -> bool) -> Trap {
        // A program can choose all of these, and a bad one would fault in the kernel.
        let registers = &mut self.registers;
        if registers.rip >= USER_END || self.fs_base >= USER_END {
            return Trap::Exception(GENERAL_PROTECTION);
        }
        (registers.cs, registers.ss) = (USER_CS.into(), USER_SS.into());
        registers.rflags = registers.rflags & 0x24_0dd5 | 0x202;
        self.fpu[6] &= 0xffff;
        FsBase::write(VirtAddr::new(self.fs_base));

        interrupts::without_interrupts(|| {
            if !may_enter() {
                return Trap::Interrupt;
            }
            let cpu = cpu::current();
            cpu.is_in_user_mode.store(true, SeqCst);
            if cpu.needs_flush.swap(false, SeqCst) {
                tlb::flush_all();
            }
            // SAFETY: the state has been checked, and interrupts are disabled. The call keeps the registers
            // that a C function must. The frame that it returns lasts until the next interrupt.
            self.registers = unsafe { *enter_user(self) };
            cpu.is_in_user_mode.store(false, SeqCst);
            match self.registers.vector {
                SYSCALL => Trap::Syscall,
                PAGE_FAULT => Trap::PageFault {
                    address: Cr2::read_raw(),
                    error_code: self.registers.error_code,
                },
                vector @ ..32 => Trap::Exception(vector),
                vector => {
                    interrupt(vector, true);
                    Trap::Interrupt
                }
            }
        })
    }
}

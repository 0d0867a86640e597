//! From the PVH entry point, or from the start-up IPI, to the scheduler.

use core::arch::global_asm;
use core::ffi::CStr;
use core::slice;

use super::{apic, cpu, serial, trap};
use crate::memory::frame;

/// Physical memory is mapped here, up to `MAX_PHYSICAL`.
pub const DIRECT_MAP: u64 = 0xffff_8000_0000_0000;
pub const MAX_PHYSICAL: u64 = 8 << 30;
/// Where the other CPUs start, in real mode.
pub const TRAMPOLINE: u32 = 0x8000;
const STACK_BYTES: usize = 256 << 10;

global_asm!(
    r#"
.pushsection .note.pvh, "a", @note
    .balign 4
    .long 4, 8, 18                  # XEN_ELFNOTE_PHYS32_ENTRY
    .asciz "Xen"
    .quad pvh_start

.section .boot, "awx"
    .balign 4096
boot_pml4:                          # Both address 0 and the direct map lead to physical memory.
    .rept 2
    .quad boot_pdpt + 3
    .fill 255, 8, 0
    .endr
boot_pdpt:                          # 1 GiB pages
    .set page, 0
    .rept {gibibytes}
    .quad page << 30 | 0x83
    .set page, page + 1
    .endr
    .balign 4096
boot_gdt:                           # 64-bit code, 32-bit code, data
    .quad 0, 0x00af9a000000ffff, 0x00cf9a000000ffff, 0x00cf92000000ffff
next_cpu:
    .long 0

.code16
trampoline:
    lgdtl %cs:gdt_pointer - trampoline
    mov $1, %eax
    mov %eax, %cr0
    ljmpl $16, $2f
gdt_pointer:
    .word 31
    .long boot_gdt
trampoline_end:

.code32
.globl pvh_start
pvh_start:                          # %ebx has the address of a struct hvm_start_info.
    mov $trampoline, %esi
    mov ${trampoline}, %edi
    mov $trampoline_end - trampoline, %ecx
    cld
    rep movsb
    lgdt gdt_pointer
2:  mov $0x620, %eax                # PAE, OSFXSR, OSXMMEXCPT
    mov %eax, %cr4
    mov $boot_pml4, %eax
    mov %eax, %cr3
    mov $0xc0000080, %ecx           # EFER: SCE, LME, NXE
    mov $0x901, %eax
    xor %edx, %edx
    wrmsr
    mov $0x80010033, %eax           # PG, WP, NE, ET, MP, PE
    mov %eax, %cr0
    ljmp $8, $3f

.code64
3:  mov $1, %edi
    lock xadd %edi, next_cpu
    mov %ebx, %esi
    imul ${stack_bytes}, %rdi, %rax
    movabs $stacks + {stack_bytes}, %rsp
    add %rax, %rsp
    movabs ${start}, %rax
    call *%rax

.section .bss.stacks, "aw", @nobits
    .balign 16
stacks:
    .skip {stack_bytes} * {max_cpus}
.popsection
"#,
    gibibytes = const MAX_PHYSICAL >> 30,
    trampoline = const TRAMPOLINE,
    stack_bytes = const STACK_BYTES,
    max_cpus = const cpu::MAX,
    start = sym start,
    options(att_syntax)
);

unsafe extern "C" {
    static kernel_end: u8;
}

pub fn virtual_address<T>(physical: u64) -> *mut T {
    (DIRECT_MAP + physical) as *mut T
}

/// # Safety
/// The boot loader must have put that many `T` there, and they must not be overwritten while they are in use.
unsafe fn loaded<T>(physical: u64, count: u64) -> &'static [T] {
    // SAFETY: the caller's promise. The direct map has all physical memory.
    unsafe { slice::from_raw_parts(virtual_address(physical), count as usize) }
}

extern "C" fn start(number: usize, start_info: u64) -> ! {
    if number > 0 {
        cpu::init(number);
        crate::scheduler::run();
    }
    serial::init();
    // SAFETY: these are the structures of the PVH boot protocol, version 1, which are in the first megabyte.
    // The page allocator gets neither that nor the RAM disk.
    let (command_line, initrd, memory_map) = unsafe {
        let info = loaded::<u64>(start_info, 7);
        assert_eq!(info[1] >> 32, 1, "the one module is the RAM disk");
        let module = loaded::<u64>(info[2], 2);
        (
            CStr::from_ptr(virtual_address(info[3])),
            loaded::<u8>(module[0], module[1]),
            loaded::<[u64; 3]>(info[5], info[6] as u32 as u64),
        )
    };
    let parameter = |name: &str| {
        let words = command_line.to_str().unwrap_or("").split(' ');
        (words.filter_map(|word| word.strip_prefix(name)?.parse::<u64>().ok())).next()
    };

    let kernel = 0..&raw const kernel_end as u64 - DIRECT_MAP;
    let initrd_start = initrd.as_ptr() as u64 - DIRECT_MAP;
    let ram = memory_map.iter().filter(|[.., kind]| *kind as u32 == 1);
    frame::init(
        ram.map(|&[start, bytes, _]| start..start + bytes),
        [kernel, initrd_start..initrd_start + initrd.len() as u64],
    );
    apic::calibrate(parameter("boot_time=").unwrap_or(0));
    cpu::set_count(parameter("nr_cpus=").unwrap_or(1) as usize);
    trap::init_pics();
    cpu::init(0);
    apic::start_other_cpus();
    crate::start_init(initrd).expect("/init starts");
    crate::scheduler::run()
}

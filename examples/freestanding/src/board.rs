//! The "hardware", provided by Linux system calls, and the symbols that compiled Rust code expects
//! from libc.

use core::arch::{asm, global_asm};
use core::fmt::{self, Write};
use core::panic::PanicInfo;
use core::ptr::{NonNull, with_exposed_provenance_mut};

#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
compile_error!("this board is x86-64 Linux");

global_asm!(
    ".globl _start, memcpy, memmove, memset, memcmp, bcmp, rust_eh_personality, _Unwind_Resume",
    "_start: and rsp, -16; call {start}",
    "memcpy: mov rax, rdi; mov rcx, rdx; rep movsb; ret",
    "memmove: cmp rdi, rsi; jbe memcpy; mov rax, rdi; mov rcx, rdx",
    "    lea rdi, [rdi + rdx - 1]; lea rsi, [rsi + rdx - 1]; std; rep movsb; cld; ret",
    "memset: mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
    "memcmp: bcmp: xor eax, eax; mov rcx, rdx; repe cmpsb; seta al; sbb eax, 0; ret",
    // The precompiled `alloc` crate refers to these symbols. Nothing unwinds, so they are never
    // called.
    "rust_eh_personality: _Unwind_Resume: ud2",
    start = sym start,
);

extern "C" fn start() -> ! {
    crate::boot().expect("the kernel boots");
    power_off(0)
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    crate::println!("{info}");
    power_off(1)
}

/// # Safety
/// The arguments must be valid for the system call.
unsafe fn syscall(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller guarantees the arguments. The instruction clobbers only rax, rcx and r11.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f, out("rcx") _, out("r11") _);
    }
    result
}

fn power_off(status: usize) -> ! {
    loop {
        // SAFETY: `exit_group` takes no pointer.
        unsafe { syscall(231, [status, 0, 0, 0, 0, 0]) };
    }
}

pub struct Console;

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: `write` only reads the bytes of `text`.
        let written = unsafe {
            syscall(
                1,
                [1, text.as_ptr().expose_provenance(), text.len(), 0, 0, 0],
            )
        };
        if written == text.len() as isize {
            Ok(())
        } else {
            Err(fmt::Error)
        }
    }
}

#[macro_export]
macro_rules! println {
    ($($part:tt)*) => { _ = core::fmt::Write::write_fmt(&mut $crate::board::Console, format_args!("{}\n", format_args!($($part)*))) };
}

/// Hundredths of a second since 1970.
pub fn clock() -> u64 {
    let mut time = [0u64; 2];
    // SAFETY: `clock_gettime` writes one `timespec`, which is the size of `time`.
    unsafe { syscall(228, [0, time.as_mut_ptr().expose_provenance(), 0, 0, 0, 0]) };
    time[0] * 100 + time[1] / 10_000_000
}

pub fn entropy() -> u64 {
    let mut bits = 0u64;
    // SAFETY: `getrandom` writes at most the 8 bytes of `bits`.
    unsafe { syscall(318, [(&raw mut bits).expose_provenance(), 8, 0, 0, 0, 0]) };
    bits
}

/// Allocates zeroed pages. Both arguments must be multiples of the page size, and `alignment` a
/// power of two.
pub fn map_pages(bytes: usize, alignment: usize) -> Option<NonNull<u8>> {
    let length = bytes.checked_add(alignment)?;
    // SAFETY: `mmap` (with `PROT_READ | PROT_WRITE` and `MAP_PRIVATE | MAP_ANONYMOUS`) picks an
    // unused address. The two ranges that are then unmapped are the unused ends of that mapping.
    unsafe {
        let start = usize::try_from(syscall(9, [0, length, 3, 0x22, usize::MAX, 0])).ok()?;
        let aligned = start.next_multiple_of(alignment);
        unmap_pages(start, aligned - start);
        unmap_pages(aligned + bytes, start + alignment - aligned);
        NonNull::new(with_exposed_provenance_mut(aligned))
    }
}

/// # Safety
/// The pages must have come from `map_pages`, and must not be used again.
pub unsafe fn unmap_pages(start: usize, bytes: usize) {
    // SAFETY: the caller guarantees that nothing uses these pages, so `munmap` may remove them.
    unsafe { syscall(11, [start, bytes, 0, 0, 0, 0]) };
}

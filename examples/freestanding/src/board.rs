//! What a real kernel has from its hardware, and what the compiler expects of any program.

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
    // The precompiled `alloc` names these, and nothing unwinds.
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
/// As for that system call.
unsafe fn call(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: as the caller says.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f, out("rcx") _, out("r11") _);
    }
    result
}

fn power_off(status: usize) -> ! {
    loop {
        // SAFETY: `exit_group` takes no pointer.
        unsafe { call(231, [status, 0, 0, 0, 0, 0]) };
    }
}

pub struct Console;

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: `write` reads the text.
        let written = unsafe {
            call(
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
    // SAFETY: `clock_gettime` writes the two words.
    unsafe { call(228, [0, time.as_mut_ptr().expose_provenance(), 0, 0, 0, 0]) };
    time[0] * 100 + time[1] / 10_000_000
}

pub fn entropy() -> u64 {
    let mut bits = 0u64;
    // SAFETY: `getrandom` writes the word.
    unsafe { call(318, [(&raw mut bits).expose_provenance(), 8, 0, 0, 0, 0]) };
    bits
}

/// Both are multiples of a page, and the alignment is a power of two.
pub fn take_pages(bytes: usize, alignment: usize) -> Option<NonNull<u8>> {
    let length = bytes.checked_add(alignment)?;
    // SAFETY: `mmap` picks an unused address. What is trimmed is part of that mapping.
    unsafe {
        let start = usize::try_from(call(9, [0, length, 3, 0x22, usize::MAX, 0])).ok()?;
        let aligned = start.next_multiple_of(alignment);
        return_pages(start, aligned - start);
        return_pages(aligned + bytes, start + alignment - aligned);
        NonNull::new(with_exposed_provenance_mut(aligned))
    }
}

/// # Safety
/// They came from `take_pages`, and are not used again.
pub unsafe fn return_pages(start: usize, bytes: usize) {
    // SAFETY: as the caller says.
    unsafe { call(11, [start, bytes, 0, 0, 0, 0]) };
}

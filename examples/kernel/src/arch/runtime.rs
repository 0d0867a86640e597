//! What compiled Rust expects from libc and `std`.

use core::arch::global_asm;
use core::panic::PanicInfo;

// An emulator is slow at `rep movsb`, so these move 32 bytes at a time.
global_asm!(
    ".globl memcpy, memmove, memset, memcmp, bcmp, strlen, rust_eh_personality, _Unwind_Resume",
    "memmove: mov rax, rdi; sub rax, rsi; cmp rax, rdx; jae memcpy; mov rax, rdi",
    "2:  cmp rdx, 8; jb 3f; sub rdx, 8; mov rcx, [rsi + rdx]; mov [rdi + rdx], rcx; jmp 2b",
    "3:  sub rdx, 1; jb 9f; mov cl, [rsi + rdx]; mov [rdi + rdx], cl; jmp 3b",
    "memcpy: mov rax, rdi",
    "2:  cmp rdx, 32; jb 3f",
    "    .irp at, 0, 8, 16, 24; mov rcx, [rsi + \\at]; mov [rdi + \\at], rcx; .endr",
    "    add rsi, 32; add rdi, 32; sub rdx, 32; jmp 2b",
    "3:  cmp rdx, 8; jb 4f; movsq; sub rdx, 8; jmp 3b",
    "4:  mov rcx, rdx; rep movsb; ret",
    "memset: mov r8, rdi; movzx eax, sil; movabs rcx, 0x0101010101010101; imul rax, rcx",
    "2:  cmp rdx, 32; jb 3f",
    "    .irp at, 0, 8, 16, 24; mov [rdi + \\at], rax; .endr",
    "    add rdi, 32; sub rdx, 32; jmp 2b",
    "3:  mov rcx, rdx; rep stosb; mov rax, r8",
    "9:  ret",
    "memcmp: bcmp: xor eax, eax; mov rcx, rdx; repe cmpsb; seta al; sbb eax, 0; ret",
    "strlen: mov rax, -1",
    "2:  inc rax; cmp byte ptr [rdi + rax], 0; jne 2b; ret",
    // The precompiled `alloc` refers to these. Nothing unwinds, so they are never called.
    "rust_eh_personality: _Unwind_Resume: ud2",
);

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    crate::log!("{info}");
    super::power_off()
}

/* The boot code runs at its physical address, and the rest in the direct map (see src/arch/boot.rs). */
DIRECT_MAP = 0xffff800000000000;
ENTRY(pvh_start)

SECTIONS {
    . = 1M;
    .note.pvh : { KEEP(*(.note.pvh)) }
    .boot : ALIGN(4K) { KEEP(*(.boot)) }

    . = ALIGN(4K) + DIRECT_MAP;
    .text : AT(ADDR(.text) - DIRECT_MAP) { *(.text .text.*) }
    .rodata : { *(.rodata .rodata.*) }
    .data : { *(.data .data.* .got) }
    .bss : { *(.bss .bss.*) }
    kernel_end = .;

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table* .note.gnu.*) }
}

/* BASE is replaced with the address at which the machine lets a kernel start. */
ENTRY(_start)
PHDRS { text PT_LOAD FLAGS(5); data PT_LOAD FLAGS(6); }
/* Arm's unwind tables refer to these, though nothing here throws. */
__aeabi_unwind_cpp_pr0 = 0;
__aeabi_unwind_cpp_pr1 = 0;
SECTIONS {
    . = BASE;
    .text : { KEEP(*(.text.boot)) *(.text .text.*) } :text
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) } :text
    .ARM.extab : { *(.ARM.extab*) } :text
    .ARM.exidx : { *(.ARM.exidx*) } :text
    .eh_frame_hdr : { *(.eh_frame_hdr) } :text
    .eh_frame : { KEEP(*(.eh_frame)) } :text
    . = ALIGN(64K);
    .data : { *(.data .data.* .sdata .sdata.* .got) } :data
    .bss : { *(.sbss .sbss.* .bss .bss.* COMMON) } :data
}

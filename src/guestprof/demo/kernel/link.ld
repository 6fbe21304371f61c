ENTRY(_start)

PHDRS {
    text PT_LOAD FLAGS(5);
    data PT_LOAD FLAGS(6);
    boot PT_NOTE;
}

SECTIONS {
    . = 1M;
    .text : { *(.text .text.*) } :text
    .note.pvh : { KEEP(*(.note.pvh)) } :text :boot
    .note.gnu.build-id : { *(.note.gnu.build-id) } :text
    .rodata : { *(.rodata .rodata.*) } :text
    .eh_frame_hdr : { *(.eh_frame_hdr) } :text
    .eh_frame : { KEEP(*(.eh_frame)) } :text

    /* Data gets pages of its own: QEMU checks every write to a page that holds code. */
    . = ALIGN(4K);
    .data : { *(.data .data.* .got .got.*) } :data
    .bss : { *(.bss .bss.* COMMON) } :data

    /DISCARD/ : { *(.note.gnu.property .comment) }
}

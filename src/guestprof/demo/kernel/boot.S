/* From QEMU's PVH entry (32-bit, paging off) to kernel_main in 64-bit mode. */

        /* This note lets `-kernel` load a 64-bit ELF file as it is. */
        .section .note.pvh, "a", @note
        .balign 4
        .long 4, 8, 18                  /* name size, value size, PHYS32_ENTRY */
        .asciz "Xen"
        .quad _start

        .text
        .code32
        .globl _start
_start:
        /* Map the first GiB onto itself, in 2 MiB pages. */
        movl $level3_table + 3, level4_table
        movl $level2_table + 3, level3_table
        mov $level2_table, %edi
        mov $0x83, %eax
1:      mov %eax, (%edi)
        add $0x200000, %eax
        add $8, %edi
        cmp $level2_table + 4096, %edi
        jne 1b

        mov $level4_table, %eax
        mov %eax, %cr3
        mov $0x20, %eax                 /* PAE */
        mov %eax, %cr4
        mov $0xc0000080, %ecx           /* EFER */
        rdmsr
        or $0x100, %eax                 /* long mode */
        wrmsr
        mov %cr0, %eax
        or $0x80000000, %eax            /* paging */
        mov %eax, %cr0
        lgdt gdt_pointer
        ljmp $8, $2f

        .code64
2:      mov $16, %eax
        mov %eax, %ds
        mov %eax, %es
        mov %eax, %ss
        mov $stack_top, %esp
        xor %ebp, %ebp
        mov %ebx, %ebx
        mov 24(%rbx), %rdi              /* the command line, from the PVH start info */
        call kernel_main
3:      hlt
        jmp 3b

        .data
        .balign 8
gdt:    .quad 0, 0x00af9a000000ffff, 0x00cf92000000ffff
gdt_pointer:
        .word gdt_pointer - gdt - 1
        .quad gdt

        .bss
        .balign 4096
        .globl level4_table, level3_table, level2_table
level4_table: .skip 4096
level3_table: .skip 4096
level2_table: .skip 4096
        .skip 256 * 1024
stack_top:

        .section .note.GNU-stack, "", @progbits

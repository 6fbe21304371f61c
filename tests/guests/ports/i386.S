/* Multiboot. LEVELS is 0, 2 or 3 (PAE). With paging, the stack is used through a high alias. */
        .section .text.boot, "ax"
        .long 0x1badb002, 0, -0x1badb002
        .globl _start
_start:
        lgdt gdt_pointer
        mov $stack_top, %esp
        mov $trap_stub, %eax
        mov %ax, idt
        shr $16, %eax
        mov %ax, idt + 6
        lidt idt_pointer
#if LEVELS
        mov $table, %edi
        mov $3, %eax
1:      mov %eax, (%edi)
        add $4096, %eax
        add $(4 * (LEVELS - 1)), %edi
        cmp $table + 4096, %edi
        jne 1b
        movl $table + 3, directory
#if LEVELS == 2
        movl $table + 3, directory + 4 * 768
        mov $directory, %eax
#else
        movl $directory + 1, pointers
        movl $directory + 1, pointers + 24
        mov $0x20, %eax
        mov %eax, %cr4
        mov $pointers, %eax
#endif
        mov %eax, %cr3
        mov %cr0, %eax
        or $0x80000000, %eax
        mov %eax, %cr0
        add $0xc0000000, %esp
#endif
        xor %ebp, %ebp
        sub $16, %esp
        call kernel_main

trap_stub:
        pusha
        call serve_trap
        popa
        iret

        .weak serve_trap
serve_trap:
        ret

        .data
gdt:    .quad 0, 0x00cf9a000000ffff, 0x00cf92000000ffff
gdt_pointer: .word 23
        .long gdt
idt:    .word 0, 8, 0x8e00, 0
idt_pointer: .word 7
        .long idt

        .bss
        .balign 4096
pointers: .skip 4096
directory: .skip 4096
table:  .skip 4096
        .skip 65536
stack_top:

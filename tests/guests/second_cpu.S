/* Starting a second x86-64 vCPU, and switching between two threads. */
        .set PAGE, 0x8000

        .text
        .code16
wake:   lgdtl %cs:pointer - wake
        mov $0x20, %eax
        mov %eax, %cr4
        mov $level4_table, %eax
        mov %eax, %cr3
        mov $0xc0000080, %ecx
        mov $0x100, %eax
        xor %edx, %edx
        wrmsr
        mov $0x80000011, %eax
        mov %eax, %cr0
        ljmpl $8, $awake
pointer:
        .word 15
        .long segments
wake_end:

        .code64
awake:  mov $0x70000, %esp
        call *work
1:      hlt
        jmp 1b

        .globl start_second_cpu
start_second_cpu:
        mov %rdi, work
        mov $wake, %esi
        mov $PAGE, %edi
        mov $wake_end - wake, %ecx
        rep movsb
        movl $0xfee00083, level2_table + 8 * 511        /* The APIC. */
        mov %cr3, %rax
        mov %rax, %cr3
        mov $511 << 21, %edx
        movl $0xc4500, 0x300(%rdx)      /* INIT, then start, to all others. */
        movl $0xc4600 + PAGE / 4096, 0x300(%rdx)
        ret

/* void switch_stacks(void **ours, void *theirs) */
        .globl switch_stacks
switch_stacks:
        .irp r, rbx, rbp, r12, r13, r14, r15
        push %\r
        .endr
        mov %rsp, (%rdi)
        mov %rsi, %rsp
        .irp r, r15, r14, r13, r12, rbp, rbx
        pop %\r
        .endr
        ret

        .data
        .balign 8
segments:
        .quad 0, 0x00af9a000000ffff
work:   .quad 0

        .section .note.GNU-stack, "", @progbits

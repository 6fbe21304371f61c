/* The assembly half of cases.c. Only described_stub has an unwind table. */

        .macro function name
        .globl \name
        .type \name, @function
\name:
        .endm

        .macro save
        .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
        push %\register
        .endr
        .endm

        .macro restore
        .irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
        pop %\register
        .endr
        .endm

        .text
        .globl bare_stub
bare_stub:
        push $0                         /* an error code and a vector, as most kernels push */
        push $32
        jmp common_stub
        int3
common_stub:
        save
        call serve_timer
        restore
        add $16, %rsp
        iretq

        function described_stub
        .cfi_startproc
        .cfi_signal_frame
        .cfi_def_cfa %rsp, 0
        .cfi_offset %rip, 0
        .cfi_offset %rsp, 24
        .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
        push %\register
        .cfi_adjust_cfa_offset 8
        .endr
        call serve_timer
        .irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
        pop %\register
        .cfi_adjust_cfa_offset -8
        .endr
        iretq
        .cfi_endproc
        .size described_stub, . - described_stub

        /* It keeps the old stack pointer where no unwinder could know to look. */
        function switching_stub
        save
        mov %rsp, old_stack
        mov spare_stack_top, %rsp
        call serve_timer
        mov old_stack, %rsp
        restore
        iretq
        .size switching_stub, . - switching_stub

        .globl label_without_size
label_without_size:
        push %rbx
        mov $100000, %ebx
.Lnot_a_name:
        dec %ebx
        jnz .Lnot_a_name
        pop %rbx
        ret

        /* Its caller's frame pointer is %rdi, or with zero, its own. */
        function spin_with_frame
        push %rbp
        mov %rsp, %rbp
        call spin_with_bad_frame
        leave
        ret
        .size spin_with_frame, . - spin_with_frame

        function spin_with_bad_frame
        push %rbp
        mov %rsp, %rbp
        test %rdi, %rdi
        cmovz %rbp, %rdi
        mov %rbp, %rax
        mov %rdi, (%rax)
1:      jmp 1b
        .size spin_with_bad_frame, . - spin_with_bad_frame

        function spin_on_stack
        mov %rdi, %rsp
1:      jmp 1b
        .size spin_on_stack, . - spin_on_stack

        function start_thread
        mov %rsi, %rsp
        push $0
        jmp *%rdi
        .size start_thread, . - start_thread

        function enter_user
        push $27
        push %rsi
        push $2
        push $35
        push %rdi
        iretq
        .size enter_user, . - enter_user

        .balign 4096
        function trampoline_page
        mov $20000, %ecx
        movabs $0x0123456789abcdef, %rax
1:      imul $77, %rax, %rdx
        xor %rdx, %rax
        dec %ecx
        jnz 1b
        ret
        .size trampoline_page, . - trampoline_page
        .balign 4096

        .bss
old_stack: .skip 8

        .section .note.GNU-stack, "", @progbits

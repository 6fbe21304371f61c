/* A riscv64 kernel that QEMU's own OpenSBI starts. */
        .section .text.boot, "ax"
        .globl _start
_start:
        la sp, stack_top
        li fp, 0
        call kernel_main

        .bss
        .balign 16
        .skip 65536
stack_top:

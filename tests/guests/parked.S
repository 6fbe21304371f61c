/* A Raspberry Pi kernel as tutorials have it: the MMU stays off, and three cores wait in a loop. */
        .section .text.boot, "ax"
        .globl _start
_start: mrs x1, mpidr_el1
        tst x1, 3
        b.eq 2f
1:      wfe
        b 1b
2:      ldr x1, =0x70000
        mov sp, x1
        bl kernel_main

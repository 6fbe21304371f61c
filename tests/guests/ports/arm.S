/*
 * TABLES is 0 (no MMU), 1 (short descriptors) or 2 (long ones).
 * With the MMU on, the stack is used through an alias that the second table register maps.
 */
        .syntax unified
        .section .text.boot, "ax"
        .arm
        .globl _start
        .type _start, %function
_start:
        ldr sp, =stack_top
#if TABLES
        ldr r0, =table
#if TABLES == 1
        ldr r1, =0x09000c02
        str r1, [r0, 4 * 0x090]
        ldr r1, =0x40200c02
        add r2, r0, 0x1000
        str r1, [r2, 4 * 2]
        add r2, r0, 0x3000
        str r1, [r2, 4 * 2]
        mov r1, 1
        mcr p15, 0, r1, c3, c0, 0       /* Domain 0 is checked. */
        mcr p15, 0, r1, c2, c0, 2       /* Half the addresses for each register. */
        mcr p15, 0, r0, c2, c0, 0
        mcr p15, 0, r0, c2, c0, 1
#else
        ldr r1, =0x401
        str r1, [r0]
        ldr r1, =0x40000401
        str r1, [r0, 8]
        mov r1, 0
        mcrr p15, 0, r0, r1, c2
        mcrr p15, 1, r0, r1, c2
        ldr r1, =0x80010001
        mcr p15, 0, r1, c2, c0, 2
#endif
        ldr r1, =16000000               /* Wait, so that a recorder first sees the MMU off. */
1:      mrrc p15, 1, r2, r3, c14
        cmp r2, r1
        blo 1b
        mrc p15, 0, r0, c1, c0, 0
        orr r0, r0, 1
        mcr p15, 0, r0, c1, c0, 0
        isb
        add sp, sp, 0x80000000
#endif
#if USER
        cps 0x10
        ldr sp, =stack_top
#endif
        bl kernel_main
        .size _start, . - _start
        .ltorg

        .bss
        .balign 16384
table:  .skip 16384
        .skip 65536
stack_top:

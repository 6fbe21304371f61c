/* PAGE_BITS is 0 (no MMU), 12 or 16. With the MMU on, the stack is used through the upper half. */
        .section .text.boot, "ax"
        .globl _start
_start:
        mov x0, 3 << 20
        msr cpacr_el1, x0
        adr x0, vectors
        msr vbar_el1, x0
        ldr x3, =stack_top
#if PAGE_BITS
        ldr x0, =table
#if PAGE_BITS == 12                     /* 39 bits, from 1 GiB blocks */
        ldr x1, =0x405
        ldr x2, =0x40000401
        stp x1, x2, [x0]
        ldr x1, =(25 | 25 << 16 | 2 << 30)
        orr x3, x3, 0xffffff8000000000
#else                                   /* 42 bits, from 512 MiB blocks */
        ldr x1, =0x405
        ldr x2, =0x40000401
        str x1, [x0]
        str x2, [x0, 16]
        ldr x1, =(22 | 1 << 14 | 22 << 16 | 3 << 30)
        orr x3, x3, 0xfffffc0000000000
#endif
        msr ttbr0_el1, x0
        msr ttbr1_el1, x0
        msr tcr_el1, x1
        mov x0, 0xff                    /* Attribute 0 is memory, and 1 is a device. */
        msr mair_el1, x0
        mrs x2, cntfrq_el0              /* Wait, so that a recorder first sees the MMU off. */
1:      mrs x1, cntvct_el0
        cmp x1, x2, lsr 2
        b.lo 1b
        mrs x0, sctlr_el1
        orr x0, x0, 1
#ifdef __ARM_FEATURE_PAC_DEFAULT
        msr s3_0_c2_c1_0, x3            /* A key, and signing with it switched on. */
        orr x0, x0, 1 << 31
#endif
        msr sctlr_el1, x0
        isb
#endif
        mov sp, x3
#if USER
        msr sp_el0, x3
        msr spsr_el1, xzr
        adr x0, 2f
        msr elr_el1, x0
        eret
#endif
2:      mov x29, 0
        bl kernel_main
        .ltorg

        .balign 2048
vectors:
        .skip 0x200
trap_stub:
        sub sp, sp, 48
        stp x0, x1, [sp]
        mrs x0, elr_el1
        mrs x1, spsr_el1
        stp x0, x1, [sp, 16]
        str x30, [sp, 32]
        bl serve_trap
        ldr x30, [sp, 32]
        ldp x0, x1, [sp, 16]
        msr elr_el1, x0
        msr spsr_el1, x1
        ldp x0, x1, [sp], 48
        eret

        .weak serve_trap
serve_trap:
        ret

        .bss
        .balign 65536
table:  .skip 65536
        .skip 65536
stack_top:

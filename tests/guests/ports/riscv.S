/*
 * From machine mode to a kernel in supervisor mode, with no firmware. MODE is that of satp.
 * With paging, the stack is used through a high alias. Traps go to machine mode, and so need paging off.
 */
#if __riscv_xlen == 64
#define STORE sd
#define LOAD ld
#define MODE_AT 60
#else
#define STORE sw
#define LOAD lw
#define MODE_AT 31
#endif
        .section .text.boot, "ax"
        .globl _start
_start:
        csrr t0, mhartid
        beqz t0, 2f
1:      wfi
        j 1b
2:      li t0, -1
        csrw pmpaddr0, t0
#ifndef NO_COUNTERS
        csrw mcounteren, t0
#endif
        li t0, 0x1f
        csrw pmpcfg0, t0
#ifndef NO_WAIT
        li t1, 2500000                  /* Wait, so that a recorder first sees machine mode. */
3:      rdtime t0
        bltu t0, t1, 3b
#endif
        la sp, stack_top
        la a0, table
#if MODE == 1                           /* Three 4 MiB pages: the device, the kernel, its alias. */
        li t0, 0x040000cf
        sw t0, 256(a0)
        li t0, 0x200000cf
        addi t1, a0, 2044
        sw t0, 4(t1)
        sw t0, 1028(t1)
        li t0, 0x40000000
        add sp, sp, t0
#elif MODE                              /* The same in 1 GiB pages, beneath any further levels. */
        li t0, 0xcf
        sd t0, 0(a0)
        li t0, 0x200000cf
        sd t0, 16(a0)
        sd t0, 64(a0)
        li t0, 6 << 30
        add sp, sp, t0
        .rept MODE - 8
        srli t0, a0, 2
        ori t0, t0, 1
        li t1, 4096
        add a0, a0, t1
        sd t0, 0(a0)
        .endr
#endif
#if MODE
        srli a0, a0, 12
        li t0, MODE
        slli t0, t0, MODE_AT
        or a0, a0, t0
        csrw satp, a0
#endif
        la t0, trap_stub
        csrw mtvec, t0
        li t0, (1 - USER) << 11 | 1 << 13
        csrw mstatus, t0
        la t0, 4f
        csrw mepc, t0
        mret
4:      li fp, 0
        call kernel_main

        .balign 4
trap_stub:
        addi sp, sp, -32
        STORE ra, 0(sp)
        STORE t0, 8(sp)
        csrr t0, mepc
        addi t0, t0, 4
        STORE t0, 16(sp)
        call serve_trap
        LOAD t0, 16(sp)
        csrw mepc, t0
        LOAD t0, 8(sp)
        LOAD ra, 0(sp)
        addi sp, sp, 32
        mret

        .weak serve_trap
serve_trap:
        ret

        .bss
        .balign 4096
table:  .skip 3 * 4096
        .skip 65536
stack_top:

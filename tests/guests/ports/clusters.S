/*
 * For machines with several clusters of CPUs. Each vCPU ends up in a function that tells which it
 * is: the first works, on RISC-V the second sleeps, and any others work elsewhere.
 */
#define FUNCTION(name) .globl name; .type name, %function; name:
#define END(name) .size name, . - name

        .section .text.boot, "ax"
#if defined(__riscv)
FUNCTION(_start)
        csrr a0, mhartid
        beqz a0, first_works
        li a1, 1
        beq a0, a1, second_sleeps
        j others_work
END(_start)
#define WORK addi a1, a1, 1
#define JUMP j
#elif defined(__aarch64__)
FUNCTION(_start)
        b first_works                   /* The others are powered off. */
END(_start)
#define WORK add x1, x1, #1
#define JUMP b
#else
        /* On mps2-an521 the second CPU waits until the first lets it start from this table too. */
        .syntax unified
        .thumb
vectors:
        .word 0x38010000, _start
FUNCTION(_start)
        ldr r0, =0x5001f000             /* CPU_IDENTITY */
        ldr r0, [r0]
        cbnz r0, 1f
        ldr r1, =0x50021118             /* CPUWAIT */
        str r0, [r1]
        b first_works
1:      b others_work
        .ltorg
END(_start)
#define WORK adds r1, r1, #1
#define JUMP b
#endif

FUNCTION(first_works)
1:      WORK
        JUMP 1b
END(first_works)

FUNCTION(second_sleeps)
1:      wfi
        JUMP 1b
END(second_sleeps)

FUNCTION(others_work)
1:      WORK
        JUMP 1b
END(others_work)

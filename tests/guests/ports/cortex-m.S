/* The CPU itself saves registers for a handler, so serve_trap needs no stub. */
        .syntax unified
        .thumb
        .section .text.boot, "ax"
        .word stack_top, _start
        .skip 9 * 4
        .word serve_trap

        .text
        .globl _start
        .type _start, %function
_start:
        ldr r0, =0x40004008             /* Switch on the serial port and a timer. */
        movs r1, 1
        str r1, [r0]
        ldr r0, =0x40000000
        mvn r2, 0
        str r2, [r0, 8]
        str r1, [r0]
        bl kernel_main
        .size _start, . - _start
        .ltorg

        .section .text.default, "ax"
        .weak serve_trap
        .type serve_trap, %function
serve_trap:
        bx lr

        .bss
        .balign 8
        .skip 65536
stack_top:

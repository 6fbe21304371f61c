/* A function that is all inline assembly. Its unwind table says that the link register has the
 * return address throughout, though it saves that register and makes a call. */
#include "machine.h"

static volatile unsigned sink, is_done;

/* Its constant looks like instructions that run on into the next function. */
NOINLINE __attribute__((naked, used)) void ends_in_data(void)
{
    __asm__("ldr r0, 1f; bx lr; .balign 4; 1: .word 0x20000208");
}

NOINLINE __attribute__((naked)) void all_assembly(void)
{
    __asm__("push {r3, lr}; bl ends_in_data; nop; pop {r3, lr}; bx lr");
}

void (*volatile chosen)(void) = all_assembly;

void kernel_main(void)
{
    console_write("naked: running\n");
    while (!is_done) /* If it could not return, it would not keep its return address. */
        chosen(), sink++;
}

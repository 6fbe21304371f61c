/* A leaf that spends its time in a trap handler. Each port's stub calls serve_trap.
 * The stubs save few registers, so the leaf keeps nothing in them. */
#include "machine.h"

static volatile uintptr_t sink;

NOINLINE void spin(void)
{
    for (int i = 0; i < 20000; i++)
        sink += i;
}

void serve_trap(void)
{
    spin();
    sink++;
}

NOINLINE void trapping_leaf(void)
{
    take_trap();
    __asm__ volatile("nop");
}

void kernel_main(const char *command_line)
{
    (void)command_line;
    silence_interrupts();
    console_write("traps: running\n");
#ifdef INDIRECTLY /* The leaf's return address then fits any function, and so the stub too. */
    static void (*volatile leaf)(void) = trapping_leaf;
    for (;;)
        leaf();
#else
    for (;;)
        trapping_leaf();
#endif
}

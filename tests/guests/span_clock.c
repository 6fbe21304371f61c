/* Ten spans on RISC-V that take their own time from the CLINT, and a count of the traps that they cause. */
#include "machine.h"

#define GUESTPROF_ENABLED 1
#define GUESTPROF_IMPLEMENTATION
#include "guestprof.h"

#define MTIME (*(volatile uint64_t *)0x200bff8)

volatile uint64_t traps, spent, waited_ticks;

void serve_trap(void) { traps++; }

NOINLINE void work(void)
{
    GUESTPROF_FUNCTION();
    uint64_t began = MTIME;
    while (MTIME - began < 1000)
        waited_ticks++;
}

void kernel_main(void)
{
    uint64_t began = MTIME;
    for (int round = 0; round < 10; round++)
        work();
    spent = MTIME - began;
    console_write("spans: done\n");
    for (;;)
        __asm__ volatile("wfi");
}

/* Times empty spans against the two clock reads that each needs, in alternating windows. */
#include "machine.h"

#define GUESTPROF_ENABLED 1
#define GUESTPROF_IMPLEMENTATION
#include "guestprof.h"

#define WINDOWS 41
#define CALLS 20000

volatile uint64_t ticks[WINDOWS][2], sink;

NOINLINE void with_span(void) { GUESTPROF_FUNCTION(); }

NOINLINE void with_clocks(void)
{
    guestprof_clock();
    guestprof_clock();
}

void kernel_main(void)
{
    console_write("span cost: running\n");
    for (int window = 0; window < 2 * WINDOWS; window++) {
        uint64_t start = clock_ticks();
        for (int i = 0; i < CALLS; i++)
            window % 2 ? with_span() : with_clocks();
        ticks[window / 2][window % 2] = clock_ticks() - start;
    }
    console_write("span cost: done\n");
    for (;;)
        sink++;
}

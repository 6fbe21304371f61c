/*
 * The first vCPU keeps calling for others, until one has been plugged in and has come to work.
 * With the option `alone`, it calls for none.
 */
#include "platform.h"

void start_second_cpu(void (*work)(void));

static volatile uint64_t work_done;

static NOINLINE void latecomer_works(void)
{
    for (;;)
        work_done++;
}

void kernel_main(const char *line)
{
    console_write("running\n");
    while (!work_done && !has_option(line, "alone")) {
        start_second_cpu(latecomer_works);
        for (uint64_t start = clock_ticks(); !work_done && clock_ticks() - start < 200000000;) {
        }
    }
    for (;;)
        __asm__ volatile("hlt");
}

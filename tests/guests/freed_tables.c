/* For the i386 port. Moves from one page directory to the next, and fills each old one with a
 * pattern that still looks like valid entries, as some kernels do with freed pages. */
#include "machine.h"

enum { SPACES = 64, ENTRIES = 1024 };
static uint32_t directories[SPACES][ENTRIES] __attribute__((aligned(4096)));
static volatile uint32_t sink;

/* Each is in a page of its own, so that each has to be read from the guest by itself. */
#define STEP(n)                                                      \
    NOINLINE __attribute__((aligned(4096))) void step##n(void)       \
    {                                                                \
        for (int i = 0; i < 3000; i++)                               \
            sink = sink * (2 * n + 3) + n;                           \
    }
STEP(0) STEP(1) STEP(2) STEP(3) STEP(4) STEP(5) STEP(6) STEP(7)

NOINLINE void fill(volatile uint32_t *page, const uint32_t *from)
{
    for (int i = 0; i < ENTRIES; i++)
        page[i] = from ? from[i] : 0x01010101;
}

void kernel_main(void)
{
    uint32_t *first;
    __asm__ volatile("mov %%cr3, %0" : "=r"(first));
    console_write("freed: running\n");
    for (unsigned turn = 1; turn; turn++) {
        fill(directories[turn % SPACES], first);
        __asm__ volatile("mov %0, %%cr3" : : "r"(directories[turn % SPACES]) : "memory");
        fill(directories[(turn - 1) % SPACES], 0);
        step0(), step1(), step2(), step3(), step4(), step5(), step6(), step7();
    }
}

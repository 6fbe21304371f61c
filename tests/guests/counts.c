/* Counts a known number of events, and then leaves all but `spins` alone. */
#include "machine.h"

#define EVENTS 123457

volatile uint64_t hits, spins;
volatile uint32_t by_remainder[7];
volatile int32_t balance;
volatile int8_t narrow;
volatile uint16_t grid[2][3];
volatile uint8_t four_bytes[4] = {1, 2, 3, 4};
volatile uint64_t huge = 0xfedcba9876543210;
volatile float ratio;
typedef struct { volatile int counter; } atomic;
atomic users;
volatile struct { char name[3]; uint64_t faults; int16_t depth; unsigned flag : 1; } cpus[3];
static volatile uint32_t private_hits;

NOINLINE void event(uint32_t number)
{
    static volatile uint32_t calls;
    calls++, hits++, private_hits += 2, balance--;
    by_remainder[number % 7]++;
    cpus[number % 3].faults++;
}

void kernel_main(void)
{
#if !USER
    console_write("counts: running\n");
#endif
    for (uint32_t number = 0; number < EVENTS; number++)
        event(number);
    (void)huge, (void)four_bytes[0], (void)*(volatile char *)&ratio; /* Or the linker would drop them. */
    narrow = -5, grid[1][2] = 65535, users.counter = -3, cpus[2].depth = -7;
    cpus[0].name[2] = 5, cpus[2].name[0] = 70, cpus[2].name[1] = 9;
#if !USER
    console_write("counts: done\n");
#endif
    for (;;)
        spins++;
}

#ifdef FAR
__asm__(".globl far; .set far, hits + 0x50000000; .type far, @object; .size far, 8");
#endif

/*
 * Nested spans of known length, with spans in a trap handler, and threads that take turns.
 * On x86-64 with `smp`, a second vCPU runs them too, and the first has a timer.
 * Lengths are in the guest's own ticks, and what they really came to is added up in `spent`.
 */
#include "machine.h"

#ifndef ROUNDS
#define ROUNDS 400
#endif
#define GUESTPROF_ENABLED 1
#define GUESTPROF_IMPLEMENTATION
#ifdef __x86_64__
#define GUESTPROF_CPUS 2
#define GUESTPROF_CPU() this_cpu()
#define UNIT 250000
#ifndef NO_THREAD_HOOK
#define GUESTPROF_THREAD() current
#endif
static volatile unsigned current;
/* The second vCPU's stack is low in memory, below the kernel. */
static inline unsigned this_cpu(void) { return (uintptr_t)__builtin_frame_address(0) < 0x100000; }
#else
#ifdef __riscv
#define UNIT 1000
#else
#define UNIT 10000
#endif
static inline unsigned this_cpu(void) { return 0; }
#endif
#include "guestprof.h"

volatile uint64_t spent[2], traps, finished;
/* How long one wait took on x86-64, in the guest's ticks and in those of the ACPI timer. */
volatile uint64_t waited_ticks, waited_acpi_ticks;

static void wait(uint64_t ticks)
{
    for (uint64_t start = clock_ticks(); clock_ticks() - start < ticks;) {
    }
}

void serve_trap(void)
{
    GUESTPROF_FUNCTION();
    traps++;
}

#ifndef __x86_64__
/* The ports' stubs save few registers, so nothing is kept in them here. */
NOINLINE void trap(void)
{
    take_trap();
    __asm__ volatile("nop");
}
#endif

NOINLINE void read_block(void)
{
    GUESTPROF_FUNCTION();
    wait(3 * UNIT);
}

NOINLINE void serve(void)
{
    uint64_t start = clock_ticks();
    {
        GUESTPROF_FUNCTION();
        read_block();
        GUESTPROF_BLOCK("copy out");
        wait(UNIT);
#ifndef __x86_64__
        trap();
#endif
    }
    spent[this_cpu()] += clock_ticks() - start;
}

NOINLINE void quick(void) { GUESTPROF_FUNCTION(); }

static void work(void)
{
    for (int i = 0; i < ROUNDS; i++)
        serve();
#ifdef QUICK_CALLS
    for (int i = 0; i < QUICK_CALLS; i++)
        quick();
#endif
    __atomic_fetch_add(&finished, 1, __ATOMIC_SEQ_CST);
}

#ifdef __x86_64__
#include "pc.h"

__attribute__((interrupt)) void on_timer(void *frame)
{
    (void)frame;
    serve_trap();
}

void start_second_cpu(void (*work)(void)), switch_stacks(void **ours, void *theirs);

static void *stacks[3];

static void yield(void)
{
    current = 3 - current;
    switch_stacks(&stacks[3 - current], stacks[current]);
}

static void second_thread(void)
{
    for (;;) {
        GUESTPROF_BLOCK("second");
        read_block();
        yield();
    }
}

/* Each thread's span ends while the other's is open. */
static void take_turns(void)
{
    spare_stack[1007] = (uint64_t)second_thread;
    current = 1, stacks[2] = &spare_stack[1001];
    for (int i = 0; i < ROUNDS; i++) {
        GUESTPROF_BLOCK("first");
        yield();
    }
}

enum { ACPI_TIMER = 0x608 }; /* Where QEMU's firmware puts it. It has 24 bits. */

/* Reads both clocks at one moment, which no wait for a host core has split. */
static uint32_t read_clocks(uint64_t *ticks)
{
    uint32_t acpi_ticks;
    do {
        *ticks = clock_ticks();
        __asm__ volatile("inl %w1, %0" : "=a"(acpi_ticks) : "d"(ACPI_TIMER));
    } while (clock_ticks() - *ticks > UNIT);
    return acpi_ticks;
}

static void compare_clocks(void)
{
    uint64_t start, end;
    uint32_t acpi_start = read_clocks(&start);
    wait(200 * UNIT);
    waited_acpi_ticks = (read_clocks(&end) - acpi_start) & 0xffffff;
    waited_ticks = end - start;
}

void kernel_main(const char *line)
{
    unsigned cpus = 1 + has_option(line, "smp");
    load_descriptors();
    console_write("spans: running\n");
    if (has_option(line, "threads")) {
        take_turns();
    } else {
        if (has_option(line, "clocks"))
            compare_clocks();
        start_timer(on_timer, 0, 500);
        if (cpus > 1)
            start_second_cpu(work);
        do
            work();
        while (has_option(line, "endless"));
        while (finished < cpus || traps <= 20) {
        }
        __asm__ volatile("cli");
    }
    console_write("spans: done\n");
}
#else
void kernel_main(void)
{
    console_write("spans: running\n");
    work();
    console_write("spans: done\n");
    for (;;)
        finished = 1;
}
#endif

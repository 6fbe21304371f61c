/*
 * A guest that times itself, and whose slow functions each work on a device and leave within one
 * translated block. A sampler that waits for the end of the block gives all their time to others.
 * slow_returns.py has its call graph.
 */
#include "machine.h"

/* In the first of these, the same loop calls a function that does nothing. That shows how much of
 * each other's time is the loop's own, but only to within a third, since the host's CPU overlaps the
 * loop with the work. So the functions are slow enough for the loops to take under 1% in all. */
enum { NOTHING, ONCE, MANY, POINTER, TAIL, BEFORE_CALL, BETWEEN_CYCLES, PHASES };

/* Read from the host while the guest runs. */
volatile struct {
    uint64_t cycles;
    uint64_t ticks[PHASES];
} progress;

/* Ends one phase and begins the next, so that every tick is counted to some phase. */
INLINE void begin(int phase)
{
    static uint64_t before;
    uint64_t now = clock_ticks();
    progress.ticks[(phase + PHASES - 1) % PHASES] += now - before;
    before = now;
}

static volatile uintptr_t sink, one = 1;

#define TWICE(code) code code
#define MANY_TIMES(code) TWICE(TWICE(TWICE(TWICE(TWICE(code)))))

NOINLINE void nothing(void) { __asm__ volatile(""); }
NOINLINE void touches_once(void) { touch_device(); }
NOINLINE void touches_often(void) { TWICE(MANY_TIMES(touch_device();)) }
NOINLINE void is_pointed_to(void) { MANY_TIMES(touch_device();) }

NOINLINE void ends_in_a_jump(void)
{
    MANY_TIMES(touch_device();)
    nothing();
}

NOINLINE void ends_in_a_call(void)
{
    TWICE(MANY_TIMES(touch_device();))
    nothing();
    sink++;
}

static void (*volatile hook)(void) = is_pointed_to;

#define REPEAT(phase, function)                 \
    begin(phase);                               \
    for (uintptr_t i = 200 * one; i; i--)       \
        function();

NOINLINE void run_cycle(void)
{
    REPEAT(NOTHING, nothing)
    REPEAT(ONCE, touches_once)
    REPEAT(MANY, touches_often)
    REPEAT(POINTER, hook)
    REPEAT(TAIL, ends_in_a_jump)
    REPEAT(BEFORE_CALL, ends_in_a_call)
    begin(BETWEEN_CYCLES);
    progress.cycles++;
}

void kernel_main(const char *command_line)
{
    (void)command_line;
    silence_interrupts();
    console_write("slow returns: running\n");
    while (one)
        run_cycle();
}

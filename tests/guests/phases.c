/*
 * A guest that knows the right answer. It cycles through six kinds of work under a deep stack
 * and times each with its own clock. Its call graph is written out in phases.py.
 *
 * The graph is hard on an unwinder on purpose: leaves are shared between depths, so stale return
 * addresses lie everywhere; some calls are indirect; and one frame has a size known only at run time.
 */
#include "machine.h"

enum { ARITHMETIC, CALLS, STRAIGHT, TLB, MASKING, PORTS, BETWEEN_CYCLES, PHASES };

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

static volatile uint64_t sink;
static volatile uint64_t one = 1;

NOINLINE uint64_t frameless_leaf(uint64_t x) { return x * 2654435761u + 1; }

NOINLINE uint64_t leaf_with_locals(uint64_t x)
{
    volatile uint64_t locals[5];
    locals[1] = x;
    locals[3] = x >> 3;
    return locals[1] ^ locals[3];
}

NOINLINE uint64_t saves_registers(uint64_t x)
{
    uint64_t a = frameless_leaf(x), b = leaf_with_locals(a), c = frameless_leaf(b);
    return a + b + c + x;
}

static uint64_t (*volatile inner_hook)(uint64_t) = saves_registers;

NOINLINE uint64_t calls_through_pointer(uint64_t x) { return inner_hook(x) + 1; }

static uint64_t (*volatile outer_hook)(uint64_t) = calls_through_pointer;

NOINLINE uint64_t variable_frame(uint64_t x)
{
    volatile uint64_t scratch[one + (x & 7)];
    scratch[0] = x;
    return saves_registers(scratch[0]) + scratch[0];
}

NOINLINE void phase_arithmetic(void)
{
    begin(ARITHMETIC);
    uint64_t x = sink;
    for (uint64_t i = 6000 * one; i; i--)
        x = x * 6364136223846793005u + (x >> 29);
    sink = x;
}

NOINLINE void phase_calls(void)
{
    begin(CALLS);
    uint64_t x = sink;
    for (uint64_t i = 45 * one; i; i--)
        x = variable_frame(outer_hook(saves_registers(frameless_leaf(x))));
    sink = x;
}

#define TIMES_4(code) code code code code
#ifdef FOR_STEPPING /* Further copies of the same code would only cost time. */
#define MANY_TIMES(code) TIMES_4(code)
#else
#define MANY_TIMES(code) TIMES_4(TIMES_4(TIMES_4(TIMES_4(code))))
#endif

NOINLINE void phase_straight(void)
{
    begin(STRAIGHT);
    for (uint64_t i = 12 * one; i; i--) {
        MANY_TIMES(sink = sink * 3 + 1;)
    }
}

NOINLINE void phase_tlb(void)
{
    begin(TLB);
    for (uint64_t i = 2 * one; i; i--) {
        flush_tlb();
        sink++;
    }
}

NOINLINE void phase_masking(void)
{
    begin(MASKING);
    for (uint64_t i = 200 * one; i; i--)
        unmask_and_mask();
}

NOINLINE void phase_ports(void)
{
    begin(PORTS);
    for (uint64_t i = 100 * one; i; i--)
        touch_device();
}

NOINLINE void run_cycle(void)
{
    phase_arithmetic();
    phase_calls();
    phase_straight();
    phase_tlb();
    phase_masking();
    phase_ports();
    begin(BETWEEN_CYCLES);
    progress.cycles++;
}

/* Each level has a frame of another size, and work after its call so that the call stays one. */
#define LEVEL(name, callee, words)            \
    NOINLINE void name(void)                  \
    {                                         \
        volatile uint64_t locals[words];      \
        locals[0] = words;                    \
        callee();                             \
        sink += locals[0];                    \
    }

LEVEL(level11, run_cycle, 3)
LEVEL(level10, level11, 40)
LEVEL(level9, level10, 1)
LEVEL(level8, level9, 7)
LEVEL(level7, level8, 100)
LEVEL(level6, level7, 2)
LEVEL(level5, level6, 16)
LEVEL(level4, level5, 5)
LEVEL(level3, level4, 300)
LEVEL(level2, level3, 9)
LEVEL(level1, level2, 4)

void kernel_main(const char *command_line)
{
    (void)command_line;
    silence_interrupts();
    console_write("phases: running\n");
    while (one) /* A function that cannot return may throw its return address away. */
        level1();
}

/* One awkward situation for each word that the command line may hold. */
#include "pc.h"
#include "twin.h"

extern uint64_t level3_table[], level2_table[];
extern char bare_stub[], described_stub[], switching_stub[], trampoline_page[];
void label_without_size(void), spin_with_frame(uint64_t fp), spin_on_stack(uint64_t sp);
void start_thread(void (*body)(void), void *stack), enter_user(void *code, void *stack);

volatile uint64_t sink, ticks;

#ifdef GROWN
/* An edit that moves all the code after it. */
NOINLINE void added_later(void) { sink = sink * sink + 77 * ticks; }
#endif

NOINLINE void spin(uint64_t rounds)
{
    while (rounds--)
        sink = sink * 3 + 1;
}

/* Interrupts */

NOINLINE void serve_timer(void)
{
    spin(40000);
    ticks++;
}

__attribute__((interrupt)) void compiled_handler(void *frame)
{
    (void)frame;
    for (int i = 0; i < 40000; i++)
        sink += i;
}

NOINLINE void interrupted_leaf(void) { sink++; }

NOINLINE void interrupted(void)
{
    for (;;)
        interrupted_leaf();
}

/* A tenth of each tick is work, as the guest's own clock has it. */

__attribute__((interrupt)) void count_tick(void *frame)
{
    (void)frame;
    ticks++;
}

NOINLINE void work_on_each_tick(void)
{
    while (ticks < 1) {
    }
    uint64_t first = clock_ticks();
    while (ticks < 21) {
    }
    uint64_t tenth = (clock_ticks() - first) / 200;
    console_write("cases: ticking\n");
    for (;;) {
        __asm__ volatile("hlt");
        for (uint64_t start = clock_ticks(); clock_ticks() - start < tenth;) {
        }
    }
}

/* Stacks */

NOINLINE __attribute__((noreturn)) void never_returns(void)
{
    for (;;)
        sink++;
}

NOINLINE void ends_in_call(void)
{
    sink = 5;
    never_returns();
}

NOINLINE void recurse(int depth)
{
    volatile uint64_t locals[128];
    __asm__ volatile("" : : "r"(locals)); /* Without this, clang keeps only the first word. */
    locals[0] = depth;
    if (depth)
        recurse(depth - 1);
    else
        spin(1000000);
    sink += locals[0];
}

NOINLINE void thread_body(void)
{
    for (;;)
        spin(1000);
}

/* Names */

static NOINLINE void twin(void)
{
    for (int i = 0; i < 1000; i++)
        sink ^= i;
}

NOINLINE void both_twins(void)
{
    for (;;) {
        twin();
        call_other_twin();
        inlined_from_header();
    }
}

/* Mappings */

static uint64_t far_level2[512] __attribute__((aligned(4096)));
static uint64_t far_level1[512] __attribute__((aligned(4096)));

NOINLINE void far_away(void)
{
    for (;;)
        spin(1000);
}

NOINLINE void use_trampoline(void)
{
    level3_table[255] = (uint64_t)far_level2 | 3;
    far_level2[511] = (uint64_t)far_level1 | 3;
    far_level1[511] = (uint64_t)trampoline_page | 3;
    for (;;) {
        ((void (*)(void))trampoline_page)();
        ((void (*)(void))0x3ffffff000)();
        sink++;
    }
}

static void map_devices(void)
{
    level3_table[3] = (uint64_t)far_level2 | 3;
    far_level2[(0xfec00000 >> 21) & 511] = 0xfec00000 | 0x83;
}

static void run_user_code(void)
{
    extern uint64_t level4_table[];
    level4_table[0] |= 4, level3_table[0] |= 4, level2_table[2] |= 4;
    __asm__ volatile("mov %0, %%cr3" : : "r"(level4_table) : "memory");
    *(volatile uint32_t *)0x400000 = 0xfcebc0ff; /* inc eax, and jump back */
    enter_user((void *)0x400000, (void *)0x500000);
}

/* As under a hypervisor that keeps ring 0 to itself: the kernel runs in ring 3, at the very top. */
static void run_in_ring_3(void)
{
    extern uint64_t level4_table[];
    static uint64_t stack[512];
    level4_table[511] = level4_table[0] |= 4;
    level3_table[0] |= 4;
    for (int i = 0; i < 2; i++)
        ((volatile uint64_t *)level2_table)[i] |= 4;
    __asm__ volatile("mov %0, %%cr3" : : "r"(level4_table) : "memory");
    enter_user((void *)((uint64_t)far_away + 0xffffff8000000000), stack + 512);
}

/* The console */

NOINLINE void commanded_work(void)
{
    spin(100000000);
    sink++;
}

NOINLINE void shell(void)
{
    char line[80];
    int length = 0;
    console_write("prompt> ");
    for (;;) {
        while (!(port_read(SERIAL_STATUS) & 1)) {
        }
        char key[2] = {port_read(SERIAL_DATA), 0};
        if (key[0] == 3) {
            console_write("the guest got ctrl-c\n");
        } else if (key[0] != '\r') {
            console_write(key);
            line[length] = key[0];
            length += length < 79;
        } else {
            line[length] = 0;
            length = 0;
            console_write("\n");
            if (has_option(line, "work"))
                commanded_work();
            console_write("finished\nprompt> ");
        }
    }
}

void kernel_main(const char *line)
{
    load_descriptors();
    console_write("cases: running\n");
    if (has_option(line, "bare-stub"))
        start_timer(bare_stub, 0, 1000);
    if (has_option(line, "described-stub"))
        start_timer(described_stub, 0, 1000);
    if (has_option(line, "switching-stub"))
        start_timer(switching_stub, 0, 1000);
    if (has_option(line, "own-stack"))
        start_timer(bare_stub, 1, 1000);
    if (has_option(line, "compiled-handler"))
        start_timer(compiled_handler, 0, 1000);
    if (has_option(line, "ticks"))
        start_timer(count_tick, 0, 100), work_on_each_tick();
    if (has_option(line, "last-call"))
        ends_in_call();
    while (has_option(line, "deep"))
        recurse(60);
    if (has_option(line, "thread"))
        start_thread(thread_body, spare_stack_top);
    while (has_option(line, "label"))
        label_without_size();
    if (has_option(line, "twins"))
        both_twins();
    if (has_option(line, "chain-loops"))
        spin_with_frame(0);
    if (has_option(line, "chain-unmapped"))
        spin_with_frame(0x7000000000);
    if (has_option(line, "chain-device"))
        map_devices(), spin_with_frame(0xfed000f0);
    if (has_option(line, "stack-device"))
        map_devices(), spin_on_stack(0xfed000f0);
    if (has_option(line, "trampoline"))
        use_trampoline();
    if (has_option(line, "far")) {
        level3_table[128] = (uint64_t)far_level2 | 3;
        far_level2[1] = 0x83, far_level2[2] = 0x200083;
        void (*volatile target)(void) = far_away;
        ((void (*)(void))((uint64_t)target + 0x2000200000))();
    }
    if (has_option(line, "user"))
        run_user_code();
    if (has_option(line, "ring-3"))
        run_in_ring_3();
    if (has_option(line, "shell"))
        shell();
    if (has_option(line, "exit"))
        commanded_work(), port_write(0xf4, 0);
    if (has_option(line, "quit"))
        port_write(0xf4, 0);
    interrupted();
}

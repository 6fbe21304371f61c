/* Each function keeps QEMU busy with one thing, so that a sample's function says what the host must
 * have been doing. Each loops for far longer than it takes to enter it. */
#include "platform.h"

extern uint64_t level3_table[];

#define HPET_COUNTER ((volatile uint32_t *)0xfed000f0)
#define APIC_VERSION ((volatile uint32_t *)0xfee00030)
/* The pages from here on are small, and all lead to one frame. */
#define ALIASES ((volatile uint8_t *)(1ul << 30))
enum { PRESENT_WRITABLE = 3, LARGE = 0x80, PAGE = 4096, ENTRIES = 512 };

static uint64_t device_directory[ENTRIES] __attribute__((aligned(PAGE)));
static uint64_t alias_directory[ENTRIES] __attribute__((aligned(PAGE)));
static uint64_t alias_table[ENTRIES] __attribute__((aligned(PAGE)));
static uint8_t frame[PAGE] __attribute__((aligned(PAGE)));
static volatile uint8_t made_code[PAGE] __attribute__((aligned(PAGE)));

INLINE void reload_page_tables(void)
{
    uintptr_t root;
    __asm__ volatile("mov %%cr3, %0; mov %0, %%cr3" : "=r"(root) : : "memory");
}

NOINLINE void compute(void)
{
    for (unsigned i = 0, sum = 1; i < 800000; i++) {
        sum = sum * 33 + i;
        __asm__ volatile("" : "+r"(sum));
    }
}

NOINLINE void read_timer(void)
{
    for (int i = 0; i < 5000; i++)
        (void)*HPET_COUNTER;
}

NOINLINE void read_apic(void)
{
    for (int i = 0; i < 10000; i++)
        (void)*APIC_VERSION;
}

NOINLINE void poll_serial(void)
{
    for (int i = 0; i < 15000; i++)
        port_read(SERIAL_STATUS);
}

NOINLINE void read_clock(void)
{
    for (int i = 0; i < 60000; i++)
        clock_ticks();
}

/* No page is touched twice between flushes. */
NOINLINE void touch_pages(void)
{
    for (size_t i = 0; i < 15000; i++)
        (void)ALIASES[i * PAGE];
}

NOINLINE void switch_spaces(void)
{
    for (int i = 0; i < 200; i++)
        reload_page_tables();
}

NOINLINE void jump_indirectly(void)
{
    for (int i = 0; i < 100000; i++)
        __asm__ volatile("lea 1f(%%rip), %%rax; jmp *%%rax; 1:" : : : "rax");
}

/* Runs many `add $NUMBER, %eax` and a `ret`, with another number each time. */
NOINLINE void run_new_code(void)
{
    static uint8_t number;
    enum { ADD_TO_EAX = 0x05, ADD_SIZE = 5, RETURN = 0xc3, ADDS = 100 };
    for (int round = 0; round < 15; round++) {
        number++;
        for (int i = 0; i < ADDS; i++)
            made_code[i * ADD_SIZE] = ADD_TO_EAX, made_code[i * ADD_SIZE + 1] = number;
        made_code[ADDS * ADD_SIZE] = RETURN;
        ((void (*)(void))made_code)();
    }
}

#ifdef WITH_SECOND_CPU
void start_second_cpu(void (*work)(void));

NOINLINE void spin(void)
{
    for (;;)
        __asm__ volatile("");
}
#endif

void kernel_main(void)
{
#ifdef WITH_SECOND_CPU
    start_second_cpu(spin);
#endif
    /* The count is volatile, or the loop would use vector registers, which are not turned on. */
    for (volatile uint64_t i = 0; i < ENTRIES; i++) {
        device_directory[i] = (3ul << 30) + (i << 21) + LARGE + PRESENT_WRITABLE;
        alias_directory[i] = (uint64_t)alias_table + PRESENT_WRITABLE;
        alias_table[i] = (uint64_t)frame + PRESENT_WRITABLE;
    }
    level3_table[1] = (uint64_t)alias_directory + PRESENT_WRITABLE;
    level3_table[3] = (uint64_t)device_directory + PRESENT_WRITABLE;
    reload_page_tables();
    HPET_COUNTER[-0xe0 / 4] = 1; /* The configuration register: start counting. */
    console_write("running\n");
    for (;;) {
        compute();
        read_timer();
        read_apic();
        poll_serial();
        read_clock();
        touch_pages();
        switch_spaces();
        jump_indirectly();
        run_new_code();
    }
}

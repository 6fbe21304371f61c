/* One way to get stuck for each word that the command line may hold. */
#include "platform.h"

volatile uint64_t sink, lock = 1;

/* Far enough apart that a copy of one stack never takes in another. */
static uint64_t stacks[3][0x20000] __attribute__((aligned(4096)));
#define STACK(n) (stacks[n] + 0x1000)

INLINE void wait_for_lock(void)
{
    while (lock) { /* waits */
    }
}

NOINLINE void deadlock(void)
{
    console_write("hangs: stuck\n");
    wait_for_lock(); /* inlines */
    sink++;
}

NOINLINE void descend(int depth)
{
    volatile uint64_t locals[256];
    __asm__ volatile("" : : "r"(locals)); /* Without this, clang keeps only the first word. */
    locals[0] = depth;
    if (depth)
        descend(depth - 1);
    else
        deadlock();
    sink += locals[0];
}

/* The old stack is known only through %rbp. */
void call_on_stack(void (*body)(void), void *stack);
__asm__(".text; .globl call_on_stack; .type call_on_stack, @function; call_on_stack: .cfi_startproc;"
        "push %rbp; .cfi_def_cfa_offset 16; .cfi_offset %rbp, -16;"
        "mov %rsp, %rbp; .cfi_def_cfa_register %rbp;"
        "mov %rsi, %rsp; call *%rdi; leave; .cfi_def_cfa %rsp, 8; ret;"
        ".cfi_endproc; .size call_on_stack, . - call_on_stack");

NOINLINE void on_third_stack(void)
{
    call_on_stack(deadlock, STACK(0));
    sink++;
}

NOINLINE void on_second_stack(void)
{
    call_on_stack(on_third_stack, STACK(1));
    sink++;
}

NOINLINE void poll_disk(void)
{
    for (int i = 0; i < 100000; i++)
        sink += i;
}

NOINLINE void poll_network(void)
{
    for (int i = 0; i < 100000; i++)
        sink ^= i;
}

NOINLINE void livelock(void)
{
    console_write("hangs: stuck\n");
    for (;;) {
        poll_disk();
        poll_network();
    }
}

NOINLINE void panic(void)
{
    console_write("hangs: stuck\n");
    for (;;)
        port_write(0x505, 1); /* QEMU's pvpanic device */
}

NOINLINE void triple_fault(void)
{
    static const char no_handlers[10];
    console_write("hangs: stuck\n");
    __asm__ volatile("lidt %0" : : "m"(no_handlers));
    __asm__ volatile("ud2"); /* faults */
}

NOINLINE void halt(void)
{
    console_write("hangs: stuck\n");
    for (;;)
        __asm__ volatile("cli; hlt");
}

void kernel_main(const char *line)
{
    if (has_option(line, "deep"))
        descend(100);
    if (has_option(line, "stacks"))
        call_on_stack(on_second_stack, STACK(2));
    if (has_option(line, "livelock"))
        livelock();
    if (has_option(line, "panic"))
        panic();
    if (has_option(line, "triple-fault"))
        triple_fault();
    if (has_option(line, "halt"))
        halt();
    deadlock(); /* calls */
    sink++;
}

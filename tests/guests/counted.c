/* Functions whose numbers of instructions are known, on every CPU. ROUNDS is how often they run.
 * With TIMER, on x86-64, a timer interrupts them. With TWICE, a second vCPU runs them at the same
 * time. With EXIT, the guest then makes QEMU exit. With LONG_ENTRY, `finish` starts with a block
 * that takes QEMU long to translate. */
#ifdef TIMER
#include "pc.h"
#define silence_interrupts()
#else
#include "machine.h"
#endif

#ifndef LONGER
#define LONGER 0
#endif
#define TEXT(number) #number
#define FUNCTION(name, body) \
    __asm__(".text; .balign 4; .type " #name ", %function; " #name ": .cfi_startproc; " body \
            "; .cfi_endproc; .size " #name ", . - " #name); \
    void name(void)
#define NOPS(count) ".rept " TEXT(count) "; nop; .endr; "

/* `straight` has 100 instructions, or with LONGER=1 has 101. `with_device` has 13, and its device
 * access lies in the middle of a block, which QEMU may leave there and take up again. */
#if defined(__x86_64__) || defined(__i386__)
#define RETURN "ret"
#define DEVICE "mov $0x80, %dx; outb %al, %dx; "
#elif defined(__aarch64__)
#define RETURN "ret"
#define DEVICE "mov x0, 0x09000000; ldr w0, [x0, 24]; "
#elif defined(__arm__) && __ARM_ARCH_PROFILE == 'M'
#define RETURN "bx lr"
#define DEVICE "mov.w r0, 0x40000000; ldr r0, [r0, 4]; "
#elif defined(__arm__)
#define RETURN "bx lr"
#define DEVICE "mov r0, 0x09000000; ldr r0, [r0, 24]; "
#else
#define RETURN "ret"
#define DEVICE "lui a0, 0x10000; lb a0, 7(a0); "
#endif
FUNCTION(straight, NOPS(99) NOPS(LONGER) RETURN);
FUNCTION(with_device, NOPS(5) DEVICE NOPS(5) RETURN);

static volatile uintptr_t sink, ticks;

#ifdef TIMER
__attribute__((interrupt)) void on_timer(void *frame)
{
    (void)frame;
    ticks++;
    port_write(0x20, 0x20);
}
#endif

NOINLINE void once(void)
{
    straight();
    sink++;
}

NOINLINE void thrice(void)
{
    straight(), straight(), straight();
    sink++;
}

static void do_rounds(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        once();
        thrice();
        with_device();
    }
}

#ifdef TWICE
void start_second_cpu(void (*work)(void));
static volatile int second_is_done;

static void work_too(void)
{
    do_rounds();
    second_is_done = 1;
    for (;;)
        __asm__ volatile("hlt");
}
#endif

NOINLINE void work(void)
{
#ifdef TWICE
    start_second_cpu(work_too);
    do_rounds();
    while (!second_is_done) {
    }
#else
    do_rounds();
#endif
}

NOINLINE void finish(void)
{
#ifdef LONG_ENTRY
#pragma GCC unroll 200
    for (int i = 0; i < 200; i++)
        sink++;
#endif
    console_write("counted: done\n");
#ifdef EXIT
    port_write(0xf4, 0);
#endif
}

void kernel_main(const char *command_line)
{
    (void)command_line;
    silence_interrupts();
#ifdef TIMER
    start_timer(on_timer, 0, 1000);
#endif
    console_write("counted: running\n");
    straight();
    work();
    finish();
    for (;;)
        straight();
}

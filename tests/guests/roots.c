/* Stacks whose ends no unwind table describes. One case is chosen with -D. */
#include "machine.h"

static volatile uintptr_t sink;
__attribute__((aligned(4096))) uintptr_t fresh_stack[2048];

NOINLINE void spin(void)
{
    for (int i = 0; i < 200; i++)
        sink += i;
}

NOINLINE void never_returns(void)
{
    for (;;)
        spin();
}

NOINLINE void could_return(void)
{
    while (sink != 1)
        spin(), sink = 2;
}

/* Goes to a function on another stack. The return address that it is left with leads nowhere. */
void switch_to(void (*function)(void), void *stack);
#if defined(__i386__)
__asm__(".text; switch_to: mov 4(%esp), %eax; mov 8(%esp), %esp; jmp *%eax");
#elif defined(__aarch64__)
__asm__(".text; switch_to: mov sp, x1; br x0");
#elif defined(__arm__)
__asm__(".text; .type switch_to, %function; switch_to: mov sp, r1; bx r0");
#else
__asm__(".text; switch_to: mv sp, a1; jr a0");
#endif

#ifdef UNDECODABLE /* As in boot code that changes mode, no jump that can be followed leads to the call. */
void boot_label(void);
__asm__(".text; boot_label: mov $fresh_stack + 4008, %esp; and $-16, %esp; ljmp $8, $1f; .byte 15, 4\n"
        "1: mov $0x55555554, %ebp; 2: call could_return; jmp 2b");
#endif

#ifdef PUSHED_ZERO
NOINLINE void pushes_zero(void)
{
    __asm__ volatile("push $0; mov $300, %%ecx; 1: loop 1b; pop %%ecx" : : : "ecx");
}
#endif

#ifdef TASK /* For Cortex-M. The task is seeded with the address of a Thumb function. */
void task_exit(void) { sink = 0; }

void serve_trap(void)
{
#ifdef SPINS_IN_HANDLER
    console_write("in the handler\n");
    while (sink != 1)
        spin(), sink = 2;
#endif
    spin();
    sink++;
}

void task(void)
{
    while (sink != 1)
        spin(), take_trap(), sink = 2;
}
#endif

void kernel_main(const char *command_line)
{
    (void)command_line;
    console_write("roots: running\n");
    for (int i = 0; i < 2048; i++)
        ((volatile uintptr_t *)fresh_stack)[i] = 0x55555554;
#if defined(NEVER_RETURNS)
    switch_to(never_returns, fresh_stack + 1000);
#elif defined(AT_TOP)
    switch_to(could_return, fresh_stack + 1024);
#elif defined(IN_THE_MIDDLE)
    switch_to(could_return, fresh_stack + 1000);
#elif defined(UNDECODABLE)
    switch_to(boot_label, fresh_stack + 2000);
#elif defined(FROM_RESET) /* For Cortex-M, whose reset handler may jump to main. */
    __asm__ volatile("mvn lr, 0; b could_return" : : : "lr");
#elif defined(PUSHED_ZERO)
    while (sink != 1)
        pushes_zero();
#elif defined(TASK)
    __asm__ volatile("msr psp, %0; msr control, %1; isb; mov lr, %2; b task"
                     :
                     : "r"(fresh_stack + 1000), "r"(2), "r"(task_exit)
                     : "lr");
#endif
    sink++;
}

/* The user program of system_calls.c. It has no C library, and its kernel gives it a stack. */
#define NOINLINE __attribute__((noinline))

NOINLINE void user_leaf(void)
{
#if defined(__riscv)
    __asm__ volatile("ecall; nop" : : : "memory", "t0", "t1", "a0", "a1", "a2", "a3", "a4", "a5");
#elif defined(__arm__)
    __asm__ volatile("svc 0; nop" : : : "memory");
#else
    __asm__ volatile("int $0x80; nop" : : : "memory");
#endif
}

NOINLINE void user_outer(void)
{
    for (volatile int left = 100; left; left--)
        user_leaf();
}

void _start(void)
{
    for (volatile int is_done = 0; !is_done;)
        user_outer();
}

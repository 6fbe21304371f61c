/* A UEFI program that says that it runs, and then spins. */
volatile unsigned long long sink;

static inline __attribute__((always_inline)) void stir(void)
{
    for (int i = 0; i < 100000; i++)
        sink = sink * 3 + 1;
}

__attribute__((noinline)) void uefi_work(void)
{
    stir();
}

__attribute__((noinline)) static void say(const char *text)
{
    for (; *text; text++)
        __asm__ volatile("outb %0, %1" : : "a"(*text), "d"((unsigned short)0x3f8));
}

void EfiMain(void)
{
    say("uefi: running\n");
    for (;;)
        uefi_work();
}

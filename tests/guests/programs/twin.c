/* Built twice, with no build ID: the code differs only in STEP, and the constants only in WORD. */
static const char far_in[3 * 4096] = {[6000] = WORD};
static volatile unsigned sink;

__attribute__((noinline)) void twin_loop(void) {
    for (int i = 0; i < 100000; i++) sink++;
}

void _start(void) {
    for (int left = 150; left; left--) {
        twin_loop();
        sink += *(volatile const char *)&far_in[6000];
    }
    __asm__ volatile("syscall" : : "a"(60), "D"(0));
}

/* Far from the code that runs, beyond the pages that a kernel maps ahead of need. */
__asm__(".section .text.zzz, \"axR\"; .fill 0x40000, 1, 0xcc; .short " STEP);

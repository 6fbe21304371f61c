/* Built twice, with no build ID: the code differs only in STEP, and the constants only in WORD. */
static const char far_in[3 * 4096] = {[6000] = WORD};
static volatile unsigned sink;

__attribute__((noinline)) void twin_loop(void) {
    for (int i = 0; i < 100000; i++) sink++;
}

void _start(void) {
    /* It never ends. A new process has no name until it has been surveyed, which on a busy host
     * would leave any share of the samples without one. */
    for (;;) {
        twin_loop();
        sink += *(volatile const char *)&far_in[6000];
    }
}

/* Far from the code that runs, beyond the pages that a kernel maps ahead of need. */
__asm__(".section .text.zzz, \"axR\"; .fill 0x40000, 1, 0xcc; .short " STEP);

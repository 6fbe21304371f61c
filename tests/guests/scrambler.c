/* Spins with stack and frame pointers that lead anywhere, through page tables that do too. */
#include "platform.h"

extern uint64_t level3_table[];

static uint64_t tables[8][512] __attribute__((aligned(4096)));

static uint64_t next(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state ^ state >> 29;
}

/* A device, another table, RAM, or nothing at all. */
static uint64_t place(void)
{
    static const uint64_t devices[] = {0xfed00000, 0xfec00000, 0xfee00000, 0xa0000, 0xfd000000};
    uint64_t places[] = {devices[next() % 5], (uint64_t)tables[next() % 8], next() % 0x400000, next()};
    return places[next() % 4];
}

/* In the second and third GiB, which this code does not run in. */
static uint64_t pointer(void) { return next() % 4 ? 0x40000000 + next() % 0x80000000 : place(); }

void kernel_main(const char *command_line)
{
    (void)command_line;
    port_write(0x21, 0xff), port_write(0xa1, 0xff);
    console_write("scrambler: running\n");
    for (;;) {
        for (int i = 0; i < 64; i++)
            tables[next() % 8][next() % 512] = (place() & -4096) | (next() & 0x86) | 1;
        level3_table[1 + next() % 2] = (next() % 8 ? (uint64_t)tables[next() % 8] : place() & -4096) | 3;
        __asm__ volatile("mov %%rsp, %%r8; mov %%rbp, %%r9; mov %0, %%rsp; mov %1, %%rbp;"
                         "mov $20000, %%ecx; 1: loop 1b; mov %%r8, %%rsp; mov %%r9, %%rbp"
                         :
                         : "S"(pointer()), "D"(pointer())
                         : "r8", "r9", "rcx");
    }
}

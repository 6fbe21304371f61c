/* Spins with its stack pointer just above 4 GB, where a test plugs memory in and takes it out. */
#include "platform.h"

extern uint64_t level3_table[];

static uint64_t large_pages[512] __attribute__((aligned(4096)));

void kernel_main(const char *command_line)
{
    const uint64_t start = 1ull << 32, present_and_writable = 3, large = 0x80;
    (void)command_line;
    port_write(0x21, 0xff), port_write(0xa1, 0xff);
    large_pages[0] = start | present_and_writable | large;
    level3_table[start >> 30] = (uint64_t)large_pages | present_and_writable;
    console_write("beyond_ram: running\n");
    __asm__ volatile("mov %0, %%rsp; 1: jmp 1b" : : "r"(start + 0x8000) : "memory");
}

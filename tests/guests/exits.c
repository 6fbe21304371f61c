/* Ways of leaving KVM_RUN, and of seeming to. The command line picks one. */
#include "platform.h"

extern uint64_t level4_table[], level3_table[], level2_table[];
void start_second_cpu(void (*work)(void));

volatile uint64_t spins, answer = 42;
static uint64_t far_level2[512] __attribute__((aligned(4096)));
static volatile int always = 1;

NOINLINE void spin(void)
{
    while (always)
        spins++;
}

NOINLINE void rest(void)
{
    while (always)
        __asm__ volatile("hlt");
}

/* Every instruction of its loop but the last ends in the byte of hlt. */
NOINLINE void seem_to_rest(void)
{
    while (always)
        __asm__ volatile(".rept 60; mov -12(%%rsp), %%eax; .endr" : : : "eax");
}

NOINLINE void use_port(uint16_t port) { port_write(port, ++spins); }

NOINLINE void use_address(void) { (void)*(volatile uint32_t *)(511ul << 21); }

NOINLINE void high_work(void)
{
    spin();
    spins = 0;
}

/* Go on with the root table and the stack above 4 GB, as a large Linux guest has them. */
NOINLINE void move_up(void)
{
    uint64_t *high = (uint64_t *)(4ul << 30);
    far_level2[0] = (uint64_t)high | 0x83;
    level3_table[4] = (uint64_t)far_level2 | 3;
    __asm__ volatile("" : : : "memory");
    high[0] = level4_table[0];
    __asm__ volatile("mov %0, %%cr3; mov %1, %%rsp; call high_work" : : "r"(high), "r"(high + 0x10000) : "memory");
}

void kernel_main(const char *line)
{
    if (has_option(line, "second"))
        start_second_cpu(spin);
    console_write("exits: running\n");
    if (has_option(line, "rest"))
        rest();
    if (has_option(line, "seem"))
        seem_to_rest();
    while (has_option(line, "slow-port"))
        use_port(0x90);
    while (has_option(line, "port"))
        use_port(0x80);
    if (has_option(line, "address")) {
        level2_table[511] = 0xd0000083;
        __asm__ volatile("" : : : "memory");
        while (always)
            use_address();
    }
    if (has_option(line, "high"))
        move_up();
    spin();
    spins = 0;
}

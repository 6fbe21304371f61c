/* A riscv64 kernel that spends its time asking SBI for its version. */
#include "machine.h"

NOINLINE void ask_firmware(void)
{
    __asm__ volatile("li a7, 0x10; li a6, 0; ecall" : : : "a0", "a1", "a6", "a7");
}

void kernel_main(void)
{
    console_write("firmware calls: running\n");
    for (;;)
        ask_firmware();
}

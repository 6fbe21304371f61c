/* Descriptor tables and the timer of an x86-64 PC. */
#include "platform.h"

static struct gate {
    uint16_t low, selector;
    uint8_t stack, kind;
    uint16_t middle;
    uint64_t high;
} idt[33];

static uint64_t gdt[7] = {0, 0x00af9a000000ffff, 0x00cf92000000ffff, 0x00cff2000000ffff, 0x00affa000000ffff};
static uint32_t tss[26];
static uint64_t spare_stack[0x20000] __attribute__((aligned(4096)));
uint64_t *const spare_stack_top = spare_stack + 0x10000;

struct __attribute__((packed)) table_pointer {
    uint16_t limit;
    void *base;
};

static void load_descriptors(void)
{
    gdt[5] = 0x0000890000000067 | (uint64_t)tss << 16;
    tss[9] = (uint32_t)(uint64_t)spare_stack_top; /* The first interrupt stack. */
    struct table_pointer pointer = {sizeof gdt - 1, gdt};
    __asm__ volatile("lgdt %0; ltr %w1" : : "m"(pointer), "r"(40) : "memory");
}

static void start_timer(void *handler, int own_stack, int hertz)
{
    uint64_t address = (uint64_t)handler;
    idt[32] = (struct gate){address, 8, own_stack, 0x8e, address >> 16, 0};
    struct table_pointer pointer = {sizeof idt - 1, idt};
    __asm__ volatile("lidt %0" : : "m"(pointer) : "memory");
    port_write(0x20, 0x11), port_write(0x21, 32), port_write(0x21, 4), port_write(0x21, 3);
    port_write(0x21, 0xfe), port_write(0xa1, 0xff);
    port_write(0x43, 0x34), port_write(0x40, 1193182 / hertz & 255), port_write(0x40, 1193182 / hertz >> 8);
    __asm__ volatile("sti");
}

/* For the flat ports. Turns paging on, and runs the program that QEMU has loaded at USER_BASE, in
 * one large page. All its time goes into serving that program's system calls. */
#include "machine.h"

static volatile uintptr_t sink;
__attribute__((aligned(16384))) uintptr_t table[4096], handler_stack[1024];
#define USER_STACK (USER_BASE + 0x80000)

NOINLINE void spin(void)
{
    for (int i = 0; i < 2000; i++)
        sink += i;
}

void handler(void)
{
    spin();
    sink++;
}

#if defined(__riscv)
#if __riscv_xlen == 64
#define SLOT(operation, register, n) #operation "d " #register ", " #n "*8(sp);"
#define PAGE_BITS 30
#define SATP_MODE (8ul << 60)
#else
#define SLOT(operation, register, n) #operation "w " #register ", " #n "*8(sp);"
#define PAGE_BITS 22
#define SATP_MODE (1ul << 31)
#endif
__asm__(".text; .balign 4; stub: csrrw sp, sscratch, sp; addi sp, sp, -32;" SLOT(s, ra, 0)
        "csrr t0, sscratch;" SLOT(s, t0, 1) "csrr t0, sepc; addi t0, t0, 4;" SLOT(s, t0, 2)
        "csrr t0, sstatus;" SLOT(s, t0, 3) "call handler;"
        SLOT(l, t0, 3) "csrw sstatus, t0;" SLOT(l, t0, 2) "csrw sepc, t0;"
        "addi t0, sp, 32; csrw sscratch, t0;" SLOT(l, ra, 0) SLOT(l, sp, 1) "sret\n"
        /* The port calls this in machine mode, which alone can hand system calls to us. */
        ".globl serve_trap; serve_trap: li t0, 1 << 8; csrw medeleg, t0; ret");

static void run_program(void)
{
    take_trap();
    uintptr_t kernel = 0x80000000, user = USER_BASE;
    table[kernel >> PAGE_BITS] = kernel >> 2 | 0xcf;
    table[user >> PAGE_BITS] = user >> 2 | 0xdf;
    __asm__ volatile("csrw satp, %0; sfence.vma; la t0, stub; csrw stvec, t0; csrw sscratch, %1;"
                     "csrw sepc, %2; csrc sstatus, %3; mv sp, %4; li ra, 0; sret"
                     :
                     : "r"(SATP_MODE | (uintptr_t)table >> 12), "r"(handler_stack + 1024),
                       "r"((uintptr_t)USER_ENTRY), "r"(0x100), "r"((uintptr_t)USER_STACK)
                     : "t0", "ra", "memory");
}

#elif defined(__arm__)
__asm__(".text; .arm; .balign 32; vectors: nop; nop\n"
        "stub: push {r0-r3, r12, lr}; bl handler; ldm sp!, {r0-r3, r12, pc}^");
extern char vectors[];

static void run_program(void)
{
    table[0x402] = 0x40200402;
    table[USER_BASE >> 20] = USER_BASE | 0xc02;
    __asm__ volatile("mcr p15, 0, %0, c12, c0, 0; mcr p15, 0, %1, c2, c0, 0; mov r0, 1;"
                     "mcr p15, 0, r0, c3, c0, 0; mrc p15, 0, r0, c1, c0, 0; orr r0, 1;"
                     "mcr p15, 0, r0, c1, c0, 0; isb; cps 0x1f; mov sp, %3; mov lr, 0; cps 0x13;"
                     "mov r0, 0xd0; msr spsr_cxsf, r0; mov lr, %2; movs pc, lr"
                     :
                     : "r"(vectors), "r"(table), "r"(USER_ENTRY), "r"(USER_STACK)
                     : "r0", "lr", "memory");
}

#else
__asm__(".text; stub: pusha; call handler; popa; iret");
extern char stub[];

static void run_program(void)
{
    static volatile uint32_t task[26];
    static volatile uint64_t gates[0x81], segments[6] = {
        0, 0x00cf9a000000ffff, 0x00cf92000000ffff, 0x00cffa000000ffff, 0x00cff2000000ffff};
    uint64_t at = (uintptr_t)task, entry = (uintptr_t)stub;
    task[1] = (uintptr_t)(handler_stack + 1024), task[2] = 0x10;
    segments[5] = 0x89ull << 40 | at << 16 | 103;
    gates[0x80] = entry >> 16 << 48 | 0xeeull << 40 | 8 << 16 | (entry & 0xffff);
    struct __attribute__((packed)) {
        uint16_t limit;
        volatile void *base;
    } gdt = {sizeof segments - 1, segments}, idt = {sizeof gates - 1, gates};
    table[0] = 0x83, table[USER_BASE >> 22] = USER_BASE | 0x87;
    __asm__ volatile("lgdt %0; lidt %1; mov $0x28, %%eax; ltr %%ax; mov $0x10, %%eax; mov %%eax, %%cr4;"
                     "mov %2, %%cr3; mov %%cr0, %%eax; bts $31, %%eax; mov %%eax, %%cr0;"
                     "mov $0x23, %%eax; mov %%eax, %%ds; mov %%eax, %%es;"
                     "push %%eax; push %4; push $2; push $0x1b; push %3; iret"
                     :
                     : "m"(gdt), "m"(idt), "r"(table), "r"(USER_ENTRY), "i"(USER_STACK)
                     : "eax", "memory");
}
#endif

void kernel_main(const char *command_line)
{
    (void)command_line;
    console_write("system calls: running\n");
    run_program();
}

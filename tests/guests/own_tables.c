/* For riscv64-flat. Runs the program at USER_BASE as system_calls.c does, but leaves the program's
 * page tables at each trap. Part of the work is done on a stack that serves no program. */
#include "machine.h"

#define SATP(table) (8ul << 60 | (uintptr_t)(table) >> 12)
#define ENTRY(to, rights) ((uintptr_t)(to) >> 2 | (rights))
#define PAGES __attribute__((aligned(4096))) uintptr_t

PAGES kernel_table[512], user_table[3][512], trap_page[512], stacks[2][512];
static volatile uintptr_t sink;
struct process {
    uintptr_t number, *table;
} the_process;

NOINLINE void serve_call(void)
{
    for (int i = 0; i < 50; i++)
        sink += i, touch_device();
}

NOINLINE void own_work(struct process *volatile process)
{
    for (int i = 0; i < 50; i++)
        sink += process->number, touch_device();
}

/* The trap page is the last one of the program's space. It has the kernel's sp and satp. */
void leave(uintptr_t satp) __attribute__((noreturn));
void call_on_stack(struct process *, void *stack, void (*function)(struct process *));
__asm__(".text; .balign 4; stub: li t0, -4096; sd ra, 16(t0); sd sp, 24(t0);"
        "ld sp, 0(t0); ld t1, 8(t0); csrw satp, t1; la t0, on_trap; jr t0\n"
        "leave: csrw satp, a0; li t0, -4096; ld ra, 16(t0); ld sp, 24(t0); sret\n"
        "call_on_stack: sd ra, -8(a1); sd sp, -16(a1); addi sp, a1, -16; jalr a2;"
        "ld ra, 8(sp); ld sp, 0(sp); ret\n"
        ".globl serve_trap; serve_trap: li t0, 1 << 8; csrw medeleg, t0; ret");

void on_trap(void)
{
    struct process *volatile process = &the_process;
    uintptr_t pc;
    __asm__ volatile("csrr %0, sepc" : "=r"(pc));
    serve_call();
    call_on_stack(process, stacks[0] + 512, own_work);
    __asm__ volatile("csrw sepc, %0" : : "r"(pc + 4));
    leave(SATP(process->table));
}

void kernel_main(const char *command_line)
{
    (void)command_line;
    console_write("own tables: running\n");
    take_trap();
    kernel_table[0] = ENTRY(0, 0xcf);
    kernel_table[2] = user_table[0][2] = ENTRY(0x80000000, 0xcf);
    user_table[0][USER_BASE >> 30] = ENTRY(USER_BASE, 0xdf);
    user_table[0][511] = ENTRY(user_table[1], 1);
    user_table[1][511] = ENTRY(user_table[2], 1);
    user_table[2][511] = ENTRY(trap_page, 0xc7);
    the_process.table = user_table[0];
    trap_page[0] = (uintptr_t)(stacks[1] + 512), trap_page[1] = SATP(kernel_table);
    trap_page[3] = USER_BASE + 0x80000;
    __asm__ volatile("la t0, stub; csrw stvec, t0; csrw sepc, %0; csrc sstatus, %1"
                     :
                     : "r"((uintptr_t)USER_ENTRY), "r"(0x100)
                     : "t0", "memory");
    leave(SATP(user_table[0]));
}

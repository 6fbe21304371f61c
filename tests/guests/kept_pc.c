/* A trap whose stub does not leave the interrupted PC where its own last instructions find it. */
#include "machine.h"

static volatile uintptr_t sink;

NOINLINE void spin(void)
{
    for (int i = 0; i < 2000; i++)
        sink += i;
}

/* It needs the registers that calls preserve, and so saves those of its callers. */
NOINLINE void uses_registers(void)
{
    uintptr_t a = sink, b = sink, c = sink;
    spin();
    sink = a * b + c;
}

#if defined(__riscv)
#define READ_PC "csrr %0, mepc"
#define WRITE_PC "csrw mepc, %0"
#define AFTER_TRAP 4
#if __riscv_xlen == 64
#define FRAME "addi sp, sp, -16; sd ra, 0(sp); sd sp, 8(sp); call handler; ld ra, 0(sp); ld sp, 8(sp)"
#else
#define FRAME "addi sp, sp, -16; sw ra, 0(sp); sw sp, 8(sp); call handler; lw ra, 0(sp); lw sp, 8(sp)"
#endif
#ifndef KEPT /* It saves them in a structure, and goes to a stack of its own. */
uintptr_t context[3], *current = context;
__attribute__((aligned(16))) uintptr_t handler_stack[4096];
#ifdef BY_SCRATCH
#define FIND "csrr t0, mscratch;"
#else
#define FIND "ld t0, current;"
#endif
#undef FRAME
#undef READ_PC
#define FRAME FIND "sd ra, 0(t0); sd sp, 8(t0); csrr t1, mepc; addi t1, t1, 4; sd t1, 16(t0);" \
    "la sp, handler_stack + 4096; call handler;" \
    FIND "ld t1, 16(t0); csrw mepc, t1; ld ra, 0(t0); ld sp, 8(t0); addi sp, sp, -16"
#define SET_SCRATCH "la t0, context; csrw mscratch, t0;"
#else
#define SET_SCRATCH
#endif
/* The ports have left machine mode, so their own stub's weak handler is what installs ours. */
__asm__(".text; .balign 4; stub: " FRAME "; addi sp, sp, 16; mret\n"
        ".globl serve_trap; serve_trap:" SET_SCRATCH "la t0, stub; csrw mtvec, t0; ret");
#define INSTALL take_trap()

#elif defined(__aarch64__)
#define READ_PC "mrs %0, elr_el1"
#define WRITE_PC "msr elr_el1, %0"
#define AFTER_TRAP 0
#ifdef ONE_SYMBOL /* The whole table is one function, whose first vector leads to no other. */
__asm__(".text; .balign 2048; .type table, %function; table: b .; .skip 0x1fc\n"
        "stub: str x30, [sp, -32]!; mrs x30, elr_el1; str x30, [sp, 8]; mrs x30, spsr_el1\n"
        "str x30, [sp, 16]; bl handler; ldr x30, [sp, 16]; msr spsr_el1, x30; ldr x30, [sp, 8]\n"
        "msr elr_el1, x30; ldr x30, [sp], 32; eret; .size table, . - table");
#else
__asm__(".text; .balign 2048; table: .skip 0x200\n"
        "stub: str x30, [sp, -16]!; bl handler; ldr x30, [sp], 16; eret");
#endif
#define INSTALL __asm__ volatile("adr x0, table; msr vbar_el1, x0; isb" : : : "x0")

#elif defined(__i386__) /* The stub's table says that it was called, and it pushes half words. */
__attribute__((naked)) void stub(void)
{
    __asm__("pushw $0; pushw $80; jmp shared_stub");
}
__asm__(".text; shared_stub: pusha; call handler; popa; add $4, %esp; iret");

static void install(void)
{
    static volatile uint16_t gate[4];
    gate[0] = (uintptr_t)stub, gate[1] = 8, gate[2] = 0x8e00, gate[3] = (uintptr_t)stub >> 16;
    struct __attribute__((packed)) {
        uint16_t limit;
        volatile void *base;
    } table = {7, gate};
    __asm__ volatile("lidt %0" : : "m"(table));
}
#define INSTALL install()

#elif defined(BANKED) /* The handler runs in a mode of its own, with another stack. */
INLINE void take_trap(void) { __asm__ volatile("udf 0" : : : "memory"); }
__asm__(".text; .arm; .balign 32; table: nop\n"
        "stub: push {r0-r3, r12, lr}; bl handler; pop {r0-r3, r12, lr}; movs pc, lr\n"
        ".type install, %function; install: cps 0x1b; mov sp, r0; cps 0x13; adr r0, table\n"
        "mcr p15, 0, r0, c12, c0, 0; isb; bx lr\n"
#ifdef __thumb__
        ".thumb"
#endif
);
void install(void *stack);
static uint64_t handler_stack[256];
#define INSTALL install(handler_stack + 256)

#else /* 32-bit Arm puts it on the stack with instructions of its own. */
INLINE void take_trap(void) { __asm__ volatile("svc 0" : : : "memory", "lr"); }
__asm__(".text; .arm; .balign 32; table: nop; nop\n"
        "stub: srsdb sp!, #0x13; push {r0-r3, r12, lr}; bl handler; pop {r0-r3, r12, lr}; rfeia sp!\n"
#ifdef __thumb__
        ".thumb"
#endif
);
extern char table[];
#define INSTALL __asm__ volatile("mcr p15, 0, %0, c12, c0, 0; isb" : : "r"(table))
#endif

void handler(void)
{
#ifdef SPINS_IN_HANDLER
    console_write("in the handler\n");
    while (sink != 1)
        spin(), sink = 2;
#endif
#ifdef READ_PC
    uintptr_t pc;
    __asm__ volatile(READ_PC : "=r"(pc));
    uses_registers();
    __asm__ volatile(WRITE_PC : : "r"(pc + AFTER_TRAP));
#else
    uses_registers();
    sink++;
#endif
}

NOINLINE void trapping_leaf(void)
{
    take_trap();
    __asm__ volatile("nop");
}

NOINLINE void calls_leaf(void) { trapping_leaf(), sink++; }

void kernel_main(const char *command_line)
{
    (void)command_line;
    INSTALL;
    console_write("kept: running\n");
    for (volatile int is_done = 0; !is_done;)
#ifdef ONE_SYMBOL
    {
        void (*volatile pointer)(void) = calls_leaf;
        pointer();
    }
#else
        trapping_leaf();
#endif
}

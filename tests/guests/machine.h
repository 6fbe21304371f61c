/* What the guests that run on every CPU need of the machine. */
#if defined(__x86_64__) || defined(__i386__)
#include "platform.h"

INLINE void flush_tlb(void)
{
    uintptr_t root;
    __asm__ volatile("mov %%cr3, %0; mov %0, %%cr3" : "=r"(root) : : "memory");
}
INLINE void unmask_and_mask(void) { __asm__ volatile("sti; nop; cli"); }
INLINE void touch_device(void) { port_write(0x80, 0); }
INLINE void silence_interrupts(void) { port_write(0x21, 0xff), port_write(0xa1, 0xff); }
INLINE void take_trap(void) { __asm__ volatile("int $0" : : : "memory"); }

#else
#include <stdint.h>

#define NOINLINE __attribute__((noinline))
#define INLINE static inline __attribute__((always_inline))

#ifdef __aarch64__
#define SERIAL ((volatile uint32_t *)0x09000000)

INLINE uint64_t clock_ticks(void)
{
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
}
INLINE void flush_tlb(void) { __asm__ volatile("tlbi vmalle1; dsb nsh; isb" : : : "memory"); }
INLINE void unmask_and_mask(void) { __asm__ volatile("msr daifclr, 2; msr daifset, 2"); }
INLINE void touch_device(void) { (void)SERIAL[6]; }
INLINE void take_trap(void) { __asm__ volatile("svc 0" : : : "memory"); }

#elif defined(__arm__) && __ARM_ARCH_PROFILE == 'M'
#define SERIAL ((volatile uint32_t *)0x40004000)

INLINE uint32_t clock_ticks(void) { return -*(volatile uint32_t *)0x40000004; }
INLINE void flush_tlb(void) { __asm__ volatile("isb" : : : "memory"); } /* It has none. */
INLINE void unmask_and_mask(void) { __asm__ volatile("cpsie i; cpsid i"); }
INLINE void touch_device(void) { (void)SERIAL[1]; }
INLINE void take_trap(void) { __asm__ volatile("svc 0" : : : "memory"); }

#elif defined(__arm__)
#define SERIAL ((volatile uint32_t *)0x09000000)

INLINE uint64_t clock_ticks(void)
{
    uint64_t ticks;
    __asm__ volatile("mrrc p15, 1, %Q0, %R0, c14" : "=r"(ticks));
    return ticks;
}
INLINE void flush_tlb(void) { __asm__ volatile("mcr p15, 0, %0, c8, c7, 0; isb" : : "r"(0) : "memory"); }
INLINE void unmask_and_mask(void) { __asm__ volatile("cpsie i; cpsid i"); }
INLINE void touch_device(void) { (void)SERIAL[6]; }

#else
#define SERIAL ((volatile uint8_t *)0x10000000)

INLINE uintptr_t clock_ticks(void)
{
    uintptr_t ticks;
    __asm__ volatile("rdtime %0" : "=r"(ticks));
    return ticks;
}
INLINE void flush_tlb(void) { __asm__ volatile("sfence.vma" : : : "memory"); }
INLINE void unmask_and_mask(void) { __asm__ volatile("csrsi sstatus, 2; csrci sstatus, 2"); }
INLINE void touch_device(void) { (void)SERIAL[7]; }
INLINE void take_trap(void) { __asm__ volatile("ecall" : : : "memory"); }
#endif

INLINE void silence_interrupts(void) {}

static inline void console_write(const char *text)
{
    while (*text)
        *SERIAL = *text++;
}
#endif

/*
 * Spans for a C or C++ guest. Written by `guestprof trace --header`; read by `guestprof trace`.
 *
 *     #define GUESTPROF_IMPLEMENTATION         in one source file, which then holds the rings
 *     #include "guestprof.h"
 *
 *     void serve(void)
 *     {
 *         GUESTPROF_FUNCTION();                until the function returns
 *         {
 *             GUESTPROF_BLOCK("copy out");     until the closing brace
 *         }
 *     }
 *
 * Nothing is compiled unless GUESTPROF_ENABLED is 1. The other settings must be the same in every
 * file, and are best put in a header of your own that includes this one:
 *
 *     GUESTPROF_CPUS          How many rings there are. Default 1.
 *     GUESTPROF_CPU()         The current CPU, from 0. Needed with more than one.
 *     GUESTPROF_THREAD()      The current thread, as a number or a pointer; 0 for the CPU itself.
 *                             Needed if a thread can be switched out inside a span.
 *     GUESTPROF_EVENTS        A ring's size, a power of two. A span is two events of 32 bytes.
 *     GUESTPROF_CLOCK()       In place of the CPU's counter: 64 bits, the same on every CPU.
 *     GUESTPROF_CLOCK_HZ      The clock's rate. It is normally found.
 *
 * On riscv64 the clock is `rdtime`, which is an illegal instruction below machine mode unless bit 1
 * of mcounteren is set, and for user mode of scounteren too. Firmware such as OpenSBI sets it. A
 * kernel that starts in machine mode must set it on each hart, or read the timer's own register,
 * which it must then have mapped. On QEMU's `virt`:
 *
 *     #define GUESTPROF_CLOCK() (*(volatile unsigned long *)0x200bff8)
 *     #define GUESTPROF_CLOCK_HZ 10000000
 *
 * A thread that ends inside a span should call GUESTPROF_THREAD_EXIT() last.
 *
 * Spans need no set-up, lock, allocation or library, and are safe in interrupt handlers.
 * The hooks must be so too, and must hold no span. It takes gcc or clang. MIT licence.
 */
#ifndef GUESTPROF_H
#define GUESTPROF_H

#if defined(GUESTPROF_ENABLED) && GUESTPROF_ENABLED

#ifndef GUESTPROF_CPUS
#define GUESTPROF_CPUS 1
#endif
#ifndef GUESTPROF_EVENTS
#define GUESTPROF_EVENTS 65536
#endif
#ifndef GUESTPROF_CLOCK_HZ
#define GUESTPROF_CLOCK_HZ 0
#endif
#ifndef GUESTPROF_THREAD
#define GUESTPROF_THREAD() 0
#endif
#ifndef GUESTPROF_CPU
#define GUESTPROF_CPU() 0
typedef char guestprof_more_cpus_need_GUESTPROF_CPU[(GUESTPROF_CPUS) == 1 ? 1 : -1];
#endif
typedef char guestprof_GUESTPROF_EVENTS_must_be_a_power_of_two
    [(GUESTPROF_EVENTS) >= 2 && !((GUESTPROF_EVENTS) & ((GUESTPROF_EVENTS) - 1)) ? 1 : -1];

#define GUESTPROF_INLINE_ static __inline__ __attribute__((always_inline, unused))

typedef __UINT32_TYPE__ guestprof_u32;
typedef __UINT64_TYPE__ guestprof_u64;
typedef __UINTPTR_TYPE__ guestprof_word;

/* One place in the source. */
struct guestprof_site {
    guestprof_u32 tag, line;
    const char *name, *file, *signature;
};

struct guestprof_event {
    guestprof_u64 time;
    guestprof_u64 began;  /* Of an exit: its entry's time, so that it needs no other event. */
    guestprof_u64 thread; /* Or the complement of the CPU's number. */
    guestprof_u32 site;   /* From guestprof_layout, plus 1 for an exit. 0 ends the thread. */
    guestprof_u32 check;  /* Of the rest and the event's number. */
};

struct guestprof_ring {
    guestprof_u64 first_time; /* Tells one boot from the next. */
    guestprof_u64 stated_hz;  /* Where the CPU says. */
    guestprof_word head;      /* How many events were ever begun. */
    char to_cache_line[48 - sizeof(guestprof_word)];
    struct guestprof_event events[GUESTPROF_EVENTS];
} __attribute__((aligned(64)));

struct guestprof_shape {
    guestprof_u32 tag, version, cpus, events, word_size, clock;
    guestprof_u64 clock_hz;
};

#ifdef __cplusplus
extern "C" {
#endif
extern const struct guestprof_shape guestprof_layout;
extern volatile struct guestprof_ring guestprof_rings[GUESTPROF_CPUS];
#ifdef __cplusplus
}
#endif

#if defined(GUESTPROF_CLOCK)
#define GUESTPROF_CLOCK_KIND_ 0
GUESTPROF_INLINE_ guestprof_u64 guestprof_clock(void) { return GUESTPROF_CLOCK(); }
#elif defined(__x86_64__) || defined(__i386__)
#define GUESTPROF_CLOCK_KIND_ 1
GUESTPROF_INLINE_ guestprof_u64 guestprof_clock(void)
{
    guestprof_u32 low, high;
    __asm__ __volatile__("rdtsc" : "=a"(low), "=d"(high) : : "memory");
    return (guestprof_u64)high << 32 | low;
}
#elif defined(__aarch64__)
#define GUESTPROF_CLOCK_KIND_ 2
GUESTPROF_INLINE_ guestprof_u64 guestprof_clock(void)
{
    guestprof_u64 ticks;
    __asm__ __volatile__("mrs %0, cntvct_el0" : "=r"(ticks) : : "memory");
    return ticks;
}
#elif defined(__riscv) && __riscv_xlen == 64
#define GUESTPROF_CLOCK_KIND_ 3
GUESTPROF_INLINE_ guestprof_u64 guestprof_clock(void)
{
    guestprof_u64 ticks;
    __asm__ __volatile__("rdtime %0" : "=r"(ticks) : : "memory");
    return ticks;
}
#else
#error "guestprof.h knows no clock on this CPU: define GUESTPROF_CLOCK()."
#endif

GUESTPROF_INLINE_ guestprof_u64 guestprof_stated_hz(void)
{
    guestprof_u64 hz = 0;
#if GUESTPROF_CLOCK_KIND_ == 2
    __asm__("mrs %0, cntfrq_el0" : "=r"(hz));
#endif
    return hz;
}

/* Atomic across CPUs, since a thread may be moved after it has chosen its ring. */
GUESTPROF_INLINE_ guestprof_word guestprof_take_number(volatile guestprof_word *head)
{
#if defined(__aarch64__) && !defined(__ARM_FEATURE_ATOMICS)
    /* The builtin may become a call into libgcc. */
    guestprof_word number, next;
    guestprof_u32 failed;
    __asm__ __volatile__("1: ldxr %0, %3\n\tadd %1, %0, 1\n\tstxr %w2, %1, %3\n\tcbnz %w2, 1b"
                         : "=&r"(number), "=&r"(next), "=&r"(failed), "+Q"(*head));
    return number;
#else
    return __atomic_fetch_add(head, 1, __ATOMIC_RELAXED);
#endif
}

/*
 * Returns the time. The reader believes only an event whose check is right, so no barrier is
 * needed. A check of all ones says that the event is being written, and is not damaged.
 */
GUESTPROF_INLINE_ guestprof_u64 guestprof_write(guestprof_u32 cpu, guestprof_u64 thread,
                                                guestprof_u32 site, guestprof_u64 began)
{
    volatile struct guestprof_ring *ring = &guestprof_rings[cpu % (GUESTPROF_CPUS)];
    guestprof_word number = guestprof_take_number(&ring->head);
    volatile struct guestprof_event *event = &ring->events[number % (GUESTPROF_EVENTS)];
    guestprof_u64 time = guestprof_clock();
    guestprof_u64 sum = time + began * 3 + thread * 0x2545f491u;
    event->check = ~0u;
    event->time = time;
    event->began = began;
    event->thread = thread;
    event->site = site;
    event->check = (guestprof_u32)(sum ^ sum >> 32) + site * 0x61c88647u + (guestprof_u32)number + 1;
    if (__builtin_expect(ring->head - number > (GUESTPROF_EVENTS), 0))
        event->check = ~0u; /* We were held up for a whole lap, and have spoilt a newer event. */
    if (__builtin_expect(!number && !ring->first_time, 0)) {
        ring->stated_hz = guestprof_stated_hz();
        ring->first_time = time | 1;
        for (cpu = 0; cpu < (GUESTPROF_CPUS); cpu++)
            number += guestprof_rings[cpu].head; /* Where pages come on demand, this maps them. */
    }
    return time;
}

GUESTPROF_INLINE_ guestprof_u64 guestprof_thread(guestprof_u32 cpu)
{
    guestprof_u64 thread = (guestprof_word)(GUESTPROF_THREAD());
    return thread ? thread : ~(guestprof_u64)cpu;
}

struct guestprof_span {
    guestprof_u64 began, thread;
    guestprof_u32 site;
};

GUESTPROF_INLINE_ struct guestprof_span guestprof_enter(const struct guestprof_site *site)
{
    struct guestprof_span span;
    guestprof_u32 cpu = (guestprof_u32)(GUESTPROF_CPU());
    span.thread = guestprof_thread(cpu);
    span.site = (guestprof_u32)((guestprof_word)site - (guestprof_word)&guestprof_layout);
    span.began = guestprof_write(cpu, span.thread, span.site, 0);
    return span;
}

/* The thread is the entry's, so a span may enclose the very code that switches threads. */
GUESTPROF_INLINE_ void guestprof_exit(const struct guestprof_span *span)
{
    guestprof_write((guestprof_u32)(GUESTPROF_CPU()), span->thread, span->site + 1, span->began);
}

GUESTPROF_INLINE_ void guestprof_end_thread(void)
{
    guestprof_u32 cpu = (guestprof_u32)(GUESTPROF_CPU());
    guestprof_write(cpu, guestprof_thread(cpu), 0, 0);
}

#define GUESTPROF_NAMED_(name, signature, site, span)                                             \
    static const struct guestprof_site site = {0x65746973, __LINE__, name, __FILE__, signature};  \
    const struct guestprof_span span __attribute__((cleanup(guestprof_exit), unused)) =           \
        guestprof_enter(&site)
#define GUESTPROF_AT_(name, signature, kind, line)                                                \
    GUESTPROF_NAMED_(name, signature, guestprof_site_##kind##line, guestprof_span_##kind##line)
#define GUESTPROF_SPAN_(name, signature, kind, line) GUESTPROF_AT_(name, signature, kind, line)

#ifdef __cplusplus
#define GUESTPROF_FUNCTION() GUESTPROF_SPAN_(__func__, __PRETTY_FUNCTION__, function_, __LINE__)
#else
#define GUESTPROF_FUNCTION() GUESTPROF_SPAN_(__func__, "", function_, __LINE__)
#endif
#define GUESTPROF_BLOCK(name) GUESTPROF_SPAN_("" name, "", block_, __LINE__)
#define GUESTPROF_THREAD_EXIT() guestprof_end_thread()

#ifdef GUESTPROF_IMPLEMENTATION
__attribute__((used)) const struct guestprof_shape guestprof_layout = {
    0x6e617073, 1, GUESTPROF_CPUS, GUESTPROF_EVENTS, sizeof(guestprof_word), GUESTPROF_CLOCK_KIND_,
    GUESTPROF_CLOCK_HZ,
};
__attribute__((used)) volatile struct guestprof_ring guestprof_rings[GUESTPROF_CPUS];
#endif

#else

/* A declaration, like the real ones, so that it may stand wherever they may. */
#define GUESTPROF_FUNCTION() struct guestprof_is_off
#define GUESTPROF_BLOCK(name) struct guestprof_is_off
#define GUESTPROF_THREAD_EXIT() ((void)0)

#endif
#endif

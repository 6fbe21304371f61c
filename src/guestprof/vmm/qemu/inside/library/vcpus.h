/* What the library keeps for each vCPU. */
#pragma once

#include <pthread.h>

#include "session.h"

enum { MOST_HOST_REGISTERS = 33, IDLE_STACK_SIZE = 1024 };

/* Where a signal found a vCPU's thread. The registers are in the order of their DWARF numbers. */
struct host_moment {
    word registers[MOST_HOST_REGISTERS];
    word register_count, pc, sp, link, stack_size;
    uint8_t stack[MOST_HOST_STACK];
};

struct slot {
    CPUState *cpu;
    word number, thread, source;
    /* A vCPU is sampled from when its thread has first come to us, until that thread ends. */
    enum { UNUSED, INVITED, LIVE, GONE } state;

    /* Visits are numbered from 1. These are the latest that the ticker has asked for, for which it
     * has filled in `tick`, for which the signal has filled in `host`, and that has ended. */
    word asked, ticked, signalled, served;
    /* How many times the signal's handler has given up waiting for the ticker. */
    word abandoned;
    /* Visits up to this one were asked for by an earlier recorder. */
    word wanted_after;
    word tick[MOST_VALUES];
    struct host_moment *host;
    /* The host's stack pointer in translated code, which is always the same. 0 until it is seen. */
    word translated_sp;
    /* Its values when its page tables last had the kernel's data, which a program's may lack. */
    word in_kernel[MOST_VALUES];

    /* If the latest visit found the vCPU halted: the number of its plan (otherwise 0), the values,
     * and the top of the stack. Only the vCPU's thread writes these, and the ticker reads them only
     * while no visit is asked for. */
    word idle_plan, idle_values[MOST_VALUES], idle_stack_at, idle_stack_size;
    uint8_t idle_stack[IDLE_STACK_SIZE];
};

extern struct slot slots[MOST_VCPUS];

/* While this is held, no vCPU that is LIVE goes away. Its thread takes it only as it ends. */
extern pthread_mutex_t lifetime_lock;

/* Have each vCPU of a new plan that we do not know yet come to us, and so become LIVE. With
 * `invites_all`, which is for a new recorder, those that we know come again. */
void invite_vcpus(const struct plan *plan, bool invites_all);

/* Return one register's value. `base` is where the plan's fields count from. */
static inline word read_field(const struct field *field, word base)
{
    const volatile void *at = (const volatile void *)(uintptr_t)(base + field->offset);
    switch (field->size) {
    case 8:
        return *(const volatile uint64_t *)at;
    case 4:
        return *(const volatile uint32_t *)at;
    case 1:
        return *(const volatile uint8_t *)at;
    default:
        return 0;
    }
}

static inline void read_fields(const struct plan *plan, word base, word *values)
{
    for (word i = 0; i < plan->fields.count; i++)
        values[i] = read_field(&plan->fields.items[i], base);
}

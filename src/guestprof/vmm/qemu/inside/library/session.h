/* What the library's own thread, the ticker, shares with the vCPUs' threads.
 *
 * A vCPU's thread never waits for the ticker. It enters the session, uses the plan that is in force
 * and leaves. The ticker frees a plan or the shared memory only once nobody can be using it. */
#pragma once

#include <time.h>

#include "qemu.h"
#include "records.h"
#include "ring.h"

#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_ACQUIRE)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELEASE)

struct session {
    /* Null while no recorder is connected. */
    const struct plan *plan;
    /* How many threads are between `enter_session` and `leave_session`. */
    int users;
    struct header *header;
    /* Visits are written under QEMU's big lock or `counting_lock`, so each ring has one writer. */
    struct ring ticks, visits;
    /* /proc/self/mem, through which a read of unmapped memory fails and does not crash. */
    int own_memory;
};

extern struct session session;

/* Return the plan, or null if there is none. Call `leave_session` in either case. */
static inline const struct plan *enter_session(void)
{
    __atomic_add_fetch(&session.users, 1, __ATOMIC_SEQ_CST);
    return __atomic_load_n(&session.plan, __ATOMIC_SEQ_CST);
}

static inline void leave_session(void) { __atomic_sub_fetch(&session.users, 1, __ATOMIC_SEQ_CST); }

static inline word now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (word)now.tv_sec * 1000000000 + (word)now.tv_nsec;
}

/* Return the next number of Marsaglia's xorshift. Its state must not be 0. */
static inline word next_random(word *state)
{
    *state ^= *state << 13;
    *state ^= *state >> 7;
    return *state ^= *state << 17;
}

static inline void nap(void) { nanosleep(&(struct timespec){0, 50000}, NULL); }

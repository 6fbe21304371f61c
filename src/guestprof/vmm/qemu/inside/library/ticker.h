/* The part of a sample that is taken on the library's own thread. */
#pragma once

#include "session.h"

/* When to sample, as capture/clock.py describes. */
struct clock {
    /* The next tick is at `due_ns`, which is later than `planned_ns` while ticks catch up. */
    word planned_ns, due_ns, random_state;
};

/* Set the first deadline, at a random point of the coming period. */
void restart_clock(struct clock *clock, const struct plan *plan);

/* Sample every vCPU now, and set the next deadline. */
void tick(struct clock *clock, const struct plan *plan);

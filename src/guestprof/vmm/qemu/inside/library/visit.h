/* The part of a sample that is taken on the vCPU's own thread. */
#pragma once

#include "vcpus.h"

/* Return the most bytes that the record of one visit can have. */
word room_for_visit(const struct plan *plan);

/* Copy the registers, code and stacks of a vCPU into the ring. The argument is its slot. */
work_function visit;

/* Write the pieces for the code, stacks and thread of a vCPU that is between two blocks, and return
 * where they end. `tick` is as for `copy_guest`. Call it on that vCPU's own thread. */
uint8_t *copy_stopped(const struct plan *plan, struct slot *slot, const word *values,
                      const word *tick, struct visit *record, uint8_t *to);

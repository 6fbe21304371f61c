/* Copying a vCPU's code and stacks into the pieces of a record. */
#pragma once

#include "memory.h"
#include "records.h"

/* Return the most bytes that `copy_guest` can write. */
word room_for_guest(const struct plan *plan);

/* Write the pieces for a vCPU that has these values, and return where they end. `tick` is null, or
 * has its values at the tick, from which it has moved on by a block or a few. */
uint8_t *copy_guest(struct memory *memory, const word *values, const word *tick, uint8_t *to);

/* Write one piece of the host's memory, and return where it ends. */
uint8_t *copy_piece(enum role role, word address, const void *data, word size, uint8_t *to);

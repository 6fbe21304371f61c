/* One counter for each translated instruction, which the translated code itself adds to.
 *
 * A counter for each block would be too high wherever a block is left early, as it is at a fault,
 * and at a device access that QEMU runs again in a block of its own. */
#pragma once

#include "plugin_api.h"

/* Counter 0 is shared by all the instructions for which there was no room. */
enum { MOST_COUNTERS = 1 << 22 };

/* Say whether several threads may run translated code. Return false if there is no memory. */
bool prepare_counters(bool has_several_vcpus);

/* Return the first of so many new counters, or 0 if there is no room. Hold `counting_lock`. */
word new_counters(word count);

/* Have an instruction add 1 to a counter whenever it starts. */
void count_instruction(struct instruction *instruction, word counter);

/* Return every counter's value in an array that the caller frees, or null. Hold `counting_lock`. */
word *read_counters(word *count);

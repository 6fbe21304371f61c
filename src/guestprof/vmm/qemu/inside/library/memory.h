/* Reading the guest's virtual memory, whatever its page tables hold. */
#pragma once

#include "plan.h"

/* A way into the guest's RAM that serves for one sample. Start with all but the first two zero. */
struct memory {
    const struct plan *plan;
    /* Says whether QEMU still has a region where the plan says. It is asked once for each. */
    bool (*is_present)(const struct plan *, const struct region *);
    enum { NOT_ASKED, PRESENT, ABSENT } __attribute__((packed)) regions[MOST_REGIONS];
    /* Set when a stack or its tables lie in no region, as after memory is plugged in. */
    bool has_missed;
};

/* The registers of a vCPU, with the tree that picks the page tables for an address. */
struct view {
    const word *values;
    word spaces;
};

/* Return one of a vCPU's values by its index. */
static inline word value_at(const struct plan *plan, const word *values, word index)
{
    return index < plan->fields.count ? values[index] : 0;
}

static inline bool is_halted(const struct plan *plan, const word *values)
{
    return value_at(plan, values, plan->settings.halted) == plan->settings.halted_value;
}

/* Return the mode that a vCPU's values stand for, or null if the plan has none. */
const struct mode *mode_of(const struct plan *plan, const word *values);

/* Return the index of the space that an address lies in. It is out of range if there is none. */
word space_of(const struct plan *plan, struct view view, word address);

/* Return where the host has a virtual address, or null if it is not mapped to RAM. `*size` is cut
 * down to what lies there in one piece. */
const uint8_t *find_virtual(struct memory *memory, struct view view, word address, word *size);

/* Copy a range up to its first byte that is not mapped to RAM, and return how much that was. */
word read_virtual(struct memory *memory, struct view view, word address, uint8_t *to, word size);

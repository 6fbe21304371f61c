/* Finding out with a signal where in QEMU a vCPU's thread is. It costs the guest a few times as
 * much as a visit, so it is done only if the plan asks for the host's stack or the block's PC. */
#pragma once

#include "vcpus.h"

static inline bool needs_signal(const struct plan *plan)
{
    return plan->settings.host_depth || plan->settings.block_pc_size;
}

/* Get ready to signal the vCPUs of a plan, and return whether that worked. For the ticker. */
bool prepare_signals(const struct plan *plan);

/* Let the signal through to the calling thread. QEMU's threads start with all of them blocked. */
void unblock_signal(void);

/* Signal a vCPU's thread for the visit that has been asked for, and wait briefly for its handler.
 * The handler in turn waits briefly for `slot->ticked`, so that the visit follows at once.
 * If the handler has given up before the caller could go on, the signal is sent again. */
void signal_vcpu(struct slot *slot);

/* Set `*pc` to the start of the block that the signal came in, if it came in one. Elsewhere the PC
 * that QEMU has stored is up to date. For the vCPU's thread. */
void find_block_pc(const struct plan *plan, struct slot *slot, word *pc);

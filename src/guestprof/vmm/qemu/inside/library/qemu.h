/* The functions of QEMU's that the library calls. The plan has their addresses.
 *
 * Source (7.2, 10.0, 11.1): cpu-common.c (7.2: cpus-common.c) for the first four, and
 * system/physmem.c, system/runstate.c, hw/core/cpu-common.c and tcg/region.c for the others. */
#pragma once

#include "plan.h"

/* QEMU's object for one vCPU. */
typedef struct CPUState CPUState;

/* The argument is a union of one word in QEMU, which is passed as a pointer is. */
typedef void work_function(CPUState *cpu, void *argument);

/* Has a vCPU's thread call a function at the end of its present block, with QEMU's big lock held. */
typedef void async_run_on_cpu_function(CPUState *cpu, work_function *work, void *argument);

typedef CPUState *qemu_get_cpu_function(int number);
/* While this lock is held, no vCPU is added or taken out. */
typedef void cpu_list_lock_function(void);
typedef void cpu_list_unlock_function(void);

/* Returns the block of guest RAM that holds a host address, or null. */
typedef void *qemu_ram_block_from_host_function(void *address, bool rounds, uintptr_t *offset);
typedef bool runstate_is_running_function(void);
/* Sets the flag that translated code checks at the start of each block. The vCPU's thread then
 * looks for queued work, and goes on. */
typedef void cpu_exit_function(CPUState *cpu);
/* Returns the translated block whose host code holds an address, or null. Where QEMU does not
 * store the PC between blocks, a block's first field is its guest PC. */
typedef void *tcg_tb_lookup_function(uintptr_t address);

#define QEMU(plan, name) ((name##_function *)(uintptr_t)(plan)->settings.functions.name)

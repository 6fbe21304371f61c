/* What the recorder tells the library: which registers to read, how to walk the guest's page
 * tables, and what to copy. The library knows no guest CPU, so all of that is data.
 *
 * Every field is a 64-bit word. plan.py writes these structures, and must be changed with them.
 * The library checks each index where it uses it, so no plan makes it read outside its tables. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef uint64_t word;

enum { MOST_VALUES = 96, MOST_REGIONS = 256, MOST_VCPUS = 1024, MOST_VARIABLES = 4 };
enum { PAGE = 4096, CODE_WINDOW = 256, GREATEST_DEPTH = 256 * 1024, MOST_HOST_STACK = 64 * 1024 };

/* In place of the index of a register's value: the address that is being translated. Any other
 * index that is out of range stands for the value zero. */
#define THE_ADDRESS ((word)-2)
/* Added to the index of a mode or of a space, where the index of a test could stand. */
#define LEAF ((word)1 << 32)

/* Where one register's value lies, from the vCPU's base address. Its size is 0, 1, 4 or 8. */
struct field {
    word offset, size;
};

/* A node of a decision tree, which goes on at `yes` if `values[value] & mask` is `equals`. */
struct test {
    word value, mask, equals, yes, no;
};

/* A mode of the CPU. `pc_base` and `other_sp` are indexes of values, and the last two are the roots
 * of trees that pick a space for an address. The second serves if the first has no stack. */
struct mode {
    word word_size, is_user, pc_base, other_sp, spaces, other_spaces;
};

/* Page tables, with their root at `(values[root] & root_mask) << root_shift`. With no levels,
 * addresses are physical. The levels and their kinds of entry are those of arch/paging.py. */
struct space {
    word root, root_mask, root_shift, entry_size, first_level, level_count;
};

struct level {
    word shift, entries, first_kind, kind_count;
};

struct entry_kind {
    word mask, value, address_mask, address_shift, page_size;
};

/* Physical addresses that are RAM or ROM, and where QEMU's process has the first of them. */
struct region {
    word start, end, host;
};

/* `source` is the base address of its fields under TCG, and its descriptor under KVM. */
struct vcpu {
    word number, thread, source;
};

/* The addresses of the functions of QEMU's that the library calls. qemu.h declares them. */
struct functions {
    word async_run_on_cpu, qemu_get_cpu, cpu_list_lock, cpu_list_unlock;
    word qemu_ram_block_from_host, runstate_is_running, cpu_exit, tcg_tb_lookup;
};

struct settings {
    struct functions functions;
    word period_ns, is_kvm;
    /* Whether each vCPU is brought to the end of its block. If not, ticks are all that there is. */
    word visits;
    /* The size of a PC in a translated block, if the block has to be looked up. Otherwise 0. */
    word block_pc_size;
    /* How many bytes to copy of each guest stack and of the host's. Either may be 0. */
    word depth, host_depth;
    /* The mean number of instructions between samples, or 0 if samples are taken by time. */
    word instruction_period;
    /* Whether some registers have not been found, since the guest has not used them yet. */
    word lacks_fields;
    /* The indexes of three values, and the root of the tree that picks the mode. */
    word halted, pc, sp, modes;
    /* What the value `halted` is while the vCPU waits for an interrupt. */
    word halted_value;
};

#define TABLE(type) \
    struct {        \
        const type *items; \
        word count; \
    }

/* One step of a recipe, as in recipes/steps.py. */
struct step {
    word op, operand;
};
typedef TABLE(struct step) recipe;

/* In a message, the settings are followed by each table in this order: its count, then its items. */
struct plan {
    struct settings settings;
    TABLE(struct field) fields;
    TABLE(struct test) tests;
    TABLE(struct mode) modes;
    TABLE(struct space) spaces;
    TABLE(struct level) levels;
    TABLE(struct entry_kind) kinds;
    TABLE(struct region) regions;
    TABLE(struct vcpu) vcpus;
    /* As in capture/policy.py. */
    TABLE(word) links, user_links, variables;
    /* For a vCPU's thread, its id, and the address and greatest length of its name. */
    recipe current, id, name, name_length;
    /* Not in the message: it counts the plans that this process has had, from 1. */
    word number;
};

/* Point `plan` into a message of `count` words. Return false if that is no valid plan. */
bool read_plan(struct plan *plan, const word *message, word count);

/* The part of QEMU's interface for TCG plugins that the library uses.
 *
 * The functions are weak, since the library is also loaded into a QEMU that has no plugins, and
 * since each release has only one of the two kinds of inline operation.
 * Source (7.2, 10.0): include/qemu/qemu-plugin.h. (11.1): include/plugins/qemu-plugin.h. */
#pragma once

#include "plan.h"

#define FROM_QEMU __attribute__((weak, visibility("default")))

/* From this version on, callbacks lose their first argument, the plugin's id, and gain a last. */
enum { FIRST_VERSION_WITH_USER_DATA = 7 };
enum { READS_NO_REGISTERS, READS_REGISTERS };
enum { INLINE_ADD };

/* A block that is being translated, and one of its instructions. */
struct translation;
struct instruction;

/* An array that has an element for each vCPU, and one word of that element. */
struct scoreboard;
struct score {
    struct scoreboard *board;
    size_t offset;
};

struct qemu_facts {
    const char *target_name;
    int oldest_version, version;
    bool is_system_emulator;
    int vcpus, most_vcpus;
};

typedef void run_callback(unsigned vcpu, void *argument);

/* The type of these two callbacks depends on the version. Older ones ignore the last argument. */
FROM_QEMU void qemu_plugin_register_vcpu_tb_trans_cb(word id, void (*callback)(void), void *);
FROM_QEMU void qemu_plugin_register_atexit_cb(word id, void (*callback)(void), void *);

FROM_QEMU size_t qemu_plugin_tb_n_insns(const struct translation *);
FROM_QEMU struct instruction *qemu_plugin_tb_get_insn(const struct translation *, size_t index);
FROM_QEMU word qemu_plugin_insn_vaddr(const struct instruction *);
FROM_QEMU size_t qemu_plugin_insn_size(const struct instruction *);
/* Returns where the host has the instruction, or null if it is fetched from a device. */
FROM_QEMU const uint8_t *qemu_plugin_insn_haddr(const struct instruction *);

FROM_QEMU void qemu_plugin_register_vcpu_tb_exec_cb(struct translation *, run_callback *, int flags,
                                                    void *argument);
FROM_QEMU void qemu_plugin_register_vcpu_insn_exec_cb(struct instruction *, run_callback *,
                                                      int flags, void *argument);

/* Up to QEMU 8.2. The addition is not atomic. */
FROM_QEMU void qemu_plugin_register_vcpu_insn_exec_inline(struct instruction *, int operation,
                                                          word *counter, word amount);
/* From QEMU 9.0. */
FROM_QEMU void qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(struct instruction *,
                                                                   int operation, struct score,
                                                                   word amount);
FROM_QEMU struct scoreboard *qemu_plugin_scoreboard_new(size_t element_size);
FROM_QEMU word qemu_plugin_u64_sum(struct score);

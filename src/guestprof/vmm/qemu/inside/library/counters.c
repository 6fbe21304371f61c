#include "counters.h"

#include <stdlib.h>

enum { CHUNK = 1 << 14 };

/* Counters never move, so they come in chunks. Each is a scoreboard if QEMU has those. */
static void *chunks[MOST_COUNTERS / CHUNK];
static word used;
static bool must_be_atomic;

static bool has_scoreboards(void) { return qemu_plugin_scoreboard_new != NULL; }

static struct score score_of(word counter)
{
    return (struct score){chunks[counter / CHUNK], counter % CHUNK * sizeof(word)};
}

static word *place_of(word counter) { return (word *)chunks[counter / CHUNK] + counter % CHUNK; }

static bool reserve(word count)
{
    if (count > MOST_COUNTERS - used)
        return false;
    for (word i = used / CHUNK; i <= (used + count - 1) / CHUNK; i++) {
        if (!chunks[i])
            chunks[i] = has_scoreboards() ? qemu_plugin_scoreboard_new(CHUNK * sizeof(word))
                                          : calloc(CHUNK, sizeof(word));
        if (!chunks[i])
            return false;
    }
    used += count;
    return true;
}

bool prepare_counters(bool has_several_vcpus)
{
    must_be_atomic = has_several_vcpus;
    return reserve(1);
}

word new_counters(word count) { return reserve(count) ? used - count : 0; }

static void add_atomically(unsigned vcpu, void *counter)
{
    (void)vcpu;
    __atomic_add_fetch((word *)counter, 1, __ATOMIC_RELAXED);
}

void count_instruction(struct instruction *instruction, word counter)
{
    if (has_scoreboards())
        qemu_plugin_register_vcpu_insn_exec_inline_per_vcpu(instruction, INLINE_ADD,
                                                            score_of(counter), 1);
    else if (must_be_atomic)
        qemu_plugin_register_vcpu_insn_exec_cb(instruction, add_atomically, READS_NO_REGISTERS,
                                               place_of(counter));
    else
        qemu_plugin_register_vcpu_insn_exec_inline(instruction, INLINE_ADD, place_of(counter), 1);
}

word *read_counters(word *count)
{
    word *values = malloc(used * sizeof(word));
    *count = values ? used : 0;
    for (word i = 0; i < *count; i++)
        values[i] = has_scoreboards() ? qemu_plugin_u64_sum(score_of(i))
                                      : __atomic_load_n(place_of(i), __ATOMIC_RELAXED);
    return values;
}

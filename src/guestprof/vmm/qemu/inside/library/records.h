/* What the library tells the recorder, through memory that they share. records.py reads these
 * structures, and must be changed with them. */
#pragma once

#include "plan.h"

enum { TICK_RING_SIZE = 4 << 20, VISIT_RING_SIZE = 32 << 20, HEADER_SIZE = 64 << 10 };

/* The start of the shared memory, which the two rings follow. Positions in a ring count bytes, and
 * only grow. The recorder writes the first two words, and the library the rest. */
struct header {
    word ticks_read, visits_read;
    word ticks_written, visits_written;
    /* Ticks that came late, that never came, and that found a ring full. */
    word late, missed, dropped;
    /* The time that the vCPUs have spent in the library. */
    word held_ns;
    /* For each vCPU, the number of its latest visit that has ended. */
    word served[MOST_VCPUS];
    /* Why the recorded stretch has ended. Once it has: where QEMU's process has the number of times
     * that each instruction ran, and how many such counts there are. */
    word ending, counts_at, count_count;
    /* The recorder writes this: the position up to which it has acted on the visits. */
    word visits_handled;
};

enum ending { NOT_ENDED, BY_ORDER, AT_STOP, AT_EXIT };

/* A record begins with its size in bytes. The size 0 says that the next is at the ring's start. */

/* When a tick's values were read: in the last block before the visit, in one of the last few, or
 * not at all or too late, so that the visit's own have to serve. With PC_ALONE, the PC is from one
 * of the last few blocks, and the others were read too late. */
enum timing { LAST_BLOCK, RECENT_BLOCK, VOID, PC_ALONE };

/* One vCPU at the moment of a sample, as another thread saw it. Its values follow. */
struct tick {
    word size, time_ns, vcpu;
    /* The number of the visit that goes with it, or 0 if none does. */
    word visit;
    word timing;
};

/* One vCPU between two blocks, soon after a tick. Its values follow, and then pieces. */
struct visit {
    word size, vcpu, number;
    /* Set if the vCPU's own stack lay in no region of the plan. */
    word has_missed;
    /* The start of the block that was running at the tick, if that was asked for and is known. */
    word has_block_pc, block_pc;
};

enum role { CODE, STACK, TICK_CODE, TICK_STACK, HOST_REGISTERS, HOST_STACK, THREAD, COUNTED, SIZES };

/* Some memory, which follows, padded to a whole word. That of a THREAD is its id and its name. */
struct piece {
    word role, address, size;
};

/* While instructions are counted, there are no ticks, and each visit has one piece of this kind. The
 * visit is a sample, or else announces a block, and then has the size of each instruction in it. */
struct counted {
    word time_ns, is_sample;
    /* Whether the vCPU stays as it is until `visits_handled` is past this record. */
    word is_waiting;
    word first_counter, page_key;
    /* Of a sample: how many bytes into the block the sampled instruction lies. */
    word offset;
};

static inline word padded(word size) { return (size + sizeof(word) - 1) & -sizeof(word); }

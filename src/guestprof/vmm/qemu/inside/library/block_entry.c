/* A vCPU announces each block when it first runs, and copies its stack every so many instructions.
 *
 * At a block's start the registers are in QEMU's memory, and the vCPU is in an RCU critical section,
 * so no RAM can be freed. Source (7.2, 10.0, 11.1): cpu_exec in accel/tcg/cpu-exec.c.
 *
 * Unlike a visit, this may wait for the recorder, so that the result does not depend on the host's
 * load. No wait outlasts the recorder, a request to stop the guest, or LONGEST_WAIT_NS. */
#include "block_entry.h"

#include <errno.h>
#include <string.h>

#include "blocks.h"
#include "copy.h"
#include "counting.h"
#include "visit.h"

#define LONGEST_WAIT_NS ((word)2000000000)
enum { GAP_WHILE_UNRECORDED = 1 << 20, LONGEST_BLOCK = 512, REMEMBERED_PAGES = 1 << 14 };

/* Only its own vCPU uses each, and they share no cache line. */
static struct __attribute__((aligned(64))) pace {
    /* The instructions that are left until the next sample. */
    int64_t left;
    word stretch, random_state;
    /* Which mode and page tables its last new block had. */
    const struct mode *mode;
    word space;
} paces[MOST_VCPUS];

/* Keys of the pages of user code that the recorder has had a look at. */
static word surveyed_pages[REMEMBERED_PAGES];

static bool may_wait(const struct plan *plan, word since)
{
    return LOAD(present_stretch) && QEMU(plan, runstate_is_running)() &&
           now_ns() - since < LONGEST_WAIT_NS;
}

/* Return whether the recorder has to see the vCPU as it is at the start of this new block: to find
 * registers that the guest has only now begun to use, or to tell which program this is. */
static bool needs_look(const struct plan *plan, struct pace *pace, const struct block *block,
                       const word *values)
{
    const struct mode *mode = mode_of(plan, values);
    word space = mode ? space_of(plan, (struct view){values, mode->spaces}, block->address) : 0;
    bool has_changed = mode != pace->mode || space != pace->space;
    bool has_pc = plan->settings.pc < plan->fields.count && plan->fields.items[plan->settings.pc].size;
    pace->mode = mode;
    pace->space = space;
    word *surveyed = &surveyed_pages[block->page_key % REMEMBERED_PAGES];
    if (mode && mode->is_user && *surveyed != block->page_key) {
        *surveyed = block->page_key;
        return true;
    }
    return plan->settings.lacks_fields && (has_changed || !has_pc);
}

/* Write the record that announces a block, or if `counted` is a sample's, one with the stack. Return
 * false if the ring is full. */
static bool write_record(const struct plan *plan, word vcpu, const struct block *block,
                         struct counted *counted)
{
    word values[MOST_VALUES], values_size = plan->fields.count * sizeof(word);
    uint8_t *start = ring_reserve(&session.visits, room_for_visit(plan) + sizeof(struct piece) +
                                                       sizeof *counted + LONGEST_BLOCK);
    if (!start)
        return false;
    struct slot *slot = &slots[vcpu];
    read_fields(plan, LOAD(slot->source), values);
    if (plan->settings.block_pc_size && plan->settings.pc < plan->fields.count)
        values[plan->settings.pc] = block->address;
    struct visit record = {.vcpu = vcpu, .has_block_pc = true, .block_pc = block->address};
    memcpy(start + sizeof record, values, values_size);
    uint8_t *end = start + sizeof record + values_size;
    if (counted->is_sample) {
        end = copy_stopped(plan, slot, values, NULL, &record, end);
    } else {
        counted->is_waiting |= needs_look(plan, &paces[vcpu], block, values);
        end = copy_piece(SIZES, 0, block->sizes, block->length, end);
        if (block->has_window)
            end = copy_piece(CODE, block->address & -CODE_WINDOW, block->window, CODE_WINDOW, end);
    }
    end = copy_piece(COUNTED, 0, counted, sizeof *counted, end);
    record.size = end - start;
    memcpy(start, &record, sizeof record);
    ring_publish(&session.visits, record.size);
    return true;
}

/* Send the recorder one record, and wait until it has dealt with that if `is_waiting` gets set. The
 * plan is taken anew after each nap, since the recorder cannot replace one that is in use. */
static bool send(word vcpu, const struct block *block, struct counted counted)
{
    word since = counted.time_ns = now_ns(), position = 0;
    counted.first_counter = block->first_counter;
    counted.page_key = block->page_key;
    for (bool waits = true; waits;) {
        const struct plan *plan = enter_session();
        waits = plan && LOAD(slots[vcpu].source) && block->length <= LONGEST_BLOCK;
        if (waits && !position) {
            pthread_mutex_lock(&counting_lock);
            if (present_stretch && write_record(plan, vcpu, block, &counted))
                position = session.visits.position;
            pthread_mutex_unlock(&counting_lock);
        }
        bool is_done = waits && position &&
                       (!counted.is_waiting || LOAD(session.header->visits_handled) >= position);
        waits = waits && !is_done && may_wait(plan, since);
        if (plan && !waits && !position && counted.is_sample && LOAD(present_stretch))
            __atomic_add_fetch(&session.header->dropped, 1, __ATOMIC_RELAXED);
        leave_session();
        if (waits)
            nap();
    }
    return position;
}

/* Return the next gap between samples: from a half to one and a half periods, so that no loop can
 * keep step with it. */
static int64_t next_gap(struct pace *pace)
{
    const struct plan *plan = enter_session();
    word period = plan && plan->settings.instruction_period ? plan->settings.instruction_period
                                                            : GAP_WHILE_UNRECORDED;
    leave_session();
    return period - period / 2 + next_random(&pace->random_state) % period;
}

static __attribute__((noinline, cold)) void announce_or_sample(word vcpu, struct block *block,
                                                                int64_t cost)
{
    struct pace *pace = &paces[vcpu];
    word stretch = LOAD(present_stretch);
    int saved_errno = errno;
    pace->left += cost;
    if (!stretch) {
        pace->left = GAP_WHILE_UNRECORDED;
        pthread_mutex_lock(&counting_lock);
        if (!present_stretch)
            __atomic_store_n(&block->cost, block->length, __ATOMIC_RELAXED);
        pthread_mutex_unlock(&counting_lock);
        return;
    }
    /* The seed is fixed. The first instruction is sampled, so that no recording is empty. */
    bool is_first = pace->stretch != stretch;
    if (is_first)
        *pace = (struct pace){.stretch = stretch, .random_state = 0x9E3779B97F4A7C15 * (2 * vcpu + 1)};
    if (cost == UNANNOUNCED && send(vcpu, block, (struct counted){.is_waiting = is_first}))
        __atomic_store_n(&block->cost, block->length, __ATOMIC_RELAXED);
    if (pace->left < (int64_t)block->length) {
        struct counted sample = {.is_sample = true};
        for (int64_t i = 0; i < pace->left; i++)
            sample.offset += block->sizes[i];
        send(vcpu, block, sample);
        while (pace->left < (int64_t)block->length)
            pace->left += next_gap(pace);
    }
    pace->left -= block->length;
    errno = saved_errno;
}

void enter_block(unsigned vcpu, void *block)
{
    int64_t cost = __atomic_load_n(&((struct block *)block)->cost, __ATOMIC_RELAXED);
    if ((paces[vcpu].left -= cost) < 0)
        announce_or_sample(vcpu, block, cost);
}

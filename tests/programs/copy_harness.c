/* Runs the copying of engine `inside` on made-up guests, for a build with the sanitizers.
 *
 * The input is in 64-bit words. First come the blocks of RAM: their number, and then each one's size
 * and bytes. Each case is then a plan's length and words, a vCPU's values, whether it has values at
 * a tick, and those. In a plan, a region's host address is the number of its block. For each case,
 * the output is the length of a visit's record, which is zero if the plan was refused, and the record.
 * Everything is allocated with its exact size, so that the sanitizer sees any step beyond it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "copy.h"
#include "thread.h"

static struct {
    word size;
    uint8_t *data;
} blocks[MOST_REGIONS];
static word block_count;

static void *take(word size)
{
    void *data = malloc(size);
    if (fread(data, 1, size, stdin) != size)
        exit(2);
    return data;
}

static bool take_word(word *to) { return fread(to, sizeof *to, 1, stdin); }

/* As in QEMU, a region counts only if it lies within one block. The others have been unplugged. */
static bool is_present(const struct plan *plan, const struct region *region)
{
    for (word i = 0; i < block_count; i++)
        if (region->host == (uintptr_t)blocks[i].data)
            return region->end - region->start <= blocks[i].size;
    return false;
}

static void run_case(struct plan *plan, const word *values, const word *tick)
{
    for (word i = 0; i < plan->regions.count; i++) {
        struct region *region = (struct region *)&plan->regions.items[i];
        region->host = region->host < block_count ? (uintptr_t)blocks[region->host].data : 8;
    }
    struct memory memory = {.plan = plan, .is_present = is_present};
    uint8_t *start = malloc(room_for_guest(plan) + (plan->current.count ? ROOM_FOR_THREAD : 0));
    uint8_t *end = copy_guest(&memory, values, tick, start);
    struct visit record = {.has_missed = memory.has_missed};
    uint8_t *after_thread = plan->current.count ? copy_thread(&memory, values, values, 3, end) : NULL;
    word size = (after_thread ? after_thread : end) - start;
    record.size = sizeof record + size;
    fwrite(&record.size, sizeof record.size, 1, stdout);
    fwrite(&record, sizeof record, 1, stdout);
    fwrite(start, 1, size, stdout);
    free(start);
}

int main(void)
{
    take_word(&block_count);
    for (word i = 0; i < block_count && take_word(&blocks[i].size); i++)
        blocks[i].data = take(blocks[i].size);
    for (word length, has_tick; take_word(&length);) {
        word *message = take(length * sizeof(word)), *values = take(MOST_VALUES * sizeof(word));
        take_word(&has_tick);
        word *tick = has_tick ? take(MOST_VALUES * sizeof(word)) : NULL;
        struct plan plan;
        if (read_plan(&plan, message, length))
            run_case(&plan, values, tick);
        else
            fwrite(&(word){0}, sizeof(word), 1, stdout);
        free(message), free(values), free(tick);
    }
    return 0;
}

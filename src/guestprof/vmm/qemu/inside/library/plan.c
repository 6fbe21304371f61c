/* Reading the recorder's plan out of its message. */
#include "plan.h"

#include <string.h>

/* Return the items of the table at `*next` and move past it, or return null if it is cut short. */
static const void *take_table(const word **next, const word *end, word *count, size_t item_size)
{
    const word *items = *next + 1;
    word item_words = item_size / sizeof(word);
    if (*next == end || (*count = **next) > (word)(end - items) / item_words)
        return NULL;
    *next = items + *count * item_words;
    return items;
}

bool read_plan(struct plan *plan, const word *message, word count)
{
    const struct settings *settings = &plan->settings;
    if (count < sizeof *settings / sizeof(word))
        return false;
    memcpy(&plan->settings, message, sizeof *settings);
    const word *next = message + sizeof *settings / sizeof(word), *end = message + count;

#define TAKE(table) \
    (plan->table.items = take_table(&next, end, &plan->table.count, sizeof *plan->table.items))
    if (!(TAKE(fields) && TAKE(tests) && TAKE(modes) && TAKE(spaces) && TAKE(levels) &&
          TAKE(kinds) && TAKE(regions) && TAKE(vcpus) && TAKE(links) && TAKE(user_links) &&
          TAKE(variables) && TAKE(current) && TAKE(id) && TAKE(name) && TAKE(name_length)))
        return false;

    for (word i = 0; i < plan->vcpus.count; i++)
        if (plan->vcpus.items[i].number >= MOST_VCPUS)
            return false;
    return next == end && plan->fields.count <= MOST_VALUES &&
           plan->regions.count <= MOST_REGIONS && plan->variables.count <= MOST_VARIABLES &&
           settings->period_ns > 0 && settings->instruction_period < (word)1 << 48 &&
           settings->depth <= GREATEST_DEPTH && (!settings->depth || settings->depth >= PAGE) &&
           settings->host_depth <= MOST_HOST_STACK && settings->block_pc_size <= sizeof(word);
}

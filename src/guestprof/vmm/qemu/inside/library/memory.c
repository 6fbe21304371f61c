/* The walk of page tables that arch/paging.py describes. Only the plan's regions are ever read. */
#include "memory.h"

#include <string.h>

enum { MOST_TESTS_IN_A_ROW = 512, MOST_LEVELS = 8 };
#define NO_LEAF ((word)-1)

static word smaller(word a, word b) { return a < b ? a : b; }

/* Follow a decision tree from `node`, and return the index of the leaf that it leads to. */
static word decide(const struct plan *plan, word node, const word *values, word address)
{
    for (int steps = 0; node < plan->tests.count && steps < MOST_TESTS_IN_A_ROW; steps++) {
        const struct test *test = &plan->tests.items[node];
        word value = test->value == THE_ADDRESS ? address : value_at(plan, values, test->value);
        node = (value & test->mask) == test->equals ? test->yes : test->no;
    }
    return node >= LEAF ? node - LEAF : NO_LEAF;
}

const struct mode *mode_of(const struct plan *plan, const word *values)
{
    word index = decide(plan, plan->settings.modes, values, 0);
    return index < plan->modes.count ? &plan->modes.items[index] : NULL;
}

word space_of(const struct plan *plan, struct view view, word address)
{
    return decide(plan, view.spaces, view.values, address);
}

/* As `find_virtual`, for a physical address. */
static const uint8_t *find_physical(struct memory *memory, word address, word *size)
{
    const struct plan *plan = memory->plan;
    for (word i = 0; i < plan->regions.count; i++) {
        const struct region *region = &plan->regions.items[i];
        if (address < region->start || address >= region->end)
            continue;
        if (memory->regions[i] == NOT_ASKED)
            memory->regions[i] = memory->is_present(plan, region) ? PRESENT : ABSENT;
        if (memory->regions[i] == ABSENT)
            break;
        *size = smaller(*size, region->end - address);
        return (const uint8_t *)(uintptr_t)(region->host + (address - region->start));
    }
    memory->has_missed = true;
    return NULL;
}

static const struct entry_kind *kind_of(const struct plan *plan, const struct level *level,
                                        word entry)
{
    for (word i = 0; i < level->kind_count && level->first_kind + i < plan->kinds.count; i++) {
        const struct entry_kind *kind = &plan->kinds.items[level->first_kind + i];
        if ((entry & kind->mask) == kind->value)
            return kind;
    }
    return NULL;
}

const uint8_t *find_virtual(struct memory *memory, struct view view, word address, word *size)
{
    const struct plan *plan = memory->plan;
    word index = space_of(plan, view, address);
    if (index >= plan->spaces.count)
        return NULL;
    const struct space *space = &plan->spaces.items[index];
    if (!space->level_count)
        return find_physical(memory, address, size);

    word table = (value_at(plan, view.values, space->root) & space->root_mask)
                 << (space->root_shift & 63);
    word entry_size = space->entry_size == 8 ? 8 : 4;
    for (word depth = 0; depth < smaller(space->level_count, MOST_LEVELS); depth++) {
        if (space->first_level + depth >= plan->levels.count)
            break;
        const struct level *level = &plan->levels.items[space->first_level + depth];
        word shift = level->shift & 63, found_size = entry_size;
        word place = table + (address >> shift & (level->entries - 1)) * entry_size;
        const uint8_t *found = find_physical(memory, place, &found_size);
        if (!found || found_size < entry_size)
            break;
        word entry = 0;
        memcpy(&entry, found, entry_size);
        const struct entry_kind *kind = kind_of(plan, level, entry);
        if (!kind)
            break;
        table = (entry & kind->address_mask) << (kind->address_shift & 63);
        if (kind->page_size) {
            word covered = (word)1 << shift;
            *size = smaller(*size, covered - (address & (covered - 1)));
            return find_physical(memory, table + (address & (kind->page_size - 1)), size);
        }
    }
    return NULL;
}

word read_virtual(struct memory *memory, struct view view, word address, uint8_t *to, word size)
{
    word done = 0;
    while (done < size && address + done >= address) {
        word piece = size - done;
        const uint8_t *from = find_virtual(memory, view, address + done, &piece);
        if (!from)
            break;
        memcpy(to + done, from, piece);
        done += piece;
    }
    return done;
}

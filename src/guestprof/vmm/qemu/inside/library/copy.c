/* The choice of what to copy is that of capture/stack_copier.py, and a test compares the two. */
#include "copy.h"

#include <string.h>

/* An epilogue leaves what it has popped just below the stack pointer, and tables point there. */
enum { BELOW_SP = 128 };
/* So many stacks of the kernel's are copied at most, and as many of user mode's. */
enum { MOST_STACKS = 4 };
/* A variable may be one member of a structure that has all the saved registers. */
enum { AROUND_VARIABLE = 320 };
#define END_OF_USER_SPACE ((word)1 << 56)

/* The stacks that have been copied for one set of registers. */
struct stacks {
    struct memory *memory;
    const struct mode *mode;
    const word *values;
    enum role role;
    uint8_t *end;
    struct piece *pieces[2 * MOST_STACKS + MOST_VARIABLES];
    int count;
};

word room_for_guest(const struct plan *plan)
{
    word stacks = 2 * MOST_STACKS * (sizeof(struct piece) + padded(plan->settings.depth));
    word variables = MOST_VARIABLES * (sizeof(struct piece) + 2 * AROUND_VARIABLE);
    return 2 * (sizeof(struct piece) + CODE_WINDOW + stacks + variables);
}

uint8_t *copy_piece(enum role role, word address, const void *data, word size, uint8_t *to)
{
    *(struct piece *)to = (struct piece){role, address, size};
    memcpy(to + sizeof(struct piece), data, size);
    return to + sizeof(struct piece) + padded(size);
}

static word word_size(const struct mode *mode) { return mode->word_size == 8 ? 8 : 4; }

static word narrowed(const struct mode *mode, word value)
{
    return word_size(mode) == 8 ? value : (uint32_t)value;
}

static word sp_of(const struct plan *plan, const struct mode *mode, const word *values)
{
    return narrowed(mode, value_at(plan, values, plan->settings.sp));
}

static uint8_t *copy_code(struct memory *memory, const struct mode *mode, const word *values,
                          enum role role, uint8_t *to)
{
    const struct plan *plan = memory->plan;
    word pc = value_at(plan, values, plan->settings.pc) + value_at(plan, values, mode->pc_base);
    /* A halted vCPU's PC is past the instruction that it waits in. */
    word address = (narrowed(mode, pc) - is_halted(plan, values)) & -(word)CODE_WINDOW;
    uint8_t *data = to + sizeof(struct piece);
    struct view view = {values, mode->spaces};
    if (read_virtual(memory, view, address, data, CODE_WINDOW) < CODE_WINDOW)
        return to;
    *(struct piece *)to = (struct piece){role, address, CODE_WINDOW};
    return data + CODE_WINDOW;
}

/* Return where the data of the next piece goes. */
static uint8_t *next_data(const struct stacks *stacks) { return stacks->end + sizeof(struct piece); }

/* Add the piece whose data has been put at `next_data`. */
static void add_piece(struct stacks *stacks, word address, word size)
{
    struct piece *piece = (struct piece *)stacks->end;
    *piece = (struct piece){stacks->role, address, size};
    stacks->pieces[stacks->count++] = piece;
    stacks->end = next_data(stacks) + padded(size);
}

/* Add the stack that has this stack pointer. It is empty if it is not mapped. */
static void copy_stack(struct stacks *stacks, word spaces, word sp)
{
    uint8_t *data = next_data(stacks);
    struct view view = {stacks->values, spaces};
    word depth = stacks->memory->plan->settings.depth, start = sp - BELOW_SP, size = 0;
    if (sp >= BELOW_SP)
        size = read_virtual(stacks->memory, view, start, data, depth - start % PAGE);
    if (!size) { /* A guard page lies below. */
        start = sp & -(word)PAGE;
        size = read_virtual(stacks->memory, view, start, data, depth);
    }
    add_piece(stacks, start, size);
}

static void copy_variable(struct stacks *stacks, word address)
{
    struct view view = {stacks->values, stacks->mode->spaces};
    word start = address % PAGE < AROUND_VARIABLE ? address & -(word)PAGE : address - AROUND_VARIABLE;
    add_piece(stacks, start,
              read_virtual(stacks->memory, view, start, next_data(stacks), 2 * AROUND_VARIABLE));
}

static bool holds(const struct piece *piece, word address, word size)
{
    return piece->size >= size && address - piece->address <= piece->size - size;
}

static bool is_copied(const struct stacks *stacks, word address)
{
    for (int i = 0; i < stacks->count; i++)
        if (holds(stacks->pieces[i], address, 1))
            return true;
    return false;
}

/* Return the word at an address, or as much of it as the piece holds. */
static word word_in(const struct stacks *stacks, const struct piece *piece, word address)
{
    word value = 0, offset = address - piece->address, size = word_size(stacks->mode);
    memcpy(&value, (const uint8_t *)(piece + 1) + offset,
           piece->size - offset < size ? piece->size - offset : size);
    return value;
}

static void follow_link(struct stacks *stacks, word sp)
{
    word most = MOST_STACKS + stacks->memory->plan->variables.count;
    if ((word)stacks->count < most && !is_copied(stacks, sp))
        copy_stack(stacks, stacks->mode->spaces, sp);
}

/* Add the stacks that words of one piece lead to, as the top word of an interrupt stack does. */
static void follow_links(struct stacks *stacks, const struct piece *piece)
{
    const struct plan *plan = stacks->memory->plan;
    word size = word_size(stacks->mode);
    bool has_link = false;
    for (word i = 0; i < plan->links.count; i++) {
        if (holds(piece, plan->links.items[i], size)) {
            has_link = true;
            follow_link(stacks, word_in(stacks, piece, plan->links.items[i]));
        }
    }
    if (!has_link && piece->size >= size && piece->size + PAGE < plan->settings.depth) {
        /* The stack ends at a guard page. Until we know better, its top word may be a link. */
        word top = word_in(stacks, piece, piece->address + piece->size - size);
        if (top > PAGE && piece->address && __builtin_clzll(top) == __builtin_clzll(piece->address))
            follow_link(stacks, top);
    }
}

/* Add a stack for each word of the kernel's stacks that may be user mode's stack pointer. */
static void follow_user_links(struct stacks *stacks)
{
    const struct plan *plan = stacks->memory->plan;
    word followed[MOST_STACKS];
    int kernel_count = stacks->count, count = 0;
    for (int i = 0; i < kernel_count; i++) {
        const struct piece *piece = stacks->pieces[i];
        for (word link = 0; link < plan->user_links.count; link++) {
            word offset = (plan->user_links.items[link] - piece->address) % PAGE;
            for (; offset < piece->size && count < MOST_STACKS; offset += PAGE) {
                word sp = word_in(stacks, piece, piece->address + offset);
                bool is_new = PAGE < sp && sp < END_OF_USER_SPACE;
                for (int earlier = 0; earlier < count; earlier++)
                    is_new &= followed[earlier] != sp;
                if (is_new)
                    copy_stack(stacks, stacks->mode->spaces, followed[count++] = sp);
            }
        }
    }
}

/* Copy the stack at `sp`, and those that it leads to. */
static void copy_stacks(struct stacks *stacks, word sp)
{
    struct memory *memory = stacks->memory;
    const struct plan *plan = memory->plan;
    const struct mode *mode = stacks->mode;
    memory->has_missed = false;
    copy_stack(stacks, mode->spaces, sp);
    bool has_own = stacks->pieces[0]->size, has_missed = memory->has_missed && !has_own;
    word other_sp = value_at(plan, stacks->values, mode->other_sp);
    if (other_sp)
        copy_stack(stacks, mode->spaces, other_sp);
    else if (!has_own && mode->other_spaces != mode->spaces)
        copy_stack(stacks, mode->other_spaces, sp);
    for (word i = 0; i < plan->variables.count; i++)
        copy_variable(stacks, plan->variables.items[i]);
    for (int i = 0; i < stacks->count; i++) /* The count grows as links are followed. */
        follow_links(stacks, stacks->pieces[i]);
    if (!mode->is_user && !is_halted(plan, stacks->values))
        follow_user_links(stacks);
    memory->has_missed = has_missed;
}

uint8_t *copy_guest(struct memory *memory, const word *values, const word *tick, uint8_t *to)
{
    const struct plan *plan = memory->plan;
    const struct mode *mode = mode_of(plan, values), *tick_mode = tick ? mode_of(plan, tick) : NULL;
    if (!mode)
        return to;
    to = copy_code(memory, mode, values, CODE, to);
    if (tick_mode)
        to = copy_code(memory, tick_mode, tick, TICK_CODE, to);
    memory->has_missed = false;
    if (!plan->settings.depth)
        return to;

    word sp = sp_of(plan, mode, values), tick_sp = tick_mode ? sp_of(plan, tick_mode, tick) : sp;
    bool is_same_side = !tick_mode || tick_mode->is_user == mode->is_user;
    /* Frames that have been left since the tick lie just below. */
    bool has_returned = is_same_side && sp - tick_sp < PAGE;
    struct stacks now = {memory, mode, values, STACK, to, {0}, 0};
    copy_stacks(&now, has_returned ? tick_sp : sp);
    if (!tick_mode || (is_same_side && (has_returned || is_copied(&now, tick_sp))))
        return now.end;
    bool has_missed = memory->has_missed;
    struct stacks then = {memory, tick_mode, tick, TICK_STACK, now.end, {0}, 0};
    copy_stacks(&then, tick_sp);
    memory->has_missed = has_missed;
    return then.end;
}

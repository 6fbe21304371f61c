/* This follows recipes as recipes/steps.py does, and a test compares the two. Steps only ever skip
 * forwards, so each recipe ends, and one that is malformed merely fails. */
#include "thread.h"

#include <string.h>

/* The recorder has made a constant of each link address. A register is the index of its value. */
enum op {
    CONSTANT = 0, INPUT = 2, REGISTER, CPU,
    OFFSET = 10, OFFSET_UNLESS_NULL, LOAD_BYTES, UNSIGNED, SIGNED,
    CHECK_NOT_NULL = 20, CHECK_BELOW,
    SKIP = 30, SKIP_IF_ZERO,
    ADD = 40, SUBTRACT, MULTIPLY, DIVIDE, REMAINDER, AND, OR, XOR, SHIFT_LEFT, SHIFT_RIGHT,
    EQUAL, LESS, GREATER,
};
enum { DEEPEST = 80 };

/* All that a recipe can look at. */
struct surroundings {
    struct memory *memory;
    struct view view;
    const word *values;
    word vcpu, thread;
};

/* Replace the top word, or check it. Return false if the recipe fails. */
static bool change(const struct surroundings *around, struct step step, word *top)
{
    word n = step.operand, loaded = 0, unused_bits = n && n < 64 ? 64 - n : 0;
    switch (step.op) {
    case OFFSET:
        return *top += n, true;
    case OFFSET_UNLESS_NULL:
        return *top += *top ? n : 0, true;
    case LOAD_BYTES:
        if (n > sizeof loaded || read_virtual(around->memory, around->view, *top, (uint8_t *)&loaded, n) < n)
            return false;
        return *top = loaded, true;
    case UNSIGNED:
        return *top = *top << unused_bits >> unused_bits, true;
    case SIGNED:
        return *top = (word)((int64_t)(*top << unused_bits) >> unused_bits), true;
    case CHECK_NOT_NULL:
        return *top != 0;
    case CHECK_BELOW:
        return *top < n;
    default:
        return false;
    }
}

/* Divide as C does, but without its overflow. */
static word quotient(word left, word right, bool is_signed)
{
    if (!is_signed)
        return left / right;
    return right == (word)-1 ? -left : (word)((int64_t)left / (int64_t)right);
}

/* Replace `*left` with the result of an operator. Return false if the recipe fails. */
static bool combine(struct step step, word *left, word right)
{
    bool is_signed = step.operand;
    word a = *left, sign = (word)is_signed << 63;
    if (!right && (step.op == DIVIDE || step.op == REMAINDER))
        return false;
    switch (step.op) {
    case ADD: *left = a + right; break;
    case SUBTRACT: *left = a - right; break;
    case MULTIPLY: *left = a * right; break;
    case DIVIDE: *left = quotient(a, right, is_signed); break;
    case REMAINDER: *left = a - right * quotient(a, right, is_signed); break;
    case AND: *left = a & right; break;
    case OR: *left = a | right; break;
    case XOR: *left = a ^ right; break;
    case SHIFT_LEFT: *left = a << (right & 63); break;
    case SHIFT_RIGHT: *left = is_signed ? (word)((int64_t)a >> (right & 63)) : a >> (right & 63); break;
    case EQUAL: *left = a == right; break;
    case LESS: *left = (a ^ sign) < (right ^ sign); break;
    case GREATER: *left = (a ^ sign) > (right ^ sign); break;
    default: return false;
    }
    return true;
}

static word pushed(const struct surroundings *around, struct step step)
{
    if (step.op == REGISTER)
        return value_at(around->memory->plan, around->values, step.operand);
    return step.op == INPUT ? around->thread : step.op == CPU ? around->vcpu : step.operand;
}

/* Put what a recipe gives in `*result`, which is 0 for an empty one. Return false if it fails. */
static bool follow(const struct surroundings *around, const recipe *recipe, word *result)
{
    word stack[DEEPEST], depth = 0;
    for (word at = 0; at < recipe->count; at++) {
        struct step step = recipe->items[at];
        if (step.op < OFFSET) {
            if (depth == DEEPEST)
                return false;
            stack[depth++] = pushed(around, step);
        } else if (step.op < SKIP) {
            if (!depth || !change(around, step, &stack[depth - 1]))
                return false;
        } else if (step.op < ADD) {
            if ((step.op != SKIP && !depth) || step.operand >= recipe->count - at)
                return false;
            at += step.op == SKIP || !stack[--depth] ? step.operand : 0;
        } else if (depth-- < 2 || !combine(step, &stack[depth - 1], stack[depth])) {
            return false;
        }
    }
    *result = depth ? stack[depth - 1] : 0;
    return true;
}

uint8_t *copy_thread(struct memory *memory, const word *values, const word *space, word vcpu,
                     uint8_t *to)
{
    const struct plan *plan = memory->plan;
    const struct mode *mode = mode_of(plan, space);
    if (!mode)
        return NULL;
    struct surroundings around = {memory, {space, mode->spaces}, values, vcpu, 0};
    word thread, id, name, length = 0;
    if (!follow(&around, &plan->current, &thread))
        return NULL;
    around.thread = thread;
    if (!thread || !follow(&around, &plan->id, &id))
        return to;
    uint8_t *data = to + sizeof(struct piece);
    memcpy(data, &id, sizeof id);
    if (follow(&around, &plan->name, &name) && name && follow(&around, &plan->name_length, &length))
        length = read_virtual(memory, around.view, name, data + sizeof id,
                              length < LONGEST_NAME ? length : LONGEST_NAME);
    *(struct piece *)to = (struct piece){THREAD, thread, sizeof id + length};
    return data + sizeof id + padded(length);
}

/* A function for each way in which compilers make and drop frames. It is for single-stepping. */
#include "machine.h"

#include <stdarg.h>

typedef unsigned long word;

static volatile word sink, zero, one = 1;

NOINLINE word leaf(word x) { return x + sink; }
NOINLINE word other_leaf(word x) { return x ^ sink; }

static word (*volatile leaf_hook)(word) = leaf;

/* Two paths join, and only one of them has made a call. */
NOINLINE word calls_on_one_path(word x)
{
    sink = leaf(x);
    if (x)
        sink = leaf_hook(x);
    return sink + x;
}

NOINLINE word calls_only_on_one_path(word x)
{
    volatile word local = x;
    if (x)
        local = leaf_hook(x);
    return local + sink;
}

/* One path may return before any frame is made. */
NOINLINE word returns_early(word x)
{
    if (!x)
        return 7;
    word first = leaf(x);
    return first * other_leaf(first) + x;
}

NOINLINE word ends_in_tail_call(word x) { return other_leaf(leaf(x) + x); }
NOINLINE word ends_in_indirect_tail_call(word x) { return leaf_hook(other_leaf(x) + x); }

NOINLINE word switches(word x)
{
    word kept = leaf(x);
    switch (x) {
    case 0: sink = other_leaf(3); break;
    case 1: sink = kept * 5; break;
    case 2: sink = leaf(kept) + 9; break;
    case 3: sink = kept >> 3; break;
    case 4: sink = leaf_hook(kept) - 2; break;
    case 5: sink += 77; break;
    }
    return kept + sink;
}

/* Too large for one instruction's constant on most CPUs. */
NOINLINE word large_frame(word x)
{
    volatile char locals[5000];
    locals[x] = 1;
    return leaf(locals[x]) + locals[x];
}

NOINLINE word aligned_frame(word x)
{
    volatile word local __attribute__((aligned(64))) = x;
    return leaf((word)&local) + local;
}

NOINLINE word variadic(int count, ...)
{
    va_list arguments;
    va_start(arguments, count);
    word first = va_arg(arguments, word), second = va_arg(arguments, word);
    va_end(arguments);
    return leaf(first) + second;
}

NOINLINE word many_arguments(word a, word b, word c, word d, word e, word f, word g, word h, word i)
{
    return leaf(a) + b + c + d + e + f + g + h + i;
}

NOINLINE word passes_on_the_stack(word x)
{
    return many_arguments(x, one, x, one, x, one, x, one, x) + variadic(2, x, one);
}

/* On i386, a function that returns a structure pops the address that it was given for it. */
struct triple {
    word a, b, c;
};

NOINLINE struct triple returns_structure(word x) { return (struct triple){x, leaf(x), sink}; }
NOINLINE word takes_structure(word x) { return other_leaf(returns_structure(x).b) + x; }

NOINLINE word recurses(word depth)
{
    if (depth)
        sink = recurses(depth - 1);
    return sink;
}

/* Any function may be what an indirect call leads to, so such a call vouches for little. */
NOINLINE void call_indirectly(word (*function)(word), word x)
{
    word (*volatile hook)(word) = function;
    sink = hook(x);
}

#define CALL_BOTH_WAYS(function, x) (sink = function(x), call_indirectly(function, x))

NOINLINE void call_each(void)
{
    CALL_BOTH_WAYS(calls_on_one_path, one), CALL_BOTH_WAYS(calls_on_one_path, zero);
    CALL_BOTH_WAYS(calls_only_on_one_path, one), CALL_BOTH_WAYS(calls_only_on_one_path, zero);
    CALL_BOTH_WAYS(returns_early, one), CALL_BOTH_WAYS(returns_early, zero);
    CALL_BOTH_WAYS(ends_in_tail_call, one);
    CALL_BOTH_WAYS(ends_in_indirect_tail_call, one);
    CALL_BOTH_WAYS(switches, one + 1), CALL_BOTH_WAYS(switches, one + 3);
    CALL_BOTH_WAYS(large_frame, one);
    CALL_BOTH_WAYS(aligned_frame, one);
    CALL_BOTH_WAYS(passes_on_the_stack, one);
    CALL_BOTH_WAYS(takes_structure, one);
}

void kernel_main(const char *command_line)
{
    (void)command_line;
    silence_interrupts();
    while (one) { /* A function that cannot return may throw its return address away. */
#ifdef RECURSION
        sink = recurses(one + 2);
#else
        call_each();
#endif
    }
}

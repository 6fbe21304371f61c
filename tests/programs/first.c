/* With second.c, a program that is only named and never run. */
#include "shapes.h"

volatile unsigned sink;
unsigned other_file(unsigned value);

#define EIGHT(code) code code code code code code code code

/* Nothing calls it, so --gc-sections leaves its debug data at address zero. */
void discarded(void)
{
    EIGHT(EIGHT(poke(sink + 1);))
    EIGHT(sink = mix(sink);)
}

__attribute__((noinline)) unsigned without_inlined_code(unsigned value)
{
    return value * sink;
}

__attribute__((noinline, cold)) void rarely(unsigned value)
{
    poke(value);
}

__attribute__((noinline)) unsigned with_cold_part(unsigned value)
{
    if (value == 77) {
        rarely(mix(value));
        rarely(3);
    }
    return mix(value + 1);
}

void _start(void)
{
    for (;;)
        poke(with_cold_part(other_file(without_inlined_code(sink))));
}

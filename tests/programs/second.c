#include "../programs/shapes.h"

static unsigned twice(unsigned value)
{
    return mix(mix(value));
}

__attribute__((noinline)) unsigned other_file(unsigned value)
{
    return twice(value) + twice(sink);
}

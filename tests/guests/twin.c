#include "twin.h"

/* cases.c has another function of this name. */
static NOINLINE void twin(void)
{
    for (int i = 0; i < 1000; i++)
        sink += 7 * i;
}

void call_other_twin(void)
{
    twin();
    sink++;
}

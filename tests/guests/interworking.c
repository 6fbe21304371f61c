/* Arm and Thumb functions that call one another. */
#include "machine.h"

#define THUMB NOINLINE __attribute__((target("thumb")))

static volatile unsigned sink, is_done;

THUMB void thumb_leaf(void)
{
    for (int i = 0; i < 20000; i++)
        sink += i;
}

NOINLINE void arm_middle(void) { thumb_leaf(), sink++; }
THUMB void thumb_outer(void) { arm_middle(), sink++; }

void kernel_main(void)
{
    console_write("interworking: running\n");
    while (!is_done) /* If it could not return, it would not keep its return address. */
        thumb_outer();
}

#include "platform.h"

extern volatile uint64_t sink;

void call_other_twin(void);

INLINE void inlined_from_header(void)
{
    for (int i = 0; i < 1000; i++)
        sink -= i;
}

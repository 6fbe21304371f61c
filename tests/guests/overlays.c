/* Two functions that differ in one constant, and take turns at one address. */
#include "platform.h"

extern char __load_start_first[], __load_stop_first[], __load_start_second[], __load_stop_second[];
extern char overlay_area[];
static volatile unsigned sink;

#define OVERLAY(name, factor)                                   \
    NOINLINE __attribute__((section("." #name))) void name(void) \
    {                                                           \
        for (int i = 0; i < 20000000; i++)                      \
            sink = sink * factor + 1;                           \
    }                                                           \
    NOINLINE void run_##name(void)                              \
    {                                                           \
        volatile char *to = overlay_area;                       \
        for (char *at = __load_start_##name; at < __load_stop_##name;) \
            *to++ = *at++;                                      \
        name();                                                 \
        sink++;                                                 \
    }
OVERLAY(first, 1103515245)
OVERLAY(second, 1103515243)

void kernel_main(const char *command_line)
{
    (void)command_line;
    console_write("overlays: running\n");
    for (;;)
        run_first(), run_second();
}

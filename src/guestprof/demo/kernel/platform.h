/* The little of a PC that the kernel needs: ports, a clock and the serial console. */
#ifndef PLATFORM_H
#define PLATFORM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NOINLINE __attribute__((noinline))
#define INLINE static inline __attribute__((always_inline))

enum { SERIAL_DATA = 0x3f8, SERIAL_STATUS = 0x3fd, SERIAL_CAN_SEND = 0x20 };

INLINE void port_write(uint16_t port, uint8_t value)
{
    __asm__ volatile("outb %0, %1" : : "a"(value), "Nd"(port));
}

INLINE uint8_t port_read(uint16_t port)
{
    uint8_t value;
    __asm__ volatile("inb %1, %0" : "=a"(value) : "Nd"(port));
    return value;
}

INLINE uint64_t clock_ticks(void)
{
    uint32_t low, high;
    __asm__ volatile("rdtsc" : "=a"(low), "=d"(high));
    return (uint64_t)high << 32 | low;
}

static inline void console_write(const char *text)
{
    for (; *text; text++) {
        while (!(port_read(SERIAL_STATUS) & SERIAL_CAN_SEND)) {
        }
        port_write(SERIAL_DATA, (uint8_t)*text);
    }
}

/* Whether `option` is one of the words of the command line, which may be null. */
static inline bool has_option(const char *line, const char *option)
{
    while (line && *line) {
        const char *rest = option;
        while (*rest && *line == *rest)
            line++, rest++;
        if (!*rest && (!*line || *line == ' '))
            return true;
        while (*line && *line++ != ' ') {
        }
    }
    return false;
}

#endif

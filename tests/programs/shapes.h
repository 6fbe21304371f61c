/* Inlined into two files, which reach it by different paths. */
extern volatile unsigned sink;

static inline __attribute__((always_inline)) void poke(unsigned value)
{
    sink = value;
}

static inline __attribute__((always_inline)) unsigned mix(unsigned value)
{
    for (unsigned i = 0; i < sink; i++)
        poke(value += i * 7);
    return value;
}

static volatile unsigned sink;

unsigned shared_mix(unsigned seed, int rounds) {
    while (rounds--) sink = seed = seed * 31 + (seed >> 7);
    return seed;
}

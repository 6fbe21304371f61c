// Inlined functions that have no mangled name in DWARF, or that share their plain one.
volatile unsigned sink;
#define INLINE inline __attribute__((always_inline))

namespace {
struct Disk {
    INLINE void handle() { sink = 1; }
};
struct Network {
    INLINE void handle() { sink = 2; }
};
}

extern "C" void _start()
{
    auto first = [] { sink = sink + 3; };
    auto second = [] { sink = sink ^ 4; };
    Disk().handle();
    Network().handle();
    first();
    second();
}

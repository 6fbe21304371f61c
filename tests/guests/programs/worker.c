/* A Linux program whose functions all bear its NAME. It works in its own code, in a library of
 * ours, in libc and in the kernel. With an argument it ends soon, so that its page tables are
 * handed on to the next. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define JOIN(a, b) a##_##b
#define NAMED(a, b) JOIN(a, b)
#define OWN(name) __attribute__((noinline)) NAMED(NAME, name)

unsigned shared_mix(unsigned seed, int rounds);

/* Few, since Debian's libc has no names for the functions inside qsort. */
enum { SORTED = 16 };

static volatile unsigned sink;
static unsigned numbers[SORTED];

void OWN(leaf)(void) {
    for (int i = 0; i < 20000; i++) sink = sink * STEP + 1;
}

void OWN(middle)(void) {
    NAMED(NAME, leaf)();
    sink = shared_mix(sink, 20000);
}

int OWN(compare)(const void *one, const void *other) {
    return *(const unsigned *)one < *(const unsigned *)other ? -1 : 1;
}

void OWN(sort)(void) {
    for (int i = 0; i < SORTED; i++) numbers[i] = sink = sink * 1103515245 + 12345;
    qsort(numbers, SORTED, sizeof *numbers, NAMED(NAME, compare));
}

void OWN(read)(int file) {
    static char buffer[16384];
    sink += read(file, buffer, sizeof buffer);
}

int main(int count, char **arguments) {
    int file = open("/dev/urandom", O_RDONLY);
    for (long left = count > 1 ? atoi(arguments[1]) : -1; left; left--) {
        NAMED(NAME, middle)();
        NAMED(NAME, sort)();
        NAMED(NAME, read)(file);
    }
    return 0;
}

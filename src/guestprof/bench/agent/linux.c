/* system.h for Linux, except for the counters, which linux_proc.c has. */
#include "system.h"

#ifdef AGENT_LINUX

#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum { FUTEX_WAIT_PRIVATE = 128, FUTEX_WAKE_PRIVATE = 129 };

#ifndef SYS_futex
#define SYS_futex SYS_futex_time64
#endif

/* The CPUs that were allowed at the first call, which comes before any thread is pinned or
 * started. */
static const cpu_set_t *allowed_cpus(void) {
    static cpu_set_t allowed;
    static bool is_known;
    if (!is_known) {
        sched_getaffinity(0, sizeof allowed, &allowed);
        is_known = true;
    }
    return &allowed;
}

int cpu_count(void) {
    int count = CPU_COUNT(allowed_cpus());
    long online = count ? count : sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (int)online : 1;
}

bool pin_thread(int nth) {
    cpu_set_t chosen = *allowed_cpus();
    for (int cpu = 0, seen = 0; nth != ANY_CPU && cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &chosen) && seen++ != nth)
            CPU_CLR(cpu, &chosen);
    return sched_setaffinity(0, sizeof chosen, &chosen) == 0 || nth == ANY_CPU;
}

const char *const WORD_WAIT_NAME = "futex";

void word_wait(int *word, int while_value) {
    syscall(SYS_futex, word, (long)FUTEX_WAIT_PRIVATE, (long)while_value, NULL, NULL, 0L);
}

void word_wake(int *word) {
    syscall(SYS_futex, word, (long)FUTEX_WAKE_PRIVATE, 1L, NULL, NULL, 0L);
}

const char *const NULL_CALL_NAME = "getppid";

void null_call(void) { syscall(SYS_getppid); }

void *map_fresh(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size, MADV_NOHUGEPAGE);
    return memory;
}

void unmap_fresh(void *memory, size_t size) { munmap(memory, size); }

int open_direct(const char *path) { return open(path, O_RDONLY | O_DIRECT); }

void drop_cached(int file) { posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED); }

void set_read_ahead(int file, bool wanted) {
    posix_fadvise(file, 0, 0, wanted ? POSIX_FADV_NORMAL : POSIX_FADV_RANDOM);
}

#endif

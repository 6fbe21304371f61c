/* system.h with POSIX alone. A port replaces whatever its system does better. */
#include "system.h"

#ifndef AGENT_LINUX

int cpu_count(void) {
#ifdef _SC_NPROCESSORS_ONLN
    long count = sysconf(_SC_NPROCESSORS_ONLN);
    if (count > 0)
        return (int)count;
#endif
    return 1;
}

bool pin_thread(int nth) { return nth == ANY_CPU; }

const char *const WORD_WAIT_NAME = NULL;

void word_wait(int *word, int while_value) { (void)word, (void)while_value; }

void word_wake(int *word) { (void)word; }

const char *const NULL_CALL_NAME = "getppid";

void null_call(void) {
    volatile pid_t parent = getppid();
    (void)parent;
}

/* A block this large usually comes straight from the kernel. The fault counter tells. */
void *map_fresh(size_t size) { return malloc(size); }

void unmap_fresh(void *memory, size_t size) {
    (void)size;
    free(memory);
}

int open_direct(const char *path) {
#if defined(O_DIRECT)
    return open(path, O_RDONLY | O_DIRECT);
#elif defined(F_NOCACHE)
    int file = open(path, O_RDONLY);
    if (file >= 0 && fcntl(file, F_NOCACHE, 1) == 0)
        return file;
    close(file);
    return -1;
#else
    (void)path;
    return -1;
#endif
}

void drop_cached(int file) {
    (void)file;
#ifdef POSIX_FADV_DONTNEED
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
#endif
}

void set_read_ahead(int file, bool wanted) {
    (void)file, (void)wanted;
#ifdef POSIX_FADV_RANDOM
    posix_fadvise(file, 0, 0, wanted ? POSIX_FADV_NORMAL : POSIX_FADV_RANDOM);
#endif
}

const char *file_system_of(int file) {
    (void)file;
    return NULL;
}

u64 memory_in_use(void) { return 0; }

void read_system_counters(Counters *counters, int file) { (void)counters, (void)file; }

#endif

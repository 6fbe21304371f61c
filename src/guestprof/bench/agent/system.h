/* What POSIX does not offer. linux.c has it for Linux, and portable.c stands in elsewhere. */
#ifndef SYSTEM_H
#define SYSTEM_H

#include "agent.h"

#define MOST_CPUS 256
#define ANY_CPU (-1)

/* Returns the number of CPUs that this process may use. */
int cpu_count(void);
/* Pins the calling thread to the nth of those CPUs, and returns whether that worked. */
bool pin_thread(int nth);

/* Sleeping on a word of memory, as with a futex. The name is NULL if the system cannot. */
extern const char *const WORD_WAIT_NAME;
void word_wait(int *word, int while_value);
void word_wake(int *word);

/* The cheapest system call that really enters the kernel. */
extern const char *const NULL_CALL_NAME;
void null_call(void);

/* Returns memory that has never been touched, and that has no huge pages. */
void *map_fresh(size_t size);
void unmap_fresh(void *memory, size_t size);

/* Returns a descriptor whose reads bypass the cache, or -1. */
int open_direct(const char *path);
/* Drops a file's pages from the cache. The caller has synced the file. */
void drop_cached(int file);
void set_read_ahead(int file, bool wanted);
/* Returns the type of the file's file system, or NULL if that is not known. */
const char *file_system_of(int file);

/* Returns the memory that the whole system has in use, or 0 if that is not known. */
u64 memory_in_use(void);

typedef struct {
    size_t count;
    struct {
        char name[24];
        u64 value;
    } each[MOST_CPUS + 16];
} Counters;

/* counters.c */
void add_counter(Counters *counters, const char *name, u64 value);
void read_process_counters(Counters *counters);

/* Reads the whole system's counters, and unless `file` is -1 those of the device that holds it. */
void read_system_counters(Counters *counters, int file);

#endif

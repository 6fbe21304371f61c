/* What POSIX does not offer. linux.c has it for Linux, and portable.c stands in elsewhere. */
#ifndef SYSTEM_H
#define SYSTEM_H

#include "agent.h"

#define MOST_CPUS 256
#define ANY_CPU (-1)

/* The CPUs that this process may use. */
int cpu_count(void);
/* Pins the calling thread to the nth of those. */
bool pin_thread(int nth);

/* NULL if there is no call that sleeps on a word. */
extern const char *const WORD_WAIT_NAME;
void word_wait(int *word, int while_value);
void word_wake(int *word);

/* The cheapest call that does enter the kernel. */
extern const char *const NULL_CALL_NAME;
void null_call(void);

/* Memory that was never touched, without huge pages. */
void *map_fresh(size_t size);
void unmap_fresh(void *memory, size_t size);

/* A descriptor that reads past the cache, or -1. */
int open_direct(const char *path);
/* The file has been synced. */
void drop_cached(int file);
void set_read_ahead(int file, bool wanted);
/* NULL if it is not known. */
const char *file_system_of(int file);

/* In the whole system, or 0 if it is not known. */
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

/* `file` is -1, or lies on the device that is meant. */
void read_system_counters(Counters *counters, int file);

#endif

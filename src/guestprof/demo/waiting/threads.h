/* Threads that take turns on one CPU, and can sleep for a time or for a lock. */
#ifndef THREADS_H
#define THREADS_H

#include "platform.h"

struct lock {
    bool is_held;
};

void start_thread(const char *name, void (*entry)(void));
/* Runs the threads for ever. */
void run_threads(void);

void sleep_for(uint64_t ticks);
void acquire(struct lock *lock);
/* Lets the threads that wait for the lock have their turn first. */
void release(struct lock *lock);

#endif

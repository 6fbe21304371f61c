/* The scheduler. guestprof.toml in this folder tells guestprof about these structures. */
#include "threads.h"

enum { MOST_THREADS = 8, STACK_WORDS = 1024 };

struct context {
    uint64_t pc, sp, fp;
};

struct thread {
    int id;
    enum { UNUSED, READY, RUNNING, ASLEEP } state;
    const char *name;
    /* A thread that is asleep waits for a lock, or else until a time. */
    struct lock *waiting_on;
    uint64_t wake_at;
    struct context context;
};

struct thread threads[MOST_THREADS], *volatile current;
static struct context scheduler;
static uint64_t stacks[MOST_THREADS][STACK_WORDS] __attribute__((aligned(16)));
static volatile uint64_t switches;

/* The compiler saves the other registers on the stack, since they are said to be overwritten. */
static NOINLINE void switch_context(struct context *from, struct context *to)
{
    __asm__ volatile("lea 1f(%%rip), %%rax; mov %%rax, (%0); mov %%rsp, 8(%0); mov %%rbp, 16(%0)\n"
                     "mov 8(%1), %%rsp; mov 16(%1), %%rbp; jmp *(%1); 1:"
                     : "+D"(from), "+S"(to)
                     :
                     : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14",
                       "r15", "memory");
}

void start_thread(const char *name, void (*entry)(void))
{
    static int count;
    struct thread *thread = &threads[count];
    /* The stack begins with a null in the place of a return address. */
    thread->context.sp = (uint64_t)&stacks[count][STACK_WORDS - 1];
    thread->context.pc = (uint64_t)entry;
    thread->name = name;
    thread->id = ++count;
    thread->state = READY;
}

INLINE bool may_run(const struct thread *thread)
{
    if (thread->state != ASLEEP)
        return thread->state == READY;
    return thread->waiting_on ? !thread->waiting_on->is_held : clock_ticks() >= thread->wake_at;
}

/* Spins until some thread may run, and returns the first such after `last`. */
static NOINLINE struct thread *idle_loop(struct thread *last)
{
    for (;;) {
        last = last + 1 < threads + MOST_THREADS ? last + 1 : threads;
        if (may_run(last))
            return last;
    }
}

void run_threads(void)
{
    for (struct thread *next = threads;; next = idle_loop(next)) {
        current = next;
        next->state = RUNNING;
        switch_context(&scheduler, &next->context);
        current = NULL;
    }
}

INLINE void leave_cpu(int state, struct lock *lock)
{
    current->waiting_on = lock;
    current->state = state;
    switch_context(&current->context, &scheduler);
    switches++;
}

void sleep_for(uint64_t ticks)
{
    current->wake_at = clock_ticks() + ticks;
    leave_cpu(ASLEEP, NULL);
}

void acquire(struct lock *lock)
{
    while (lock->is_held)
        leave_cpu(ASLEEP, lock);
    lock->is_held = true;
}

void release(struct lock *lock)
{
    lock->is_held = false;
    leave_cpu(READY, NULL);
}

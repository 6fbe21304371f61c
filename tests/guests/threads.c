/*
 * A kernel whose threads take turns and time themselves. Two of them run the same function, one
 * calls handlers through a pointer, and two go to sleep for good, each holding the other's lock.
 * Every thread starts in `launch`. With -DTIMER, on x86-64, interrupts come on a stack of their own.
 */
#include "machine.h"
#ifdef TIMER
#include "pc.h"
#endif

enum state { UNUSED, READY, RUNNING, ASLEEP };

struct context {
    uintptr_t pc, sp, fp;
};

struct lock {
    int is_held;
};

struct thread {
    int id;
    enum state state;
    char name[12];
    void (*entry)(void);
    void *waiting_on;
    struct context context;
    struct thread *next;
};

struct disk {
    long blocks;
    struct lock lock;
};

enum { THREADS = 8, STACK_WORDS = 512 };

struct thread threads[THREADS], *first, *current;
struct disk disks[2];
static uintptr_t stacks[THREADS][STACK_WORDS] __attribute__((aligned(16)));
static volatile uintptr_t sink, one = 1;

/* Read from the host while the guest runs: switches, and then the time of threads 1 to 7. */
volatile uint64_t progress[THREADS];

/* The compiler saves the other registers on the stack, since they are said to be overwritten. */
NOINLINE void switch_to(struct context *from, struct context *to)
{
#if defined(__x86_64__)
    __asm__ volatile("lea 1f(%%rip), %%rax; mov %%rax, (%0); mov %%rsp, 8(%0); mov %%rbp, 16(%0)\n"
                     "mov 8(%1), %%rsp; mov 16(%1), %%rbp; jmp *(%1); 1:"
                     : "+D"(from), "+S"(to)
                     :
                     : "rax", "rbx", "r12", "r13", "r14", "r15", "memory");
#elif defined(__aarch64__)
    __asm__ volatile("adr x9, 1f; mov x10, sp; stp x9, x10, [%0]; str x29, [%0, 16]\n"
                     "ldp x9, x10, [%1]; ldr x29, [%1, 16]; mov x30, 0; mov sp, x10; br x9; 1:"
                     : "+r"(from), "+r"(to)
                     :
                     : "x9", "x10", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27",
                       "x28", "x30", "memory");
#elif defined(__arm__)
    __asm__ volatile("adr r2, 1f; adds r2, 1; str r2, [%0]; str sp, [%0, 4]; str r7, [%0, 8]\n"
                     "ldr r2, [%1]; ldr r7, [%1, 8]; mov lr, 0; ldr sp, [%1, 4]; bx r2; .balign 4; 1:"
                     : "+r"(from), "+r"(to)
                     :
                     : "r2", "r4", "r5", "r6", "r8", "r9", "r10", "r11", "lr", "cc", "memory");
#else
    __asm__ volatile("la t0, 1f; sd t0, (%0); sd sp, 8(%0); sd s0, 16(%0)\n"
                     "ld t0, (%1); ld s0, 16(%1); li ra, 0; ld sp, 8(%1); jr t0; 1:"
                     : "+r"(from), "+r"(to)
                     :
                     : "t0", "ra", "s1", "s2", "s3", "s4", "s5", "s6", "s7", "s8", "s9", "s10", "s11",
                       "memory");
#endif
}

NOINLINE void give_way(enum state state)
{
    static uint64_t before;
    struct thread *from = current, *to = from;
    __typeof__(clock_ticks()) now = clock_ticks();
    progress[from->id] += (__typeof__(now))(now - before);
    before = now;
    progress[0]++;
    from->state = state;
    do
        to = to->next ? to->next : first;
    while (to->state != READY);
    to->state = RUNNING;
    current = to;
    switch_to(&from->context, &to->context);
    sink++;
}

NOINLINE void work(uintptr_t amount)
{
    for (amount *= 20000 * one; amount; amount--)
        sink += amount;
}

NOINLINE void acquire(struct lock *lock)
{
    while (lock->is_held) {
        current->waiting_on = lock;
        give_way(ASLEEP);
    }
    lock->is_held = 1;
}

NOINLINE void copy_between(struct disk *from, struct disk *to)
{
    acquire(&from->lock);
    give_way(READY);
    acquire(&to->lock);
    to->blocks = from->blocks;
}

NOINLINE void back_up(void) { copy_between(&disks[0], &disks[1]), sink++; }
NOINLINE void restore(void) { copy_between(&disks[1], &disks[0]), sink++; }

NOINLINE void worker(void)
{
    for (;;)
        work(current->id), give_way(READY);
}

NOINLINE void on_key(void) { work(1), sink++; }
NOINLINE void on_packet(void) { work(2), sink++; }
static void (*volatile handlers[])(void) = {on_key, on_packet};

NOINLINE void dispatcher(void)
{
    for (unsigned turn = 0;; turn++)
        handlers[turn % 2](), give_way(READY);
}

NOINLINE void launch(void)
{
    for (;;)
        current->entry();
}

static void add(int id, const char *name, void (*entry)(void))
{
    struct thread *thread = &threads[id];
    thread->id = id, thread->state = READY, thread->entry = entry;
    for (volatile char *to = thread->name; *name;)
        *to++ = *name++;
    thread->context.pc = (uintptr_t)launch;
    thread->context.sp = (uintptr_t)&stacks[id][STACK_WORDS - 8];
    *(id > 1 ? &threads[id - 1].next : &first) = thread;
}

#ifdef TIMER
__attribute__((interrupt)) void on_timer(void *frame)
{
    for (int i = 0; i < 20000; i++)
        sink++;
    port_write(0x20, 0x20);
}
#endif

void kernel_main(void)
{
    add(1, "main", 0);
    add(2, "light", worker);
    add(3, "events", dispatcher);
    add(4, "heavy", worker);
    add(5, "backup", back_up);
    add(6, "restore", restore);
    current = first;
#ifdef TIMER
    load_descriptors();
    start_timer(on_timer, 1, 1000);
#endif
    give_way(READY);
    give_way(READY);
    console_write("threads: running\n");
    for (;;)
        work(1), give_way(READY);
}

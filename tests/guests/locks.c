/* Spins in turn on three locks, and does work that only looks like spinning. A spin gives up after
 * a while, as no other CPU is there to end it, which is why each has a hint that it is one. */
#include "machine.h"

struct spinlock {
    const char *name;
    int word;
};

struct {
    long pages;
    struct spinlock lock;
} kmem = {1, {"kmem", 1}};
struct spinlock table[4] = {[2] = {"third", 1}};
struct node {
    struct node *next;
} ring[2] = {{&ring[1]}, {&ring[0]}};
static volatile unsigned sink;

#if defined(__x86_64__) || defined(__i386__)
#define RELAX() __asm__ volatile("pause" : : : "memory")
#elif defined(__arm__) || defined(__aarch64__)
#define RELAX() __asm__ volatile("yield" : : : "memory")
#endif

#ifdef RELAX
#define UNTIL_TIRED(condition) \
    _Pragma("nounroll") for (unsigned turns = sink | 2000; (condition) && --turns;) RELAX()
#else
#define UNTIL_TIRED(condition) while (condition)
#endif

NOINLINE void acquire(struct spinlock *lock)
{
    UNTIL_TIRED(__atomic_exchange_n(&lock->word, 1, __ATOMIC_ACQUIRE));
}

NOINLINE void wait_for_unlock(struct spinlock *lock)
{
    UNTIL_TIRED(__atomic_load_n(&lock->word, __ATOMIC_RELAXED));
}

#ifdef __x86_64__
/* Its way out, which changes the register that points to the lock, lies within its loop. */
__asm__(".text; .type acquire_around_exit, @function; acquire_around_exit:\n"
        "push %rbx; mov %rdi, %rbx; mov $2000, %ecx\n"
        "1: dec %ecx; jz 2f; cmpl $0, 8(%rbx); jne 3f\n"
        "2: pop %rbx; ret\n"
        "3: pause; jmp 1b\n"
        ".size acquire_around_exit, . - acquire_around_exit");
void acquire_around_exit(struct spinlock *lock);
#else
#define acquire_around_exit acquire
#endif

NOINLINE void allocate(void) { acquire_around_exit(&kmem.lock), sink = 0; }
NOINLINE void look_up(void) { wait_for_unlock(&table[2]), sink = 0; }

NOINLINE void on_the_stack(void)
{
    struct spinlock own = {"own", 1};
    acquire(&own), sink = 0;
}

NOINLINE void walks(struct node *volatile *start)
{
    struct node *node = *start;
    _Pragma("nounroll") for (int i = 0; i < 50000; i++) node = *(struct node *volatile *)&node->next;
    *start = node;
}

NOINLINE void counts(void)
{
    _Pragma("nounroll") for (int i = 0; i < 20000; i++) __atomic_add_fetch(&sink, 2, __ATOMIC_RELAXED);
    sink = 0;
}

void kernel_main(void)
{
    static struct node *volatile start = ring;
    console_write("locks: running\n");
    for (;;)
        allocate(), look_up(), on_the_stack(), walks(&start), counts();
}

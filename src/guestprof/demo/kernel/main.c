/*
 * The demo kernel. It serves made-up page faults, system calls and timer ticks for ever.
 * With `regions=tree` on its command line, it finds memory regions in a tree and not in a list.
 * With `rounds=N` it stops after N rounds, so that two recordings can be of the same work.
 */
#include "regions.h"

enum { FRAME_COUNT = 64, TASK_COUNT = 48, MESSAGE_SIZE = 192, WORDS_PER_PAGE = PAGE_SIZE / 8 };

static volatile uint64_t frames[FRAME_COUNT][WORDS_PER_PAGE];
static volatile uint8_t pipe_buffer[MESSAGE_SIZE];
static volatile uint64_t run_time[TASK_COUNT];
static volatile uint64_t faults_served, bytes_written, context_switches;

static uint64_t random_below(uint64_t limit)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 33) % limit;
}

static uint64_t random_user_address(void)
{
    return region_address(random_below(REGION_COUNT), random_below(PAGES_PER_REGION));
}

static NOINLINE void zero_page(volatile uint64_t *page)
{
    for (int i = 0; i < WORDS_PER_PAGE; i++)
        page[i] = 0;
}

static NOINLINE void allocate_frame(uint64_t address)
{
    volatile uint64_t *frame = frames[random_below(FRAME_COUNT)];
    zero_page(frame);
    frame[0] = address;
}

static NOINLINE void handle_page_fault(uint64_t address)
{
    struct region *region = find_region(address);
    if (!region)
        return;
    allocate_frame(address);
    region->faults++;
    faults_served++;
}

static NOINLINE bool user_may_access(uint64_t address, uint64_t size)
{
    struct region *region = find_region(address);
    return region && address + size <= region->end;
}

static NOINLINE void copy_from_user(uint64_t address)
{
    for (int i = 0; i < MESSAGE_SIZE; i++)
        pipe_buffer[i] = (uint8_t)(address + i);
}

static NOINLINE uint32_t checksum(void)
{
    uint32_t sum = 0;
    for (int i = 0; i < MESSAGE_SIZE; i++)
        sum = (sum << 5) + sum + pipe_buffer[i];
    return sum;
}

static NOINLINE void pipe_write(uint64_t address)
{
    copy_from_user(address);
    pipe_buffer[0] = (uint8_t)checksum();
}

static NOINLINE void sys_write(uint64_t address)
{
    if (!user_may_access(address, MESSAGE_SIZE))
        return;
    pipe_write(address);
    bytes_written += MESSAGE_SIZE;
}

static NOINLINE int pick_next_task(void)
{
    int next = 0;
    for (int task = 1; task < TASK_COUNT; task++)
        if (run_time[task] < run_time[next])
            next = task;
    return next;
}

static NOINLINE void schedule(void)
{
    run_time[pick_next_task()] += 1 + random_below(100);
    context_switches++;
}

static NOINLINE void run_workload(uint64_t rounds)
{
    while (rounds--) {
        handle_page_fault(random_user_address());
        handle_page_fault(random_user_address());
        sys_write(random_user_address());
        schedule();
    }
}

/* The number after `prefix` on the command line, which may be null. */
static uint64_t number_option(const char *line, const char *prefix, uint64_t otherwise)
{
    for (; line && *line; line++) {
        const char *at = line, *rest = prefix;
        while (*rest && *at == *rest)
            at++, rest++;
        if (*rest)
            continue;
        uint64_t number = 0;
        while ('0' <= *at && *at <= '9')
            number = 10 * number + (uint64_t)(*at++ - '0');
        return number;
    }
    return otherwise;
}

void kernel_main(const char *command_line)
{
    regions_create(has_option(command_line, "regions=tree"));
    console_write("demo kernel: running\n");
    run_workload(number_option(command_line, "rounds=", UINT64_MAX));
    console_write("demo kernel: done\n");
}

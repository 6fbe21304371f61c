/*
 * The demo of waiting. Four threads serve requests, and each writes a line to a log for every one.
 * The fault is that a thread keeps the log's lock while it waits for the disk. The CPU is then idle
 * most of the time, and a profile of it shows only honest work.
 */
#include "threads.h"

/* The disk's delay is in ticks of the clock, and comes to a few milliseconds. */
enum { SERVERS = 4, REQUEST_SIZE = 40000, DISK_DELAY = 10000000 };

struct lock log_lock;
static volatile uint8_t request[REQUEST_SIZE];
static volatile uint64_t lines_logged;

static NOINLINE void parse_request(void)
{
    for (int i = 0; i < REQUEST_SIZE; i++)
        request[i] = (uint8_t)(i + lines_logged);
}

static NOINLINE uint32_t checksum(void)
{
    uint32_t sum = 0;
    for (int i = 0; i < REQUEST_SIZE; i++)
        sum = (sum << 5) + sum + request[i];
    return sum;
}

static NOINLINE void wait_for_disk(void)
{
    sleep_for(DISK_DELAY);
    lines_logged++;
}

static NOINLINE void write_log(uint32_t sum)
{
    acquire(&log_lock);
    request[0] = (uint8_t)sum;
    wait_for_disk();
    release(&log_lock);
    request[1] = 0;
}

static NOINLINE void serve_requests(void)
{
    for (;;) {
        parse_request();
        write_log(checksum());
    }
}

void kernel_main(void)
{
    for (int i = 0; i < SERVERS; i++)
        start_thread("server", serve_requests);
    console_write("demo kernel: running\n");
    run_threads();
}

/* The basic costs of a system. */
#include "sockets.h"
#include "system.h"

#include <sched.h>

#define LARGEST_DATAGRAM 65507
/* How often a thread polls before it yields. Without yielding, two threads on one CPU would need a
 * whole time slice for each turn. */
#define PATIENT_POLLS 2000

static void system_calls(Row *row, const void *unused) {
    u64 calls = scaled(1000000);
    (void)unused;
    row_fact(row, "mechanism", NULL_CALL_NAME);
    row_start(row);
    for (u64 i = 0; i < calls; i++)
        null_call();
    row_stop(row, calls, 0);
}

static void ask_child(int requests, int replies, u64 question) {
    u64 answer;
    if (!write_fully(requests, &question, sizeof question) ||
        read_fully(replies, &answer, sizeof answer) != sizeof answer)
        fail_errno("The child process stopped answering");
    if (answer != ~question)
        fail("The child process gave a wrong reply");
}

static void calls_to_a_child(Row *row, const void *unused) {
    u64 calls = scaled(100000), word;
    int requests[2], replies[2];
    (void)unused;
    if (row_lacks(row, PROCESSES))
        return;
    make_pipe(requests), make_pipe(replies);
    pid_t child = start_child();
    if (!child) {
        close(requests[1]), close(replies[0]);
        while (read_fully(requests[0], &word, sizeof word) == sizeof word)
            word = ~word, write_fully(replies[1], &word, sizeof word);
        _exit(0);
    }
    close(requests[0]), close(replies[1]);
    ask_child(requests[1], replies[0], calls);
    row_fact(row, "mechanism", "pipe");
    row_start(row);
    for (u64 i = 0; i < calls; i++)
        ask_child(requests[1], replies[0], i);
    row_stop(row, calls, 0);
    close(requests[1]), close(replies[0]);
    await_child(child);
}

static void first_touches(Row *row, const void *unused) {
    long reported = sysconf(_SC_PAGESIZE);
    size_t page = reported > 0 ? (size_t)reported : BLOCK, pages = (size_t)scaled(8192);
    void *memory = map_fresh(pages * page);
    (void)unused;
    if (!memory) {
        row_skip(row, "not enough memory");
        return;
    }
    row_fact_number(row, "page_size", page);
    row_start(row);
    for (size_t i = 0; i < pages; i++)
        ((volatile char *)memory)[i * page] = 1;
    row_stop(row, pages, 0);
    unmap_fresh(memory, pages * page);
}

typedef struct {
    int spinning, is_over;
} Spinners;

static void *spin(void *argument) {
    Spinners *spinners = argument;
    pin_thread(ADD(&spinners->spinning, 1) - 1);
    while (!LOAD(&spinners->is_over)) {
    }
    return NULL;
}

static void sleeps_beside_spinners(Row *row, const void *unused) {
    (void)unused;
    if (row_lacks(row, THREADS))
        return;
    int cpus = cpu_count();
    u64 sleeps = scaled(100), *times = row_samples(row, sleeps);
    pthread_t *threads = zeroed((size_t)cpus, sizeof *threads);
    Spinners spinners = {0, 0};
    for (int i = 0; i < cpus; i++)
        threads[i] = start_thread(spin, &spinners);
    while (LOAD(&spinners.spinning) < cpus)
        sleep_ns(MS);
    row_start(row);
    for (u64 i = 0; i < sleeps; i++) {
        u64 began = now_ns();
        sleep_ns(MS);
        times[i] = now_ns() - began;
    }
    row_stop(row, sleeps, 0);
    STORE(&spinners.is_over, 1);
    for (int i = 0; i < cpus; i++)
        join_thread(threads[i]);
    free(threads);
}

/* The two directions lie on different cache lines. */
typedef struct {
    unsigned request;
    char apart[256];
    unsigned reply, last;
} Channel;

static void poll_for(const unsigned *word, unsigned value) {
    for (unsigned polls = 1; LOAD(word) != value; polls++)
        if (polls % PATIENT_POLLS == 0)
            sched_yield();
}

static void *answer_channel(void *argument) {
    Channel *channel = argument;
    pin_thread(cpu_count() > 1);
    for (unsigned i = 1, last = channel->last; i <= last; i++) {
        poll_for(&channel->request, i);
        STORE(&channel->reply, i);
    }
    return NULL;
}

static void polled_round_trips(Row *row, const void *unused) {
    Channel channel = {.last = (unsigned)scaled(20000) + 1};
    (void)unused;
    if (row_lacks(row, THREADS))
        return;
    pthread_t thread = start_thread(answer_channel, &channel);
    bool is_pinned = pin_thread(0);
    row_fact(row, "placement", cpu_count() < 2 ? "one_cpu" : is_pinned ? "two_cpus" : "unpinned");
    for (unsigned i = 1, last = channel.last; i <= last; i++) {
        if (i == 2) /* The first shows that the other thread is running. */
            row_start(row);
        STORE(&channel.request, i);
        poll_for(&channel.reply, i);
    }
    row_stop(row, channel.last - 1, 0);
    join_thread(thread);
    pin_thread(ANY_CPU);
}

/* Echoes datagrams until one of another size arrives. */
static void *echo_datagrams(void *argument) {
    int end = *(int *)argument;
    char *buffer = zeroed(1, LARGEST_DATAGRAM);
    while (recv(end, buffer, LARGEST_DATAGRAM, 0) == LARGEST_DATAGRAM)
        send(end, buffer, LARGEST_DATAGRAM, 0);
    free(buffer);
    return NULL;
}

static bool datagram_returns(int end, const char *sent, char *received) {
    return send(end, sent, LARGEST_DATAGRAM, 0) == LARGEST_DATAGRAM &&
           recv(end, received, LARGEST_DATAGRAM, 0) == LARGEST_DATAGRAM;
}

static void large_datagrams(Row *row, const void *unused) {
    Address addresses[2] = {loopback(0), loopback(0)};
    int ends[2], room = 4 * LARGEST_DATAGRAM;
    (void)unused;
    if (row_lacks(row, THREADS | UDP))
        return;
    for (int i = 0; i < 2; i++)
        ends[i] = bound_socket(SOCK_DGRAM, &addresses[i]);
    for (int i = 0; i < 2; i++) {
        if (connect(ends[i], &addresses[!i].as.any, addresses[!i].size))
            fail_errno("Cannot connect two UDP sockets");
        setsockopt(ends[i], SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
        setsockopt(ends[i], SOL_SOCKET, SO_RCVBUF, &room, sizeof room);
        limit_waits(ends[i], i ? 0 : PEER_PATIENCE);
    }
    pthread_t thread = start_thread(echo_datagrams, &ends[1]);
    char *sent = noise_buffer(64 * KB), *received = noise_buffer(64 * KB);
    if (datagram_returns(ends[0], sent, received)) {
        u64 trips = scaled(100), *times = row_samples(row, trips);
        row_start(row);
        for (u64 i = 0; i < trips; i++) {
            u64 began = now_ns();
            memcpy(sent, &i, sizeof i);
            if (!datagram_returns(ends[0], sent, received))
                fail("A datagram on loopback was lost or cut");
            times[i] = now_ns() - began;
            if (memcmp(sent, received, LARGEST_DATAGRAM))
                fail("A datagram on loopback came back changed");
        }
        row_stop(row, trips, 0);
    } else {
        row_skip(row, "a datagram of 65,507 bytes does not get through");
    }
    if (send(ends[0], "", 1, 0) != 1)
        fail_errno("Cannot send a datagram on loopback");
    join_thread(thread);
    close(ends[0]), close(ends[1]);
    free(sent), free(received);
}

void bench_suite(void) {
    run_row("syscall", system_calls, NULL);
    run_row("ipc", calls_to_a_child, NULL);
    run_row("thread_swap", thread_swap, NULL);
    run_row("page_faults", first_touches, NULL);
    run_row("liveness", sleeps_beside_spinners, NULL);
    run_row("channel", polled_round_trips, NULL);
    run_row("udp", large_datagrams, NULL);
}

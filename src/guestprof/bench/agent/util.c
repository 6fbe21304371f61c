/* Time, memory, threads, children and descriptors. A failure to get one is fatal. */
#include "agent.h"

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <time.h>

#define CHILD_PATIENCE (10 * SECOND)

static clockid_t clock_in_use = CLOCK_MONOTONIC;

u64 now_ns(void) {
    struct timespec time;
    if (clock_gettime(clock_in_use, &time) && clock_gettime(clock_in_use = CLOCK_REALTIME, &time))
        fail_errno("Cannot read the clock");
    return (u64)time.tv_sec * SECOND + (u64)time.tv_nsec;
}

const char *clock_name(void) {
    now_ns();
    return clock_in_use == CLOCK_MONOTONIC ? "CLOCK_MONOTONIC" : "CLOCK_REALTIME";
}

void sleep_ns(u64 ns) {
    struct timespec rest = {.tv_sec = (time_t)(ns / SECOND), .tv_nsec = (long)(ns % SECOND)};
    while (nanosleep(&rest, &rest) && errno == EINTR) {
    }
}

u64 scaled(u64 count) {
    u64 result = (u64)((double)count * options.scale + 0.5);
    return result ? result : 1;
}

/* A linear congruential generator. Only the high half of its state is random enough to use. */
u64 next_random(u64 *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 32;
}

void *noise_buffer(size_t size) {
    void *memory;
    u64 state = size;
    if ((errno = posix_memalign(&memory, BLOCK, size)))
        fail_errno("Cannot allocate %lu bytes", (unsigned long)size);
    for (size_t i = 0; i < size / sizeof(uint32_t); i++)
        ((uint32_t *)memory)[i] = (uint32_t)next_random(&state);
    return memory;
}

void *zeroed(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory)
        fail_errno("Cannot allocate memory");
    return memory;
}

pthread_t start_thread(void *(*work)(void *), void *argument) {
    pthread_t thread;
    if ((errno = pthread_create(&thread, NULL, work, argument)))
        fail_errno("Cannot start a thread");
    return thread;
}

void join_thread(pthread_t thread) { pthread_join(thread, NULL); }

pid_t start_child(void) {
    pid_t child = fork();
    if (child < 0)
        fail_errno("Cannot start a process");
    if (!child)
        disown_files();
    return child;
}

int await_child(pid_t child) {
    int status = 0;
    u64 deadline = now_ns() + CHILD_PATIENCE;
    pid_t found;
    while (!(found = waitpid(child, &status, WNOHANG))) {
        if (now_ns() > deadline) {
            kill(child, SIGKILL);
            waitpid(child, NULL, 0);
            return -1;
        }
        sleep_ns(MS / 5);
    }
    return found == child && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

void make_pipe(int ends[2]) {
    if (pipe(ends))
        fail_errno("Cannot make a pipe");
}

void set_blocking(int descriptor, bool blocks) {
    int flags = fcntl(descriptor, F_GETFL);
    if (flags < 0 || fcntl(descriptor, F_SETFL, blocks ? flags & ~O_NONBLOCK : flags | O_NONBLOCK))
        fail_errno("Cannot change whether a descriptor blocks");
}

bool is_readable_within(int descriptor, u64 ns) {
    struct pollfd watch = {.fd = descriptor, .events = POLLIN};
    int ready;
    while ((ready = poll(&watch, 1, (int)(ns / MS))) < 0 && errno == EINTR) {
    }
    if (!ready)
        errno = ETIMEDOUT;
    return ready > 0;
}

size_t read_fully(int descriptor, void *buffer, size_t size) {
    size_t done = 0;
    while (done < size) {
        ssize_t got = read(descriptor, (char *)buffer + done, size - done);
        if (got > 0)
            done += (size_t)got;
        else if (!got)
            return errno = 0, done;
        else if (errno != EINTR)
            break;
    }
    return done;
}

bool write_fully(int descriptor, const void *buffer, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t put = write(descriptor, (const char *)buffer + done, size - done);
        if (put > 0)
            done += (size_t)put;
        else if (!put)
            return errno = ENOSPC, false;
        else if (errno != EINTR)
            return false;
    }
    return true;
}

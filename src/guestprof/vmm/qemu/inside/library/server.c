/* The conversation with a recorder, whose side is in connection.py.
 *
 * A recorder that connects is sent this thread's id, with descriptors for the shared memory and for
 * reading QEMU's process. It then sends orders, each of which is answered with one word that says
 * whether it was carried out. When its socket closes, as when it dies, everything stops. */
#include "server.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "counting.h"
#include "host_moment.h"
#include "ticker.h"

enum { SHARED_SIZE = HEADER_SIZE + TICK_RING_SIZE + VISIT_RING_SIZE };
enum { MOST_PLAN_WORDS = 1 << 20 };
/* From linux/memfd.h and linux/fcntl.h, which the C library's headers may lack. */
enum { CLOSE_ON_EXEC = 1, ALLOW_SEALING = 2, ADD_SEALS = 1033, SEAL_SIZE = 1 | 2 | 4 };

/* The argument of PLAN is the number of words that follow. START and STOP are for the ticks, and
 * the last two for the stretch that counting.h describes. */
enum { PLAN = 1, START, STOP, BEGIN, END };
struct order {
    word kind, argument;
};

/* A plan, with the message that it points into. */
struct stored_plan {
    struct plan plan;
    word message[];
};

struct session session = {.own_memory = -1};

/* Put a plan in force, or none, and free the one before once nobody uses it. */
static void replace_plan(const struct plan *plan)
{
    const struct plan *old = __atomic_exchange_n(&session.plan, plan, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&session.users, __ATOMIC_SEQ_CST))
        nap();
    free((void *)old);
}

static bool receive(int client, void *to, size_t size)
{
    while (size) {
        ssize_t got = recv(client, to, size, 0);
        if (got == 0 || (got < 0 && errno != EINTR))
            return false;
        if (got > 0)
            to = (char *)to + got, size -= got;
    }
    return true;
}

static bool receive_plan(int client, word count)
{
    struct stored_plan *stored =
        count <= MOST_PLAN_WORDS ? malloc(sizeof *stored + count * sizeof(word)) : NULL;
    if (!stored || !receive(client, stored->message, count * sizeof(word)) ||
        !read_plan(&stored->plan, stored->message, count) ||
        (needs_signal(&stored->plan) && !prepare_signals(&stored->plan))) {
        free(stored);
        return false;
    }
    static word plans;
    stored->plan.number = ++plans;
    bool is_first = !session.plan;
    replace_plan(&stored->plan);
    invite_vcpus(&stored->plan, is_first);
    return true;
}

/* Obey orders, and tick while that is wanted, until the recorder has gone. Any other recorder that
 * connects meanwhile is hung up on. */
static void obey(int client, int listener)
{
    struct clock clock = {0, 0, 0};
    bool is_ticking = false;
    for (;;) {
        word now = now_ns(), wait = clock.due_ns > now ? clock.due_ns - now : 0;
        struct timespec timeout = {wait / 1000000000, wait % 1000000000};
        struct pollfd inputs[] = {{client, POLLIN, 0}, {listener, POLLIN, 0}};
        if (ppoll(inputs, 2, is_ticking ? &timeout : NULL, NULL) <= 0) {
            if (is_ticking && now_ns() >= clock.due_ns)
                tick(&clock, session.plan);
            continue;
        }
        if (!inputs[0].revents) {
            int other = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
            if (other < 0)
                return; /* QEMU is out of descriptors, and polling again would only spin. */
            close(other);
            continue;
        }
        struct order order;
        if (!receive(client, &order, sizeof order))
            return;
        word is_done = order.kind == PLAN ? receive_plan(client, order.argument) : !!session.plan;
        if (is_done && order.kind == START)
            restart_clock(&clock, session.plan);
        if (is_done && (order.kind == START || order.kind == STOP))
            is_ticking = order.kind == START;
        if (is_done && order.kind == BEGIN)
            begin_stretch();
        if (is_done && order.kind == END)
            end_stretch(BY_ORDER);
        if (send(client, &is_done, sizeof is_done, MSG_NOSIGNAL) != sizeof is_done || !is_done)
            return;
    }
}

static bool greet(int client, int shared)
{
    word thread = syscall(SYS_gettid);
    int descriptors[] = {shared, session.own_memory};
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(sizeof descriptors)];
    } control = {.room = {0}};
    control.header.cmsg_len = CMSG_LEN(sizeof descriptors);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(control.room + CMSG_LEN(0), descriptors, sizeof descriptors);
    struct iovec data = {&thread, sizeof thread};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    message.msg_control = &control;
    message.msg_controllen = sizeof control;
    return sendmsg(client, &message, MSG_NOSIGNAL) == sizeof thread;
}

static void serve_client(int client, int listener)
{
    int shared = syscall(SYS_memfd_create, "guestprof", CLOSE_ON_EXEC | ALLOW_SEALING);
    if (shared < 0)
        return;
    /* With its size sealed and its pages in place, no vCPU can fault in it. */
    uint8_t *memory = MAP_FAILED;
    if (!ftruncate(shared, SHARED_SIZE) && !fcntl(shared, ADD_SEALS, SEAL_SIZE))
        memory =
            mmap(NULL, SHARED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, shared, 0);
    bool is_greeted = memory != MAP_FAILED && greet(client, shared);
    close(shared);
    if (is_greeted) {
        struct header *header = session.header = (struct header *)memory;
        uint8_t *ticks = memory + HEADER_SIZE, *visits = ticks + TICK_RING_SIZE;
        session.ticks =
            (struct ring){ticks, TICK_RING_SIZE, 0, &header->ticks_written, &header->ticks_read};
        session.visits = (struct ring){visits, VISIT_RING_SIZE, 0, &header->visits_written,
                                       &header->visits_read};
        obey(client, listener);
        replace_plan(NULL);
        forget_stretch();
    }
    if (memory != MAP_FAILED)
        munmap(memory, SHARED_SIZE);
}

void *serve(void *path)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path)
        return NULL;
    memcpy(address.sun_path, path, strlen(path));
    prctl(PR_SET_NAME, "guestprof", 0, 0, 0);
    /* By default a sleep may last 50 µs longer, and so end together with one of the guest's. */
    prctl(PR_SET_TIMERSLACK, 1, 0, 0, 0);
    session.own_memory = open("/proc/self/mem", O_RDONLY | O_CLOEXEC);
    unlink(path); /* A QEMU that a script ran earlier, only to ask it something, has left it. */
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (session.own_memory >= 0 && listener >= 0 &&
        !bind(listener, (struct sockaddr *)&address, sizeof address) && !listen(listener, 1)) {
        int client;
        while ((client = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0 || errno == EINTR ||
               errno == ECONNABORTED) {
            if (client >= 0) {
                serve_client(client, listener);
                close(client);
            }
        }
    }
    close(listener);
    return NULL;
}

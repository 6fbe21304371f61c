/* A reply must arrive even though the server closes straight after sending it. */
#include "probe.h"

#define LISTED (1 << RESET | 1 << TIMEOUT | 1 << OTHER)

typedef struct {
    int listener, is_over;
} Server;

static void answer(int listener) {
    char request[4];
    int socket = accept_from(listener, PROBE_PATIENCE);
    if (socket >= 0 && read_fully(socket, request, 4) == 4 && !memcmp(request, "ping", 4))
        write_fully(socket, "pong", 4);
    close_quietly(socket);
}

/* The client reads to the end, because a reset that follows the reply could have overtaken it. */
static Outcome ask(const Address *address) {
    char reply[5];
    int socket = connect_to(address, PROBE_PATIENCE);
    size_t got = socket >= 0 && write_fully(socket, "ping", 4) ? read_fully(socket, reply, 5) : 0;
    Outcome outcome = outcome_of(errno);
    close_quietly(socket);
    if (got == 4 && outcome == LOST && !memcmp(reply, "pong", 4))
        return OK;
    return outcome == RESET || outcome == TIMEOUT ? outcome : OTHER;
}

static void *serve(void *argument) {
    Server *server = argument;
    while (!LOAD(&server->is_over))
        if (is_readable_within(server->listener, 20 * MS))
            answer(server->listener);
    return NULL;
}

void probe_close_race(Row *row, const void *unused) {
    Address address;
    Tally tally = {{0}};
    (void)unused;
    if (row_lacks(row, THREADS | TCP))
        return;
    Server server = {local_listener(&address, 16), 0};
    pthread_t thread = start_thread(serve, &server);
    row_start(row);
    for (u64 left = repetitions(2000); left && count_outcome(&tally, ask(&address)); left--) {
    }
    report_tally(row, &tally, LISTED);
    STORE(&server.is_over, 1);
    join_thread(thread);
    close(server.listener);
}

static Outcome serve_a_child(void) {
    Address address;
    int listener = local_listener(&address, 1);
    pid_t child = start_child();
    if (!child) {
        close(listener);
        _exit((int)ask(&address));
    }
    if (is_readable_within(listener, PROBE_PATIENCE))
        answer(listener);
    close(listener);
    int status = await_child(child);
    return status >= 0 && status < OUTCOMES ? (Outcome)status : OTHER;
}

void probe_close_race_child(Row *row, const void *unused) {
    Tally tally = {{0}};
    (void)unused;
    if (row_lacks(row, PROCESSES | TCP))
        return;
    row_start(row);
    for (u64 left = repetitions(200); left && count_outcome(&tally, serve_a_child()); left--) {
    }
    report_tally(row, &tally, LISTED);
}

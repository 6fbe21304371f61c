/* A listener that is drained whenever it is ready leaves no client waiting. */
#include "probe.h"

#include <poll.h>

/* No more clients than the backlog holds, as a system may rightly put off those beyond it. */
#define CLIENTS 4
#define BACKLOG CLIENTS
#define EXCHANGES 4
/* A client's old connection may still be here when its new one comes. */
#define MOST_WATCHED (16 * CLIENTS)

typedef struct {
    Address address;
    int clients_left;
    Tally tally;
} Pump;

static Outcome visit(const Address *address) {
    int socket = connect_to(address, PROBE_PATIENCE);
    Outcome outcome = socket < 0 ? outcome_of(errno) : OK;
    for (char ping = 0, pong; outcome == OK && ping < EXCHANGES; ping++)
        if (!write_fully(socket, &ping, 1) || read_fully(socket, &pong, 1) != 1)
            outcome = outcome_of(errno);
        else if (pong != ping)
            outcome = WRONG;
    close_quietly(socket);
    return outcome;
}

static void *run_client(void *argument) {
    Pump *pump = argument;
    for (u64 left = repetitions(250); left; left--)
        if (!count_outcome(&pump->tally, visit(&pump->address)))
            break;
    ADD(&pump->clients_left, -1);
    return NULL;
}

static void serve(Pump *pump, int listener) {
    struct pollfd watched[MOST_WATCHED] = {{listener, POLLIN, 0}};
    nfds_t count = 1;
    while (LOAD(&pump->clients_left)) {
        if (poll(watched, count, 20) <= 0)
            continue;
        for (nfds_t i = count - 1; i > 0; i--) {
            char byte;
            int socket = watched[i].fd;
            if (watched[i].revents && (read(socket, &byte, 1) < 1 || write(socket, &byte, 1) < 1)) {
                close(socket);
                watched[i] = watched[--count];
            }
        }
        for (int socket; watched[0].revents && count < MOST_WATCHED &&
                         (socket = accept_from(listener, PROBE_PATIENCE)) >= 0;)
            watched[count++] = (struct pollfd){socket, POLLIN, 0};
    }
    while (count)
        close(watched[--count].fd);
}

void probe_accept_pump(Row *row, const void *unused) {
    Pump pump = {.clients_left = CLIENTS};
    pthread_t threads[CLIENTS];
    (void)unused;
    if (row_lacks(row, THREADS | TCP))
        return;
    int listener = local_listener(&pump.address, BACKLOG);
    set_blocking(listener, false);
    row_start(row);
    for (int i = 0; i < CLIENTS; i++)
        threads[i] = start_thread(run_client, &pump);
    serve(&pump, listener);
    for (int i = 0; i < CLIENTS; i++)
        join_thread(threads[i]);
    report_tally(row, &pump.tally, 1 << TIMEOUT | 1 << RESET | 1 << OTHER);
}

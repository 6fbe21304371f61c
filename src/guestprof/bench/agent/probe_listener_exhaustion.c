/* A system may refuse more listeners, but must free them when their process exits. */
#include "probe.h"
#include "system.h"

#define CHILDREN 4
#define BINDING_PATIENCE (60 * SECOND)
#define FREEING_PATIENCE (2 * SECOND)

typedef struct {
    u64 listeners, first_port;
} Haul;

static void bind_and_hold(int report, int hold) {
    Haul haul = {0, 0};
    char never;
    for (u64 cap = repetitions(512); haul.listeners < cap; haul.listeners++) {
        Address address = loopback(0);
        if (listening_socket(&address, 1, false) < 0)
            break;
        if (!haul.first_port)
            haul.first_port = port_of(&address);
    }
    write_fully(report, &haul, sizeof haul);
    read_fully(hold, &never, 1);
    _exit(0);
}

static Outcome listen_once(unsigned port) {
    Address address = loopback(port);
    int listener = listening_socket(&address, 1, true);
    close_quietly(listener);
    return listener < 0 ? outcome_of(errno) : OK;
}

static Outcome listen_by(unsigned port, u64 deadline) {
    Outcome outcome;
    while ((outcome = listen_once(port)) != OK && now_ns() < deadline)
        sleep_ns(50 * MS);
    return outcome;
}

static void note_memory(Row *row, const char *name) {
    u64 bytes = memory_in_use();
    if (bytes)
        row_figure(row, name, bytes);
}

void probe_listener_exhaustion(Row *row, const void *unused) {
    Tally tally = {{0}};
    Haul hauls[CHILDREN] = {{0, 0}};
    pid_t children[CHILDREN];
    int reports[2], hold[2];
    u64 listeners = 0;
    (void)unused;
    if (row_lacks(row, PROCESSES | TCP))
        return;
    make_pipe(reports), make_pipe(hold);
    note_memory(row, "memory_start_bytes");
    row_start(row);
    for (int i = 0; i < CHILDREN; i++)
        if (!(children[i] = start_child())) {
            close(hold[1]);
            bind_and_hold(reports[1], hold[0]);
        }
    close(reports[1]), close(hold[0]);
    for (int i = 0; i < CHILDREN; i++) {
        if (!is_readable_within(reports[0], BINDING_PATIENCE) ||
            read_fully(reports[0], &hauls[i], sizeof *hauls) != sizeof *hauls) {
            count_outcome(&tally, outcome_of(errno));
            break;
        }
        listeners += hauls[i].listeners;
    }
    note_memory(row, "memory_peak_bytes");
    u64 began = now_ns();
    bool is_refused = listen_once(0) != OK;
    row_figure(row, "bind_at_peak_ns", now_ns() - began);
    row_figure(row, "refused_at_peak", is_refused);
    row_figure(row, "listeners", listeners);
    close(hold[1]), close(reports[0]);
    for (int i = 0; i < CHILDREN; i++)
        count_outcome(&tally, await_child(children[i]) ? OTHER : OK);
    note_memory(row, "memory_after_exit_bytes");
    u64 deadline = now_ns() + FREEING_PATIENCE;
    for (int i = 0; i < CHILDREN; i++)
        count_outcome(&tally, listen_by((unsigned)hauls[i].first_port, deadline));
    sleep_ns(scaled(500) * MS);
    note_memory(row, "memory_later_bytes");
    report_tally(row, &tally, 1 << REFUSED | 1 << OTHER);
}

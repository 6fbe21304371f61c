/* Whatever was written before a half-close arrives before the end of the stream. */
#include "probe.h"

#define WORKERS 8
#define PIECE (16 * KB)
#define READER_PAUSE (MS / 4)

static void *send_and_half_close(void *argument) {
    int socket = *(int *)argument;
    if (write_fully(socket, payload_at(0), MB))
        shutdown(socket, SHUT_WR);
    return NULL;
}

static Outcome read_slowly(int socket) {
    unsigned char piece[PIECE];
    for (size_t total = 0;; sleep_ns(READER_PAUSE)) {
        ssize_t got = read(socket, piece, sizeof piece);
        if (got < 0)
            return outcome_of(errno);
        if (!got)
            return total == MB ? OK : total < MB ? LOST : WRONG;
        if (memcmp(piece, payload_at(total), (size_t)got))
            return WRONG;
        total += (size_t)got;
    }
}

static Outcome play_a_round(int listener, const Address *address) {
    int sender = connect_to(address, PROBE_PATIENCE), reader = -1;
    if (sender < 0 || !is_readable_within(listener, PROBE_PATIENCE) ||
        (reader = accept_from(listener, PROBE_PATIENCE)) < 0) {
        close_quietly(sender);
        return outcome_of(errno);
    }
    pthread_t thread = start_thread(send_and_half_close, &sender);
    Outcome outcome = read_slowly(reader);
    close(reader);
    join_thread(thread);
    close(sender);
    return outcome;
}

static void *work(void *tally) {
    Address address;
    int listener = local_listener(&address, 1);
    for (u64 left = repetitions(12); left; left--)
        if (!count_outcome(tally, play_a_round(listener, &address)))
            break;
    close(listener);
    return NULL;
}

void probe_tcp_shutdown(Row *row, const void *unused) {
    Tally tally = {{0}};
    pthread_t threads[WORKERS];
    (void)unused;
    if (row_lacks(row, THREADS | TCP))
        return;
    row_start(row);
    for (int i = 0; i < WORKERS; i++)
        threads[i] = start_thread(work, &tally);
    for (int i = 0; i < WORKERS; i++)
        join_thread(threads[i]);
    report_tally(row, &tally, 1 << LOST | 1 << WRONG | 1 << RESET | 1 << TIMEOUT);
}

/* A UDP port is free as soon as its socket is closed, even with datagrams on their way. */
#include "probe.h"

#define BINDS_IN_A_ROUND 2000

typedef struct {
    Address from, to;
    int socket, is_over;
} Flood;

static void *flood_port(void *argument) {
    Flood *flood = argument;
    static const char DATAGRAM[512];
    while (!LOAD(&flood->is_over))
        sendto(flood->socket, DATAGRAM, sizeof DATAGRAM, 0, &flood->to.as.any, flood->to.size);
    return NULL;
}

static Outcome bind_send_close(const Flood *flood) {
    Address address = flood->to;
    int socket = bound_socket(SOCK_DGRAM, &address);
    if (socket < 0)
        return errno == EADDRINUSE ? REFUSED : OTHER;
    /* The flood's socket reads nothing, so a full queue is no fault. */
    bool is_sent = sendto(socket, "x", 1, 0, &flood->from.as.any, flood->from.size) == 1;
    Outcome outcome = is_sent || errno == ENOBUFS || is_timeout(errno) ? OK : OTHER;
    close(socket);
    return outcome;
}

void probe_udp_rebind(Row *row, const void *unused) {
    Flood flood = {loopback(0), loopback(0), -1, 0};
    Tally tally = {{0}};
    (void)unused;
    if (row_lacks(row, THREADS | UDP))
        return;
    flood.socket = bound_socket(SOCK_DGRAM, &flood.from);
    int first = bound_socket(SOCK_DGRAM, &flood.to);
    if (flood.socket < 0 || first < 0)
        fail_errno("Cannot bind a UDP socket on loopback");
    set_blocking(flood.socket, false);
    pthread_t thread = start_thread(flood_port, &flood);
    row_start(row);
    close(first);
    for (u64 left = (options.count ? options.count : 5) * scaled(BINDS_IN_A_ROUND); left; left--)
        count_outcome(&tally, bind_send_close(&flood));
    report_tally(row, &tally, 1 << REFUSED | 1 << OTHER);
    STORE(&flood.is_over, 1);
    join_thread(thread);
    close(flood.socket);
}

/* Probes count outcomes. Any but OK is a failure. */
#ifndef PROBE_H
#define PROBE_H

#include "sockets.h"

/* What takes longer than this has stalled. */
#define PROBE_PATIENCE (5 * SECOND)

typedef enum { OK, RESET, TIMEOUT, LOST, WRONG, REFUSED, OTHER, OUTCOMES } Outcome;

/* Threads may share one. */
typedef struct {
    int counts[OUTCOMES];
} Tally;

/* From errno. 0, an early end of the stream, is LOST. */
Outcome outcome_of(int error);
/* False once so much has timed out that going on would take hours. */
bool count_outcome(Tally *tally, Outcome outcome);
/* Ends the row's timing too. `always` has a bit for each outcome that is listed even at zero. */
void report_tally(Row *row, const Tally *tally, unsigned always);
/* --count, or else the usual number, scaled. */
u64 repetitions(u64 usual);

void probe_close_race(Row *row, const void *unused);
void probe_close_race_child(Row *row, const void *unused);
void probe_listener_exhaustion(Row *row, const void *unused);
void probe_tcp_shutdown(Row *row, const void *unused);
void probe_accept_pump(Row *row, const void *unused);
void probe_stdio_poll(Row *row, const void *unused);
void probe_udp_rebind(Row *row, const void *unused);

#endif

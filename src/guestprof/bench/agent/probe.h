/* Probes count outcomes. Any but OK is a failure. */
#ifndef PROBE_H
#define PROBE_H

#include "sockets.h"

/* A step that takes longer than this has stalled. */
#define PROBE_PATIENCE (5 * SECOND)

typedef enum { OK, RESET, TIMEOUT, LOST, WRONG, REFUSED, OTHER, OUTCOMES } Outcome;

/* How often each outcome has occurred. Threads may share one tally. */
typedef struct {
    int counts[OUTCOMES];
} Tally;

/* Returns the outcome for a value of errno. 0 stands for an early end of the stream: LOST. */
Outcome outcome_of(int error);
/* Counts an outcome. Returns false once so much has timed out that going on would take hours. */
bool count_outcome(Tally *tally, Outcome outcome);
/* Ends the row's timing and adds the counts to it. `always` has a bit for each outcome that is
 * listed even if it never occurred. */
void report_tally(Row *row, const Tally *tally, unsigned always);
/* Returns --count if that was given, and otherwise the usual number times --scale. */
u64 repetitions(u64 usual);

void probe_close_race(Row *row, const void *unused);
void probe_close_race_child(Row *row, const void *unused);
void probe_listener_exhaustion(Row *row, const void *unused);
void probe_tcp_shutdown(Row *row, const void *unused);
void probe_accept_pump(Row *row, const void *unused);
void probe_stdio_poll(Row *row, const void *unused);
void probe_udp_rebind(Row *row, const void *unused);

#endif

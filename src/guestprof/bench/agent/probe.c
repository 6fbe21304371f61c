#include "probe.h"

#define MOST_TIMEOUTS 2

static const char *const OUTCOME_NAMES[OUTCOMES] = {"ok",    "reset",   "timeout", "lost",
                                                    "wrong", "refused", "other"};

static const struct {
    const char *name;
    void (*work)(Row *, const void *);
} PROBES[] = {
    {"close-race", probe_close_race},
    {"close-race-child", probe_close_race_child},
    {"listener-exhaustion", probe_listener_exhaustion},
    {"tcp-shutdown", probe_tcp_shutdown},
    {"accept-pump", probe_accept_pump},
    {"stdio-poll", probe_stdio_poll},
    {"udp-rebind", probe_udp_rebind},
};

Outcome outcome_of(int error) {
    if (error == ECONNRESET || error == EPIPE || error == ECONNABORTED)
        return RESET;
    if (error == ECONNREFUSED || error == EADDRINUSE)
        return REFUSED;
    return !error ? LOST : is_timeout(error) ? TIMEOUT : OTHER;
}

bool count_outcome(Tally *tally, Outcome outcome) {
    ADD(&tally->counts[outcome], 1);
    return LOAD(&tally->counts[TIMEOUT]) < MOST_TIMEOUTS;
}

void report_tally(Row *row, const Tally *tally, unsigned always) {
    u64 total = 0;
    for (int i = 0; i < OUTCOMES; i++) {
        total += (u64)tally->counts[i];
        if (tally->counts[i] || i == OK || always >> i & 1)
            row_outcome(row, OUTCOME_NAMES[i], (u64)tally->counts[i]);
    }
    row_stop(row, total, 0);
}

u64 repetitions(u64 usual) { return options.count ? options.count : scaled(usual); }

void bench_probe(void) {
    /* A name must match whole, because one probe's name is the start of another's. */
    for (size_t i = 0; options.prefix && i < COUNT(PROBES); i++)
        if (!strcmp(options.prefix, PROBES[i].name)) {
            run_row(PROBES[i].name, PROBES[i].work, NULL);
            return;
        }
    for (size_t i = 0; i < COUNT(PROBES); i++)
        run_row(PROBES[i].name, PROBES[i].work, NULL);
}

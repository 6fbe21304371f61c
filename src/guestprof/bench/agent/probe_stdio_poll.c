/* Numbered records pass through a child's standard input and output, whole and in order. */
#include "probe.h"

#include <poll.h>
#include <signal.h>

typedef enum { POLLED, BLOCKING, FROM_CHILD, MODES } Mode;

static const char *const FAILURES_BY_MODE[MODES] = {"polled_failures", "blocking_failures",
                                                    "from_child_failures"};

/* `descriptor` does not block, so that a reader that has stalled cannot hold us. */
static void write_records(int descriptor, u64 count) {
    struct pollfd room = {descriptor, POLLOUT, 0};
    for (u64 number = 0; number < count; number++) {
        while (write(descriptor, &number, sizeof number) < 0)
            if (!is_timeout(errno) || poll(&room, 1, (int)(PROBE_PATIENCE / MS)) <= 0)
                return;
        if (number % 64 == 63) /* The reader has to run dry now and then, and be woken. */
            sleep_ns(MS / 10);
    }
}

static bool read_record(int descriptor, bool polls, u64 *record) {
    for (size_t done = 0; done < sizeof *record;) {
        if (polls && !is_readable_within(descriptor, PROBE_PATIENCE))
            return false;
        done += read_fully(descriptor, (char *)record + done, sizeof *record - done);
        if (done < sizeof *record && !(polls && is_timeout(errno)))
            return false;
    }
    return true;
}

static Tally read_records(int descriptor, bool polls, u64 count) {
    Tally tally = {{0}};
    u64 next = 0, record;
    set_blocking(descriptor, !polls);
    while (read_record(descriptor, polls, &record)) {
        if (record < next || record >= count) {
            tally.counts[WRONG]++;
            continue;
        }
        tally.counts[LOST] += (int)(record - next), tally.counts[OK]++;
        next = record + 1;
    }
    if (errno)
        tally.counts[outcome_of(errno)]++;
    tally.counts[LOST] += (int)(count - next);
    return tally;
}

static void be_the_child(Mode mode, u64 count) {
    if (mode == FROM_CHILD) {
        set_blocking(STDOUT_FILENO, false);
        write_records(STDOUT_FILENO, count);
    } else {
        Tally tally = read_records(STDIN_FILENO, mode == POLLED, count);
        write_fully(STDOUT_FILENO, &tally, sizeof tally);
    }
    _exit(0);
}

static Tally pass_records(Mode mode, u64 count) {
    Tally tally = {{0}};
    int input[2], output[2];
    make_pipe(input), make_pipe(output);
    pid_t child = start_child();
    if (!child) {
        dup2(input[0], STDIN_FILENO), dup2(output[1], STDOUT_FILENO);
        close(input[0]), close(input[1]), close(output[0]), close(output[1]);
        be_the_child(mode, count);
    }
    close(input[0]), close(output[1]);
    if (mode != FROM_CHILD) {
        set_blocking(input[1], false);
        write_records(input[1], count);
    }
    close(input[1]);
    if (mode == FROM_CHILD)
        tally = read_records(output[0], true, count);
    else if (!is_readable_within(output[0], 2 * PROBE_PATIENCE) ||
             read_fully(output[0], &tally, sizeof tally) != sizeof tally)
        tally.counts[outcome_of(errno)]++;
    close(output[0]);
    if (tally.counts[TIMEOUT])
        kill(child, SIGKILL);
    await_child(child);
    return tally;
}

void probe_stdio_poll(Row *row, const void *unused) {
    Tally total = {{0}};
    (void)unused;
    if (row_lacks(row, PROCESSES))
        return;
    row_start(row);
    for (int mode = 0; mode < MODES; mode++) {
        Tally tally = pass_records((Mode)mode, repetitions(4000));
        u64 failures = 0;
        for (int i = 0; i < OUTCOMES; i++) {
            total.counts[i] += tally.counts[i];
            failures += i == OK ? 0 : (u64)tally.counts[i];
        }
        row_figure(row, FAILURES_BY_MODE[mode], failures);
    }
    report_tally(row, &total, 1 << LOST | 1 << WRONG | 1 << TIMEOUT);
}

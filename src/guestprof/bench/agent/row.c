/* One row: `begin`, any number of `part`, then `row` or `skip`. */
#include "system.h"

#include <inttypes.h>

#define PART_WIDTH 160
#define SAMPLES_IN_A_PART 16
/* Without --paced, this is how long a console gets to finish carrying our last line. */
#define SETTLING_NS (5 * MS)

struct Row {
    u64 ops, bytes, started, ns, parts, sample_count, *samples;
    int device;
    bool is_marked;
    char skipped[160];
    size_t field_count;
    struct {
        char key[40], text[64];
    } fields[24];
    /* Before and after the work. The system's counters are read further from the work, so that
     * the process's counters do not include the cost of reading them. */
    Counters system[2], process[2];
};

static bool has_run_a_row, has_failed;
static char names_passed_over[512];

/* Prints a line and waits until it has arrived, so that carrying it does not disturb the work. */
static void announce(const char *kind, const char *name) {
    Line line;
    line_open(&line, kind);
    line_text(&line, "name", name);
    line_print(&line);
    if (!options.paced)
        sleep_ns(SETTLING_NS);
    for (char answer = 0; options.paced && answer != '\n';)
        if (read_fully(STDIN_FILENO, &answer, 1) != 1)
            fail("The controller has gone");
}

static const char *current_name;

void row_start(Row *row) {
    if (options.marks && !row->is_marked)
        announce("start", current_name);
    row->is_marked = true;
    if (!options.stretch_ms) {
        read_system_counters(&row->system[0], row->device);
        read_process_counters(&row->process[0]);
    }
    row->started = now_ns();
}

void row_stop(Row *row, u64 ops, u64 bytes) {
    row->ns = now_ns() - row->started;
    row->ops = ops, row->bytes = bytes;
    if (options.stretch_ms)
        return;
    read_process_counters(&row->process[1]);
    read_system_counters(&row->system[1], row->device);
    if (options.marks)
        announce("stop", current_name);
}

void row_watch_device(Row *row, int file) {
    const char *type = file_system_of(row->device = file);
    if (type)
        row_fact(row, "file_system", type);
}

static void add_field(Row *row, char kind, const char *key, const char *text) {
    if (row->field_count == COUNT(row->fields))
        fail("Row %s has too many fields", current_name);
    snprintf(row->fields[row->field_count].key, sizeof row->fields->key, "%c.%s", kind, key);
    snprintf(row->fields[row->field_count++].text, sizeof row->fields->text, "%s", text);
}

static void add_number(Row *row, char kind, const char *key, u64 number) {
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRIu64, number);
    add_field(row, kind, key, digits);
}

void row_fact(Row *row, const char *key, const char *text) { add_field(row, 'f', key, text); }

void row_fact_number(Row *row, const char *key, u64 number) { add_number(row, 'f', key, number); }

void row_figure(Row *row, const char *key, u64 number) { add_number(row, 'm', key, number); }

void row_outcome(Row *row, const char *key, u64 count) {
    add_number(row, 'o', key, count);
    has_failed |= count && strcmp(key, "ok");
}

bool a_probe_failed(void) { return has_failed; }

u64 *row_samples(Row *row, u64 count) {
    free(row->samples);
    row->sample_count = count;
    return row->samples = zeroed((size_t)count, sizeof(u64));
}

void row_skip(Row *row, const char *reason) {
    snprintf(row->skipped, sizeof row->skipped, "%s", reason);
}

static void end_part(Row *row, Line *part) {
    line_print(part);
    line_open(part, "part");
    row->parts++;
}

static void print_changes(Row *row, Line *part, const Counters pair[2]) {
    char key[32];
    for (size_t i = 0; i < pair[0].count && i < pair[1].count; i++) {
        if (strcmp(pair[0].each[i].name, pair[1].each[i].name) ||
            pair[1].each[i].value < pair[0].each[i].value)
            continue;
        if (part->length > PART_WIDTH)
            end_part(row, part);
        snprintf(key, sizeof key, "c.%s", pair[0].each[i].name);
        line_number(part, key, pair[1].each[i].value - pair[0].each[i].value);
    }
}

static void print_parts(Row *row) {
    Line part;
    line_open(&part, "part");
    for (size_t i = 0; i < row->field_count; i++) {
        if (part.length > PART_WIDTH)
            end_part(row, &part);
        line_text(&part, row->fields[i].key, row->fields[i].text);
    }
    print_changes(row, &part, row->process);
    print_changes(row, &part, row->system);
    end_part(row, &part);
    for (u64 i = 0; i < row->sample_count;) {
        char list[SAMPLES_IN_A_PART * 21 + 1];
        size_t length = 0;
        for (int n = 0; n < SAMPLES_IN_A_PART && i < row->sample_count; n++)
            length += (size_t)snprintf(list + length, sizeof list - length, "%s%" PRIu64,
                                       n ? "," : "", row->samples[i++]);
        line_text(&part, "samples", list);
        end_part(row, &part);
    }
}

static void print_row(Row *row) {
    Line line;
    line_open(&line, row->skipped[0] ? "skip" : "row");
    line_text(&line, "family", options.family);
    line_text(&line, "name", current_name);
    if (row->skipped[0]) {
        line_text(&line, "reason", row->skipped);
    } else {
        print_parts(row);
        line_number(&line, "ops", row->ops);
        line_number(&line, "ns", row->ns);
        line_number(&line, "bytes", row->bytes);
        line_number(&line, "parts", row->parts);
    }
    if (options.is_warming_up)
        line_number(&line, "warmup", 1);
    line_print(&line);
}

static bool is_wanted(const char *name) {
    const char *prefix = options.prefix;
    size_t used = strlen(names_passed_over);
    if (!prefix || !strncmp(name, prefix, strlen(prefix)))
        return true;
    if (!strstr(names_passed_over, name))
        snprintf(names_passed_over + used, sizeof names_passed_over - used, " %s", name);
    return false;
}

void run_row(const char *name, void (*work)(Row *, const void *), const void *argument) {
    if (!is_wanted(name))
        return;
    Row *row = zeroed(1, sizeof *row);
    row->device = -1;
    has_run_a_row = true;
    announce("begin", current_name = name);
    work(row, argument);
    if (options.stretch_ms && row->is_marked) {
        /* A profile needs more samples than a row of a millisecond gets. */
        for (u64 end = row->started + options.stretch_ms * MS; now_ns() < end;) {
            row->field_count = 0;
            work(row, argument);
        }
        if (options.marks)
            announce("stop", name);
    }
    print_row(row);
    free(row->samples);
    free(row);
}

void require_a_row(void) {
    if (has_run_a_row)
        return;
    print_note("usage", "No row begins with '%s'. The rows are:%s", options.prefix,
               names_passed_over);
    exit(2);
}

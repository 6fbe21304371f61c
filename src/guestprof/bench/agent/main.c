/* The command line, the system's description, and the runs. */
#include "system.h"

#include <sys/utsname.h>

#if defined(__GLIBC__)
#define LIBRARY "glibc"
#elif defined(AGENT_LIBRARY)
#define LIBRARY AGENT_LIBRARY
#else
#define LIBRARY "unknown"
#endif

#define WARM_UP_SECONDS 0.5

static const char USAGE[] =
    "Usage: guestprof-agent FAMILY [PREFIX] [--runs N] [--warmup N] [--scale FACTOR] [FLAGS]\n"
    "  wake | suite\n"
    "  fs     [--dir DIR]\n"
    "  cross  [-f FILE] [-i READS]\n"
    "  probe  [--count N]\n"
    "  net    [-c ADDRESS:PORT] [-t S] [-P N] [-b BYTES] [--flow-bytes N] [--flow-count N]\n"
    "  net    -s [-p PORT] [--bind ADDRESS]\n"
    "Give what it prints to `guestprof bench read`.\n";

#define UNSET ((u64)-1)

Options options = {.bind = "127.0.0.1", .runs = UNSET, .warmup = UNSET, .iterations = 100,
                   .port = 40000, .streams = 1, .buffer = 1024, .flow_count = 200, .scale = 1,
                   .seconds = 5};

static const struct {
    const char *name;
    void (*run)(void);
    u64 runs, warmup;
} FAMILIES[] = {
    {"wake", bench_wake, 5, 1},   {"fs", bench_fs, 5, 1},   {"cross", bench_cross, 5, 1},
    {"suite", bench_suite, 5, 1}, {"net", bench_net, 3, 1}, {"probe", bench_probe, 1, 0},
};

/* Each flag has one of `flag`, `text`, `whole` and `real`, which is where its value goes. */
static const struct {
    const char *brief, *name;
    bool *flag;
    const char **text;
    u64 *whole;
    double *real, least, most;
} FLAGS[] = {
    {"", "--runs", .whole = &options.runs, .least = 0, .most = 1e6},
    {"", "--warmup", .whole = &options.warmup, .least = 0, .most = 1e6},
    {"", "--scale", .real = &options.scale, .least = 0.001, .most = 100},
    {"", "--dir", .text = &options.dir},
    {"-f", "--file", .text = &options.file},
    {"-i", "--iters", .whole = &options.iterations, .least = 1, .most = 1e6},
    {"", "--count", .whole = &options.count, .least = 1, .most = 1e6},
    {"-s", "--server", .flag = &options.server},
    {"-p", "--port", .whole = &options.port, .least = 0, .most = 65535},
    {"", "--bind", .text = &options.bind},
    {"-c", "--client", .text = &options.client},
    {"-t", "--time", .real = &options.seconds, .least = 0.001, .most = 86400},
    {"-P", "--parallel", .whole = &options.streams, .least = 1, .most = 64},
    {"-b", "--buf-size", .whole = &options.buffer, .least = 64, .most = 1048576},
    {"", "--flow-bytes", .whole = &options.flow_bytes, .least = 1024, .most = 16777216},
    {"", "--flow-count", .whole = &options.flow_count, .least = 1, .most = 1e6},
    /* For guestprof itself: wait for a line after each `begin`; also say `start` and `stop`
     * round the timed work; repeat each row for this many milliseconds. */
    {"", "--paced", .flag = &options.paced},
    {"", "--marks", .flag = &options.marks},
    {"", "--stretch", .whole = &options.stretch_ms, .least = 1, .most = 1e8},
};

static __attribute__((noreturn)) void refuse(const char *what, const char *word) {
    fprintf(stderr, "%s%s: %s\n", USAGE, what, word);
    exit(2);
}

/* Parses one flag with its value, and returns how many words that took. */
static int take_flag(char **words) {
    size_t i = 0;
    while (strcmp(words[0], FLAGS[i].name) && strcmp(words[0], FLAGS[i].brief))
        if (++i == COUNT(FLAGS))
            refuse("Unknown flag", words[0]);
    if (FLAGS[i].flag)
        return *FLAGS[i].flag = true, 1;
    if (!words[1])
        refuse("No value after", words[0]);
    if (FLAGS[i].text)
        return *FLAGS[i].text = words[1], 2;
    char *end;
    double number = strtod(words[1], &end);
    if (*end || end == words[1] || !(number >= FLAGS[i].least && number <= FLAGS[i].most) ||
        (FLAGS[i].whole && number != (double)(u64)number))
        refuse("Bad value for", words[0]);
    if (FLAGS[i].whole)
        *FLAGS[i].whole = (u64)number;
    else
        *FLAGS[i].real = number;
    return 2;
}

static void parse(char **words) {
    while (*words) {
        if (!strcmp(*words, "-h") || !strcmp(*words, "--help"))
            fputs(USAGE, stdout), exit(0);
        if (**words == '-')
            words += take_flag(words);
        else if (!options.family)
            options.family = *words++;
        else if (!options.prefix)
            options.prefix = *words++;
        else
            refuse("One word too many", *words);
    }
}

/* Returns the smallest step that the clock is seen to take. clock_getres often claims 1 ns for a
 * clock that moves in ticks. */
static u64 clock_step(void) {
    u64 least = UNSET, last = now_ns();
    for (long steps = 0, reads = 0; steps < 8 && reads < 100000000; reads++) {
        u64 time = now_ns();
        if (time > last && time - last < least)
            least = time - last;
        steps += time > last;
        last = time;
    }
    if (least == UNSET)
        fail("The clock stands still");
    return least;
}

static void describe_system(void) {
    struct utsname names;
    Line line;
    line_open(&line, "system");
    if (uname(&names) >= 0) {
        line_text(&line, "name", names.sysname);
        line_text(&line, "release", names.release);
        line_text(&line, "machine", names.machine);
    }
    line_number(&line, "cpus", (u64)cpu_count());
    line_text(&line, "clock", clock_name());
    line_number(&line, "clock_resolution_ns", clock_step());
    line_text(&line, "library", LIBRARY);
    line_text(&line, "compiler", __VERSION__);
    line_print(&line);
}

int main(int count, char **words) {
    size_t family = 0;
    parse(words + (count > 0));
    if (!options.family)
        refuse("Missing", "FAMILY");
    while (strcmp(options.family, FAMILIES[family].name))
        if (++family == COUNT(FAMILIES))
            refuse("Unknown family", options.family);
    remove_files_on_signals();
    describe_system();
    if (options.server)
        serve_net();
    u64 warmup = options.warmup == UNSET ? FAMILIES[family].warmup : options.warmup;
    u64 runs = options.runs == UNSET ? FAMILIES[family].runs : options.runs;
    double seconds = options.seconds;
    for (u64 run = 0; run < warmup + runs; run++) {
        options.is_warming_up = run < warmup;
        options.seconds = run < warmup && seconds > WARM_UP_SECONDS ? WARM_UP_SECONDS : seconds;
        FAMILIES[family].run();
        require_a_row();
    }
    print_note("end", "done");
    return a_probe_failed();
}

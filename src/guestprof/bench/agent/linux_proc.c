/* The part of system.h that Linux tells through /proc and /sys. */
#include "system.h"

#ifdef AGENT_LINUX

#include <inttypes.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#define SECTOR 512

typedef struct {
    FILE *file;
    char *line;
    size_t size;
} Lines;

static Lines lines_of(const char *path) { return (Lines){fopen(path, "r"), NULL, 0}; }

/* Reads the next line. Call it until it returns false, which also frees everything. */
static bool next_line(Lines *lines) {
    if (lines->file && getline(&lines->line, &lines->size, lines->file) > 0)
        return true;
    if (lines->file)
        fclose(lines->file);
    free(lines->line);
    return false;
}

static void read_scheduler(Counters *counters) {
    u64 tick_ns = SECOND / (u64)sysconf(_SC_CLK_TCK), n[7];
    char name[24];
    for (Lines each = lines_of("/proc/stat"); next_line(&each);) {
        int found = sscanf(each.line,
                           "%15s %" SCNu64 " %" SCNu64 " %" SCNu64 " %" SCNu64 " %" SCNu64
                           " %" SCNu64 " %" SCNu64,
                           name, n, n + 1, n + 2, n + 3, n + 4, n + 5, n + 6);
        if (found >= 2 && !strcmp(name, "intr"))
            add_counter(counters, "interrupts", n[0]);
        else if (found >= 2 && !strcmp(name, "ctxt"))
            add_counter(counters, "switches", n[0]);
        else if (found == 8 && !strncmp(name, "cpu", 3) && name[3] && atoi(name + 3) < MOST_CPUS)
            add_counter(counters, strcat(name, "_ns"), (n[0] + n[1] + n[2] + n[5] + n[6]) * tick_ns);
    }
}

/* A wake-up reaches another CPU as one of these two kinds of interrupt. */
static void read_wake_interrupts(Counters *counters) {
    u64 total = 0;
    bool is_listed = false;
    for (Lines each = lines_of("/proc/interrupts"); next_line(&each);) {
        char *at = strchr(each.line, ':'), *end;
        if (!at || !(strstr(at, "Rescheduling interrupts") || strstr(at, "Function call interr")))
            continue;
        is_listed = true;
        for (at++;; at = end) {
            u64 count = strtoull(at, &end, 10);
            if (end == at || *end != ' ')
                break;
            total += count;
        }
    }
    if (is_listed)
        add_counter(counters, "wake_ipis", total);
}

static void read_device(Counters *counters, int file) {
    struct stat about;
    char path[64];
    u64 n[4];
    if (file < 0 || fstat(file, &about))
        return;
    snprintf(path, sizeof path, "/sys/dev/block/%u:%u/stat", major(about.st_dev),
             minor(about.st_dev));
    for (Lines each = lines_of(path); next_line(&each);)
        if (sscanf(each.line, "%" SCNu64 " %*s %" SCNu64 " %*s %" SCNu64 " %*s %" SCNu64, n, n + 1,
                   n + 2, n + 3) == 4) {
            add_counter(counters, "device_reads", n[0]);
            add_counter(counters, "device_read_bytes", n[1] * SECTOR);
            add_counter(counters, "device_writes", n[2]);
            add_counter(counters, "device_write_bytes", n[3] * SECTOR);
        }
    /* The device's counters include other processes' reads. This one counts only ours. */
    for (Lines each = lines_of("/proc/self/io"); next_line(&each);)
        if (sscanf(each.line, "read_bytes: %" SCNu64, n) == 1)
            add_counter(counters, "fetched_bytes", n[0]);
}

void read_system_counters(Counters *counters, int file) {
    read_device(counters, file);
    read_wake_interrupts(counters);
    read_scheduler(counters);
}

const char *file_system_of(int file) {
    static char type[32];
    struct stat about;
    unsigned high, low;
    if (fstat(file, &about))
        return NULL;
    type[0] = 0;
    for (Lines each = lines_of("/proc/self/mountinfo"); next_line(&each);) {
        const char *tail = strstr(each.line, " - ");
        if (tail && sscanf(each.line, "%*s %*s %u:%u", &high, &low) == 2 &&
            makedev(high, low) == about.st_dev)
            sscanf(tail, " - %31s", type);
    }
    return type[0] ? type : NULL;
}

u64 memory_in_use(void) {
    u64 total = 0, spare = 0, kb;
    char name[32];
    for (Lines each = lines_of("/proc/meminfo"); next_line(&each);) {
        if (sscanf(each.line, "%31s %" SCNu64, name, &kb) != 2)
            continue;
        if (!strcmp(name, "MemTotal:"))
            total = kb;
        else if (!strcmp(name, "MemFree:") || !strcmp(name, "Buffers:") || !strcmp(name, "Cached:"))
            spare += kb;
    }
    return total > spare ? (total - spare) * KB : 0;
}

#endif

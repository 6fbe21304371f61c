/* The counters that POSIX has. */
#include "system.h"

#include <sys/resource.h>

void add_counter(Counters *counters, const char *name, u64 value) {
    if (counters->count == COUNT(counters->each))
        return;
    snprintf(counters->each[counters->count].name, sizeof counters->each->name, "%s", name);
    counters->each[counters->count++].value = value;
}

void read_process_counters(Counters *counters) {
    struct rusage usage;
    if (getrusage(RUSAGE_SELF, &usage))
        return;
    /* No process gets this far without a fault, so zero means that the system counts none. */
    if (usage.ru_minflt)
        add_counter(counters, "page_faults", (u64)usage.ru_minflt + (u64)usage.ru_majflt);
    if (usage.ru_minflt || usage.ru_nvcsw)
        add_counter(counters, "waits", (u64)usage.ru_nvcsw);
}

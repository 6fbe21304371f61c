#include "counting.h"

#include <stdlib.h>

#include "blocks.h"
#include "counters.h"

pthread_mutex_t counting_lock = PTHREAD_MUTEX_INITIALIZER;
word present_stretch;

/* The counters at the start of the stretch, and how far they had risen at its end. */
static word *baseline, baseline_count, *counts;

void forget_stretch(void)
{
    pthread_mutex_lock(&counting_lock);
    STORE(present_stretch, 0);
    free(baseline);
    free(counts);
    baseline = counts = NULL;
    pthread_mutex_unlock(&counting_lock);
}

void begin_stretch(void)
{
    static word stretches;
    forget_stretch();
    pthread_mutex_lock(&counting_lock);
    forget_announcements();
    baseline = read_counters(&baseline_count);
    STORE(present_stretch, ++stretches);
    pthread_mutex_unlock(&counting_lock);
}

void end_stretch(enum ending ending)
{
    pthread_mutex_lock(&counting_lock);
    if (present_stretch) {
        struct header *header = session.header;
        word count = 0;
        counts = baseline ? read_counters(&count) : NULL;
        for (word i = 0; i < baseline_count && i < count; i++)
            counts[i] -= baseline[i];
        header->counts_at = (uintptr_t)counts;
        header->count_count = count;
        STORE(present_stretch, 0);
        STORE(header->ending, ending);
    }
    pthread_mutex_unlock(&counting_lock);
}

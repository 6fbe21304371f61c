/* The stretch of the guest's run that is recorded, where that is bounded by the guest's own events,
 * and how often each instruction has run within it. */
#pragma once

#include <pthread.h>

#include "session.h"

/* It guards the blocks, the counters and the ring of visits. */
extern pthread_mutex_t counting_lock;

/* The number of the stretch that is under way, from 1, or 0 while there is none. */
extern word present_stretch;

/* These two are called within a session. Ending a stretch puts its counts in the header. */
void begin_stretch(void);
void end_stretch(enum ending ending);

/* Drop any stretch and its counts, since the recorder has gone. */
void forget_stretch(void);

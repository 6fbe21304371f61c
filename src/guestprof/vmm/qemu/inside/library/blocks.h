/* The translated blocks whose instructions are counted. They are kept until QEMU ends. */
#pragma once

#include "plugin_api.h"

/* More than any gap between two samples. */
#define UNANNOUNCED ((int64_t)1 << 62)

struct block {
    /* Its number of instructions, or UNANNOUNCED until the recorder has been told of it. Either is
     * taken from the instructions that are left until the next sample, so one test serves both. */
    int64_t cost;
    word address, length, first_counter;
    /* Hashes of its page's address and content, and of those with its own place in the page. */
    word page_key, key;
    /* The code around its start, if that lies in RAM or ROM. */
    bool has_window;
    uint8_t window[CODE_WINDOW];
    struct block *next;
    uint8_t sizes[];
};

/* Return the block for a translation, or null if there is no room. Code that is translated again
 * gets the block that it had. Hold `counting_lock`. */
struct block *block_for(const struct translation *translation);

/* Have every block announced again when it next runs. Hold `counting_lock`. */
void forget_announcements(void);

/* A ring of records in shared memory, with one writer here and one reader in the recorder. */
#pragma once

#include "plan.h"

struct ring {
    uint8_t *data;
    word size;
    /* The writer's own position. The reader could change the shared copy, so that is never read. */
    word position;
    word *written, *read;
};

/* Return whether the reader has left so many bytes free. Any thread may ask. */
static inline bool ring_has_room(const struct ring *ring, word size)
{
    word read = __atomic_load_n(ring->read, __ATOMIC_ACQUIRE);
    word used = __atomic_load_n(&ring->position, __ATOMIC_RELAXED) - read;
    return used <= ring->size && size <= ring->size - used;
}

/* Pass on the next `size` bytes to the reader. */
static inline void ring_publish(struct ring *ring, word size)
{
    __atomic_store_n(&ring->position, ring->position + size, __ATOMIC_RELAXED);
    __atomic_store_n(ring->written, ring->position, __ATOMIC_RELEASE);
}

/* Return room in one piece for a record of at most `size` bytes, or null if the ring is full. */
static inline uint8_t *ring_reserve(struct ring *ring, word size)
{
    word offset = ring->position % ring->size, to_end = ring->size - offset;
    if (size <= to_end)
        return ring_has_room(ring, size) ? ring->data + offset : NULL;
    if (!ring_has_room(ring, to_end + size))
        return NULL;
    *(word *)(ring->data + offset) = 0;
    ring_publish(ring, to_end);
    return ring->data;
}

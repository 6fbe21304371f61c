/* What the client and the server share. */
#include "net.h"

Step send_some(Stream *stream) {
    size_t size = 1 + (size_t)(next_random(&stream->random) * (stream->buffer_size - 1) >> 32);
    if (!write_fully(stream->socket, payload_at(stream->bytes), size))
        return BROKEN;
    stream->bytes += size, stream->calls++;
    return GOING;
}

/* This loop has no branch, so compilers vectorise it. musl's memcmp is not vectorised. */
static bool is_same_period(const unsigned char *seen, const unsigned char *expected) {
    u64 difference = 0;
    for (size_t i = 0; i < PAYLOAD_PERIOD; i += sizeof difference) {
        u64 one, other;
        memcpy(&one, seen + i, sizeof one), memcpy(&other, expected + i, sizeof other);
        difference |= one ^ other;
    }
    return !difference;
}

Step receive_some(Stream *stream) {
    ssize_t got = read(stream->socket, stream->buffer, stream->buffer_size);
    if (got <= 0)
        return !got ? (errno = 0, ENDED) : errno == EINTR ? GOING : BROKEN;
    const unsigned char *expected = payload_at(stream->bytes), *seen = stream->buffer;
    size_t size = (size_t)got, same = 0;
    while (same + PAYLOAD_PERIOD <= size && is_same_period(seen + same, expected))
        same += PAYLOAD_PERIOD;
    while (same < size && seen[same] == expected[same % PAYLOAD_PERIOD])
        same++;
    stream->bytes += same, stream->calls++;
    return same == size ? GOING : WRONG_BYTE;
}

bool read_by(int socket, void *buffer, size_t size, u64 deadline) {
    for (size_t done = 0; done < size;) {
        u64 now = now_ns();
        if (!is_readable_within(socket, deadline > now ? deadline - now : 0))
            return false;
        ssize_t got = read(socket, (char *)buffer + done, size - done);
        if (got <= 0)
            return errno = got ? errno : 0, false;
        done += (size_t)got;
    }
    return true;
}

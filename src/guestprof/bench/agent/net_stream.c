/* What the client and the server share. */
#include "net.h"

Step send_some(Stream *stream) {
    size_t size = 1 + (size_t)(next_random(&stream->random) * (stream->buffer_size - 1) >> 32);
    if (!write_fully(stream->socket, payload_at(stream->bytes), size))
        return BROKEN;
    stream->bytes += size, stream->calls++;
    return GOING;
}

Step receive_some(Stream *stream) {
    ssize_t got = read(stream->socket, stream->buffer, stream->buffer_size);
    if (got <= 0)
        return !got ? (errno = 0, ENDED) : errno == EINTR ? GOING : BROKEN;
    /* Sixteen bytes at a time, which musl's memcmp does not do. */
    const unsigned char *expected = payload_at(stream->bytes), *seen = stream->buffer;
    size_t size = (size_t)got, same = 0;
    for (u64 a[2], b[2]; same + sizeof a <= size; same += sizeof a) {
        memcpy(a, seen + same, sizeof a), memcpy(b, expected + same, sizeof b);
        if ((a[0] ^ b[0]) | (a[1] ^ b[1]))
            break;
    }
    while (same < size && seen[same] == expected[same])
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

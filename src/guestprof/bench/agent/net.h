/* rnetbench's protocol. guestprof's docs/benchmark-formats.md describes it. */
#ifndef NET_H
#define NET_H

#include "sockets.h"

#define CLIENT_MAGIC "rnetbench_magic_client"
#define SERVER_MAGIC "rnetbench_magic_server"
#define MAGIC_SIZE (sizeof CLIENT_MAGIC - 1)
#define HANDSHAKE_PATIENCE (5 * SECOND)
#define MESSAGE_SIZE 64

enum { ROUND_TRIPS = 1, UPLOAD, DOWNLOAD, FLOW };

/* One direction of one connection. */
typedef struct {
    int socket;
    size_t buffer_size;
    u64 bytes, calls, random;
    unsigned char *buffer;
} Stream;

typedef enum { GOING, ENDED, BROKEN, WRONG_BYTE } Step;

/* Writes the next bytes of the payload: a random number of them, below the buffer size. */
Step send_some(Stream *stream);
/* Reads some of the payload and checks it. After WRONG_BYTE, `bytes` is that byte's offset. */
Step receive_some(Stream *stream);
/* Reads `size` bytes. One deadline covers them all, so that a trickle cannot hold a connection. */
bool read_by(int socket, void *buffer, size_t size, u64 deadline);

/* Returns the address of a server on loopback, which runs in this process until it exits. */
Address own_server(void);

#endif

/* Sockets whose every wait has a limit. A result of -1 comes with errno. */
#ifndef SOCKETS_H
#define SOCKETS_H

#include "agent.h"

#include <netinet/in.h>
#include <sys/socket.h>

/* How long a peer may be silent. */
#define PEER_PATIENCE (10 * SECOND)

typedef struct {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } as;
    socklen_t size;
} Address;

Address loopback(unsigned port);
/* Numeric, or `localhost`: a static program cannot count on a resolver. */
bool parse_address(const char *host, unsigned port, Address *address);
unsigned port_of(const Address *address);

/* Both fill in the port that the system picked. */
int bound_socket(int type, Address *address);
int listening_socket(Address *address, int backlog, bool reuses_address);
/* On loopback. Fails if there is none to be had. */
int local_listener(Address *address, int backlog);

/* Both give a blocking socket with TCP_NODELAY, and with `patience` for each later wait. */
int connect_to(const Address *address, u64 patience);
int accept_from(int listener, u64 patience);

/* 0 is no limit. */
void limit_waits(int socket, u64 ns);
bool is_timeout(int error);
/* Keeps errno, and takes -1. */
void close_quietly(int socket);

#define PAYLOAD_PERIOD 256
/* Byte i of a stream is i mod 256. This gives up to 1 MB of it from an offset. */
const unsigned char *payload_at(u64 offset);

#endif

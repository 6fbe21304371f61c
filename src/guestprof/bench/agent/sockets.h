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
/* `host` is numeric or `localhost`, because a static program cannot count on a resolver. */
bool parse_address(const char *host, unsigned port, Address *address);
unsigned port_of(const Address *address);

/* Both write the port that the system picked into `address`. */
int bound_socket(int type, Address *address);
int listening_socket(Address *address, int backlog, bool reuses_address);
/* Returns a listening socket on loopback. It is fatal if there can be none. */
int local_listener(Address *address, int backlog);

/* Both return a blocking socket with TCP_NODELAY, on which each wait ends after `patience` ns. */
int connect_to(const Address *address, u64 patience);
int accept_from(int listener, u64 patience);

/* Limits each later read and write on the socket to `ns`. 0 means no limit. */
void limit_waits(int socket, u64 ns);
bool is_timeout(int error);
/* Closes a socket and leaves errno as it was. It does nothing for -1. */
void close_quietly(int socket);

#define PAYLOAD_PERIOD 256
/* Returns the payload from `offset` on, of which 1 MB may be read. Byte i is i mod 256. */
const unsigned char *payload_at(u64 offset);

#endif

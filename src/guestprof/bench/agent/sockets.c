#include "sockets.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/time.h>

Address loopback(unsigned port) {
    Address address;
    parse_address("localhost", port, &address);
    return address;
}

bool parse_address(const char *host, unsigned port, Address *address) {
    memset(address, 0, sizeof *address);
    if (!strcmp(host, "localhost"))
        host = "127.0.0.1";
    if (strchr(host, ':')) {
        address->as.v6.sin6_family = AF_INET6;
        address->as.v6.sin6_port = htons((uint16_t)port);
        address->size = sizeof address->as.v6;
        return inet_pton(AF_INET6, host, &address->as.v6.sin6_addr) == 1;
    }
    address->as.v4.sin_family = AF_INET;
    address->as.v4.sin_port = htons((uint16_t)port);
    address->size = sizeof address->as.v4;
    return inet_pton(AF_INET, host, &address->as.v4.sin_addr) == 1;
}

unsigned port_of(const Address *address) {
    bool is_v4 = address->as.any.sa_family == AF_INET;
    return ntohs(is_v4 ? address->as.v4.sin_port : address->as.v6.sin6_port);
}

void close_quietly(int socket) {
    int error = errno;
    if (socket >= 0)
        close(socket);
    errno = error;
}

static int bind_to(int made, Address *address) {
    if (made >= 0 && !bind(made, &address->as.any, address->size) &&
        !getsockname(made, &address->as.any, &address->size))
        return made;
    close_quietly(made);
    return -1;
}

int bound_socket(int type, Address *address) {
    return bind_to(socket(address->as.any.sa_family, type, 0), address);
}

int listening_socket(Address *address, int backlog, bool reuses_address) {
    int made = socket(address->as.any.sa_family, SOCK_STREAM, 0), on = 1;
    if (made >= 0 && reuses_address)
        setsockopt(made, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (bind_to(made, address) < 0)
        return -1;
    if (!listen(made, backlog))
        return made;
    close_quietly(made);
    return -1;
}

int local_listener(Address *address, int backlog) {
    *address = loopback(0);
    int listener = listening_socket(address, backlog, false);
    if (listener < 0)
        fail_errno("Cannot listen on loopback");
    return listener;
}

void limit_waits(int socket, u64 ns) {
    struct timeval limit = {.tv_sec = (time_t)(ns / SECOND)};
    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
    setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}

bool is_timeout(int error) {
    if (error == EWOULDBLOCK)
        return true;
    return error == EAGAIN || error == ETIMEDOUT;
}

static int prepared(int socket, u64 patience) {
    int on = 1;
    set_blocking(socket, true);
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    limit_waits(socket, patience);
    return socket;
}

int connect_to(const Address *address, u64 patience) {
    struct pollfd watch = {socket(address->as.any.sa_family, SOCK_STREAM, 0), POLLOUT, 0};
    if (watch.fd < 0)
        return -1;
    set_blocking(watch.fd, false);
    int error = connect(watch.fd, &address->as.any, address->size) ? errno : 0;
    socklen_t size = sizeof error;
    if (error == EINPROGRESS && poll(&watch, 1, (int)(patience / MS)) <= 0)
        error = ETIMEDOUT;
    else if (error == EINPROGRESS && getsockopt(watch.fd, SOL_SOCKET, SO_ERROR, &error, &size))
        error = 0; /* If it has failed, the first read or write will tell. */
    if (!error)
        return prepared(watch.fd, patience);
    close(watch.fd);
    return errno = error, -1;
}

int accept_from(int listener, u64 patience) {
    int socket = accept(listener, NULL, NULL);
    return socket < 0 ? -1 : prepared(socket, patience);
}

static unsigned char payload[MB + 256];

static void fill_payload(void) {
    for (size_t i = 0; i < sizeof payload; i++)
        payload[i] = (unsigned char)i;
}

const unsigned char *payload_at(u64 offset) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_payload);
    return payload + offset % PAYLOAD_PERIOD;
}

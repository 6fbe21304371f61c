/* Preloaded into the agent, this plants the fault that FAULT names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int planted(const char *name) {
    const char *fault = getenv("FAULT");
    return fault && !strcmp(fault, name);
}

static int option_of(int socket, int name) {
    int value = 0;
    socklen_t size = sizeof value;
    getsockopt(socket, SOL_SOCKET, name, &value, &size);
    return value;
}

int accept(int listener, __SOCKADDR_ARG address, socklen_t *size) {
    static int count;
    int socket = REAL(accept)(listener, address, size);
    struct linger at_once = {1, 0};
    if (socket >= 0 && planted("abortive-close"))
        setsockopt(socket, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    if (socket >= 0 && planted("forgotten-client") && ++count == 3)
        return errno = EAGAIN, -1;
    return socket;
}

ssize_t write(int descriptor, const void *data, size_t size) {
    if (planted("dropped-byte") && size > 1000000)
        return REAL(write)(descriptor, data, size - 1) + 1;
    if (planted("dropped-record") && size == 8 && *(const char *)data == 7)
        return 8;
    if (planted("full-disk") && size == 1 << 20 && lseek(descriptor, 0, SEEK_CUR) >= 1 << 20)
        return errno = ENOSPC, -1;
    return REAL(write)(descriptor, data, size);
}

int close(int descriptor) {
    static int count;
    int is_held = planted("held-port") && option_of(descriptor, SO_TYPE) == SOCK_DGRAM && ++count == 20;
    return is_held ? 0 : REAL(close)(descriptor);
}

/* A process's listeners outlive it for a while. */
void _exit(int status) {
    if (planted("held-listeners") && option_of(10, SO_ACCEPTCONN) && !fork()) {
        for (int descriptor = 0; descriptor < 3; descriptor++)
            close(descriptor);
        sleep(3);
    }
    REAL(_exit)(status);
    abort();
}

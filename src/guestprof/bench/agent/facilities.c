/* Finding out what this system lacks before a row depends on it. */
#include "sockets.h"

#include <sys/wait.h>

static void *nothing(void *unused) { return unused; }

static bool has_threads(void) {
    pthread_t thread;
    return !(errno = pthread_create(&thread, NULL, nothing, NULL)) && !pthread_join(thread, NULL);
}

static bool has_processes(void) {
    int ends[2];
    if (pipe(ends))
        return false;
    close(ends[0]), close(ends[1]);
    pid_t child = fork();
    if (!child)
        _exit(0);
    return child > 0 && waitpid(child, NULL, 0) == child;
}

/* Binding works even while loopback is down, so this connects as well. */
static bool has_loopback(int type) {
    Address address = loopback(0);
    int bound = bound_socket(type, &address), other = -1;
    bool works = bound >= 0 && (type == SOCK_DGRAM || !listen(bound, 1)) &&
                 (other = socket(AF_INET, type, 0)) >= 0 &&
                 !connect(other, &address.as.any, address.size);
    close_quietly(bound), close_quietly(other);
    return works;
}

bool row_lacks(Row *row, int facilities) {
    static int present;
    int doubted = facilities & ~present;
    char reason[128];
    const char *lacking = doubted & THREADS && !has_threads()           ? "threads"
                          : doubted & PROCESSES && !has_processes()     ? "fork or pipes"
                          : doubted & TCP && !has_loopback(SOCK_STREAM) ? "TCP on loopback"
                          : doubted & UDP && !has_loopback(SOCK_DGRAM)  ? "UDP on loopback"
                                                                        : NULL;
    if (!lacking) {
        present |= facilities;
        return false;
    }
    snprintf(reason, sizeof reason, "no %s: %s", lacking, strerror(errno));
    row_skip(row, reason);
    return true;
}

/* The library of engine `inside`, which is loaded into QEMU with LD_PRELOAD.
 *
 * This file starts its thread. The thread then sleeps until a recorder connects (server.c), and at
 * each tick (ticker.c) has every vCPU copy its stack on its own thread (visit.c). To count
 * instructions, it is also loaded as a plugin (plugin.c). It exports only what that takes, and
 * wraps no function. In a process that is not QEMU it does nothing at all. */
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "plugin.h"
#include "server.h"

/* The shim sets these: the path to listen at, what LD_PRELOAD was before it added this library,
 * whether QEMU has the flag -daemonize, and which version of plugins it accepts. */
#define SOCKET "GUESTPROF_INSIDE"
#define OWN_PRELOAD "GUESTPROF_INSIDE_PRELOAD"
#define DAEMON "GUESTPROF_INSIDE_DAEMON"
#define PLUGIN_VERSION "GUESTPROF_INSIDE_PLUGIN"

/* What pthread_atfork calls in glibc, where that itself is in no shared library. */
__attribute__((weak)) int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *);

static char socket_path[256];
static int forks;

static bool is_qemu(const char *path)
{
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    return !strncmp(name, "qemu-system-", strlen("qemu-system-")) || !strcmp(name, "qemu-kvm");
}

/* A script that is called qemu-system-* has its interpreter as its executable, and is not QEMU. */
static bool this_is_qemu(void)
{
    char executable[4096] = {0};
    return readlink("/proc/self/exe", executable, sizeof executable - 1) > 0 && is_qemu(executable);
}

/* The thread must have every signal blocked, as QEMU expects its own threads to take them. */
static void start_thread(void)
{
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (!pthread_create(&thread, NULL, serve, socket_path))
        pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* With -daemonize, QEMU forks twice before it makes the machine, and no thread outlives a fork.
 * Source (7.2, 10.0, 11.1): os_daemonize in os-posix.c. */
static void after_fork(void)
{
    if (++forks == 2)
        start_thread();
}

__attribute__((constructor)) static void start(void)
{
    const char *path = getenv(SOCKET), *own_preload = getenv(OWN_PRELOAD);
    if (!path || strlen(path) >= sizeof socket_path || !this_is_qemu())
        return;
    memcpy(socket_path, path, strlen(path));
    bool is_daemon = getenv(DAEMON);
    if (getenv(PLUGIN_VERSION))
        prepare_plugin(*getenv(PLUGIN_VERSION) - '0', socket_path);
    /* What QEMU itself runs, such as a script for its network, is to know nothing of us. */
    if (own_preload)
        setenv("LD_PRELOAD", own_preload, 1);
    else
        unsetenv("LD_PRELOAD");
    unsetenv(SOCKET);
    unsetenv(OWN_PRELOAD);
    unsetenv(DAEMON);
    unsetenv(PLUGIN_VERSION);
    if (!is_daemon)
        start_thread();
    else if (__register_atfork)
        __register_atfork(NULL, NULL, after_fork, NULL);
}

/* The files that we make. Nothing else is ever written to or removed. */
#include "agent.h"

#include <signal.h>

static const int ENDING_SIGNALS[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

static char made[8][LONGEST_PATH];
static volatile sig_atomic_t made_count;

void remove_files(void) {
    for (; made_count > 0; made_count--)
        unlink(made[made_count - 1]);
}

void disown_files(void) { made_count = 0; }

static void on_signal(int number) {
    remove_files();
    signal(number, SIG_DFL);
    raise(number);
}

void remove_files_on_signals(void) {
    for (size_t i = 0; i < COUNT(ENDING_SIGNALS); i++)
        if (signal(ENDING_SIGNALS[i], on_signal) == SIG_IGN && ENDING_SIGNALS[i] == SIGHUP)
            signal(SIGHUP, SIG_IGN); /* As under nohup. */
    /* These become errors of the call that caused them. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

/* No signal may fall between making a file and noting it. */
static int try_to_make(const char *path) {
    sigset_t ending, before;
    if (strlen(path) >= LONGEST_PATH || made_count == COUNT(made))
        return errno = ENAMETOOLONG, -1;
    sigemptyset(&ending);
    for (size_t i = 0; i < COUNT(ENDING_SIGNALS); i++)
        sigaddset(&ending, ENDING_SIGNALS[i]);
    sigprocmask(SIG_BLOCK, &ending, &before);
    int file = open(path, O_RDWR | O_CREAT | O_EXCL, 0600), error = errno;
    if (file >= 0)
        strcpy(made[made_count++], path);
    sigprocmask(SIG_SETMASK, &before, NULL);
    errno = error;
    return file;
}

int make_file(const char *path) {
    int file = try_to_make(path);
    if (file < 0 && errno == EEXIST)
        fail("%s exists, and is left alone. Name a file that does not", path);
    if (file < 0)
        fail_errno("Cannot make %s", path);
    return file;
}

int make_scratch_file(const char *name, char path[LONGEST_PATH]) {
    const char *dir = options.dir ? options.dir : getenv("TMPDIR");
    if (!dir || !*dir)
        dir = "/tmp";
    for (int attempt = 0;; attempt++) {
        if (snprintf(path, LONGEST_PATH, "%s/guestprof-%ld-%d-%s", dir, (long)getpid(), attempt,
                     name) >= LONGEST_PATH)
            fail("The folder's name is too long");
        int file = try_to_make(path);
        if (file >= 0)
            return file;
        if (errno != EEXIST || attempt == 1000)
            fail_errno("Cannot make a file in %s", dir);
    }
}

u64 write_file(int file, const char *path, const void *chunk, size_t chunk_size, size_t size) {
    for (size_t done = 0; done < size; done += chunk_size)
        if (!write_fully(file, chunk, chunk_size))
            fail_errno("Cannot write %s", path);
    u64 written = now_ns();
    if (fsync(file) && errno != EINVAL && errno != ENOSYS)
        fail_errno("Cannot write %s", path);
    return now_ns() - written;
}

void read_at(int file, const char *path, void *buffer, size_t size, u64 offset) {
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(file, (char *)buffer + done, size - done, (off_t)(offset + done));
        if (got > 0)
            done += (size_t)got;
        else if (!got)
            fail("%s is shorter than it was written", path);
        else if (errno != EINTR)
            fail_errno("Cannot read %s", path);
    }
}

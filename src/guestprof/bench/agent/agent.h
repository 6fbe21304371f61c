/* guestprof's benchmark agent. It measures, and prints raw values for `guestprof bench read`.
 *
 * Build it with:  cc -std=c99 -O2 -static -pthread *.c -o guestprof-agent
 * To port it, change portable.c. All else is C99 and POSIX.
 */
#ifndef AGENT_H
#define AGENT_H

#if defined(__linux__) && !defined(AGENT_PORTABLE)
#define AGENT_LINUX
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#elif defined(__linux__) && !defined(_XOPEN_SOURCE)
#define _XOPEN_SOURCE 700 /* Only here: on other systems it would hide what they add to POSIX. */
#endif
#define _FILE_OFFSET_BITS 64

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

typedef uint64_t u64;

#define KB ((size_t)1024)
#define MB (KB * KB)
#define BLOCK (4 * KB)
#define MS ((u64)1000000)
#define SECOND (1000 * MS)
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define LONGEST_PATH 4096

/* C99 has no atomics. GCC and Clang have these. */
#define LOAD(place) __atomic_load_n(place, __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)
#define ADD(place, value) __atomic_add_fetch(place, value, __ATOMIC_ACQ_REL)
#define FATAL __attribute__((noreturn, format(printf, 1, 2)))

/* main.c */

typedef struct {
    const char *family, *prefix, *dir, *file, *client, *bind;
    u64 runs, warmup, count, iterations, port, streams, buffer, flow_bytes, flow_count, stretch_ms;
    double scale, seconds;
    bool server, paced, marks, is_warming_up;
} Options;

extern Options options;

/* output.c: one line is `gpb1 KIND KEY=VALUE... *CRC`. */

typedef struct {
    char text[1024];
    size_t length;
} Line;

void line_open(Line *line, const char *kind);
void line_text(Line *line, const char *key, const char *text);
void line_number(Line *line, const char *key, u64 number);
void line_print(Line *line);
void print_note(const char *kind, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Both print an error, remove our files and exit. The second adds errno's text. */
void fail(const char *format, ...) FATAL;
void fail_errno(const char *format, ...) FATAL;

/* row.c */

typedef struct Row Row;

/* Runs `work` as one row of results, unless the prefix leaves it out. */
void run_row(const char *name, void (*work)(Row *, const void *), const void *argument);
void require_a_row(void);
/* `work` calls these two before and after the part that is timed. */
void row_start(Row *row);
void row_stop(Row *row, u64 ops, u64 bytes);
/* Makes the row's disk counters those of the device that holds `file`. Call it before row_start. */
void row_watch_device(Row *row, int file);
/* Adds a fact to the row. A fact says how the work was done, and is the same in every run. */
void row_fact(Row *row, const char *key, const char *text);
void row_fact_number(Row *row, const char *key, u64 number);
void row_figure(Row *row, const char *key, u64 number);
void row_outcome(Row *row, const char *key, u64 count);
/* Returns an array for the times of `count` single operations, which the row then prints. */
u64 *row_samples(Row *row, u64 count);
void row_skip(Row *row, const char *reason);
bool a_probe_failed(void);

/* facilities.c */

enum { THREADS = 1, PROCESSES = 2, TCP = 4, UDP = 8 };

/* Skips the row and returns true if this system lacks one of the facilities. */
bool row_lacks(Row *row, int facilities);

/* files.c: what is made here is removed at any exit but SIGKILL's. */

void remove_files_on_signals(void);
/* Creates a file and returns its descriptor. It is fatal if the path exists. */
int make_file(const char *path);
int make_scratch_file(const char *name, char path[LONGEST_PATH]);
void remove_files(void);
void disown_files(void);
/* Writes `size` bytes in chunks, syncs the file, and returns the time that fsync took. */
u64 write_file(int file, const char *path, const void *chunk, size_t chunk_size, size_t size);
void read_at(int file, const char *path, void *buffer, size_t size, u64 offset);

/* util.c */

u64 now_ns(void);
const char *clock_name(void);
void sleep_ns(u64 ns);
u64 scaled(u64 count);
u64 next_random(u64 *state);
/* Returns a buffer that is aligned to a block, touched, and full of bytes that do not compress. */
void *noise_buffer(size_t size);
void *zeroed(size_t count, size_t size);
pthread_t start_thread(void *(*work)(void *), void *argument);
void join_thread(pthread_t thread);
pid_t start_child(void);
/* Returns the child's exit status, or -1 if a signal ended it or it had to be killed. */
int await_child(pid_t child);
void make_pipe(int ends[2]);
void set_blocking(int descriptor, bool blocks);
bool is_readable_within(int descriptor, u64 ns);
/* Returns the bytes read. Fewer than `size` mean an error, or the end of the file if errno is 0. */
size_t read_fully(int descriptor, void *buffer, size_t size);
bool write_fully(int descriptor, const void *buffer, size_t size);

/* The benchmarks. */

void bench_wake(void);
void bench_fs(void);
void bench_cross(void);
void bench_suite(void);
void bench_net(void);
void bench_probe(void);
void serve_net(void);
void thread_swap(Row *row, const void *unused);

#endif

/* One file: written, read at random past the cache, and read in order. */
#include "system.h"

#define MEGABYTES 20

typedef struct {
    const char *path;
    int descriptor;
    size_t size;
    void *buffer;
} File;

static void write_all(Row *row, const void *argument) {
    const File *file = argument;
    if (lseek(file->descriptor, 0, SEEK_CUR) &&
        (ftruncate(file->descriptor, 0) || lseek(file->descriptor, 0, SEEK_SET)))
        fail_errno("Cannot empty %s", file->path);
    row_watch_device(row, file->descriptor);
    row_fact(row, "fsync", "included");
    row_start(row);
    u64 syncing = write_file(file->descriptor, file->path, file->buffer, MB, file->size);
    row_stop(row, file->size / MB, file->size);
    row_figure(row, "fsync_ns", syncing);
}

static void read_at_random(Row *row, const void *argument) {
    const File *file = argument;
    u64 *times = row_samples(row, options.iterations), random = 1;
    /* Some file systems take the flag and then refuse to read. */
    int direct = open_direct(file->path);
    bool is_direct = direct >= 0 && pread(direct, file->buffer, BLOCK, 0) == (ssize_t)BLOCK;
    drop_cached(file->descriptor);
    set_read_ahead(file->descriptor, false);
    row_watch_device(row, file->descriptor);
    row_fact(row, "direct", is_direct ? "yes" : "no");
    row_fact(row, "reads", "cold");
    row_start(row);
    for (u64 i = 0; i < options.iterations; i++) {
        u64 offset = next_random(&random) % (file->size / BLOCK) * BLOCK, began = now_ns();
        read_at(is_direct ? direct : file->descriptor, file->path, file->buffer, BLOCK, offset);
        times[i] = now_ns() - began;
    }
    row_stop(row, options.iterations, options.iterations * BLOCK);
    set_read_ahead(file->descriptor, true);
    if (direct >= 0)
        close(direct);
}

static void read_all(Row *row, const void *argument) {
    const File *file = argument;
    drop_cached(file->descriptor);
    row_watch_device(row, file->descriptor);
    row_fact(row, "reads", "cold");
    row_start(row);
    for (size_t offset = 0; offset < file->size; offset += MB)
        read_at(file->descriptor, file->path, file->buffer, MB, offset);
    row_stop(row, file->size / MB, file->size);
}

void bench_cross(void) {
    char scratch[LONGEST_PATH];
    File file = {options.file ? options.file : scratch,
                 options.file ? make_file(options.file) : make_scratch_file("cross", scratch),
                 MB * (size_t)scaled(MEGABYTES), noise_buffer(MB)};
    options.prefix = NULL; /* Each row needs the one before. */
    run_row("seq_write", write_all, &file);
    run_row("rand_read", read_at_random, &file);
    run_row("seq_read", read_all, &file);
    close(file.descriptor);
    free(file.buffer);
    remove_files();
}

/* Cached reads, writes, reads from the device, and looking up a name. */
#include "system.h"

#include <sys/stat.h>

typedef struct {
    const char *name;
    size_t megabytes;
    /* `size` is set once the file has been made, and `is_filled` once it has been written. */
    size_t size;
    int descriptor;
    bool is_filled;
    char path[LONGEST_PATH];
} File;

static File hot = {.name = "hot", .megabytes = 1}, large = {.name = "large", .megabytes = 20},
            medium = {.name = "medium", .megabytes = 16}, small = {.name = "small", .megabytes = 4};

typedef struct {
    const char *name;
    void (*work)(Row *, const void *);
    File *file;
    /* A chunk of 0 is the whole file. */
    size_t chunk;
    u64 times;
} Phase;

static void make(File *file) {
    if (file->size)
        return;
    file->descriptor = make_scratch_file(file->name, file->path);
    file->size = MB * (file == &hot ? 1 : (size_t)scaled(file->megabytes));
}

static int filled(Row *row, File *file) {
    make(file);
    if (!file->is_filled) {
        void *chunk = noise_buffer(MB);
        write_file(file->descriptor, file->path, chunk, MB, file->size);
        file->is_filled = true;
        free(chunk);
    }
    row_watch_device(row, file->descriptor);
    return file->descriptor;
}

static void read_in_order(const File *file, void *buffer, size_t chunk) {
    for (size_t offset = 0; offset < file->size; offset += chunk)
        read_at(file->descriptor, file->path, buffer, chunk, offset);
}

static void hot_in_order(Row *row, const void *argument) {
    const Phase *phase = argument;
    void *buffer = noise_buffer(phase->chunk);
    u64 passes = scaled(phase->times);
    filled(row, &hot);
    read_in_order(&hot, buffer, phase->chunk);
    row_fact(row, "reads", "hot");
    row_start(row);
    for (u64 pass = 0; pass < passes; pass++)
        read_in_order(&hot, buffer, phase->chunk);
    row_stop(row, passes * (hot.size / phase->chunk), passes * hot.size);
    free(buffer);
}

static void hot_at_random(Row *row, const void *argument) {
    void *buffer = noise_buffer(BLOCK);
    u64 reads = scaled(((const Phase *)argument)->times), random = 1;
    int file = filled(row, &hot);
    read_in_order(&hot, buffer, BLOCK);
    row_fact(row, "reads", "hot");
    row_start(row);
    for (u64 i = 0; i < reads; i++)
        read_at(file, hot.path, buffer, BLOCK, next_random(&random) % (MB / BLOCK) * BLOCK);
    row_stop(row, reads, reads * BLOCK);
    free(buffer);
}

static void write_in_order(Row *row, const void *argument) {
    const Phase *phase = argument;
    File *file = phase->file;
    void *chunk = noise_buffer(phase->chunk);
    make(file);
    if (file->is_filled && (ftruncate(file->descriptor, 0) || lseek(file->descriptor, 0, SEEK_SET)))
        fail_errno("Cannot empty %s", file->path);
    row_watch_device(row, file->descriptor);
    row_fact(row, "fsync", "included");
    row_start(row);
    u64 syncing = write_file(file->descriptor, file->path, chunk, phase->chunk, file->size);
    row_stop(row, file->size / phase->chunk, file->size);
    row_figure(row, "fsync_ns", syncing);
    file->is_filled = true;
    free(chunk);
}

static void cold_in_order(Row *row, const void *argument) {
    const Phase *phase = argument;
    int file = filled(row, phase->file);
    size_t chunk = phase->chunk ? phase->chunk : phase->file->size;
    void *buffer = noise_buffer(chunk);
    drop_cached(file);
    row_fact(row, "reads", "cold");
    row_start(row);
    read_in_order(phase->file, buffer, chunk);
    row_stop(row, phase->file->size / chunk, phase->file->size);
    free(buffer);
}

/* No block is read twice or read ahead, or it would be cached when its turn came. */
static void cold_at_random(Row *row, const void *argument) {
    const Phase *phase = argument;
    int file = filled(row, phase->file);
    size_t count = phase->file->size / BLOCK, *blocks = zeroed(count, sizeof *blocks);
    u64 reads = scaled(phase->times), random = 1;
    void *buffer = noise_buffer(BLOCK);
    for (size_t i = 0; i < count; i++) {
        size_t other = (size_t)(next_random(&random) % (i + 1));
        blocks[i] = blocks[other], blocks[other] = i;
    }
    drop_cached(file);
    set_read_ahead(file, false);
    row_fact(row, "reads", "cold");
    row_start(row);
    for (u64 i = 0; i < reads; i++)
        read_at(file, phase->file->path, buffer, BLOCK, (u64)blocks[i % count] * BLOCK);
    row_stop(row, reads, reads * BLOCK);
    set_read_ahead(file, true);
    free(buffer), free(blocks);
}

static void open_and_close(Row *row, const void *argument) {
    u64 times = scaled(((const Phase *)argument)->times);
    filled(row, &hot);
    row_start(row);
    for (u64 i = 0; i < times; i++) {
        int file = open(hot.path, O_RDONLY);
        if (file < 0 || close(file))
            fail_errno("Cannot open %s", hot.path);
    }
    row_stop(row, times, 0);
}

static void look_up(Row *row, const void *argument) {
    u64 times = scaled(((const Phase *)argument)->times);
    struct stat about;
    filled(row, &hot);
    row_start(row);
    for (u64 i = 0; i < times; i++)
        if (stat(hot.path, &about))
            fail_errno("Cannot look up %s", hot.path);
    row_stop(row, times, 0);
}

static const Phase PHASES[] = {
    {"hot_seq_4k", hot_in_order, &hot, 4 * KB, 4},
    {"hot_seq_16k", hot_in_order, &hot, 16 * KB, 8},
    {"hot_seq_64k", hot_in_order, &hot, 64 * KB, 16},
    {"hot_seq_1m", hot_in_order, &hot, MB, 32},
    {"hot_rand_4k", hot_at_random, &hot, BLOCK, 1024},
    {"write_1m", write_in_order, &large, MB, 1},
    {"write_64k", write_in_order, &medium, 64 * KB, 1},
    {"write_4k", write_in_order, &small, 4 * KB, 1},
    {"cold_seq_4k", cold_in_order, &large, 4 * KB, 1},
    {"cold_seq_1m", cold_in_order, &medium, MB, 1},
    {"cold_fs_read", cold_in_order, &medium, 0, 1},
    {"cold_rand_4k", cold_at_random, &large, BLOCK, 500},
    {"open_close", open_and_close, &hot, 0, 1000},
    {"stat", look_up, &hot, 0, 1000},
};

void bench_fs(void) {
    for (size_t i = 0; i < COUNT(PHASES); i++)
        run_row(PHASES[i].name, PHASES[i].work, &PHASES[i]);
    for (size_t i = 0; i < COUNT(PHASES); i++) {
        File *file = PHASES[i].file;
        if (file->size)
            close(file->descriptor);
        file->size = 0, file->is_filled = false;
    }
    remove_files();
}

/* Two threads pass a turn to and fro. */
#include "system.h"

#include <semaphore.h>

#define ROUND_TRIPS 20000
#define HAND_OVERS 100000

typedef struct Game Game;

/* `side` is 0 or 1. `pass` gives the turn away and waits for it to come back. */
typedef struct {
    const char *name;
    /* Returns the mechanism, or NULL if there is none. */
    const char *(*open)(Game *);
    void (*give)(Game *, int side), (*await)(Game *, int side), (*pass)(Game *, int side);
    void (*close)(Game *);
} Shape;

typedef struct {
    const char *name;
    int cpus[2];
} Placement;

typedef struct {
    const Shape *shape;
    const Placement *placement;
} Setup;

struct Game {
    Setup setup;
    u64 round_trips;
    int turn, pipes[2][2];
    sem_t semaphores[2];
    pthread_mutex_t mutex;
    pthread_cond_t condition;
};

static void give_then_await(Game *game, int side) {
    game->setup.shape->give(game, side);
    game->setup.shape->await(game, side);
}

/* Wake, then wait. */

static const char *open_word(Game *game) {
    if (WORD_WAIT_NAME)
        return WORD_WAIT_NAME;
    return sem_init(game->semaphores, 0, 0) || sem_init(game->semaphores + 1, 0, 0) ? NULL
                                                                                    : "semaphore";
}

static void give_word(Game *game, int side) {
    if (!WORD_WAIT_NAME) {
        sem_post(&game->semaphores[!side]);
        return;
    }
    STORE(&game->turn, !side);
    word_wake(&game->turn);
}

static void await_word(Game *game, int side) {
    if (WORD_WAIT_NAME)
        while (LOAD(&game->turn) != side)
            word_wait(&game->turn, !side);
    else
        while (sem_wait(&game->semaphores[side]) && errno == EINTR) {
        }
}

static void close_word(Game *game) {
    if (!WORD_WAIT_NAME)
        sem_destroy(game->semaphores), sem_destroy(game->semaphores + 1);
}

/* Wake and wait in one call. The nearest is a condition's wait, which also releases the mutex
 * that the other thread needs. Each thread holds it whenever it is not waiting. */

static const char *open_condition(Game *game) {
    if (pthread_mutex_init(&game->mutex, NULL) || pthread_cond_init(&game->condition, NULL))
        return NULL;
    pthread_mutex_lock(&game->mutex);
    return "condition variable";
}

static void pass_condition(Game *game, int side) {
    game->turn = !side;
    pthread_cond_signal(&game->condition);
    while (game->turn != side)
        pthread_cond_wait(&game->condition, &game->mutex);
}

static void await_condition(Game *game, int side) {
    pthread_mutex_lock(&game->mutex);
    while (game->turn != side)
        pthread_cond_wait(&game->condition, &game->mutex);
}

static void give_condition(Game *game, int side) {
    game->turn = !side;
    pthread_cond_signal(&game->condition);
    pthread_mutex_unlock(&game->mutex);
}

static void close_condition(Game *game) {
    pthread_mutex_unlock(&game->mutex);
    pthread_mutex_destroy(&game->mutex);
    pthread_cond_destroy(&game->condition);
}

/* A direct hand-over. The nearest is a pipe, whose wake-up offers the writer's CPU. */

static const char *open_pipes(Game *game) {
    return pipe(game->pipes[0]) || pipe(game->pipes[1]) ? NULL : "pipe";
}

static void give_pipe(Game *game, int side) {
    if (!write_fully(game->pipes[!side][1], "", 1))
        fail_errno("Cannot write to a pipe");
}

static void await_pipe(Game *game, int side) {
    char byte;
    if (read_fully(game->pipes[side][0], &byte, 1) != 1)
        fail_errno("Cannot read from a pipe");
}

static void close_pipes(Game *game) {
    for (int i = 0; i < 4; i++)
        close(game->pipes[i / 2][i % 2]);
}

static const Shape SHAPES[] = {
    {"wake_wait", open_word, give_word, await_word, give_then_await, close_word},
    {"one_call", open_condition, give_condition, await_condition, pass_condition, close_condition},
    {"hand_over", open_pipes, give_pipe, await_pipe, give_then_await, close_pipes},
};

static const Placement PLACEMENTS[] = {
    {"unpinned", {ANY_CPU, ANY_CPU}}, {"one_cpu", {0, 0}}, {"two_cpus", {0, 1}}};

static const Shape *const HAND_OVER = &SHAPES[2];
static const Placement *const UNPINNED = &PLACEMENTS[0], *const ONE_CPU = &PLACEMENTS[1];

static void *partner(void *argument) {
    Game *game = argument;
    const Shape *shape = game->setup.shape;
    if (!pin_thread(game->setup.placement->cpus[1]))
        fail_errno("Cannot pin a thread");
    shape->await(game, 1);
    for (u64 i = 1; i < game->round_trips; i++)
        shape->pass(game, 1);
    shape->give(game, 1);
    return NULL;
}

static void play(Row *row, Setup setup, u64 round_trips, u64 ops_in_a_trip) {
    u64 untimed = round_trips / 100 + 1;
    Game game = {.setup = setup, .round_trips = untimed + round_trips};
    const char *mechanism = NULL;
    if (row_lacks(row, THREADS))
        return;
    if (setup.placement->cpus[1] >= cpu_count())
        row_skip(row, "only one CPU");
    else if (!pin_thread(setup.placement->cpus[0]))
        row_skip(row, "threads cannot be pinned");
    else if (!(mechanism = setup.shape->open(&game)))
        row_skip(row, "no mechanism for it");
    if (mechanism) {
        pthread_t thread = start_thread(partner, &game);
        row_fact(row, "mechanism", mechanism);
        for (u64 i = 0; i < untimed; i++)
            setup.shape->pass(&game, 0);
        row_start(row);
        for (u64 i = 0; i < round_trips; i++)
            setup.shape->pass(&game, 0);
        row_stop(row, round_trips * ops_in_a_trip, 0);
        join_thread(thread);
        setup.shape->close(&game);
    }
    pin_thread(ANY_CPU);
}

static void wake_row(Row *row, const void *setup) {
    play(row, *(const Setup *)setup, scaled(ROUND_TRIPS), 1);
}

void thread_swap(Row *row, const void *unused) {
    Setup setup = {HAND_OVER, pin_thread(0) ? ONE_CPU : UNPINNED};
    (void)unused;
    pin_thread(ANY_CPU);
    row_fact(row, "placement", setup.placement->name);
    play(row, setup, scaled(HAND_OVERS / 2), 2);
}

void bench_wake(void) {
    char name[32];
    for (size_t place = 0; place < COUNT(PLACEMENTS); place++)
        for (size_t shape = 0; shape < COUNT(SHAPES); shape++) {
            Setup setup = {&SHAPES[shape], &PLACEMENTS[place]};
            snprintf(name, sizeof name, "%s_%s", setup.placement->name, setup.shape->name);
            run_row(name, wake_row, &setup);
        }
}

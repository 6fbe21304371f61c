/* The client: a thread for each stream, while this one keeps the time. */
#include "net.h"

#include <inttypes.h>

typedef struct {
    Stream stream;
    int command;
    pthread_t thread;
} Worker;

static Address server;
static int is_time_up;

static const char *server_name(void) { return options.client ? options.client : "loopback"; }

static __attribute__((noreturn)) void lose_server(const char *when) {
    if (is_timeout(errno))
        fail("The server at %s stopped answering %s", server_name(), when);
    fail_errno("The server at %s closed the connection %s", server_name(), when);
}

static void check(const Stream *stream, Step step) {
    if (step == WRONG_BYTE)
        fail("The server at %s sent a wrong byte at offset %" PRIu64, server_name(), stream->bytes);
    if (step != GOING)
        lose_server("in mid-stream");
}

static int open_connection(int command) {
    u64 numbers[] = {(u64)command, options.buffer, options.flow_bytes};
    unsigned char request[sizeof numbers];
    char magic[MAGIC_SIZE];
    int socket = connect_to(&server, PEER_PATIENCE);
    if (socket < 0)
        fail_errno("Cannot connect to %s", server_name());
    if (!write_fully(socket, CLIENT_MAGIC, MAGIC_SIZE) ||
        !read_by(socket, magic, MAGIC_SIZE, now_ns() + HANDSHAKE_PATIENCE))
        lose_server("during the handshake");
    if (memcmp(magic, SERVER_MAGIC, MAGIC_SIZE))
        fail("The handshake from %s is wrong: it is not a benchmark server", server_name());
    for (size_t i = 0; i < sizeof request; i++)
        request[i] = (unsigned char)(numbers[i / 8] >> i % 8 * 8);
    if (!write_fully(socket, request, command == FLOW ? 24 : 16))
        lose_server("during the handshake");
    return socket;
}

static void make_round_trip(Stream *stream) {
    const unsigned char *message = payload_at(stream->calls++);
    if (!write_fully(stream->socket, message, MESSAGE_SIZE) ||
        read_fully(stream->socket, stream->buffer, MESSAGE_SIZE) != MESSAGE_SIZE)
        lose_server("between round trips");
    if (memcmp(message, stream->buffer, MESSAGE_SIZE))
        fail("The server at %s echoed a wrong byte", server_name());
}

static void *work(void *argument) {
    Worker *worker = argument;
    Stream stream = worker->stream; /* Copied, because the workers' streams share cache lines. */
    do {
        if (worker->command == ROUND_TRIPS)
            make_round_trip(&stream);
        else
            check(&stream, worker->command == UPLOAD ? send_some(&stream) : receive_some(&stream));
    } while (!LOAD(&is_time_up));
    /* What is still in buffers has not been delivered. The server closes when it has it all. */
    if (worker->command == UPLOAD &&
        (shutdown(stream.socket, SHUT_WR) || read(stream.socket, stream.buffer, 1) < 0))
        lose_server("before it had read everything");
    worker->stream = stream;
    return NULL;
}

static bool find_server(Row *row) {
    if (row_lacks(row, options.client ? THREADS : THREADS | TCP))
        return false;
    if (!options.client)
        server = own_server();
    row_fact(row, "peer", options.client ? "server" : "loopback");
    return true;
}

static void timed_phase(Row *row, const void *argument) {
    int command = *(const int *)argument;
    size_t count = command == ROUND_TRIPS ? 1 : (size_t)options.streams;
    u64 calls = 0, bytes = 0;
    if (!find_server(row))
        return;
    Worker *workers = zeroed(count, sizeof *workers);
    for (size_t i = 0; i < count; i++) {
        workers[i].command = command;
        workers[i].stream = (Stream){open_connection(command), (size_t)options.buffer, 0, 0, i,
                                     noise_buffer((size_t)options.buffer)};
    }
    if (command != ROUND_TRIPS) {
        row_fact_number(row, "streams", count);
        row_fact_number(row, "buffer", options.buffer);
    }
    payload_at(0);
    STORE(&is_time_up, 0);
    row_start(row);
    for (size_t i = 0; i < count; i++)
        workers[i].thread = start_thread(work, &workers[i]);
    sleep_ns((u64)(options.seconds * (double)SECOND));
    STORE(&is_time_up, 1);
    for (size_t i = 0; i < count; i++) {
        join_thread(workers[i].thread);
        calls += workers[i].stream.calls, bytes += workers[i].stream.bytes;
    }
    row_stop(row, calls, bytes);
    for (size_t i = 0; i < count; i++) {
        shutdown(workers[i].stream.socket, SHUT_RDWR);
        close(workers[i].stream.socket);
        free(workers[i].stream.buffer);
    }
    free(workers);
}

static u64 time_a_flow(unsigned char *buffer) {
    Stream stream = {open_connection(FLOW), (size_t)options.buffer, 0, 0, 0, buffer};
    u64 began = now_ns();
    while (stream.bytes < options.flow_bytes)
        check(&stream, receive_some(&stream));
    u64 time = now_ns() - began;
    shutdown(stream.socket, SHUT_WR);
    if (stream.bytes > options.flow_bytes || read(stream.socket, buffer, 1) > 0)
        fail("The server at %s sent more than the flow's size", server_name());
    close(stream.socket);
    return time;
}

static void flows(Row *row, const void *unused) {
    (void)unused;
    if (!find_server(row))
        return;
    u64 *times = row_samples(row, options.flow_count);
    unsigned char *buffer = noise_buffer((size_t)options.buffer);
    row_fact_number(row, "flow_bytes", options.flow_bytes);
    row_fact_number(row, "buffer", options.buffer);
    payload_at(0);
    row_start(row);
    for (u64 i = 0; i < options.flow_count; i++)
        times[i] = time_a_flow(buffer);
    row_stop(row, options.flow_count, 0);
    free(buffer);
}

static void parse_server(const char *text) {
    char host[64], *end;
    const char *colon = strrchr(text, ':');
    int brackets = text[0] == '[';
    unsigned long port = colon ? strtoul(colon + 1, &end, 10) : 0;
    if (port && port <= 65535 && !*end && colon - text > 2 * brackets) {
        snprintf(host, sizeof host, "%.*s", (int)(colon - text) - 2 * brackets, text + brackets);
        if (parse_address(host, (unsigned)port, &server))
            return;
    }
    fail("%s is not a numeric ADDRESS:PORT", text);
}

void bench_net(void) {
    static const int COMMANDS[] = {ROUND_TRIPS, UPLOAD, DOWNLOAD};
    if (options.client)
        parse_server(options.client);
    if (options.flow_bytes) {
        run_row("flow", flows, NULL);
        return;
    }
    run_row("round_trip", timed_phase, &COMMANDS[0]);
    run_row("client_to_server", timed_phase, &COMMANDS[1]);
    run_row("server_to_client", timed_phase, &COMMANDS[2]);
}

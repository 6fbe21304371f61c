/* The server: a thread for each connection. Nothing that a client does ends it. */
#include "net.h"

#include <inttypes.h>

#define MOST_CONNECTIONS 128
#define IDLE_LIMIT (30 * SECOND)
#define WRITES_BETWEEN_LOOKS 256

static int connections;

static bool read_number(int socket, u64 deadline, u64 least, u64 most, u64 *number) {
    unsigned char bytes[8];
    if (!read_by(socket, bytes, sizeof bytes, deadline))
        return false;
    *number = 0;
    for (int i = 7; i >= 0; i--)
        *number = *number << 8 | bytes[i];
    return least <= *number && *number <= most;
}

static void echo(int socket) {
    char message[MESSAGE_SIZE];
    while (read_fully(socket, message, sizeof message) == sizeof message &&
           write_fully(socket, message, sizeof message)) {
    }
}

static void take_upload(Stream *stream) {
    Step step;
    void *buffer;
    /* Aligned, as on some CPUs the kernel's copy is otherwise several times slower. */
    if (posix_memalign(&buffer, BLOCK, stream->buffer_size))
        return;
    stream->buffer = buffer;
    while ((step = receive_some(stream)) == GOING) {
    }
    free(buffer);
    if (step == WRONG_BYTE) {
        /* A reset, so that the client cannot take this for the normal end. */
        struct linger abortive = {1, 0};
        setsockopt(stream->socket, SOL_SOCKET, SO_LINGER, &abortive, sizeof abortive);
        print_note("note", "Dropped a client whose byte %" PRIu64 " was wrong", stream->bytes);
    }
}

/* A client that has only half closed may go on reading, so we watch for its end of stream. */
static void send_download(Stream *stream) {
    while (send_some(stream) == GOING)
        if (stream->calls % WRITES_BETWEEN_LOOKS == 0 && is_readable_within(stream->socket, 0))
            break;
}

static void send_flow(Stream *stream, u64 size) {
    for (u64 done = 0, piece = stream->buffer_size; done < size; done += piece) {
        piece = size - done < piece ? size - done : piece;
        if (!write_fully(stream->socket, payload_at(done), (size_t)piece))
            return;
    }
    is_readable_within(stream->socket, IDLE_LIMIT);
}

static void converse(int socket) {
    u64 deadline = now_ns() + HANDSHAKE_PATIENCE, command, buffer_size, flow_size = 0;
    char magic[MAGIC_SIZE];
    if (!read_by(socket, magic, MAGIC_SIZE, deadline) || memcmp(magic, CLIENT_MAGIC, MAGIC_SIZE) ||
        !write_fully(socket, SERVER_MAGIC, MAGIC_SIZE) ||
        !read_number(socket, deadline, ROUND_TRIPS, FLOW, &command) ||
        !read_number(socket, deadline, 64, MB, &buffer_size) ||
        (command == FLOW && !read_number(socket, deadline, KB, 16 * MB, &flow_size))) {
        print_note("note", "Dropped a client whose handshake was wrong or late");
        return;
    }
    Stream stream = {.socket = socket, .buffer_size = (size_t)buffer_size, .random = deadline};
    if (command == ROUND_TRIPS)
        echo(socket);
    else if (command == DOWNLOAD)
        send_download(&stream);
    else if (command == FLOW)
        send_flow(&stream, flow_size);
    else
        take_upload(&stream);
}

static void *serve_one(void *argument) {
    int socket = (int)(intptr_t)argument;
    converse(socket);
    close(socket);
    ADD(&connections, -1);
    return NULL;
}

static void *accept_for_ever(void *argument) {
    for (bool was_full = false;;) {
        pthread_t thread;
        int socket = accept_from((int)(intptr_t)argument, IDLE_LIMIT);
        if (socket < 0) {
            sleep_ns(10 * MS); /* Out of descriptors, perhaps. */
            continue;
        }
        bool is_full = ADD(&connections, 1) > MOST_CONNECTIONS ||
                       pthread_create(&thread, NULL, serve_one, (void *)(intptr_t)socket);
        if (is_full) {
            ADD(&connections, -1);
            close(socket);
        } else {
            pthread_detach(thread);
        }
        if (is_full && !was_full)
            print_note("note", "Turning clients away: there are too many at once");
        was_full = is_full;
    }
    return NULL;
}

Address own_server(void) {
    static Address address;
    if (!address.size) {
        intptr_t listener = local_listener(&address, MOST_CONNECTIONS);
        pthread_detach(start_thread(accept_for_ever, (void *)listener));
    }
    return address;
}

/* Over ssh, no signal tells a server that whoever started it has gone. */
static void *end_with_input(void *unused) {
    for (char byte; read_fully(STDIN_FILENO, &byte, 1) == 1;) {
    }
    _exit(0);
    return unused;
}

void serve_net(void) {
    Address address;
    Line line;
    if (!parse_address(options.bind, (unsigned)options.port, &address))
        fail("%s is not a numeric address", options.bind);
    intptr_t listener = listening_socket(&address, MOST_CONNECTIONS, true);
    if (listener < 0)
        fail_errno("Cannot listen on port %" PRIu64 " of %s", options.port, options.bind);
    line_open(&line, "listening");
    line_text(&line, "address", options.bind);
    line_number(&line, "port", port_of(&address));
    line_print(&line);
    if (options.paced)
        start_thread(end_with_input, NULL);
    accept_for_ever((void *)listener);
}

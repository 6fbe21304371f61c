/* A console may cut a line or write into it, so each carries a checksum. */
#include "agent.h"

#include <inttypes.h>
#include <stdarg.h>

#define ROOM_FOR_ENDING 16

static void append(Line *line, const char *text) {
    size_t size = strlen(text);
    if (line->length + size + ROOM_FOR_ENDING > sizeof line->text)
        return;
    memcpy(line->text + line->length, text, size);
    line->length += size;
}

void line_open(Line *line, const char *kind) {
    line->length = 0;
    append(line, "gpb1 ");
    append(line, kind);
}

void line_text(Line *line, const char *key, const char *text) {
    append(line, " ");
    append(line, key);
    append(line, "=");
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        char spelled[4] = {*text, 0};
        if (byte == ' ')
            spelled[0] = '+';
        else if (byte < ' ' || byte > '~' || strchr("%+*", byte))
            snprintf(spelled, sizeof spelled, "%%%02X", byte);
        append(line, spelled);
    }
}

void line_number(Line *line, const char *key, u64 number) {
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRIu64, number);
    line_text(line, key, digits);
}

static uint32_t crc32(const char *text, size_t size) {
    uint32_t crc = 0xffffffff;
    for (size_t i = 0; i < size; i++) {
        crc ^= (unsigned char)text[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
    }
    return ~crc;
}

/* One write, so that the lines of threads do not mix. */
void line_print(Line *line) {
    int ending = snprintf(line->text + line->length, ROOM_FOR_ENDING, " *%08" PRIx32 "\n",
                          crc32(line->text, line->length));
    if (!write_fully(STDOUT_FILENO, line->text, line->length + (size_t)ending)) {
        remove_files(); /* Nobody is listening any more. */
        _exit(1);
    }
}

static void print_text(const char *kind, const char *format, va_list values, int error) {
    char text[640];
    Line line;
    vsnprintf(text, sizeof text, format, values);
    line_open(&line, kind);
    if (error)
        line_text(&line, "cause", strerror(error));
    if (error == ENOSPC || error == EDQUOT || error == EFBIG)
        line_number(&line, "full", 1);
    line_text(&line, "text", text);
    line_print(&line);
}

void print_note(const char *kind, const char *format, ...) {
    va_list values;
    va_start(values, format);
    print_text(kind, format, values, 0);
    va_end(values);
}

static __attribute__((noreturn)) void give_up(const char *format, va_list values, int error) {
    remove_files();
    print_text("error", format, values, error);
    _exit(1);
}

void fail(const char *format, ...) {
    va_list values;
    va_start(values, format);
    give_up(format, values, 0);
}

void fail_errno(const char *format, ...) {
    va_list values;
    va_start(values, format);
    give_up(format, values, errno);
}

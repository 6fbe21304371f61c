/* QEMU loads as a plugin the very library that it has preloaded, so the two share their state. */
#include "plugin.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "block_entry.h"
#include "blocks.h"
#include "counters.h"
#include "counting.h"

#define EXPORTED __attribute__((visibility("default")))

enum { MOST_STOPS = 64, COMPARED = 32 };
/* The exit status that tells the shim that QEMU has accepted the plugin. */
enum { ACCEPTED = 73 };

/* An entry of the function that ends the recording, with its first bytes. stops.py writes these. */
static struct stop {
    word address, size;
    uint8_t code[COMPARED];
} stops[MOST_STOPS];
static size_t stop_count;
static char stops_path[300];
static bool counts_instructions;

EXPORTED int qemu_plugin_version;

void prepare_plugin(int version, const char *socket_path)
{
    qemu_plugin_version = version;
    snprintf(stops_path, sizeof stops_path, "%s-stops", socket_path);
}

/* The recorder writes the file while the guest waits at reset, before anything is translated. */
static void read_stops(void)
{
    FILE *file = fopen(stops_path, "re");
    if (file) {
        stop_count = fread(stops, sizeof *stops, MOST_STOPS, file);
        fclose(file);
    }
}

/* Other code may have the same address. Half of the bytes will do, as kernels patch entries. */
static bool is_stop(const struct instruction *instruction)
{
    for (const struct stop *stop = stops; stop < stops + stop_count; stop++) {
        if (stop->address != qemu_plugin_insn_vaddr(instruction))
            continue;
        const uint8_t *code = qemu_plugin_insn_haddr(instruction);
        word in_page = code ? PAGE - (uintptr_t)code % PAGE : 0, size = 0, same = 0;
        for (; size < stop->size && size < COMPARED && size < in_page; size++)
            same += code[size] == stop->code[size];
        return 2 * same >= size;
    }
    return false;
}

static void reach_stop(unsigned vcpu, void *argument)
{
    (void)vcpu, (void)argument;
    if (LOAD(present_stretch)) {
        if (enter_session())
            end_stretch(AT_STOP);
        leave_session();
    }
}

static void instrument(struct translation *translation)
{
    static bool has_read_stops;
    word length = qemu_plugin_tb_n_insns(translation);
    pthread_mutex_lock(&counting_lock);
    if (!has_read_stops)
        read_stops();
    has_read_stops = true;
    struct block *block = counts_instructions && length ? block_for(translation) : NULL;
    pthread_mutex_unlock(&counting_lock);
    if (block)
        qemu_plugin_register_vcpu_tb_exec_cb(translation, enter_block, READS_REGISTERS, block);
    for (word i = 0; i < length; i++) {
        struct instruction *each = qemu_plugin_tb_get_insn(translation, i);
        if (is_stop(each))
            qemu_plugin_register_vcpu_insn_exec_cb(each, reach_stop, READS_NO_REGISTERS, NULL);
        else if (counts_instructions)
            count_instruction(each, block ? block->first_counter + i : 0);
    }
}

static void instrument_after_id(word id, struct translation *translation)
{
    (void)id;
    instrument(translation);
}

/* QEMU stays until the recorder has the counts and has read what code it needs, or has died. */
static void wait_before_exit(void)
{
    for (bool is_wanted = true; is_wanted; nap()) {
        const struct plan *plan = enter_session();
        if ((is_wanted = plan && plan->settings.instruction_period))
            end_stretch(AT_EXIT);
        leave_session();
    }
}

/* The one argument is `task=count`, `task=stop`, or `task=probe` to ask whether this much works. */
EXPORTED int qemu_plugin_install(word id, const struct qemu_facts *facts, int count, char **arguments)
{
    if (count != 1 || facts->most_vcpus > MOST_VCPUS)
        return 1;
    if (!strcmp(arguments[0], "task=probe"))
        _exit(ACCEPTED);
    counts_instructions = !strcmp(arguments[0], "task=count");
    if (counts_instructions && !prepare_counters(facts->most_vcpus > 1))
        return 1;
    bool has_id = facts->version < FIRST_VERSION_WITH_USER_DATA;
    qemu_plugin_register_vcpu_tb_trans_cb(
        id, has_id ? (void (*)(void))instrument_after_id : (void (*)(void))instrument, NULL);
    qemu_plugin_register_atexit_cb(id, wait_before_exit, NULL);
    return 0;
}

#include "blocks.h"

#include <stdlib.h>
#include <string.h>

#include "counters.h"

enum { BUCKETS = 1 << 17 };

static struct block *buckets[BUCKETS];

static word mixed(word hash, word value)
{
    hash = (hash ^ value) * 0x9E3779B97F4A7C15;
    return hash ^ hash >> 29;
}

/* The whole page is hashed, since two programs may have the same few bytes at one address. */
static word key_of_page(word address, const uint8_t *host)
{
    word key = mixed(1, address / PAGE);
    const word *page = (const word *)((uintptr_t)host & -(uintptr_t)PAGE);
    for (word i = 0; host && i < PAGE / sizeof(word); i++)
        key = mixed(key, page[i]);
    return key;
}

static word size_at(const struct translation *translation, word index)
{
    return qemu_plugin_insn_size(qemu_plugin_tb_get_insn(translation, index));
}

struct block *block_for(const struct translation *translation)
{
    const struct instruction *first = qemu_plugin_tb_get_insn(translation, 0);
    const uint8_t *host = qemu_plugin_insn_haddr(first);
    word address = qemu_plugin_insn_vaddr(first), length = qemu_plugin_tb_n_insns(translation);
    word page_key = key_of_page(address, host), key = mixed(page_key, address);
    for (word i = 0; i < length; i++)
        key = mixed(key, size_at(translation, i));

    struct block **bucket = &buckets[key % BUCKETS], *block;
    for (block = *bucket; block; block = block->next)
        if (block->key == key && block->length == length)
            return block;
    word first_counter = new_counters(length);
    if (!first_counter || !(block = malloc(sizeof *block + length)))
        return NULL;
    *block = (struct block){UNANNOUNCED, address, length, first_counter, page_key, key, .next = *bucket};
    /* If the two are aligned alike, the window lies within the host's page too. */
    block->has_window = host && ((uintptr_t)host - address) % CODE_WINDOW == 0;
    if (block->has_window)
        memcpy(block->window, host - address % CODE_WINDOW, CODE_WINDOW);
    for (word i = 0; i < length; i++)
        block->sizes[i] = size_at(translation, i);
    return *bucket = block;
}

void forget_announcements(void)
{
    for (word i = 0; i < BUCKETS; i++)
        for (struct block *block = buckets[i]; block; block = block->next)
            __atomic_store_n(&block->cost, UNANNOUNCED, __ATOMIC_RELAXED);
}

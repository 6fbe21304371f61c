/* Telling which of the guest's threads a vCPU is running. */
#pragma once

#include "memory.h"
#include "records.h"

enum { LONGEST_NAME = 48, ROOM_FOR_THREAD = sizeof(struct piece) + sizeof(word) + LONGEST_NAME };

/* Write the piece that has the thread's address, id and name, and return where it ends. Return `to`
 * if the vCPU has no thread, and null if the kernel cannot be read. Memory is read through the page
 * tables of `space`, which are a vCPU's values as `values` are. */
uint8_t *copy_thread(struct memory *memory, const word *values, const word *space, word vcpu,
                     uint8_t *to);

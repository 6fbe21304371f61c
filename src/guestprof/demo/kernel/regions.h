/* The memory regions of an address space, and two ways to find the one that holds an address. */
#ifndef REGIONS_H
#define REGIONS_H

#include "platform.h"

enum { PAGE_SIZE = 4096, REGION_COUNT = 1024, PAGES_PER_REGION = 16 };

struct region {
    uint64_t start, end;
    uint64_t faults;
    struct region *next;
    struct region *left, *right;
};

void regions_create(bool use_tree);
uint64_t region_address(uint64_t index, uint64_t page);
struct region *find_region(uint64_t address);

#endif

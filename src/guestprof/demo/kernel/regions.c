#include "regions.h"

static struct region regions[REGION_COUNT];
static struct region *tree;

uint64_t region_address(uint64_t index, uint64_t page)
{
    /* An unmapped page lies between one region and the next. */
    return 0x40000000 + (index * (PAGES_PER_REGION + 1) + page) * PAGE_SIZE;
}

static struct region *build_tree(int first, int end)
{
    if (first == end)
        return NULL;
    int middle = (first + end) / 2;
    regions[middle].left = build_tree(first, middle);
    regions[middle].right = build_tree(middle + 1, end);
    return &regions[middle];
}

void regions_create(bool use_tree)
{
    for (int i = 0; i < REGION_COUNT; i++) {
        regions[i].start = region_address(i, 0);
        regions[i].end = region_address(i, PAGES_PER_REGION);
        regions[i].next = i + 1 < REGION_COUNT ? &regions[i + 1] : NULL;
    }
    if (use_tree)
        tree = build_tree(0, REGION_COUNT);
}

/* The fault worth finding: fine for ten regions, and there are a thousand. */
static NOINLINE struct region *find_region_linear(uint64_t address)
{
    for (struct region *region = regions; region; region = region->next)
        if (region->start <= address && address < region->end)
            return region;
    return NULL;
}

static NOINLINE struct region *find_region_tree(uint64_t address)
{
    struct region *region = tree;
    while (region && (address < region->start || address >= region->end))
        region = address < region->start ? region->left : region->right;
    return region;
}

struct region *find_region(uint64_t address)
{
    return tree ? find_region_tree(address) : find_region_linear(address);
}

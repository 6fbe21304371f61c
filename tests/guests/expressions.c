/* Prints C expressions, each with the value that the compiler gives it, and then idles. */
#include "machine.h"

#define offsetof __builtin_offsetof
#define container_of(pointer, type, member) ((type *)((char *)(pointer) - offsetof(type, member)))

enum mood { CALM, BUSY = 5, BROKEN = -2 };
struct link { struct link *next, *previous; };
struct lock { int held; };
typedef struct {
    struct lock lock;
    signed char small;
    unsigned short medium;
    long long large;
    unsigned low : 3, high : 14;
    int negative : 6;
    enum mood mood;
    union { struct { short left, right; }; unsigned both; };
    struct link links[2];
    struct lock inner;
    int grid[2][3];
} item_t;

item_t items[4];
item_t *chosen = &items[2], *nothing, *wild = (item_t *)0x7ffffff0;
struct link *middle = &items[1].links[1];
void *untyped = &items[3];
struct lock *first_lock = &items[3].lock, *inner_lock = &items[3].inner;
int two = 2, minus = -7, zero, *numbers = &items[2].grid[0][1];
unsigned top = 0xfffffff0;
void kernel_main(void);
void (*function)(void) = kernel_main;

static NOINLINE void show(const char *text, unsigned long long value)
{
    char digits[19] = {' '};
    for (int place = 16; place; place--, value >>= 4)
        digits[place] = "0123456789abcdef"[value & 15];
    digits[17] = '\n';
    console_write("? "), console_write(text), console_write(digits);
}
#define SHOW(expression) show(#expression, (expression))

void kernel_main(void)
{
    for (int n = 0; n < 4; n++) {
        volatile item_t *item = &items[n];
        item->small = -n, item->medium = 60000 + n, item->large = -(1ll << 40) + n;
        item->low = 4 + n, item->high = 9000 + n, item->negative = -9 - n;
        item->left = n, item->right = -n, item->grid[1][2] = 70 + n, item->grid[0][2] = 30 + n;
        item->mood = n == 2 ? BUSY : n ? BROKEN : CALM;
    }
    __asm__ volatile("" : : : "memory");
    SHOW(chosen->small);
    SHOW(chosen->medium + 10000);
    SHOW((*chosen).large >> 3);
    SHOW(chosen[-1].large);
    SHOW(items[two + 1].high);
    SHOW(items[1].negative);
    SHOW(chosen->low - 7);
    SHOW(chosen->right);
    SHOW(chosen->both);
    SHOW(items[two].grid[1][two]);
    SHOW(numbers[1]);
    SHOW(*(numbers + 4));
    SHOW(chosen - items);
    SHOW(items - chosen);
    SHOW(chosen == &items[2]);
    SHOW(chosen->mood == BUSY);
    SHOW(items[1].mood < CALM);
    SHOW(BROKEN * 3);
    SHOW(((item_t *)untyped)->medium);
    SHOW(((const struct lock *)untyped)->held);
    SHOW(container_of(middle, item_t, links[1])->medium);
    SHOW(offsetof(item_t, grid[1][1]));
    SHOW(sizeof(item_t) + sizeof(items) + sizeof(chosen->small));
    SHOW((unsigned char)minus);
    SHOW((short)top);
    SHOW((unsigned long long)minus >> 60);
    SHOW((uint16_t)-two);
    SHOW(minus / two);
    SHOW(minus % two);
    SHOW(top / two);
    SHOW(top + 32);
    SHOW(minus < top);
    SHOW(minus > 0u);
    SHOW(minus >> 1);
    SHOW(~top | 1 << 8 ^ 3 & 6);
    SHOW(1 + two * 3 - 010 - 0x10);
    SHOW(0x80000000 > minus);
    SHOW(2147483648 > minus);
    SHOW(nothing && nothing->small);
    SHOW(!nothing || nothing->small);
    SHOW(nothing ? nothing->small : two >= 2 ? 'a' : 0);
    SHOW((zero ? items : chosen)->medium);
    SHOW((two ? chosen : &items[0])->medium);
    SHOW(two ? minus : top);
    console_write("running\n");
    for (;;)
        __asm__ volatile("" : : : "memory");
}

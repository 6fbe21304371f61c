/* Code for which GCC calls helpers of its own: with -msave-restore on RISC-V to make and leave each
 * frame, and with -Os on Thumb-1 to choose the case of a switch. */
#define NOINLINE __attribute__((noinline))

static volatile unsigned long sink;

NOINLINE void leaf(void) { sink++; }

NOINLINE void saves_few(void)
{
    leaf();
    sink++;
}

NOINLINE void saves_many(void)
{
    volatile unsigned long locals[5];
    unsigned long a = sink, b = sink, c = sink, d = sink, e = sink;
    locals[a % 4] = b;
    saves_few();
    sink = a * b + c * d + e + locals[1];
}

NOINLINE void chooses(unsigned number)
{
    switch (number) {
    case 0: saves_few(); break;
    case 1: sink = 7; break;
    case 2: leaf(), sink ^= 3; break;
    case 3: saves_many(); break;
    case 4: sink <<= 2; break;
    case 5: sink -= 9, leaf(); break;
    }
    sink++;
}

NOINLINE void calls_each(void)
{
    chooses(0), chooses(2), chooses(3), chooses(5);
    sink++;
}

void kernel_main(void)
{
    while (sink != 1)
        calls_each(), sink = 2;
}

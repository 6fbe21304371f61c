/* Calls one function for ever, and needs nothing of its machine. */
__attribute__((noinline)) void work(volatile unsigned *sum)
{
    for (unsigned i = 0; i < 1000; i++)
        *sum += i * i;
}

void kernel_main(void)
{
    for (volatile unsigned sum = 0; sum != 1;)
        work(&sum);
}

/* For the ports, which enter it in user mode. */
void kernel_main(const char *command_line)
{
    (void)command_line;
    for (volatile int count = 0;; count = !count) {
    }
}

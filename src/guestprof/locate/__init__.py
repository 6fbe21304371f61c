"""Finding which file each piece of the guest's code comes from, and at which bias.

A link address is one that the file states. A run address is where the guest has that code. The bias
is the run address minus the link address. A window is the aligned `CODE_WINDOW` bytes of code round
a PC, which come with each sample.

`locator` does this for a running kernel, `programs` for user mode, and `stored` for a finished
recording.
"""

"""Profile an operating system in QEMU from the host."""

"""Numbers that the guest, QEMU or a kernel keeps, read by name."""

"""Reaching QEMU: its protocols, its process, and launching it."""

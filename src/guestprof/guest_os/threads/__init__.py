"""Descriptions of a kernel's threads: reading them, choosing one, and compiling it to recipes."""

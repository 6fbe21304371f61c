"""The name under which a recording knows a thread."""

from guestprof.machine import ThreadLabel


def thread_name(label: ThreadLabel) -> str:
    """Return NAME(ID), as `perf script` has it. The thread's address stands in for a missing id."""
    number = hex(label.address) if label.id is None else label.id
    return f"{label.text or 'thread'}({number})"

"""Looking from outside at the library of engine `inside` in a test's QEMU."""

from pathlib import Path

from support.qemu import wait_until


def library_threads(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [each for each in tasks if (each / "comm").read_text() == "guestprof\n"]


def _shared_memory_at(pid):
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        if "memfd:guestprof" in line:
            return int(line.partition("-")[0], 16)
    return None


def shared_bytes(pid, offset, size):
    """Return a piece of the memory that the library shares with its recorder."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        memory.seek(_shared_memory_at(pid) + offset)
        return memory.read(size)


def assert_library_is_at_rest(guest):
    """It gives up the shared memory only after its last tick, and then waits for a new recorder."""
    wait_until(lambda: not _shared_memory_at(guest.pid), "the library to let go")
    (thread,) = library_threads(guest.pid)
    wait_until(lambda: "State:\tS" in (thread / "status").read_text(), "the library to sleep")

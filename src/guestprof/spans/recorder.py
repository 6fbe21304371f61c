"""Switches spans on, and saves them as tracing-flame does: folded stacks in nanoseconds."""

from __future__ import annotations

import os
from _thread import allocate_lock

from guestprof.errors import GuestprofError
from guestprof.spans import lanes
from guestprof.spans.lanes import Node, Site, Timesheet

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

# Held for as long as a recorder runs.
_running = allocate_lock()


class Recorder:
    """Records the spans of all threads and tasks, and writes `path` when its block ends."""

    def __init__(self, path: str | os.PathLike[str] = "spans.folded") -> None:
        from pathlib import Path

        # Both are fixed here, because the program may change its working directory.
        self.path = Path(path).absolute()
        self._folder = os.path.join(os.getcwd(), "")

    def __enter__(self) -> Recorder:
        self._check_destination()
        if not _running.acquire(blocking=False):
            raise GuestprofError("A span recorder is already running.", "One serves all threads.")
        self._sheet = lanes.active = Timesheet(_thread_labeller())
        return self

    def __exit__(self, *_: object) -> None:
        from guestprof.files import replace_file

        if lanes.active is not self._sheet:
            return  # This is a forked child, and the file is its parent's.
        lanes.active = None
        self._sheet.close()
        _running.release()
        replace_file(
            self.path, "".join(sorted(_folded_lines(self._sheet.root, self._folder))).encode()
        )

    def _check_destination(self) -> None:
        """Raise now if the file cannot be written, so that a long run is not lost at its end."""
        path = self.path
        is_device = path.exists() and not path.is_file()
        if path.is_dir() or not os.access(path if is_device else path.resolve().parent, os.W_OK):
            raise GuestprofError(
                f"Cannot write {path}.", "Name a file in a folder that exists and is writable."
            )


def _thread_labeller() -> Callable[[], str]:
    """Return a function that gives the calling thread's label, such as `ThreadId(1)-MainThread`."""
    import itertools
    import threading

    # The system reuses thread ids, so threads are numbered here.
    numbers, own = itertools.count(1), threading.local()

    def label() -> str:
        try:
            known: str = own.label
        except AttributeError:
            name = _as_frame(threading.current_thread().name)
            known = own.label = f"ThreadId({next(numbers)})-{name}"
        return known

    return label


def _folded_lines(root: Node, folder: str) -> Iterator[str]:
    """Yield one line of folded stacks for each node and each thread that spent time in it."""
    waiting = [("", root)]
    while waiting:
        path, node = waiting.pop()
        yield from (f"{thread}{path} {time}\n" for thread, time in node.times.items())
        for site, child in node.children.items():
            waiting.append((f"{path};{_label(site, folder)}", child))


def _label(site: Site, folder: str) -> str:
    """Return a span's frame as NAME:FILE:LINE, with the file relative to `folder` if it lies there.

    A file with no extension, such as `<stdin>`, or with a colon is left out. Readers know a file by
    its extension, and would take such a one for a part of the name.
    """
    name, file, line = site
    file = file.removeprefix(folder)
    is_plain = os.path.splitext(file)[1][1:].isalnum() and ":" not in os.path.splitdrive(file)[1]
    name = name.rstrip(":") or "_"
    return _as_frame(f"{name}:{file}:{line}" if is_plain else f"{name}:{line}")


def _as_frame(text: str) -> str:
    """Replace semicolons and unprintable characters, for which the format has no escapes."""
    text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return text.replace(";", ",").strip()


def _stop_in_child() -> None:
    """Switch spans off in a forked child, which may then start a recorder of its own."""
    if lanes.active is not None:
        lanes.active.abandon()
        lanes.active = None
        _running.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_stop_in_child)

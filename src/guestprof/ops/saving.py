"""Saving what was made from a profile, such as a graph or a table."""

from pathlib import Path

from guestprof.profile.destination import replace_unless_recording


def save(content: str | bytes, path: Path) -> None:
    """Write a file whole or not at all. Text is written as UTF-8.

    A recording is never replaced, as it cannot be made again. That raises GuestprofError.
    """
    data = content.encode(errors="replace") if isinstance(content, str) else content
    replace_unless_recording(path, data)

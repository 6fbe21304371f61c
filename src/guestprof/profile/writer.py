"""Writing recordings to files, and never losing one by writing over it."""

import os
from contextlib import suppress
from pathlib import Path

from guestprof.errors import GuestprofError
from guestprof.files import cannot_write, check_writable, replace_file, write_all
from guestprof.profile import format
from guestprof.profile.encoder import RecordingEncoder
from guestprof.profile.model import (
    Unit,
)


def previous_of(path: Path) -> Path:
    """Return where a recording goes when a new one takes its name."""
    return path.with_name(path.name + ".old")


def check_destination(path: Path) -> None:
    """Raise unless a recording can be written there without replacing any other kind of file."""
    try:
        if path.is_file() or path.is_dir():
            with path.open("rb") as file:
                if not format.MAGIC.startswith(file.read(len(format.MAGIC))):
                    raise GuestprofError(
                        f"{path} exists and is not a recording.", "Choose another name with -o."
                    )
    except OSError as error:
        raise cannot_write(path, error) from error
    check_writable(path)


def replace_unless_recording(path: Path, content: bytes) -> None:
    """Write a file that was made from a profile. It may replace anything but a recording."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                if file.read(len(format.MAGIC)) == format.MAGIC:
                    raise GuestprofError(
                        f"{path} is a recording, and would be lost.", "Name another file to write."
                    )
    replace_file(path, content)


class RecordingWriter(RecordingEncoder):
    """The sink that appends to a file. A recording that was there is kept as `previous_of(path)`.

    The file is made at the first flush that has samples, so a failed start replaces nothing.
    """

    def __init__(self, path: Path, unit: Unit = "samples") -> None:
        super().__init__(unit)
        self.path = path
        self._descriptor: int | None = None

    def _append(self, data: bytes) -> None:
        try:
            if self._descriptor is None:
                if self.path.is_file() and self.path.stat().st_size:
                    self.path.replace(previous_of(self.path))
                self._descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)
            write_all(self._descriptor, data)
        except OSError as error:
            raise cannot_write(self.path, error) from error

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

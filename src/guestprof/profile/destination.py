"""The place of a recording: claiming it, and never losing a recording by writing over it."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path

from guestprof.errors import GuestprofError
from guestprof.files import cannot_write, check_writable, replace_file
from guestprof.profile import format


def previous_of(path: Path) -> Path:
    """Return where a recording goes when a new one takes its name."""
    return path.with_name(path.name + ".old")


def take_name(new: Path, path: Path) -> None:
    """Give a new recording the name `path`, and keep the one that had it as `previous_of(path)`."""
    if path.is_file() and path.stat().st_size:
        path.replace(previous_of(path))
    new.replace(path)


def is_device(path: Path) -> bool:
    """Return whether `path` is a device or a pipe, which is written to and never renamed."""
    return path.exists() and not path.is_file()


class Claim:
    """One recorder's sole right to a path, until `close`. Making one raises if another has it.

    It is a lock on `pending`, a hidden and empty file beside the path. A recorder may write its
    recording there, through `descriptor`, and then give it the path's name. The lock moves with it.
    """

    def __init__(self, path: Path) -> None:
        self.pending = path.with_name(f".{path.name}.pending")
        try:
            self.descriptor = os.open(self.pending, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        except OSError as error:
            raise cannot_write(path, error) from error
        taken = GuestprofError(
            f"Another guestprof is recording to {path}.", "Wait for it, or choose a name with -o."
        )
        if not _try_lock(self.descriptor, fcntl.LOCK_EX) or not self._is_still_pending():
            os.close(self.descriptor)
            raise taken
        if _is_being_written(path):
            self.close()
            raise taken
        os.ftruncate(self.descriptor, 0)  # A recorder that was killed may have left something.

    def _is_still_pending(self) -> bool:
        with suppress(OSError):
            return os.path.samestat(os.fstat(self.descriptor), self.pending.stat())
        return False

    def close(self) -> None:
        if self.descriptor < 0:
            return
        if self._is_still_pending():
            self.pending.unlink(missing_ok=True)
        os.close(self.descriptor)
        self.descriptor = -1


def _try_lock(descriptor: int, kind: int) -> bool:
    """Lock a file, and return False if someone else has. A file system with no locks gives True."""
    with suppress(OSError):
        try:
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def _is_being_written(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return not _try_lock(file.fileno(), fcntl.LOCK_SH)
    return False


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

"""Where we keep files, and how we write them without losing what was there."""

import hashlib
import os
import select
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from guestprof.errors import GuestprofError

DEFAULT_RECORDING = Path("guestprof.data")
PRIVATE_PREFIX = "guestprof-"

# A socket's whole path must fit in about 100 bytes.
_LONGEST_SOCKET_PARENT = 60
_LARGEST_CACHE = 1 << 30


class GivenPath(NamedTuple):
    """A file that a user gave to name the guest's code: an ELF or PE file, or a symbol list."""

    path: Path
    # Run address minus link address, if the user gave that too.
    bias: int | None = None


def cache_directory(name: str) -> Path:
    """Return the folder for one kind of cached file. It may not exist yet."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "guestprof" / name


def built_file(kind: str, name: str, how: object, sources: Iterable[Path]) -> Path:
    """Return where the cache has, or is to have, what `how` builds from `sources`.

    The file has a folder to itself, which is made if need be.
    """
    digest = hashlib.sha256(repr(how).encode())
    for source in sources:
        digest.update(source.read_bytes())
    folder = cache_directory(kind) / digest.hexdigest()[:16]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GuestprofError(
            f"Cannot make {folder}: {error.strerror}.",
            "Set XDG_CACHE_HOME to a folder that you can write to.",
        ) from error
    return folder / name


def trim_cache(folder: Path) -> None:
    """Remove the files that have gone unused for longest, while the folder holds too much."""
    by_last_use = sorted(folder.iterdir(), key=lambda each: each.stat().st_mtime)
    size = sum(each.stat().st_size for each in by_last_use)
    for old in by_last_use[:-1]:
        if size > _LARGEST_CACHE:
            size -= old.stat().st_size
            old.unlink()


def make_private_directory() -> Path:
    """Make a folder for sockets that is closed to other users, and return it."""
    parent = tempfile.gettempdir()
    # The path goes into QEMU's option syntax and into PATH, where these mean something else.
    if len(os.fsencode(parent)) > _LONGEST_SOCKET_PARENT or set(parent) & set(',:" \n\\'):
        parent = "/tmp"
    return Path(tempfile.mkdtemp(prefix=PRIVATE_PREFIX, dir=parent))


def cannot_write(path: Path, error: OSError) -> GuestprofError:
    return GuestprofError(
        f"Cannot write {path}: {error.strerror}.", "Mend that, or choose another place with -o."
    )


def replace_file(path: Path, content: bytes, is_program: bool = False) -> None:
    """Write `path` whole or not at all."""
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(content)  # A device or a pipe must not be renamed over.
            return
        target = path.resolve()
        partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
        try:
            partial.write_bytes(content)
            if is_program:
                partial.chmod(0o755)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from error


def write_all(descriptor: int, data: bytes) -> None:
    """Write all of `data`, even to a terminal or pipe that QEMU has made non-blocking."""
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [], 1)


def check_writable(path: Path) -> None:
    """Raise now if `path` could not be written, so that long work is not lost at its end."""
    try:
        if not path.exists() or path.is_file():
            probe = path.with_name(f".{path.name}.{os.getpid()}.probe")
            probe.touch()
            probe.unlink()
    except OSError as error:
        raise cannot_write(path, error) from error

"""Opening the files of --elf and --symbols, for an operation that does not record."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from guestprof.binary.image import is_elf
from guestprof.files import GivenPath
from guestprof.locate.given import GivenFile, close_given, open_given
from guestprof.notices import Notify


@contextmanager
def given_files(
    elves: Sequence[GivenPath], symbols: Sequence[GivenPath], notify: Notify
) -> Iterator[list[GivenFile]]:
    """Open programs and symbol lists for a `with` block, and pass on the notices about them."""
    files = open_given(elves, symbols)
    try:
        told = [notice for image, _ in files for notice in image.notices]
        for notice in told:
            notify(notice)
        yield files
        # Damage to debug data shows only when it is read.
        for notice in (each for image, _ in files for each in image.notices if each not in told):
            notify(notice)
    finally:
        close_given(files)


def is_elf_file(path: str) -> bool:
    """Return whether `path` is a regular file that starts as an ELF file does."""
    return os.path.isfile(path) and is_elf(Path(path))

"""Opening the files of --elf and --symbols, for a verb that does not record."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from guestprof.cli import terminal
from guestprof.cli.options import split_bias
from guestprof.locate.given import open_given
from guestprof.locate.locator import Given


@contextmanager
def given_files(elves: Sequence[str], symbols: Sequence[str]) -> Iterator[list[Given]]:
    files = open_given(list(map(split_bias, elves)), list(map(split_bias, symbols)))
    try:
        for notice in (each for image, _ in files for each in image.notices):
            terminal.tell(notice)
        yield files
    finally:
        for image, _ in files:
            image.close()

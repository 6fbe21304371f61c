"""Finding and reading the source files that debug information names."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_LARGEST = 32 << 20
_LONGEST_SHOWN = 200

_logger = logging.getLogger(__name__)


class SourceFile(NamedTuple):
    """A source file that was found on this machine."""

    path: Path
    lines: list[str]
    # When it was last written, in seconds since the epoch.
    modified: float


def read_source(recorded: str, folders: Sequence[Path]) -> SourceFile | None:
    """Read the source file that debug information calls `recorded`, trying `folders` first."""
    for path in _candidates(recorded, folders):
        with suppress(OSError, ValueError):
            if path.is_file() and (status := path.stat()).st_size <= _LARGEST:
                # Compilers count only line feeds, and splitlines() would also count form feeds.
                text = path.read_bytes().decode("utf-8-sig", "replace").removesuffix("\n")
                lines = [each.rstrip() for each in text.split("\n")]
                _logger.debug("The source file %s is read from %s.", recorded, path)
                return SourceFile(path, lines, modified=status.st_mtime)
    _logger.debug("The source file %s was not found there, or under a --source-dir.", recorded)
    return None


def _candidates(recorded: str, folders: Sequence[Path]) -> Iterator[Path]:
    """Yield ever shorter ends of a path in each of the user's folders, and then the path itself."""
    parts = [each for each in PurePosixPath(recorded.replace("\\", "/")).parts if each != "/"]
    for start in range(len(parts)):
        yield from (folder.joinpath(*parts[start:]) for folder in folders)
    yield Path(recorded)


def line_texts(
    places: Iterable[tuple[str, int]], folders: Sequence[Path], written_by: float
) -> dict[tuple[str, int], str]:
    """Return the text of each (file, line) that can be found.

    A file that has changed since the time `written_by` gives none, as its lines may have moved.
    """
    read, texts = cache(lambda file: read_source(file, folders)), {}
    for file, line in places:
        source = read(file)
        if source and source.modified <= written_by and 0 < line <= len(source.lines):
            texts[file, line] = source.lines[line - 1].strip().expandtabs(4)[:_LONGEST_SHOWN]
    return texts

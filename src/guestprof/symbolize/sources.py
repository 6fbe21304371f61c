"""Finding and reading the source files that debug information names."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

_LARGEST = 32 << 20
_LONGEST_SHOWN = 200


class SourceFile(NamedTuple):
    path: Path
    lines: list[str]
    modified: float


def read_source(recorded: str, folders: Sequence[Path]) -> SourceFile | None:
    for path in _candidates(recorded, folders):
        with suppress(OSError, ValueError):
            if path.is_file() and (status := path.stat()).st_size <= _LARGEST:
                # Compilers count only line feeds, and splitlines() would also count form feeds.
                text = path.read_bytes().decode("utf-8-sig", "replace").removesuffix("\n")
                return SourceFile(
                    path, [each.rstrip() for each in text.split("\n")], status.st_mtime
                )
    return None


def _candidates(recorded: str, folders: Sequence[Path]) -> Iterator[Path]:
    """In the user's folders, ever shorter ends of the path. Then the path as it stands."""
    parts = [each for each in PurePosixPath(recorded.replace("\\", "/")).parts if each != "/"]
    for start in range(len(parts)):
        yield from (folder.joinpath(*parts[start:]) for folder in folders)
    yield Path(recorded)


def line_texts(
    places: Iterable[tuple[str, int]], folders: Sequence[Path], written_by: float
) -> dict[tuple[str, int], str]:
    """A file that has changed since then gives none, as its lines may have moved."""
    read, texts = cache(lambda file: read_source(file, folders)), {}
    for file, line in places:
        source = read(file)
        if source and source.modified <= written_by and 0 < line <= len(source.lines):
            texts[file, line] = source.lines[line - 1].strip().expandtabs(4)[:_LONGEST_SHOWN]
    return texts

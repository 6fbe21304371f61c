"""Finding the file that a program's debug information was moved to."""

import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from guestprof.binary.container import Container
from guestprof.binary.opening import open_container
from guestprof.errors import GuestprofError

_DEBUG_TREE = "usr/lib/debug"


class _Link(NamedTuple):
    name: str
    checksum: int


class Search(NamedTuple):
    found: Container | None
    # Why there is none, if the program says that there should be.
    complaint: str | None


def find_debug_file(program: Container, offered: Sequence[Path] = ()) -> Search:
    """A file counts only if its build ID or its checksum shows that it is of the same build."""
    link = _link_of(program)
    complaint = link and f"{program.path.name}'s debug file, {link.name}, was not found."
    for path in dict.fromkeys([*offered, *_places(program, link)]):
        if not os.path.isfile(path) or path.samefile(program.path):
            continue
        try:
            candidate = open_container(path)
        except GuestprofError as error:
            complaint = error.cause
            continue
        if _is_same_build(program, candidate, link):
            return Search(candidate, None)
        candidate.close()
        if path not in offered:
            complaint = f"{path} does not match {program.path.name}, and is not used."
    return Search(None, complaint)


def _link_of(program: Container) -> _Link | None:
    _, content = program.section(".gnu_debuglink") or (0, b"")
    name = content.partition(b"\0")[0]
    checksum = content[len(name) + 4 & -4 :][:4]
    if not name or len(checksum) < 4:
        return None
    return _Link(os.path.basename(os.fsdecode(name)), int.from_bytes(checksum, "little"))


def _places(program: Container, link: _Link | None) -> Iterator[Path]:
    """gdb's places, with every folder above the program taken for the root of a guest's files."""
    for path in (program.path, program.path.resolve()):
        folder = path.parent
        if link:
            yield from (folder / link.name, folder / ".debug" / link.name)
            for root in path.parents:
                yield root / _DEBUG_TREE / folder.relative_to(root) / link.name
        if build_id := program.build_id:
            by_id = Path(".build-id", build_id[:2], f"{build_id[2:]}.debug")
            yield from (folder / by_id, folder / f"{path.name}.debug")
            yield from (root / _DEBUG_TREE / by_id for root in path.parents)


def _is_same_build(program: Container, candidate: Container, link: _Link | None) -> bool:
    # A conversion to another format may have moved the code.
    if not {span.start for span in program.code_ranges} & {
        span.start for span in candidate.code_ranges
    }:
        return False
    if program.build_id and candidate.build_id:
        return program.build_id == candidate.build_id
    if link is None:
        return False
    checksum = 0
    candidate.file.seek(0)
    while block := candidate.file.read(1 << 20):
        checksum = zlib.crc32(block, checksum)
    return checksum == link.checksum

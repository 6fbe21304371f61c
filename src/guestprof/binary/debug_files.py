"""Finding the file that a program's debug information was moved to."""

import logging
import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from guestprof.binary.container import Container
from guestprof.binary.opening import open_container
from guestprof.errors import GuestprofError

_DEBUG_TREE = "usr/lib/debug"

_logger = logging.getLogger(__name__)


class _Link(NamedTuple):
    """The content of .gnu_debuglink: the debug file's name and its CRC-32."""

    name: str
    checksum: int


class DebugFileSearch(NamedTuple):
    """The outcome of looking for a program's debug file."""

    found: Container | None
    # A sentence on why there is none, if the program says that there should be.
    complaint: str | None


def find_debug_file(program: Container, offered: Sequence[Path] = ()) -> DebugFileSearch:
    """Look for a program's debug file among those `offered`, and then in the usual places.

    A file counts only if its build ID or its checksum shows that it is of the same build.
    """
    link, name = _link_of(program), program.path.name
    complaint = link and f"{name}'s debug file, {link.name}, was not found."
    for path in dict.fromkeys([*offered, *_places(program, link)]):
        if not os.path.isfile(path) or path.samefile(program.path):
            continue
        try:
            candidate = open_container(path)
        except GuestprofError as error:
            complaint = error.cause
            _logger.debug("Refused a debug file for %s: %s", name, error.cause)
            continue
        is_same, reason = _compare_builds(program, candidate, link)
        outcome = "Accepted" if is_same else "Refused"
        _logger.debug("%s %s as the debug file of %s: %s.", outcome, path, name, reason)
        if is_same:
            return DebugFileSearch(found=candidate, complaint=None)
        candidate.close()
        if path not in offered:
            complaint = f"{path} does not match {name}, and is not used."
    _log_not_found(program, link)
    return DebugFileSearch(found=None, complaint=complaint)


def _log_not_found(program: Container, link: _Link | None) -> None:
    name, folder = program.path.name, program.path.parent
    if link:
        _logger.debug(
            "No debug file of %s was found by its debug link. Looked for %s in %s, in .debug "
            "there, and under %s in that folder and each above it.",
            name,
            link.name,
            folder,
            _DEBUG_TREE,
        )
    if program.build_id:
        _logger.debug(
            "No debug file of %s was found by its build ID. Looked for %s.debug and %s in %s, and "
            "for the latter under %s in that folder and each above it.",
            name,
            name,
            _path_by_id(program.build_id),
            folder,
            _DEBUG_TREE,
        )
    if not link and not program.build_id:
        _logger.debug("%s has no lines, and no debug link or build ID to find them by.", name)


def _path_by_id(build_id: str) -> Path:
    return Path(".build-id", build_id[:2], f"{build_id[2:]}.debug")


def _link_of(program: Container) -> _Link | None:
    _, content = program.section(".gnu_debuglink") or (0, b"")
    name = content.partition(b"\0")[0]
    # The checksum follows the name's zero, at the next multiple of four.
    checksum_at = (len(name) + 4) & -4
    checksum = content[checksum_at : checksum_at + 4]
    if not name or len(checksum) < 4:
        return None
    return _Link(os.path.basename(os.fsdecode(name)), int.from_bytes(checksum, "little"))


def _places(program: Container, link: _Link | None) -> Iterator[Path]:
    """Yield the places that gdb looks in.

    Every folder above the program is taken for the root of a guest's files.
    """
    for path in (program.path, program.path.resolve()):
        folder = path.parent
        if link:
            yield from (folder / link.name, folder / ".debug" / link.name)
            for root in path.parents:
                yield root / _DEBUG_TREE / folder.relative_to(root) / link.name
        if build_id := program.build_id:
            by_id = _path_by_id(build_id)
            yield from (folder / by_id, folder / f"{path.name}.debug")
            yield from (root / _DEBUG_TREE / by_id for root in path.parents)


def _compare_builds(
    program: Container, candidate: Container, link: _Link | None
) -> tuple[bool, str]:
    """Return whether two files are of one build, and a clause for the log that says why."""
    # A conversion to another format may have moved the code.
    starts = {each.start for each in program.code_ranges}
    if not any(each.start in starts for each in candidate.code_ranges):
        return False, "its code is at other addresses"
    if program.build_id and program.build_id == candidate.build_id:
        return True, "the build ID is the same"
    if program.build_id and candidate.build_id:
        return False, f"its build ID is {candidate.build_id}, and not {program.build_id}"
    if link is None:
        return False, "there is no build ID in both and no debug link, so nothing ties them"
    checksum = 0
    candidate.file.seek(0)
    while block := candidate.file.read(1 << 20):
        checksum = zlib.crc32(block, checksum)
    if checksum != link.checksum:
        return False, f"its checksum is {checksum:#x}, and the debug link says {link.checksum:#x}"
    return True, "it has the checksum that the debug link gives"

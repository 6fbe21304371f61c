"""The checks of the guest's files."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from guestprof.binary.image import Image
from guestprof.errors import GuestprofError
from guestprof.files import GivenPath
from guestprof.locate.given import GivenFile, expanded
from guestprof.locate.sysroot import open_sysroot
from guestprof.ops.doctor.findings import Findings


def check_files(
    findings: Findings,
    programs: Sequence[GivenPath],
    lists: Sequence[GivenPath],
    resources: ExitStack,
) -> list[GivenFile]:
    """Check programs and lists of symbols, and return those that could be opened."""
    found: list[GivenFile | None] = []
    for patterns, is_list in (programs, False), (lists, True):
        for pattern in patterns:
            try:
                paths = expanded([pattern])
            except GuestprofError as error:
                findings.add("fail", "symbols", str(error))
            else:
                found += (check_file(findings, each, resources, is_list=is_list) for each in paths)
    return [each for each in found if each]


def check_sysroot(findings: Findings, folder: Path) -> None:
    """Index a sysroot as `record` would, and say how many files of code it has."""
    try:
        count = sum(file is not None for file in open_sysroot(folder, lambda *_: None).files)
    except GuestprofError as error:
        findings.add("fail", "sysroot", str(error))
    else:
        findings.add("ok", "sysroot", f"{folder} has {count:,} file(s) of code.")


def check_file(
    findings: Findings, given: GivenPath, resources: ExitStack, *, is_list: bool = False
) -> GivenFile | None:
    """Check a file's symbols, lines and unwind tables, and return it if it could be opened.

    The file is closed with `resources`.
    """
    try:
        image = Image(given.path, is_list=is_list)
    except GuestprofError as error:
        findings.add("fail", "symbols", str(error))
        return None
    resources.callback(image.close)
    check_image(findings, image, is_list=is_list)
    return GivenFile(image, given.bias)


def check_image(findings: Findings, image: Image, *, is_list: bool = False) -> None:
    """Say which of symbols, lines and unwind tables an open file has."""
    name = image.path.name
    findings.add("ok", "symbols", f"{name} has {len(image.symbols):,} code symbols.")
    if is_list:
        return
    if not image.has_lines:
        findings.add("note", "lines", f"{name} has no lines or inlined frames. Build it with -g.")
    if tables := image.unwind_sections():
        findings.add("ok", "unwind-tables", f"{name} has unwind tables: {', '.join(tables)}.")
    else:
        text = f"{name} has no unwind tables, so its instructions are read instead."
        findings.add("note", "unwind-tables", text)

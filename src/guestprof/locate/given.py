"""Opening the files that the user gave to name the guest's code."""

import glob
import os
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from guestprof.arch.descriptor import Cpu
from guestprof.binary.image import Image, is_elf
from guestprof.binary.opening import open_container
from guestprof.errors import GuestprofError
from guestprof.files import GivenPath
from guestprof.locate.mismatches import REBUILD


class GivenFile(NamedTuple):
    """An open file from the user, with the bias that they gave for it, if any."""

    image: Image
    bias: int | None = None


def open_given(
    programs: Sequence[GivenPath], lists: Sequence[GivenPath] = (), *, needs_symbols: bool = True
) -> list[GivenFile]:
    """Open programs and lists of symbols, and return them with the most informative first.

    A program and its debug half become one file. Close the result with `close_given`. Without
    `needs_symbols`, a stripped program is accepted for its code and its unwind tables.
    """
    programs, lists = expanded(programs), expanded(lists)
    halves = {path.absolute(): bias for path, bias in programs if not _has_code(path)}
    with ExitStack() as on_failure:

        def opened(image: Image) -> Image:
            return on_failure.enter_context(closing(image))

        files, alone = [], dict(halves)
        for path, bias in dict.fromkeys(programs):
            if path.absolute() not in halves:
                image = opened(Image(path, list(halves), needs_symbols=needs_symbols))
                files.append(
                    GivenFile(image, halves.get(image.debug.path) if bias is None else bias)
                )
                alone.pop(image.debug.path, None)
        files += [GivenFile(opened(Image(path)), bias) for path, bias in alone.items()]
        files += [GivenFile(opened(Image(path, is_list=True)), bias) for path, bias in lists]
        on_failure.pop_all()
    return files


def expanded(given: Sequence[GivenPath]) -> list[GivenPath]:
    """Return the paths, with each pattern such as `user/_*` replaced by the files that match it."""
    found = []
    for each in given:
        pattern = str(each.path)
        if os.path.lexists(pattern) or not any(sign in pattern for sign in "*?["):
            found.append(each)
        elif matches := sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True))):
            found += (GivenPath(Path(match), each.bias) for match in matches)
        else:
            raise GuestprofError(f"No file matches {pattern}.", "Build it, or mend the pattern.")
    return found


def close_given(files: Sequence[GivenFile]) -> None:
    """Close the files that `open_given` or `with_kernel` returned."""
    for each in files:
        each.image.close()


def with_kernel(files: list[GivenFile], kernel: Path | None) -> list[GivenFile]:
    """Return the files to use for a guest that was started from the file `kernel`, if any.

    The kernel serves where no file was given, and supplies the code for a given debug half.
    """
    if not kernel:
        return files
    if not files and is_elf(kernel):
        return [GivenFile(Image(kernel))]
    return [joined_with(kernel, each) for each in files]


def _has_code(path: Path) -> bool:
    with closing(open_container(path)) as container:
        return container.has_code


def joined_with(program: Path, given: GivenFile) -> GivenFile:
    """Return a debug half joined with `program` if that is its other half, or else unchanged."""
    half = given.image
    if not half.code and half.machine:
        with suppress(GuestprofError):
            whole = Image(program, [half.path])
            if whole.code and whole.debug.path == half.path:
                half.close()
                return GivenFile(whole, given.bias)
            whole.close()
    return given


def check_machines(files: Sequence[GivenFile], cpu: Cpu) -> None:
    """Raise an error if any of the files is for another CPU than the guest's."""
    for image, _ in files:
        if image.machine and image.machine not in cpu.elf_machines:
            raise GuestprofError(
                f"{image.path} is for {image.machine.removeprefix('EM_')}, "
                f"and the guest is {cpu.name}.",
                REBUILD,
            )

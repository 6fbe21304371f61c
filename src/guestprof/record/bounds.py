"""The functions of a launched guest at which its recording begins and ends."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple

from guestprof.binary.image import Image
from guestprof.binary.symbols import Symbol
from guestprof.errors import GuestGoneError, GuestprofError, UsageError
from guestprof.files import GivenPath
from guestprof.guest.entries import is_at_entry
from guestprof.guest.protocol import Guest
from guestprof.guest.target import Target
from guestprof.locate.given import GivenFile, check_machines, close_given, open_given, with_kernel
from guestprof.machine import CpuState
from guestprof.nearest import unknown
from guestprof.notices import Notify, info
from guestprof.symbolize.demangle import demangle
from guestprof.vmm.opening import open_guest
from guestprof.vmm.start_wait import StartWait

_log = logging.getLogger(__name__)

# How many of a function's first bytes tell it from other code at its address.
_COMPARED = 32
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{1,16}")


class Bound(NamedTuple):
    """A function's name or an address, with the files to look a name up in."""

    function: str
    elves: Sequence[GivenPath] = ()
    symbols: Sequence[GivenPath] = ()


class _Entries(NamedTuple):
    """Where a function starts. Static functions and overloads may share one name."""

    # The first bytes at each address, which are empty where no file has them.
    code: dict[int, bytes]
    description: str


def set_stop(target: Target, stop: Bound, start: Bound | None) -> None:
    """Have the recording of a guest that waits at reset end at a function. Raises if it cannot."""
    with closing(open_guest(target)) as guest:
        entries = _find_entries(stop, guest, "--stop-at")
        if start and entries.code.keys() & _find_entries(start, guest, "--start-at").code.keys():
            raise UsageError("--start-at and --stop-at have to be different places.")
        guest.end_recording_at(entries.code)


def run_to_start(
    target: Target,
    start: Bound,
    timeout: float | None,
    is_interrupted: Callable[[], bool],
    notify: Notify,
) -> None:
    """Run a guest that waits at reset, and leave it paused at the function. Raises if it is not."""
    with closing(open_guest(target)) as guest:
        entries = _find_entries(start, guest, "--start-at")
        strangers = 0

        def is_function(state: CpuState) -> bool:
            nonlocal strangers
            if is_at_entry(state, entries.code, guest):
                return True
            _log.debug("Other code than %s runs at %#x.", start.function, state.pc)
            strangers += 1
            return False

        def explain() -> str:
            if strangers:
                return "Other code ran at its address. Check that the file is the guest's own."
            return (
                f"It was expected at {entries.description}. It may be inlined into its callers, "
                "or loaded elsewhere: turn KASLR off, or give the bias with -e FILE@BIAS."
            )

        def is_cancelled() -> bool:
            wait.check()
            return is_interrupted()

        text = f"Running the guest until it reaches {start.function}, at {entries.description}."
        notify(info("running-to-start", text))
        wait = StartWait("The guest", f"reached {start.function}", explain, timeout, notify)
        try:
            if guest.run_to(entries.code, is_function, is_cancelled):
                return
        except GuestGoneError:
            pass
    ending = (
        "Interrupted before the guest reached"
        if is_interrupted()
        else "The guest ended without reaching"
    )
    raise GuestprofError(f"{ending} {start.function}, so nothing was recorded.", explain())


def _find_entries(bound: Bound, guest: Guest, flag: str) -> _Entries:
    """Return the function's entries in the first file that has it. The kernel's is tried first."""
    name, kernel = bound.function, guest.info.kernel
    if _ADDRESS.fullmatch(name):
        return _Entries({int(name, 16): b""}, "that virtual address")
    files = open_given(bound.elves, bound.symbols)
    try:
        files = with_kernel(files, kernel)
        check_machines(files, guest.cpu)
        if not files:
            raise GuestprofError(
                f"There is no file in which to look up {name} for {flag}.",
                "Give the kernel's ELF file with -e, or an address such as 0x80200000.",
            )
        booted = kernel and kernel.resolve()
        for file in sorted(files, key=lambda each: each.image.path.resolve() != booted):
            if entries := _entries_in(file, name):
                return entries
        where = files[0].image.path.name if len(files) == 1 else "the given files"
        known = {_bare(demangle(each.name)) for image, _ in files for each in image.symbols}
        advice = "A function that is always inlined has no symbol."
        raise unknown(f"There is no function {name} in {where}.", name, known, advice)
    finally:
        close_given(files)


def _entries_in(file: GivenFile, name: str) -> _Entries | None:
    # Mangling keeps identifiers as they are, so most symbols need no demangling.
    identifier = max(
        re.findall(r"\w+", name.partition("(")[0].rpartition("::")[2]), default="", key=len
    )
    code = {}
    for symbol in file.image.symbols:
        if identifier in symbol.name or identifier == "operator":
            plain = demangle(symbol.name)
            if name in (symbol.name, plain, _bare(plain)):
                code[symbol.start + (file.bias or 0)] = _first_bytes(file.image, symbol)
    if not code:
        return None
    return _Entries(code, f"{', '.join(map(hex, code))} in {file.image.path.name}")


def _bare(name: str) -> str:
    """Return a C++ name without its parameters."""
    return re.sub(r"\((?!anonymous namespace\)).*", "", name)


def _first_bytes(image: Image, symbol: Symbol) -> bytes:
    if not (piece := image.piece_at(symbol.start)):
        return b""
    offset = symbol.start - piece.start
    return piece.data[offset : offset + _COMPARED]

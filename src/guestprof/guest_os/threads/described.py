"""Choosing the description for a guest's kernel, and placing its recipes where the kernel runs."""

import logging
from collections.abc import Iterable
from pathlib import Path

from guestprof.binary.elf import Elf
from guestprof.errors import GuestprofError
from guestprof.guest.protocol import GuestView
from guestprof.guest_os.expressions.scope import Scope
from guestprof.guest_os.expressions.tokens import variable_names
from guestprof.guest_os.threads.compiling import CompiledThreads, compile_threads
from guestprof.guest_os.threads.description import (
    NONE,
    Description,
    alternatives,
    read_description,
    shipped_names,
)
from guestprof.guest_os.variables import GuestVariables
from guestprof.locate.given import GivenFile
from guestprof.recipes.threads import ThreadRecipes

_log = logging.getLogger(__name__)

WRITE_ONE = "Describe them in guestprof.toml under [threads], as docs/threads.md shows."


class Describer:
    """Finds the file that a description is for, and compiles it.

    `wanted` is as for `read_description`. With None, a shipped one is chosen by a file's symbols,
    and with `labels_only`, no time is spent on those of its keys that do not label a sample.
    """

    def __init__(self, wanted: str | Path | None, *, labels_only: bool = False) -> None:
        self.is_automatic = wanted is None
        names = shipped_names() if wanted is None else [wanted]
        self._descriptions = list(filter(None, map(read_description, names)))
        if self.is_automatic and labels_only:
            self._descriptions = [each.for_labels() for each in self._descriptions]
        self.is_refused = wanted == NONE or not self._descriptions

    def compiled_for(self, guest: GuestView, files: Iterable[GivenFile]) -> CompiledThreads | None:
        """Return the recipes for the first file that a description fits by its symbols, if any.

        Raises GuestprofError if that description then does not compile.
        """
        for file in files:
            if not (isinstance(file.image.debug, Elf) and file.image.is_linked and file.image.code):
                continue
            variables = GuestVariables(guest, [file])
            for description in self._descriptions:
                if self._is_for(description, variables):
                    _log.debug("%s describes %s.", description.name, file.image.path.name)
                    return compile_threads(description, Scope(variables))
        return None

    def require(self, guest: GuestView, files: list[GivenFile]) -> CompiledThreads:
        """As `compiled_for`, but raise if there are none."""
        if compiled := self.compiled_for(guest, files):
            return compiled
        if self.is_refused:
            raise GuestprofError("The description of threads is turned off.", WRITE_ONE)
        kernels = [each for each in files if isinstance(each.image.debug, Elf)]
        if not kernels:
            cause = "Threads are found by the kernel's ELF file, and there is none."
            raise GuestprofError(cause, "Give it with --elf.")
        if self.is_automatic:
            cause = f"No description of threads is shipped for {kernels[0].image.path.name}."
            raise GuestprofError(cause, WRITE_ONE)
        # Compiling it says which name is missing, unless it has none.
        return compile_threads(self._descriptions[0], Scope(GuestVariables(guest, kernels[:1])))

    def _is_for(self, description: Description, variables: GuestVariables) -> bool:
        table = description.table
        if self.is_automatic:
            return all(map(variables.has_symbol, alternatives(table["symbols"])))
        sources = (each for key in ("current", "array", "first") for each in _values(table, key))
        return any(variables.named(name) for each in sources for name in variable_names(each))


def _values(table: dict[str, object], key: str) -> list[str]:
    return alternatives(table.get(key, []))


def placed(compiled: CompiledThreads, patience: float) -> ThreadRecipes:
    """Return the recipes for where the kernel is now. Raises AbsentError if it is not in sight."""
    program = compiled.scope.program
    bias = program.find(patience)
    start, data = program.witness
    # A build ID comes at the end of its note.
    witness = start + len(data) - 8, int.from_bytes(data[-8:], "little")
    return compiled.recipes._replace(bias=bias, witness=witness)

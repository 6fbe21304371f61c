"""Turning the arguments that name a guest and its files into the options of an operation."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from guestprof.analysis.filters import Filters
from guestprof.api import checks
from guestprof.api.checks import AnyFiles, AnyPath
from guestprof.ops.targets import TargetOptions

if TYPE_CHECKING:
    from guestprof.ops.sessions import NamingFiles


def command_words(name: str, command: Sequence[AnyPath]) -> tuple[str, ...]:
    """Return the words of a command, which may be none. `name` is the argument's."""
    if isinstance(command, str | bytes | os.PathLike):
        raise ValueError(f"{name} must be a list of words, as for subprocess.run")
    if command and not isinstance(command, Iterable):
        raise checks.wrong_type(name, "a list of words", command)
    return tuple(_word(f"each of {name}", each) for each in command or ())


def target_options(
    command: Sequence[AnyPath], qmp: AnyPath | None, gdb: AnyPath | None, pid: int | None
) -> TargetOptions:
    """Return the guest that the arguments name, which may be none."""
    return TargetOptions(
        command=command_words("command", command),
        qmp=_word("qmp", qmp) if qmp else None,
        gdb=_word("gdb", gdb) if gdb else None,
        pid=checks.integer("pid", pid, 1) if pid else None,
    )


def required_target(
    command: Sequence[AnyPath], qmp: AnyPath | None, gdb: AnyPath | None, pid: int | None
) -> TargetOptions:
    """Return the guest that the arguments name, or raise ValueError if they name none."""
    if not (target := target_options(command, qmp, gdb, pid)):
        raise ValueError("give a command as a list of words, or else qmp, gdb or pid")
    return target


def naming_files(
    elf: AnyFiles,
    symbols: AnyFiles,
    sysroot: AnyPath | None,
    root_functions: str | Sequence[str] = (),
    description: AnyPath | None = None,
) -> "NamingFiles":
    from guestprof.ops.sessions import NamingFiles

    return NamingFiles(
        elves=checks.files("elf", elf),
        symbols=checks.files("symbols", symbols),
        sysroot=checks.optional_path("sysroot", sysroot or None),
        root_functions=Filters(root_functions=root_functions).root_functions,  # type: ignore[arg-type]
        description=_word("description", description) if description else None,
    )


def _word(name: str, value: AnyPath) -> str:
    """Return a string as it is, where making a Path of it would drop a `./` or a last `/`."""
    checks.path(name, value)
    return os.fspath(value)

"""guestprof from Python. The names in `__all__` are public; docs/python.md says which fields are.

Nothing here prints. What a user can mend is raised as GuestprofError.
"""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, Literal

from guestprof.analysis.diff import comparing
from guestprof.analysis.diff.comparison import Change, Comparison, FunctionChange, Run
from guestprof.analysis.filtering import filter_together
from guestprof.analysis.filters import Filters
from guestprof.analysis.functions import hottest_functions
from guestprof.analysis.named import named_stacks
from guestprof.analysis.views import FunctionWeight
from guestprof.counters.spec import parse_spec
from guestprof.errors import GuestprofError
from guestprof.files import DEFAULT_RECORDING
from guestprof.importers.load import load_profile
from guestprof.output.diff.forms import comparison_as
from guestprof.output.drawing import Drawing
from guestprof.output.exports import exported
from guestprof.output.graphs import flame_graph, flame_page
from guestprof.output.kinds import EXPORTS, kind_of_comparison, kind_of_profile
from guestprof.profile.model import Profile
from guestprof.profile.writer import replace_unless_recording

__all__ = [
    "Change",
    "Comparison",
    "Filters",
    "FunctionChange",
    "FunctionWeight",
    "GuestprofError",
    "Profile",
    "compare",
    "filtered",
    "functions",
    "load",
    "record",
    "stacks",
    "write",
]

_Path = str | os.PathLike[str]
_File = _Path | tuple[_Path, int]


def record(
    command: Sequence[_Path] = (),
    *,
    qmp: _Path | None = None,
    gdb: _Path | None = None,
    pid: int | None = None,
    elf: _Path | Sequence[_File] = (),
    sysroot: _Path | None = None,
    output: _Path = DEFAULT_RECORDING,
    engine: Literal["auto", "direct", "stop", "monitor"] = "auto",
    rate: float | None = None,
    stacks: bool = True,
    duration: float | None = None,
    while_command: str | None = None,
    start_on: str | None = None,
    stop_on: str | None = None,
    send: str | None = None,
    counters: Sequence[str] = (),
) -> Profile:
    """As `guestprof record` does. An entry of `elf` may be a pair of a path and its bias.

    A launched guest's console is watched, but not shown. After an error or KeyboardInterrupt, the
    guest is as it was found, and `output` has the samples so far.
    """
    from guestprof.capture.choose import ENGINES
    from guestprof.guest.address import parse_address
    from guestprof.record.session import Session
    from guestprof.record.settings import ElfFile, Observer, Settings
    from guestprof.vmm.qemu.vm import Target

    if isinstance(command, str) or bool(command) == bool(qmp or gdb or pid):
        raise ValueError("give a command as a list of words, or else qmp, gdb or pid")
    if ((start_on or stop_on) and not command) or (send is not None and not start_on):
        raise ValueError("start_on and stop_on need a command, and send needs start_on")
    if engine not in ("auto", *ENGINES) or not all(n is None or n > 0 for n in (rate, duration)):
        raise ValueError("engine must be one that exists, and rate and duration above 0")
    files = [elf] if isinstance(elf, str | os.PathLike) else elf
    monitor, stub = (parse_address(os.fspath(each)) if each else None for each in (qmp, gdb))
    settings = Settings(
        target=Target(monitor, stub, pid),
        command=[os.fspath(word) for word in command],
        files=[
            ElfFile(Path(f[0]), f[1]) if isinstance(f, tuple) else ElfFile(Path(f)) for f in files
        ],
        sysroot=Path(sysroot) if sysroot else None,
        output=Path(output),
        engine=engine,
        rate=rate,
        stacks=stacks,
        duration=duration,
        while_command=while_command,
        start_on=start_on,
        stop_on=stop_on,
        send=send,
        counters=[parse_spec(text) for text in counters],
        is_quiet=True,
    )
    if failure := Session(settings, Observer()).run().failure:
        raise failure
    return load(output)


def load(source: _Path | bytes | BinaryIO = DEFAULT_RECORDING) -> Profile:
    """A recording or another tool's file, from its path, its content or the open file."""
    return load_profile(source)


def filtered(profile: Profile, filters: Filters) -> Profile:
    """A new profile. A pattern that matches nothing gives a Python warning."""
    return filter_together([profile], filters, warnings.warn)[0]


def functions(profile: Profile, *, idle: bool = False) -> list[FunctionWeight]:
    """Hottest first."""
    return hottest_functions(named_stacks(profile, idle))


def stacks(profile: Profile, *, idle: bool = False) -> dict[tuple[str, ...], int]:
    """The weight of each stack of names, root first."""
    return named_stacks(profile, idle).weights


def compare(
    before: Profile | Sequence[Profile],
    after: Profile | Sequence[Profile],
    *,
    filters: Filters | None = None,
    shares: bool = False,
    equal: Literal["work", "length"] | None = None,
) -> Comparison:
    """As `guestprof diff` does. Give filters here, so that both sides are treated alike."""
    old, new = ([side] if isinstance(side, Profile) else list(side) for side in (before, after))
    if not (old and new):
        raise ValueError("each side needs a profile")
    filters = filters or Filters()
    names = [f"before {n + 1}" for n in range(len(old))] + [
        f"after {n + 1}" for n in range(len(new))
    ]
    runs = list(map(Run, names, filter_together(old + new, filters, warnings.warn)))
    return comparing.compare(runs[: len(old)], runs[len(old) :], filters, shares, equal)


def write(
    subject: Profile | Comparison, path: _Path, *, idle: bool = False, title: str | None = None
) -> None:
    """The name's ending picks the format. The file is replaced whole or not at all.

    A profile: .svg, .html, .pb.gz (pprof), .json (speedscope), or else folded stacks.
    A comparison: .svg, .html, .md, .json, or else the table.
    """
    content: str | bytes
    destination = Path(path)
    if isinstance(subject, Comparison):
        content = comparison_as(kind_of_comparison(destination) or "table", subject, None)
    elif (kind := kind_of_profile(destination)) in EXPORTS:
        content = exported(subject, idle, kind)
    else:
        content = (flame_page if kind == "html" else flame_graph)(subject, idle, Drawing(title))
    data = content.encode(errors="replace") if isinstance(content, str) else content
    replace_unless_recording(destination, data)

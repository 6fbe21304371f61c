"""Recording a guest from Python."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from guestprof.api.reading import load
from guestprof.counters.spec import parse_spec
from guestprof.files import DEFAULT_RECORDING, GivenPath
from guestprof.profile.model import Profile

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
    from guestprof.guest.target import Target
    from guestprof.record.session import Session
    from guestprof.record.settings import Observer, Settings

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
            GivenPath(Path(f[0]), f[1]) if isinstance(f, tuple) else GivenPath(Path(f))
            for f in files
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

"""Opening the profile that a reading verb was given, and delivering what it makes of it."""

import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from guestprof.cli import output
from guestprof.errors import GuestprofError
from guestprof.files import DEFAULT_RECORDING, replace_file
from guestprof.profile.format import MAGIC
from guestprof.profile.model import Profile
from guestprof.profile.reader import read_recording
from guestprof.profile.views import NamedStacks
from guestprof.render.summary import notes
from guestprof.transform.named import named_stacks


def open_profile(
    source: str | None, elves: Sequence[str] = (), symbols: Sequence[str] = ()
) -> Profile:
    """Also passes on the profile's warnings and notes."""
    if (data := _piped_input(source)) is not None:
        profile = read_recording(data, "Standard input")
    else:
        path = Path(source or DEFAULT_RECORDING)
        try:
            profile = read_recording(path.read_bytes(), str(path))
        except OSError as error:
            raise GuestprofError(
                f"Cannot read {path}: {error.strerror}.",
                "Name a recording, or make one with `guestprof record` or `guestprof demo`.",
            ) from error
    if elves or symbols:
        profile = _named_again(profile, elves, symbols)
    for warning in profile.recording.warnings:
        output.warn(warning)
    for note in notes(profile):
        output.warn(note, "note")
    return profile


def _named_again(profile: Profile, elves: Sequence[str], symbols: Sequence[str]) -> Profile:
    from guestprof.cli.given import given_files
    from guestprof.record.renaming import renamed

    with given_files(elves, symbols) as files:
        return renamed(profile, files)


def _piped_input(source: str | None) -> bytes | None:
    if source == "-":
        return sys.stdin.buffer.read()
    with suppress(OSError):
        mode = os.fstat(0).st_mode
        if source is None and (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)):
            os.set_blocking(0, True)
            return sys.stdin.buffer.read() or None
    return None


def busy_stacks(profile: Profile, with_idle: bool) -> NamedStacks:
    stacks = named_stacks(profile, with_idle)
    if not stacks.weights:
        raise GuestprofError(
            f"All {profile.total:,} samples are idle.",
            "Record while the guest has work to do, or give --idle to see where it waits.",
        )
    return stacks


def deliver(text: str, destination: Path | None, next_step: str) -> None:
    if destination is None or str(destination) == "-":
        output.result(text)
        return
    with suppress(OSError):
        if destination.is_file():
            with destination.open("rb") as file:
                if file.read(len(MAGIC)) == MAGIC:
                    raise GuestprofError(
                        f"{destination} is a recording, and would be lost.",
                        "-o names the file to write.",
                    )
    replace_file(destination, text.encode())
    output.say(f"Wrote {destination}. Next: {next_step}")

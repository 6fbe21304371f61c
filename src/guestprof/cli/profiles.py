"""Opening the profile that a reading verb was given, and delivering what it makes of it."""

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from guestprof.analysis.filtering import filter_together
from guestprof.analysis.functions import hottest_functions
from guestprof.analysis.patterns import BadPatternError, choose_function
from guestprof.analysis.views import NamedStacks
from guestprof.cli import terminal
from guestprof.cli.filters import Reading
from guestprof.errors import GuestprofError
from guestprof.importers.load import load_profile
from guestprof.ops.common import DEFAULT_RECORDING
from guestprof.output.summary import is_sampled_by_us, notes
from guestprof.profile.model import Profile
from guestprof.profile.writer import replace_unless_recording

_NO_FLAGS = Reading()


def open_profile(source: str | None, reading: Reading = _NO_FLAGS) -> Profile:
    """Any PROFILE, named and filtered. Its warnings and notes are printed."""
    return open_profiles([source], reading)[0]


def open_profiles(sources: Sequence[str | None], reading: Reading = _NO_FLAGS) -> list[Profile]:
    """For profiles that will be compared: the filters treat a function alike in all of them."""
    profiles = [_named_again(_load(source), reading) for source in sources]
    for source, profile in zip(sources, profiles, strict=True):
        prefix = f"{source}: " if len(sources) > 1 else ""
        for warning in profile.recording.warnings:
            terminal.warn(warning if warning.startswith(str(source)) else prefix + warning)
        for note in notes(profile):
            terminal.warn(prefix + note, "note")
    with patterns_as_usage():
        return filter_together(profiles, reading.filters, terminal.warn)


@contextmanager
def patterns_as_usage() -> Iterator[None]:
    try:
        yield
    except BadPatternError as error:
        raise click.UsageError(str(error)) from error


def _load(source: str | None) -> Profile:
    if source == "-" or (source is None and _has_piped_input()):
        if sys.stdin is None:
            raise GuestprofError("Standard input is closed.", "Name a file.")
        return load_profile(sys.stdin.buffer, "Standard input")
    if source and source.startswith("ssh://"):
        return _load_over_ssh(source)
    return load_profile(source or DEFAULT_RECORDING)


def _load_over_ssh(url: str) -> Profile:
    from guestprof.cli.guest import ssh_settings
    from guestprof.shell.opening import fetch_url

    return load_profile(fetch_url(url, ssh_settings()), url)


def _named_again(profile: Profile, reading: Reading) -> Profile:
    has_files = reading.elves or reading.symbols or reading.sysroot
    if not has_files and profile.origin != "perfcore":
        return profile
    if profile.origin != "perfcore" and not is_sampled_by_us(profile):
        terminal.warn("This profile has its names already, so no file that was given is used.")
        return profile
    from guestprof.cli.options import split_bias
    from guestprof.guest_os.serenity.perfcore_names import named_perfcore
    from guestprof.ops.given_files import given_files
    from guestprof.symbolize.renaming import renamed

    elves, symbols = list(map(split_bias, reading.elves)), list(map(split_bias, reading.symbols))
    with given_files(elves, symbols, terminal.tell) as files:
        if profile.origin == "perfcore":
            return named_perfcore(profile, files, reading.sysroot)
        if reading.sysroot:
            terminal.warn(
                "--sysroot is not used on a finished recording: give each file with --elf."
            )
        return renamed(profile, files)


def _has_piped_input() -> bool:
    with suppress(OSError):
        mode = os.fstat(0).st_mode
        if sys.stdin and (stat.S_ISFIFO(mode) or stat.S_ISREG(mode)):
            os.set_blocking(0, True)
            return bool(sys.stdin.buffer.peek(1))  # type: ignore[union-attr]
    return False


def chosen_function(text: str, stacks: NamedStacks) -> str:
    with patterns_as_usage():
        return choose_function(text, {row.name: row.total for row in hottest_functions(stacks)})


def deliver(content: str | bytes, destination: Path | None, next_step: str) -> None:
    data = content.encode(errors="replace") if isinstance(content, str) else content
    if destination is None or str(destination) == "-":
        terminal.result(data)
        return
    replace_unless_recording(destination, data)
    terminal.say(f"Wrote {destination}. Next: {next_step}")

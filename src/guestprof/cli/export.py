import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from guestprof.cli import output
from guestprof.cli.filters import Reading, reading_options
from guestprof.cli.options import FILE, profile_argument

if TYPE_CHECKING:
    from guestprof.profile.model import Profile


def _folded(profile: "Profile", idle: bool) -> str:
    from guestprof.render.folded import folded
    from guestprof.transform.named import named_stacks

    return folded(named_stacks(profile, idle))


def _pprof(profile: "Profile", idle: bool) -> bytes:
    from guestprof.render.pprof import pprof
    from guestprof.render.summary import headline, notes
    from guestprof.transform.tallies import as_shown, tallies

    comments = [headline(profile, idle), *profile.recording.warnings, *notes(profile)]
    return pprof(as_shown(profile), tallies(profile, idle), comments)


def _speedscope(profile: "Profile", idle: bool) -> str:
    from guestprof.render.speedscope import speedscope
    from guestprof.render.summary import default_title
    from guestprof.transform.named import shown_names
    from guestprof.transform.tallies import lanes

    files = {name: frame.home for frame, name in shown_names(profile).items() if frame.home}
    title = default_title(profile) or "guestprof"
    return speedscope(lanes(profile, idle), files, profile.unit, title)


class _Format(NamedTuple):
    write: Callable[["Profile", bool], str | bytes]
    suffixes: tuple[str, ...]
    # Where it goes in place of a terminal.
    default: Path | None
    reader: str


_FORMATS = {
    "folded": _Format(_folded, (), None, "flamegraph.pl"),
    "pprof": _Format(
        _pprof, (".pb.gz", ".pb", ".pprof"), Path("guestprof.pb.gz"), "go tool pprof -top"
    ),
    "speedscope": _Format(_speedscope, (".json",), Path("guestprof.speedscope.json"), "speedscope"),
}


@click.command()
@profile_argument
@click.option(
    "--format",
    "form",
    type=click.Choice(list(_FORMATS)),
    help="[default: pprof for FILE.pb.gz, speedscope for FILE.json, else folded]",
)
@click.option(
    "-o",
    "--output",
    "destination",
    type=FILE,
    metavar="FILE",
    help="[default: standard output; a file if that is a terminal, but for folded]",
)
@reading_options
def export(
    source: str | None, reading: Reading, form: str | None, destination: Path | None
) -> None:
    """Write a profile in another tool's format.

    \b
    guestprof export --format folded > profile.folded
    guestprof export --format pprof -o profile.pb.gz
    guestprof export --format speedscope -o profile.json
    """
    from guestprof.cli.profiles import deliver, nothing_to_show, open_profile
    from guestprof.render.amounts import amount

    name, idle = str(destination or "").lower(), reading.filters.idle
    by_name = (key for key, each in _FORMATS.items() if name.endswith(each.suffixes))
    chosen = _FORMATS[form or next(by_name, "folded")]
    if destination is None and os.isatty(1):
        destination = chosen.default
    profile = open_profile(source, reading)
    if not any(profile.weights(idle)):
        raise nothing_to_show(profile)
    content = chosen.write(profile, idle)
    if profile.idle and not idle:
        part, whole = (amount(each, profile.unit) for each in (profile.idle, profile.total))
        output.say(f"Left out as idle: {part} of {whole}. --idle keeps that too.")
    if profile.unit == "nanoseconds" and chosen.write is _folded:
        output.say("The weights are nanoseconds, which folded stacks have no way to say.")
    deliver(content, destination, f"{chosen.reader} {output.quoted(destination or Path())}")

"""Runs the programs that come with Motor OS, and parses what its `stats` prints.

Its shell is a small one, so only plain commands are sent.
"""

import logging
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple, Self

from guestprof.errors import GuestprofError
from guestprof.shell.shell import Shell

_logger = logging.getLogger(__name__)

# The pattern of an id, a PID or a value, each of which has at most 64 bits.
NUMBER = "[0-9]{1,20}"

_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")


class RefusedError(GuestprofError):
    """`stats get` has failed, as it does for a process that does not exist."""


class StatsProvider(NamedTuple):
    """A part of Motor OS that keeps metrics, such as its kernel: a row of `stats providers`."""

    id: int
    name: str
    transport: str


class StatsMetric(NamedTuple):
    """A row of `stats list`. The name begins with the provider's, as in `kernel.syscalls`."""

    provider: int
    id: int
    name: str


class ProgramOutput(NamedTuple):
    """What one of Motor OS's programs printed, for a user to read as it is."""

    text: str


class MotorOs:
    """A Motor OS guest, reached through its shell."""

    def __init__(self, shell: Shell, prefix: str, providers: list[StatsProvider]) -> None:
        self._shell = shell
        # What comes before a program's name, where the programs are parts of `sysbox`.
        self._prefix = prefix
        self.providers = providers

    @classmethod
    def find(cls, shell: Shell) -> Self | None:
        """Return the system behind a shell, or None if it has no `stats` like Motor OS's."""
        for prefix in ("", "sysbox "):
            text = shell.run(f"{prefix}stats providers").text
            if "PROVIDER_ID" in text:
                return cls(shell, prefix, parse_providers(text))
            _logger.debug("`%sstats providers` on %s lists no providers.", prefix, shell.name)
        return None

    def run(self, command: str) -> ProgramOutput:
        """Run one of the system's programs, such as `ps`. Raises if it fails."""
        return ProgramOutput(self._shell.check(self._prefix + command, f"run `{command}`").text)

    def metrics(self) -> list[StatsMetric]:
        """Return the metrics of every provider."""
        return parse_list(self.run("stats list").text)

    def values(self, provider: int, metrics: Collection[int], pid: str) -> dict[int, int]:
        """Return values of one provider by their metrics' ids, with a single command.

        An empty `pid` stands for the whole system. A metric that is not kept for it is missing
        from the result, which may also hold metrics that were not asked for.
        """
        only = next(iter(metrics)) if len(metrics) == 1 else None
        name = f"{provider}:{'' if only is None else only}:{pid}".rstrip(":")
        finished = self._shell.run(f"{self._prefix}stats get {name}")
        if finished.status:
            raise RefusedError(f"Motor OS refused `stats get {name}`: {finished.complaint}")
        return parse_values(finished.text) if only is None else {only: parse_value(finished.text)}


def _rows(text: str, heading: str, row: str) -> Iterator[tuple[str, ...]]:
    """Return the groups of each line after `heading` that matches the pattern `row`.

    Other lines, such as those of the kernel's log, are passed over.
    """
    lines = (" ".join(line.split()) for line in _COLOUR.sub("", text).splitlines())
    # The search uses up the lines as far as the heading.
    if heading not in lines:
        raise GuestprofError(f"Motor OS's `stats` did not print the heading {heading!r}.")
    return (found.groups("") for line in lines if (found := re.fullmatch(row, line)))


def parse_providers(text: str) -> list[StatsProvider]:
    """Parse the output of `stats providers`."""
    rows = _rows(text, "PROVIDER_ID NAME TRANSPORT", rf"({NUMBER}) (\S+)(?: (.*))?")
    return [StatsProvider(int(number), name, transport) for number, name, transport in rows]


def parse_list(text: str) -> list[StatsMetric]:
    """Parse the output of `stats list`."""
    heading = "PROVIDER_ID METRIC_ID PROVIDER METRIC"
    rows = _rows(text, heading, rf"({NUMBER}) ({NUMBER}) (\S+) (.+)")
    return [
        StatsMetric(int(provider_id), int(metric_id), f"{provider}.{name}")
        for provider_id, metric_id, provider, name in rows
    ]


def parse_values(text: str) -> dict[int, int]:
    """Parse the output of `stats get` for a whole provider, into values by their metrics' ids."""
    rows = _rows(text, "METRIC_ID METRIC VALUE", rf"({NUMBER}) .+ (-?{NUMBER})")
    return {int(metric): int(value) for metric, value in rows}


def parse_value(text: str) -> int:
    """Parse the output of `stats get` for one metric, which is a number on a line of its own."""
    lines = _COLOUR.sub("", text).splitlines()
    numbers = [line for line in lines if re.fullmatch(rf"\s*-?{NUMBER}\s*", line)]
    if len(numbers) != 1:
        raise GuestprofError(f"Motor OS's `stats` printed {text.strip()[:60]!r}, not one number.")
    return int(numbers[0])

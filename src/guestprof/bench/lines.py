"""Parses the agent's lines, `gpb1 KIND KEY=VALUE... *CRC`, among whatever else a console shows.

docs/benchmark-formats.md lists the kinds of line and their fields.
"""

import logging
import re
import zlib
from typing import NamedTuple
from urllib.parse import unquote_plus

from guestprof.bench.model import Run, Side
from guestprof.errors import GuestprofError, UsageError
from guestprof.notices import Notice

_logger = logging.getLogger(__name__)

_VERSION = 1
_START = re.compile(r"gpb[0-9]{1,4} [a-z]")
# A field is made of printable ASCII characters other than the space and `*`.
_LINE = re.compile(
    r"(?P<checked>gpb(?P<version>[0-9]{1,4}) (?P<kind>[a-z]+)(?P<fields>(?: [!-)+-~]+)*))"
    r" \*(?P<crc>[0-9a-f]{8})"
)
_NUMBER = re.compile(r"[0-9]{1,20}")
_TERMINAL_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\r")
# The second half of a split line has its `*` within this many characters of its end.
_CRC_REACH = 12
_LONGEST_REJOINED = 4096


class AgentError(GuestprofError):
    """The agent gave up, or ended without saying that it had finished."""


class Message(NamedTuple):
    """One of the agent's lines that arrived whole."""

    kind: str
    fields: dict[str, str]

    def failure(self, place: str) -> GuestprofError | None:
        """Return the error that this line reports from the agent on `place`, if it reports one."""
        text = self.fields.get("text", "")
        if self.kind == "usage":  # It was asked for a row that it does not have.
            return UsageError(f"{text}.")
        if self.kind != "error":
            return None
        if cause := self.fields.get("cause"):
            text += f": {cause}"
        remedy = "Free some space, or give --dir." if "full" in self.fields else ""
        return AgentError(f"On {place}: {text}.", remedy)


class LineReader:
    """Adds the runs that the agent's lines describe to a side.

    A run counts only if all of its lines arrived whole.
    """

    def __init__(self, side: Side) -> None:
        self._side = side
        # The fields of the `part` lines that have come since the last row began.
        self._parts: list[dict[str, str]] = []
        # The last damaged line, whose other half may still come.
        self._first_half = ""
        # How many lines began like the agent's, failed their checksum, and were not rejoined.
        self.damaged = 0

    def feed(self, line: str) -> Message | None:
        """Take one line of a console, and return the agent's message in it, if there is one."""
        line = _TERMINAL_CONTROL.sub("", line)
        message = _parse(line) or self._rejoin(line)
        if not message:
            if start := _START.search(line):
                self.damaged += 1
                self._first_half = line[start.start() :]
                _logger.debug("This line is refused, as its checksum fails: %.200r.", line)
            return None
        self._first_half = ""
        self._apply(message)
        return message

    def _rejoin(self, second_half: str) -> Message | None:
        """Return the message of a line that a kernel's message has split, if this is its rest.

        The first half ends with the kernel's text, so each of its lengths is tried.
        """
        first_half = self._first_half
        if "*" not in second_half[-_CRC_REACH:]:
            return None
        if len(first_half) + len(second_half) > _LONGEST_REJOINED:
            return None
        for end in range(len(first_half), len("gpb1"), -1):
            if message := _parse(first_half[:end] + second_half):
                self.damaged -= 1
                _logger.debug("The refused line is whole when joined with %.200r.", second_half)
                return message
        return None

    def _apply(self, message: Message) -> None:
        kind, fields = message
        if kind == "system":
            self._side.system = self._side.system or fields
        elif kind == "part":
            self._parts.append(fields)
        elif kind in ("begin", "row", "skip"):
            parts, self._parts = self._parts, []
            if kind == "begin" or "family" not in fields or "name" not in fields:
                return
            if kind == "skip":
                row = self._side.find_or_add_row(fields["family"], fields["name"])
                row.skipped = fields.get("reason", "?")
            elif "warmup" not in fields:
                self._add_run(fields, parts)

    def _add_run(self, fields: dict[str, str], parts: list[dict[str, str]]) -> None:
        name = fields["name"]
        try:
            run = _run_of(fields, parts)
        except (KeyError, ValueError) as error:
            _logger.debug("A run of %s is refused: %r.", name, error)
            self._side.notices.append(
                Notice("run-damaged", f"A run of {name} is damaged: left out.")
            )
        else:
            self._side.find_or_add_row(fields["family"], name).runs.append(run)


def _parse(line: str) -> Message | None:
    """Return the first message in a line whose checksum is right, or None."""
    if "*" not in line:
        return None
    for found in _LINE.finditer(line):
        if zlib.crc32(found["checked"].encode()) != int(found["crc"], 16):
            continue
        if int(found["version"]) > _VERSION:
            raise GuestprofError(
                f"These lines are of a later agent (version {found['version']}).",
                "Upgrade guestprof.",
            )
        pairs = (word.partition("=") for word in found["fields"].split())
        return Message(found["kind"], {key: unquote_plus(text) for key, _, text in pairs})
    return None


def _number(text: str) -> int:
    if not _NUMBER.fullmatch(text):
        raise ValueError(text)
    return int(text)


def _run_of(fields: dict[str, str], parts: list[dict[str, str]]) -> Run:
    """Return the run that a `row` line and the `part` lines before it describe.

    Raises KeyError or ValueError if a field or a part is missing or malformed.
    """
    if _number(fields["parts"]) != len(parts):
        raise ValueError("a part is missing")
    run = Run(ops=_number(fields["ops"]), ns=_number(fields["ns"]), bytes=_number(fields["bytes"]))
    number_tables = {"m": run.figures, "o": run.outcomes, "c": run.counters}
    for key, text in (pair for part in parts for pair in part.items()):
        prefix, _, name = key.partition(".")
        if key == "samples":
            run.samples += map(_number, text.split(","))
        elif prefix == "f":
            run.facts[name] = text
        elif prefix in number_tables:
            number_tables[prefix][name] = _number(text)
    return run

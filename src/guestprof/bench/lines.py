"""The agent's lines, `gpb1 KIND KEY=VALUE... *CRC`, among whatever else a console shows."""

import re
import zlib
from typing import NamedTuple
from urllib.parse import unquote_plus

from guestprof.bench.model import Run, Side
from guestprof.errors import GuestprofError

_VERSION = 1
_START = re.compile(r"gpb[0-9]{1,4} [a-z]")
_LINE = re.compile(r"(gpb([0-9]{1,4}) ([a-z]+)((?: [!-)+-~]+)*)) \*([0-9a-f]{8})")
_NUMBER = re.compile(r"[0-9]{1,20}")
_COLOUR = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\r")


class Message(NamedTuple):
    kind: str
    fields: dict[str, str]


class AgentError(GuestprofError):
    """The agent gave up."""


class UsageError(GuestprofError):
    """The agent was asked for a row that it does not have."""


def failure_of(message: Message, place: str) -> GuestprofError:
    text, cause = message.fields.get("text", ""), message.fields.get("cause")
    if message.kind == "usage":
        return UsageError(f"{text}.")
    remedy = "Free some space, or give --dir." if "full" in message.fields else ""
    return AgentError(f"On {place}: {text}{f': {cause}' if cause else ''}.", remedy)


class LineReader:
    """A run counts only if all of its lines arrived whole."""

    def __init__(self, side: Side) -> None:
        self._side = side
        self._parts: list[dict[str, str]] = []
        self._cut = ""
        self.damaged = 0

    def feed(self, line: str) -> Message | None:
        line = _COLOUR.sub("", line)
        message = self._checked(line) or self._mended(line)
        if not message:
            if start := _START.search(line):
                self.damaged += 1
                self._cut = line[start.start() :]
            return None
        self._cut = ""
        self._take(message)
        return message

    def _checked(self, line: str) -> Message | None:
        for found in _LINE.finditer(line) if "*" in line else ():
            if zlib.crc32(found[1].encode()) == int(found[5], 16):
                if int(found[2]) > _VERSION:
                    raise GuestprofError(
                        f"These lines are of a later agent (version {found[2]}).",
                        "Upgrade guestprof.",
                    )
                pairs = (word.partition("=") for word in found[4].split())
                return Message(found[3], {key: unquote_plus(text) for key, _, text in pairs})
        return None

    def _mended(self, rest: str) -> Message | None:
        """A kernel's message may fall into a line, and the line go on after it."""
        cut = self._cut
        if "*" not in rest[-12:] or len(cut) + len(rest) > 4096:
            return None
        joined = (self._checked(cut[:end] + rest) for end in range(len(cut), 4, -1))
        message = next(filter(None, joined), None)
        self.damaged -= bool(message)
        return message

    def _take(self, message: Message) -> None:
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
                self._side.row(fields["family"], fields["name"]).skipped = fields.get("reason", "?")
            elif "warmup" not in fields:
                try:
                    run = _run_of(fields, parts)
                except (KeyError, ValueError):
                    self._side.warnings.append(f"A run of {fields['name']} is damaged: left out.")
                else:
                    self._side.row(fields["family"], fields["name"]).runs.append(run)


def _number(text: str) -> int:
    if not _NUMBER.fullmatch(text):
        raise ValueError(text)
    return int(text)


def _run_of(fields: dict[str, str], parts: list[dict[str, str]]) -> Run:
    if _number(fields["parts"]) != len(parts):
        raise ValueError("a part is missing")
    run = Run(_number(fields["ops"]), _number(fields["ns"]), _number(fields["bytes"]))
    numbers = {"m": run.figures, "o": run.outcomes, "c": run.counters}
    for key, text in (pair for part in parts for pair in part.items()):
        kind, _, name = key.partition(".")
        if key == "samples":
            run.samples += map(_number, text.split(","))
        elif kind == "f":
            run.facts[name] = text
        elif kind in numbers:
            numbers[kind][name] = _number(text)
    return run

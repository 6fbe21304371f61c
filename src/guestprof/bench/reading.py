"""Reads results from a results file or from a console's log, whichever a file turns out to be."""

import logging
import re
from collections.abc import Callable

from guestprof.bench.file import is_results_file, parse_results
from guestprof.bench.lines import LineReader
from guestprof.bench.model import Results, Side
from guestprof.bench.motor import MotorReader
from guestprof.errors import GuestprofError
from guestprof.importers.source import Source, text_of
from guestprof.notices import Notice

_logger = logging.getLogger(__name__)

# Of a longer line only the end is read. What comes before a result on its line is noise.
_LONGEST_LINE = 4096
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def read_results(read: Callable[[int], bytes], name: str) -> Results:
    """Return the results in a file, given its `read` method and its name for messages.

    It is a results file, or a log that has the agent's lines or those of Motor OS's benchmarks.
    """
    source = Source(read, name)
    if is_results_file(source.head):
        _logger.debug("%s is read as a results file, because it declares that format.", name)
        return parse_results(source.whole(), name)
    _logger.debug("%s is read as a console's log, because it is not a results file.", name)
    return Results([_read_log(source)])


def _read_log(source: Source) -> Side:
    name = source.name
    side = Side(name)
    agent_reader, motor_reader = LineReader(side), MotorReader(side)
    for _, data in source.lines():
        line = text_of(data[-_LONGEST_LINE:])
        if not (message := agent_reader.feed(line)):
            motor_reader.feed(_COLOUR.sub("", line))
        elif failure := message.failure(name):
            side.notices.append(Notice("agent-failed", failure.cause))
    if agent_reader.damaged:
        text = f"{name}: {agent_reader.damaged:,} of the agent's lines were damaged."
        side.notices.append(Notice("agent-lines-damaged", text))
    if not side.rows:
        reason = side.notices[0] if side.notices else ""
        raise GuestprofError(
            f"{name} holds no benchmark results. {reason}".strip(),
            "Give a file of `bench -o`, or a log of the agent or of Motor OS's benchmarks.",
        )
    side.notices += source.all_notices()
    return side

"""Runs a benchmark once more, and reads counters at the start and the end of each row."""

from collections.abc import Sequence

from guestprof.bench.lines import Message
from guestprof.bench.model import Side
from guestprof.bench.running import ONE_MARKED_RUN, Agent
from guestprof.counters.changes import CounterDelta, changes, doubt_warnings
from guestprof.counters.model import Reading
from guestprof.counters.opening import Counters


def count_per_op(
    agent: Agent, arguments: Sequence[str], side: Side, timeout: float, counters: Counters
) -> None:
    """Add each counter's change per operation to the rows of `side`.

    The run's own times are dropped, because reading the counters may have disturbed them.
    """
    at_start = Reading()
    changes_by_row: dict[str, list[CounterDelta]] = {}

    def on_message(message: Message) -> None:
        if message.kind == "start":
            at_start.update(counters.read())
        elif message.kind == "stop":
            at_stop = counters.read(is_closing=True)
            changes_by_row[message.fields["name"]] = changes([at_start, at_stop])

    counted = Side(side.place)
    agent.run([*arguments, *ONE_MARKED_RUN], counted, timeout, on_message)
    for row in counted.rows:
        if not (row.runs and (ops := row.runs[0].ops)):
            continue
        for change in changes_by_row.get(row.name, ()):
            per_op = None if change.amount is None else change.amount / ops
            side.find_or_add_row(row.family, row.name).per_op[change.name] = per_op
            side.notices += doubt_warnings([change])

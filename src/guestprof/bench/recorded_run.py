"""Runs a benchmark once more while its guest is recorded."""

import time
from collections.abc import Sequence

from guestprof.bench.lines import Message
from guestprof.bench.model import Side
from guestprof.bench.running import ONE_MARKED_RUN, Agent
from guestprof.profile.model import Phase


def run_in_phases(
    agent: Agent,
    arguments: Sequence[str],
    seconds_per_row: float,
    timeout: float,
    phases: list[Phase],
) -> None:
    """Run a benchmark, and append a phase for each row, timed on the host's monotonic clock.

    Each row is repeated for `seconds_per_row`, so that even a short one gets enough samples.
    """
    began = 0

    def on_message(message: Message) -> None:
        nonlocal began
        if message.kind == "start":
            began = time.monotonic_ns()
        elif message.kind == "stop":
            phases.append(Phase(message.fields["name"], began, time.monotonic_ns()))

    stretch_ms = max(round(1000 * seconds_per_row), 1)
    stretched = [*arguments, "--stretch", str(stretch_ms), *ONE_MARKED_RUN]
    agent.run(stretched, Side(""), timeout + seconds_per_row, on_message)
